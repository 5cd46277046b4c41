"""The profile folder that a capture fills. It opens at every moment, since the spool lies inside it."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gpuprof.errors import Error
from gpuprof.store.atomic import check_writable, explaining_failure, replace_file
from gpuprof.store.items import Info
from gpuprof.store.launchers import place_from
from gpuprof.store.manifest import (
    ATTACHMENTS,
    MANIFEST,
    PARTS,
    SPOOL,
    is_profile_folder,
    new_capture_name,
    write_manifest,
)
from gpuprof.store.replacing import check_abandoned, may_replace
from gpuprof.store.spool import rank_from

if TYPE_CHECKING:
    from gpuprof.store.recording import Recording

SUFFIX = ".gpuprof"
_NO_RANKS = "no ranks"
_ANOTHER_OR_FORCE = "Choose another name, or replace it with --force (force=True)."


class _Taken(Error):
    pass


@dataclass(frozen=True)
class Destination:
    path: Path
    spool: Path
    """This capture's own folder under the profile's spool."""
    rank: int | None
    """Set under a launcher such as mpirun, where every rank adds its parts to one folder."""
    _undo: list[Callable[[], object]] = field(default_factory=list, init=False)

    def finish(self, recording: Recording) -> None:
        from gpuprof.store.saving import part_stem, write_parts

        with explaining_failure(self.path):
            write_parts(recording, self.path, self.rank)
            _write_manifest(self.path, recording.info, self.rank)
            if self.rank is not None:
                _claim_file(self.path, self.rank).write_text(
                    "".join(f"{part_stem(p.process)}\n" for p in recording.parts)
                )
        self._undo.clear()
        discard(self.spool)
        if self.rank is None:
            _remove_if_empty(self.spool.parent)

    def abandon(self) -> None:
        """Undo `claim`, for a capture that never began. What `force` was to replace is put back."""
        with contextlib.suppress(OSError):  # what cannot be put back stays in the spool
            while self._undo:
                self._undo.pop()()

    def _claim_alone(self, force: bool) -> None:
        """A folder that exists is kept, since it may be a mount point or the working directory."""
        try:
            check_writable(self.path, force, may_replace)
        except Error as fault:
            raise _Taken(str(fault)) from None
        folder = Path(os.path.realpath(self.path))
        earlier = []
        if folder.is_file():
            earlier.append(self._move(folder, folder.with_name(f".gpuprof-{self.spool.name}")))
        elif force:
            saved = (entry for entry in folder.glob("*") if entry.name not in (SPOOL, MANIFEST))
            earlier += sorted(saved, key=lambda entry: entry.name != PARTS)  # no description outlasts its tables
            earlier += folder.glob(f"{SPOOL}/*")
        if not folder.exists():
            folder.mkdir(parents=True, exist_ok=True)
            self._undo.append(partial(_remove_if_empty, folder))
        try:
            self.spool.parent.mkdir(exist_ok=force)
        except FileExistsError:
            raise _Taken(f"another capture is writing to {self.path}. Choose another name.") from None
        self._undo.append(partial(_remove_if_empty, self.spool.parent))
        self._make_spool()
        # The folder has a manifest at every moment, so that after a kill it opens and can be replaced.
        manifest = self.path / MANIFEST
        undo = partial(replace_file, manifest, manifest.read_bytes()) if manifest.exists() else manifest.unlink
        write_manifest(self.path, Info(), parts=[])
        self._undo.append(undo)
        self._set_aside(earlier)

    def _claim_rank(self, rank: int, force: bool) -> None:
        """Ranks never talk: each touches only its own files, and the claim is one exclusive create."""
        _check_shared(self.path, force)
        # The first rank to arrive creates the parts folder before anything else.
        (self.path / PARTS).mkdir(parents=True, exist_ok=True)
        replaces = force and (not _restart() or _claim_file(self.path, rank).exists())
        earlier = _earlier_run(self.path, rank) if replaces else []
        check_abandoned(self.path, (entry for entry in earlier if entry.parent == self.spool.parent))
        self.spool.parent.mkdir(exist_ok=True)
        self._make_spool()
        self._state_job(rank)  # first, since a rankless run's manifest lists the parts that go next
        self._set_aside(earlier)
        try:
            _claim_file(self.path, rank).touch(exist_ok=False)
        except FileExistsError:
            raise _Taken(f"{self.path} already holds rank {rank}. {_ANOTHER_OR_FORCE}") from None
        self._undo.append(_claim_file(self.path, rank).unlink)

    def _state_job(self, rank: int) -> None:
        if (self.path / MANIFEST).exists():
            if _job_size(self.path) == _world_size():
                return
            self._undo.append(partial(replace_file, self.path / MANIFEST, (self.path / MANIFEST).read_bytes()))
        _write_manifest(self.path, Info(), rank)

    def _make_spool(self) -> None:
        self.spool.mkdir(mode=0o700)
        self.spool.chmod(0o700)  # whatever the umask
        self._undo.append(partial(shutil.rmtree, self.spool))

    def _set_aside(self, earlier: list[Path]) -> None:
        """What is being replaced waits in the spool, and goes with it once the new profile is saved."""
        for number, entry in enumerate(earlier):
            with contextlib.suppress(FileNotFoundError):  # another rank was first
                self._move(entry, self.spool / f".replaced-{number}-{entry.name}")

    def _move(self, source: Path, target: Path) -> Path:
        source.rename(target)
        self._undo.append(partial(target.replace, source))
        return target


def discard(folder: Path) -> None:
    """It is hidden in one step first, so that no reader meets half of it, now or after a kill."""
    with contextlib.suppress(OSError):
        folder = folder.rename(folder.with_name(f".spent-{os.urandom(6).hex()}"))
    shutil.rmtree(folder, ignore_errors=True)


def claim(path: Path, force: bool = False) -> Destination:
    if path.suffix.lower() == ".zip":
        raise Error(f"a capture needs a folder, not {path}. Zip it afterwards: gpuprof export --to gpuprof -o {path}")
    rank = rank_from(os.environ)
    with explaining_failure(path):
        path = path.absolute()
        destination = Destination(path, path / SPOOL / new_capture_name(rank), rank)
        try:
            destination._claim_alone(force) if rank is None else destination._claim_rank(rank, force)
        except BaseException:
            destination.abandon()
            raise
    return destination


def claim_unused(name: str, folder: Path = Path()) -> Destination:
    """NAME.gpuprof, or NAME-2.gpuprof and so on where that is taken."""
    stem = re.sub(r"[^\w.-]+", "-", name).strip("-.")[:100] or "profile"
    is_rank = rank_from(os.environ) is not None
    # A restart belongs to the latest job, not to the first that never had one.
    earlier = len(list(itertools.takewhile(Path.exists, _numbered(folder, stem)))) - 1 if _restart() else 0
    for path in itertools.islice(_numbered(folder, stem), max(earlier, 0), None):
        if is_rank or not os.path.lexists(path):
            with contextlib.suppress(_Taken):
                return claim(path)
    raise AssertionError


def _numbered(folder: Path, stem: str) -> Iterator[Path]:
    yield folder / f"{stem}{SUFFIX}"
    yield from (folder / f"{stem}-{number}{SUFFIX}" for number in itertools.count(2))


def _world_size() -> int | None:
    return place_from(os.environ).world_size


def _restart() -> int:
    return place_from(os.environ).restart or 0


def _write_manifest(path: Path, info: Info, rank: int | None) -> None:
    if rank is None:
        write_manifest(path, info, parts=[part.stem for part in sorted(path.glob(f"{PARTS}/*.json"))])
    else:
        write_manifest(path, info, world_size=_world_size())


def _claim_file(path: Path, rank: int) -> Path:
    """It lists the rank's parts once they are saved. A rank that is restarted adds to what it left."""
    return path / PARTS / (f"rank-{rank}.restart-{_restart()}.claim" if _restart() else f"rank-{rank}.claim")


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _job_size(path: Path) -> object:
    """The number of ranks that the manifest states, which may be None; `_NO_RANKS` for a profile made without."""
    return json.loads((path / MANIFEST).read_bytes()).get("world_size", _NO_RANKS)


