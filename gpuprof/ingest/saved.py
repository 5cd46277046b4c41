"""Opening a profile with what its spool holds: captures that were killed or still run, and late children.

A capture makes its spool before it touches the rest, and takes it away only once all is saved. So a reading stands if
what is saved is the same afterwards, and the captures that were listed before it are all still there.
"""

import json
import logging
import os
import stat
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import MISSING, fields, replace
from functools import cache
from pathlib import Path
from typing import Any, Literal, get_type_hints

import msgspec

from gpuprof.errors import Error
from gpuprof.ingest.spool import NOT_ENDED
from gpuprof.plugins import Info, Loss, Note
from gpuprof.plugins.guard import BackendCrash, describe_error
from gpuprof.plugins.passfile import Pass, PassEnd, pass_folders, read_end, read_pass
from gpuprof.plugins.plan import Plan
from gpuprof.store.assembly import extended
from gpuprof.store.limits import MAX_MANIFEST_BYTES
from gpuprof.store.profile.manifest import MANIFEST, PARTS, SPOOL, is_profile_folder, manifest_bytes
from gpuprof.store.profile.read import Count, Replaced, open_saved, shaped
from gpuprof.store.recording import Recording
from gpuprof.store.spool.captures import REPLACES_FILE, SAVED_FILE, records_in, show_work
from gpuprof.store.spool.reader import PLAN_FILE
from gpuprof.store.spool.segments import APPENDED, KEPT, checked_header
from gpuprof.store.spool.status_log import OUTLIVED, StatusLog

_MAX_ATTEMPTS = 5


def open_profile(path: Path, convert: Callable[..., Recording]) -> Recording | None:
    """None if `path` is not a profile at all. `convert` is `pipeline.convert_capture`."""
    if path.name == MANIFEST and is_profile_folder(path.parent):
        path = path.parent
    for _ in range(_MAX_ATTEMPTS):
        before = _Survey(path)
        try:
            recording = _with_captures(path, before.captures, convert)
            if before.still_holds():
                return recording
        except (Error, OSError):
            if before.still_holds():
                raise
    raise Error(f"{path} changes faster than it can be read. Try again.")


def _with_captures(path: Path, captures: list[Path], convert: Callable[..., Recording]) -> Recording | None:
    saved = open_saved(path, (folder.name for folder in captures))
    captures = [folder for folder in captures if not (folder / SAVED_FILE).exists() or records_in(folder)]
    if saved is None or not captures:
        return saved
    return _with_spooled(path, saved, captures, convert)


