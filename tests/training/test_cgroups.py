"""Container limits, read from fake cgroup files."""

import os

import jax
import pytest

from jaxformer.runtime import cgroups, devices

GIB = 2**30
V1_MOUNTS = [("memory", "cgroup cgroup rw,memory"), ("cpu", "cgroup cgroup rw,cpu,cpuacct")]
V2_MOUNTS = [("unified", "cgroup2 cgroup2 rw,nsdelegate")]


@pytest.fixture
def write_cgroups(tmp_path, monkeypatch):
    """Fakes a host with 64 cores and 256 GiB."""

    def write_cgroups(groups, mounts, files, root="/"):
        lines = [f"2 1 0:2 {root} {tmp_path / name} rw shared:9 - {kind}" for name, kind in mounts]
        mountinfo = "\n".join(["1 0 0:1 / / rw - ext4 /dev/sda rw", *lines])
        for name, text in {"cgroup": groups, "mountinfo": mountinfo, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{text}\n")

    host_device, sysconf = jax.devices("cpu")[0], os.sysconf
    write_cgroups.get_limits = lambda: (
        devices.get_memory_limit(host_device) / GIB,
        devices.count_cpu_cores(),
    )
    memory = {"SC_PHYS_PAGES": 256, "SC_PAGE_SIZE": GIB}
    monkeypatch.setattr(cgroups, "PROCESS_DIRECTORY", tmp_path)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "sysconf", lambda name: memory.get(name) or sysconf(name))
    return write_cgroups


@pytest.mark.parametrize(
    ("memory", "cpu", "expected"),
    [(2 * GIB, "150000 100000", (2, 2)), ("max", "max 100000", (256, 64)), (GIB, "1 99", (1, 1))],
)
def test_limits_follow_cgroup_v2(write_cgroups, memory, cpu, expected):
    write_cgroups("0::/", V2_MOUNTS, {"unified/memory.max": memory, "unified/cpu.max": cpu})
    assert write_cgroups.get_limits() == expected


def test_limits_follow_strictest_ancestor(write_cgroups):
    files = {
        "unified/job/memory.max": 4 * GIB,
        "unified/job/cpu.max": "800000 100000",
        "unified/job/task/memory.max": "max",
        "unified/job/task/cpu.max": "300000 100000",
        "unified/other/memory.max": GIB,
    }
    write_cgroups("0::/job/task", V2_MOUNTS, files)
    assert write_cgroups.get_limits() == (4, 3)


@pytest.mark.parametrize(("root", "subdirectory"), [("/", "docker/1"), ("/docker/1", ".")])
@pytest.mark.parametrize(
    ("memory", "quota", "expected"), [(3 * GIB, 200000, (3, 4)), (2**63 - 4096, -1, (256, 64))]
)
def test_limits_follow_cgroup_v1(write_cgroups, root, subdirectory, memory, quota, expected):
    files = {
        f"memory/{subdirectory}/memory.limit_in_bytes": memory,
        f"cpu/{subdirectory}/cpu.cfs_quota_us": quota,
        f"cpu/{subdirectory}/cpu.cfs_period_us": 50000,
    }
    groups = "4:memory:/docker/1\n2:cpu,cpuacct:/docker/1\n0::/"
    write_cgroups(groups, V1_MOUNTS + V2_MOUNTS, files, root)
    assert write_cgroups.get_limits() == expected


def test_limits_are_the_hosts_without_cgroups(write_cgroups):
    assert write_cgroups.get_limits() == (256, 64)


@pytest.mark.parametrize(
    ("cpu", "environment", "expected"),
    [("2 1", {}, {"PJRT_NPROC": "2"}), ("max 1", {}, {}), ("2 1", *[{"PJRT_NPROC": "5"}] * 2)],
)
def test_limit_cpu_threads_follows_quota(write_cgroups, monkeypatch, cpu, environment, expected):
    write_cgroups("0::/", V2_MOUNTS, {"unified/cpu.max": cpu})
    monkeypatch.setattr(os, "environ", dict(environment))
    devices.limit_cpu_threads()
    assert dict(os.environ) == expected
