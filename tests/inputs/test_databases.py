"""A database is read whole, and its folder is left as it was."""

import gzip
import os
import shutil
import sqlite3
from contextlib import closing

import pytest

import gpuprof
from gpuprof.plugins import Source

from . import seeding

DOUBLE = "INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL SELECT * FROM CUPTI_ACTIVITY_KIND_KERNEL"


@pytest.fixture
def database(tmp_path):
    return seeding.write(seeding.written_seeds()["nsys"], tmp_path / "live")


def kernels_read_without_a_trace(path):
    """A folder's time changes if a file comes and goes. Its mode alone would not stop root."""
    before = seeding.files_of(path.parent)
    os.utime(path.parent, (1, 1))
    path.parent.chmod(0o555)
    count = len(gpuprof.load(path).kernels)
    path.parent.chmod(0o755)
    assert (seeding.files_of(path.parent), path.parent.stat().st_mtime) == (before, 1)
    return count


@pytest.mark.parametrize("mode", ["delete", "wal"])
def test_nothing_is_written_beside_it(database, mode):
    with closing(sqlite3.connect(database)) as connection:
        connection.execute(f"PRAGMA journal_mode = {mode}")
    assert kernels_read_without_a_trace(database) == 2


@pytest.mark.parametrize("form", ["still open", "copied", "gzipped", "linked"])
def test_rows_in_the_write_ahead_log_are_read(database, tmp_path, form):
    with closing(sqlite3.connect(database, isolation_level=None)) as writer:
        writer.executescript(f"PRAGMA journal_mode = wal; {DOUBLE}")
        path = database if form == "still open" else tmp_path / "other/report.sqlite"
        files = {name: data for name, data in seeding.files_of(database.parent).items() if not name.endswith("-shm")}
        if form == "copied":
            seeding.write(files, path.parent)
        elif form == "gzipped":
            seeding.write({f"{name}.gz": gzip.compress(data) for name, data in files.items()}, path.parent)
            path = path.with_suffix(".sqlite.gz")
        elif form == "linked":
            path.parent.mkdir()
            path.symlink_to(database)
        assert kernels_read_without_a_trace(path) == 4


def test_a_change_that_was_never_finished_is_left_out(database, tmp_path):
    with closing(sqlite3.connect(database, isolation_level=None)) as writer:
        writer.execute("PRAGMA cache_size = 1")
        for statement in ("BEGIN", *[DOUBLE] * 8):
            writer.execute(statement)
        shutil.copytree(database.parent, tmp_path / "killed")
    assert kernels_read_without_a_trace(tmp_path / "killed" / database.name) == 2


@pytest.mark.parametrize("name", ["a b?mode=rw#c", "100%25 é", "file:x", ":memory:", "a'\"\n", "\udcff", "x" * 255])
def test_any_name_will_do(database, name):
    assert kernels_read_without_a_trace(database.rename(database.with_name(name))) == 2


@pytest.mark.parametrize("form", [bytes, gzip.compress])
def test_a_reader_cannot_write(database, form):
    database.write_bytes(form(database.read_bytes()))
    with pytest.raises(gpuprof.Error, match="readonly"), Source(database).sqlite() as connection:
        connection.execute(DOUBLE)