def _check_shared(path: Path, force: bool) -> None:
    if not path.exists():
        return
    names = {entry.name for entry in path.iterdir() if not entry.name.startswith(".")} if path.is_dir() else None
    if not is_profile_folder(path):
        # Another rank may be half way through making it.
        if names is None or (names and not (PARTS in names and names <= {PARTS, SPOOL})):
            raise _Taken(f"{path} exists and is not a profile. Choose another name, or remove it.")
    elif not force and (size := _job_size(path)) != _world_size() and (size == _NO_RANKS or not _restart()):
        raise _Taken(f"{path} already holds a run with another number of ranks. {_ANOTHER_OR_FORCE}")


def _earlier_run(path: Path, rank: int) -> list[Path]:
    """This rank's files. Rank 0 also clears a rankless run, and the ranks that only an earlier, larger job had."""
    size, stale = _world_size(), {rank}
    if rank == 0 and size is not None:
        claimed = (re.match(r"rank-(\d+)\.", file.name) for file in path.glob(f"{PARTS}/rank-*.claim"))
        stale |= {int(found[1]) for found in claimed if found and int(found[1]) >= size}
    claims = [file for each in stale for file in path.glob(f"{PARTS}/rank-{each}.*claim")]
    # A thousand ranks must not each read a thousand descriptions.
    listed = [] if rank == 0 else [file.read_text(errors="replace").split() for file in claims]
    stems = set(itertools.chain.from_iterable(listed)) if rank and all(listed) else None
    found = [*claims, *(folder for each in stale for folder in path.glob(f"{SPOOL}/{each}-*"))]
    for file in path.glob(f"{PARTS}/*.json"):
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError, TypeError):
            if (stems is None or file.stem in stems) and json.loads(file.read_bytes())["rank"] in {*stale, None}:
                found += [file, *path.glob(f"*/{file.stem}.parquet"), path / ATTACHMENTS / file.stem]
    return found
