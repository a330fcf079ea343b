import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxformer.files import (
    write_bytes_atomically,
    write_directory_atomically,
    write_file_atomically,
)


@pytest.mark.parametrize("mode", [0o600, 0o444])
def test_write_bytes_replaces_content_and_keeps_mode(tmp_path, mode):
    path = tmp_path / "file"
    write_bytes_atomically(path, b"old")
    path.chmod(mode)
    write_bytes_atomically(path, b"new")
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", mode)
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    ("keep_partial", "content", "is_kept"),
    [(False, "a", False), (True, "a", True), (True, "", False)],
)
def test_failed_file_write_keeps_old_content(tmp_path, keep_partial, content, is_kept):
    path = tmp_path / "file"
    path.write_text("old")
    with pytest.raises(KeyError), write_file_atomically(path, keep_partial=keep_partial) as partial:
        partial.write_text(content)
        raise KeyError
    assert (path.read_text(), partial.exists()) == ("old", is_kept)


def test_overlapping_file_writes_do_not_collide(tmp_path):
    path = tmp_path / "file"
    with write_file_atomically(path) as temporary_path:
        temporary_path.write_text("outer")
        write_bytes_atomically(path, b"inner")
        assert path.read_text() == "inner"
    assert path.read_text() == "outer"


def test_concurrent_directory_writes_do_not_mix(tmp_path):
    directory = tmp_path / "directory"

    def write_files(index):
        with write_directory_atomically(directory) as staging:
            (staging / "a").write_text(str(index))
            time.sleep(0.002)
            (staging / "b").write_text(str(index))
            assert (staging / "a").read_text() == str(index)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(write_files, range(40)))
    assert (directory / "a").read_text() == (directory / "b").read_text()
    assert list(tmp_path.iterdir()) == [directory]
