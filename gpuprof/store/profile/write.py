"""Writing a profile folder. docs/internals/storage.md describes it."""

import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from gpuprof.store.blocks import pieces_of
from gpuprof.store.profile.manifest import (
    ATTACHMENTS,
    PARTS,
    encode_remarks,
    write_json,
    write_manifest,
)
from gpuprof.store.profile.parquet import RowGroup, read_table, row_groups, write_table
from gpuprof.store.recording import Part, Recording


def write_profile(recording: Recording, path: Path) -> None:
    """Create the profile as a folder, or as an archive of one if `path` ends in `.zip`."""
    zipped = path.suffix.lower() == ".zip"
    folder = path.with_name(f"{path.name}.unpacked") if zipped else path
    folder.mkdir()
    write_parts(recording, folder)
    homeless = {} if recording.parts else encode_remarks(recording.losses, recording.notes)
    parts = [part_stem(part.process) for part in recording.parts]
    write_manifest(folder, recording.info, parts=parts, filtered=recording.is_partial, **homeless)
    if zipped:
        Path(shutil.make_archive(str(folder), "zip", folder)).rename(path)
        shutil.rmtree(folder)


def write_parts(recording: Recording, folder: Path, rank: int | None = None) -> None:
    """Add parts to a profile folder. The other ranks of a job may be adding theirs at the same time."""
    processes = {part.process for part in recording.parts}
    for order, part in enumerate(recording.parts):
        # What concerns the whole recording travels with its first part.
        def belongs(process: str | None, part: Part = part, is_first: bool = order == 0) -> bool:
            return process == part.process or (is_first and process not in processes)

        stem = part_stem(part.process)
        description = {
            "process": part.process,
            "rank": rank,
            "order": order,
            "checked": True,
            "tables": {name: _written(part, name, folder).row_count for name in part.tables},
            "attachments": list(part.attachments),
            "versions": dict(recording.info.versions),
            **encode_remarks(
                (loss for loss in recording.losses if belongs(loss.process)),
                (note for note in recording.notes if belongs(note.process)),
            ),
        }
        for name, read in part.attachments.items():
            (folder / ATTACHMENTS / stem).mkdir(parents=True, exist_ok=True)
            (folder / ATTACHMENTS / stem / name).write_bytes(read())
        # Written last: a part exists once its description does.
        (folder / PARTS).mkdir(exist_ok=True)
        write_json(folder / PARTS / f"{stem}.json", description)


@contextmanager
def parking(folder: Path) -> Iterator[Callable[[Part], Part]]:
    """Yield a function that moves a part's tables out of memory, to where `write_parts` will want them.

    At the end, the tables that belong to no saved part are removed.
    """
    stems = []

    def park(part: Part) -> Part:
        stems.append(part_stem(part.process))
        return replace(part, tables={name: _written(part, name, folder) for name in part.tables})

    try:
        yield park
    finally:
        for stem in (stem for stem in stems if not (folder / PARTS / f"{stem}.json").exists()):
            for file in (*folder.glob(f"*/{stem}.parquet"), *folder.glob(f"*/.{stem}.draft")):
                with suppress(OSError):
                    file.unlink()
                    file.parent.rmdir()


def part_stem(process: str) -> str:
    """A file name for any process name. Parquet readers skip files that begin with `.` or `_`."""
    if re.fullmatch(r"[a-z0-9][a-z0-9_-]{0,99}", process):
        return process
    plain = re.sub(r"[^a-z0-9]+", "-", process.lower()).strip("-")[:60] or "process"
    return f"{plain}-{hashlib.sha256(process.encode(errors='replace')).hexdigest()[:8]}"


@dataclass(frozen=True)
class WrittenTable:
    """A table that this process has saved, or `only` some of its groups of rows."""

    path: Path
    row_count: int
    size_bytes: int
    only: tuple[int, ...] | None = None

    def __call__(self, columns: Sequence[str] | None) -> pa.Table:
        with pa.OSFile(os.fsencode(self.path)) as file:
            return read_table(self.path.parent.name, file, columns, self.only)

    def groups(self) -> list[RowGroup]:
        with pa.OSFile(os.fsencode(self.path)) as file:
            return row_groups(file)


def _written(part: Part, table: str, folder: Path) -> WrittenTable:
    stem = part_stem(part.process)
    path, draft = folder / table / f"{stem}.parquet", folder / table / f".{stem}.draft"
    if isinstance(held := part.tables[table], WrittenTable) and held.path == path:
        return held
    path.parent.mkdir(exist_ok=True)
    row_count = write_table(table, partial(pieces_of, part, table), draft)
    return WrittenTable(path, row_count, draft.replace(path).stat().st_size)
