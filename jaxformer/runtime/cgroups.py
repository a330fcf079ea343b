"""The memory and CPU limits of a container or a batch job, from Linux cgroups v1 and v2."""

import math
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

PROCESS_DIRECTORY = Path("/proc/self")


def read_memory_limit() -> int | None:
    """Returns the lowest memory limit in bytes of this process's cgroup and its ancestors."""
    limits = [
        limit
        for directory in _list_directories("memory")
        for limit in _read_integers(directory, "memory.max", "memory.limit_in_bytes")
    ]
    return min(limits, default=None)


def read_cpu_limit() -> int | None:
    """Returns the lowest CPU quota of this process's cgroup and its ancestors, in whole cores."""
    limits = []
    for directory in _list_directories("cpu"):
        values = _read_integers(directory, "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")
        if len(values) == 2:  # The quota and the period.
            limits.append(math.ceil(values[0] / values[1]))
    return min(limits, default=None)


def _list_directories(controller: str) -> Iterator[Path]:
    """Yields the mounted directories of this process's cgroups for `controller`, and ancestors."""
    groups = {}  # By controller; v2 has the empty name.
    for line in _read_text(PROCESS_DIRECTORY / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        groups.update(dict.fromkeys(controllers.split(","), PurePosixPath(path)))
    for line in _read_text(PROCESS_DIRECTORY / "mountinfo").splitlines():
        mount, _, filesystem = (part.split(" ") for part in line.partition(" - "))
        is_v1 = filesystem[0] == "cgroup" and controller in filesystem[-1].split(",")
        if not (is_v1 or filesystem[0] == "cgroup2"):
            continue
        root, mount_point = mount[3:5]
        group = groups.get(controller if is_v1 else "")
        if group and group.is_relative_to(root):  # A container may mount only its own subtree.
            relative = group.relative_to(root)
            yield from (Path(mount_point, path) for path in (relative, *relative.parents))


def _read_integers(directory: Path, *names: str) -> list[int]:
    """Skips missing files, and `max` and `-1`, which mean no limit."""
    fields = (field for name in names for field in _read_text(directory / name).split())
    return [int(field) for field in fields if field.isdecimal()]


def _read_text(path: Path) -> str:
    try:
        return path.read_text(errors="surrogateescape")
    except OSError:
        return ""
