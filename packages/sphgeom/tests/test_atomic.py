"""Writes that fail, are killed, or meet other writers."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import sphgeom
from sphgeom.atomic import check_writable, staging_folder

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs locks, modes or pipes")
WRITER = """
import sys, sphgeom
with sphgeom.atomic_write(sys.argv[1]) as file:
    file.write(b"theirs" * 9999)
    print(flush=True)
    sys.stdin.read()
"""


def write(path, content=b"new"):
    with sphgeom.atomic_write(path) as file:
        file.write(content)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def stalled_writer(path):
    command = [sys.executable, "-c", WRITER, path]
    process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    process.stdout.readline()
    return process


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def fail_midway():
        with sphgeom.atomic_write(tmp_path / "file") as file:
            file.write(b"new")
            raise OSError(28, "No space left on device")

    (tmp_path / "file").write_text("old")
    with pytest.raises(OSError, match=r"No space.*file'"):
        fail_midway()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@posix
def test_the_next_write_clears_a_killed_one_and_spares_a_living_one(tmp_path):
    write(tmp_path / "a", b"old")
    with stalled_writer(tmp_path / "a") as killed, stalled_writer(tmp_path / "b") as living:
        killed.kill()
        killed.wait()
        assert len(names(tmp_path)) == 3
        write(tmp_path / "c")
        assert len(list(tmp_path.glob("*.partial"))) == 1
    assert living.returncode == 0
    assert names(tmp_path) == ["a", "b", "c"]
    assert (tmp_path / "a").read_bytes() == b"old"
    assert (tmp_path / "b").read_bytes() == b"theirs" * 9999


def test_another_machines_files_are_cleared_only_when_old(tmp_path):
    for name in (".sphgeom-busy.partial", ".sphgeom-dead.partial", ".other.partial"):
        write(tmp_path / name / "file")
        os.utime(tmp_path / name, (0, 0))
        if "busy" not in name:
            os.utime(tmp_path / name / "file", (0, 0))
    write(tmp_path / "a")
    assert names(tmp_path) == [".other.partial", ".sphgeom-busy.partial", "a"]


@posix
def test_many_writers_of_one_file_all_succeed(tmp_path):
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda n: write(tmp_path / f"{n % 50}", bytes([n]) * 999), range(200)))
    assert len(names(tmp_path)) == 50
    assert all(len(set(path.read_bytes())) == 1 for path in tmp_path.iterdir())


@posix
def test_permissions_are_kept_and_obeyed(tmp_path):
    write(path := tmp_path / "a")
    path.chmod(0o600)
    write(path, b"private")
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o444)
    with pytest.raises(PermissionError, match=r"write-protected.*/a'"):
        write(path)
    assert path.read_bytes() == b"private"


@posix
def test_links_and_pipes_are_written_through(tmp_path):
    (tmp_path / "link").symlink_to("real")
    write(tmp_path / "link")
    assert (tmp_path / "real").read_bytes() == b"new"
    os.mkfifo(pipe := tmp_path / "pipe")
    with os.fdopen(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK), "rb") as reader:
        write(pipe)
        assert reader.read() == b"new"


def test_checking_a_folder_makes_nothing(tmp_path):
    check_writable(tmp_path / "new/deep")
    assert names(tmp_path) == []
    write(tmp_path / "file")
    with pytest.raises(NotADirectoryError, match="out'"):
        check_writable(tmp_path / "file/out")


@posix
def test_a_staging_folder_outlives_other_writes_and_then_goes(tmp_path):
    with staging_folder(tmp_path) as staging:
        write(staging / "a")
        write(tmp_path / "b")
        assert names(staging) == ["a"]
    assert names(tmp_path) == ["b"]