class _Survey:
    """Captures that begin later do not count against it, or a large job could not be read while it starts."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._saved = self._saved_now()
        self.captures = _listed(path / SPOOL, "[!.]*/")
        self._passes = self._passes_now()

    def still_holds(self) -> bool:
        is_same = self._saved_now() == self._saved and self._passes_now() == self._passes
        return is_same and all(folder.exists() for folder in self.captures)

    def _saved_now(self) -> tuple[bytes, list[Path]]:
        """The manifest counts by its content, since every rank writes it again."""
        return manifest_bytes(self._path), _listed(self._path / PARTS, "*.json")

    def _passes_now(self) -> dict[Path, int]:
        """A capture that is reset has a new pass under the old name."""
        changed_ns = {}
        for capture in self.captures:
            with suppress(FileNotFoundError):
                for entry in (capture, *(folder / PLAN_FILE for folder in pass_folders(capture))):
                    changed_ns[entry] = entry.stat().st_mtime_ns
        return changed_ns


def _listed(folder: Path, pattern: str) -> list[Path]:
    with suppress(FileNotFoundError):  # it may go in the middle of this
        return sorted(folder.glob(pattern))
    return []


def _with_spooled(path: Path, saved: Recording, folders: list[Path], convert: Callable[..., Recording]) -> Recording:
    """`saved` is what `path` holds besides the captures in `folders`, whose records stay there.

    A capture under `force` shows in place of the earlier run once it has recorded something, and until then not at all.
    """
    asked_ns = time.time_ns()

    @cache
    def converted(folder: Path) -> Recording:
        with _distrusting(folder):
            return convert(folder, asked_ns=asked_ns) if pass_folders(folder) else Recording(Info(), ())

    replacing = {folder: found for folder in folders if (found := _replaced_by(folder))}
    gone: Replaced | None = None
    remarks: dict[Path, Loss | Note] = {}
    # The latest first, since each names all that were there before it.
    for folder, replaced in sorted(replacing.items(), key=lambda entry: -len(entry[1].captures)):
        if gone and folder.name in gone.captures:
            continue
        if not show_work(converted(folder).table_names, not _has_ended_well(folder)):
            remarks[folder] = _not_replaced(folder, replaced)
        elif gone:
            gone = Replaced(gone.parts + replaced.parts, gone.captures + replaced.captures, gone.world_size)
        else:
            gone = replaced
    if gone:
        folders = [folder for folder in folders if folder.name not in gone.captures]
        saved = open_saved(path, (folder.name for folder in folders), gone) or saved
    for folder in (folder for folder in folders if folder not in remarks):
        if (folder / SAVED_FILE).exists():
            saved = _with_late(saved, converted(folder))
        else:
            saved = _with_unsaved(saved, converted(folder), pass_folders(folder))
    return saved.with_remarks(*dict.fromkeys(remarks.values()))


def _replaced_by(folder: Path) -> Replaced | None:
    if not (folder / REPLACES_FILE).exists():
        return None
    with _distrusting(folder):
        return shaped(json.loads((folder / REPLACES_FILE).read_bytes()), Replaced)


def _has_ended_well(folder: Path) -> bool:
    return all(end and not end.status for end in map(read_end, pass_folders(folder)))


def _not_replaced(folder: Path, replaced: Replaced) -> Loss | Note:
    if (replaced.world_size or 0) > 1:
        message = "The capture has not ended: ranks that have recorded nothing yet still hold an earlier run's records."
        return Loss("cut_short", message)
    status_logs = [StatusLog(each) for each in pass_folders(folder)]
    if any(status_log.is_alive(event) is not False for status_log in status_logs for event in ("owner", "program")):
        return Loss(
            "cut_short", "The capture has not ended, and has recorded nothing yet. This is the earlier profile."
        )
    so_far = " so far" if any(status_log.is_alive(OUTLIVED) for status_log in status_logs) else ""
    return Note(f"A later run that was to replace this profile has recorded nothing{so_far}.")


def _with_unsaved(saved: Recording, spooled: Recording, passes: list[Path]) -> Recording:
    known = {part.process for part in saved.parts}
    # An unfinished pass says so itself.
    lacks_passes = not passes or (len(passes) < read_pass(passes[0]).plan.pass_count and all(map(read_end, passes)))
    if lacks_passes and not any(part.process in known for part in spooled.parts):
        spooled = spooled.with_remarks(Loss("cut_short", NOT_ENDED))
    return extended(saved, spooled)


def _with_late(saved: Recording, spooled: Recording) -> Recording:
    """A process in the spool takes the place of what was saved of it. Of the whole run, the saved remarks stand."""
    remarked = {loss.process for loss in spooled.losses}
    late = {part.process: part for part in spooled.parts if show_work(part.tables) or part.process in remarked}
    parts = {part.process: part for part in saved.parts} | late
    losses = [loss for loss in saved.losses if loss.process not in late]
    notes = [note for note in saved.notes if note.process not in late]
    losses += (loss for loss in spooled.losses if loss.process in late)
    notes += (note for note in spooled.notes if note.process in late)
    return replace(saved, parts=tuple(parts.values()), losses=tuple(losses), notes=tuple(notes))


log = logging.getLogger("gpuprof")


class _Identity(msgspec.Struct):
    host: str | None = None
    pid: Count | None = None
    rank: Count | None = None


class _Header(msgspec.Struct):
    format: Literal["events", "rows"]
    fields: list[tuple[str, str]] = []


@contextmanager
def _distrusting(capture: Path) -> Iterator[None]:
    """Check the files that the core reads. What is in the records, only their backend can judge."""
    for path in (capture.parent, capture, *_below(capture)):
        try:
            if stat.S_IFMT(path.lstat().st_mode) not in (stat.S_IFREG, stat.S_IFDIR):
                raise Error(f"{path} is a link or a device, which a spool never holds. Remove it to open the profile.")
            _check(path, len(path.parts) - len(capture.parts))
        except FileNotFoundError:
            continue  # a running capture discards old records
        except (ValueError, RecursionError) as error:
            raise Error(f"{path} is damaged ({error}). Remove {capture} to open the rest of the profile.") from None
    try:
        yield
    except BackendCrash as error:
        log.debug("%s", error)
        if isinstance(error.__cause__, ImportError | MemoryError):  # no fault of the records, which must not be removed
            raise Error(f"{capture} cannot be converted here: {describe_error(error.__cause__)}.") from error
        raise Error(
            f"{capture} holds records that its backend cannot convert: they are damaged, or from another release. "
            "--verbose shows where it stopped. Remove that folder to open the rest of the profile."
        ) from error


def _below(folder: Path) -> Iterator[Path]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]  # drafts, and what is being discarded
        yield from (Path(parent, name) for name in (*folders, *files))


def _check(path: Path, depth: int) -> None:
    if (depth, path.name) == (1, REPLACES_FILE):
        shaped(json.loads(_start(path)), Replaced)
    elif (depth, path.name) == (2, "plan.json"):
        content = checked_header(_start(path), path)
        del content["version"]
        _check_fields(content, Pass, plan=dict)
        _check_fields({"spool": None, **content["plan"]}, Plan, spool=None, soc=str | None, origin_ns=Count)
    elif (depth, path.name) == (2, "end.json"):
        with suppress(json.JSONDecodeError):  # the pass then counts as unfinished
            _check_fields(shaped(json.loads(_start(path)), dict), PassEnd, pid=Count, rank=Count | None)
    elif (depth, path.name) == (3, "process.json"):
        shaped(checked_header(_start(path), path), _Identity)
    elif depth == 3 and path.suffix[1:] in (APPENDED, KEPT):
        with path.open("rb") as file:
            if (line := file.readline(MAX_MANIFEST_BYTES)).endswith(b"\n"):
                shaped(checked_header(line, path), _Header)


def _start(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(MAX_MANIFEST_BYTES)


def _check_fields(content: Mapping[str, Any], model: Any, **stored_as: Any) -> None:
    types = get_type_hints(model) | stored_as
    for name in content.keys() - types.keys():
        raise ValueError(f"{name[:40]!r} is not one of its keys")
    for field in fields(model):
        if field.name in content:
            try:
                shaped(content[field.name], types[field.name])
            except ValueError as error:
                raise ValueError(f"{field.name}: {error}") from None
        elif field.default is field.default_factory is MISSING or field.name in ("soc", "losses"):
            raise ValueError(f"{field.name} is missing")
