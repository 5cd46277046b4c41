"""Opening a profile with what its spool holds, while captures may be beginning, saving or replacing it.

A capture makes its spool before it touches the rest, and takes it away only once all is saved. So the spool is listed
first, and a reading stands if the manifest is then the same and nothing that was listed has gone.
"""

from contextlib import suppress
from pathlib import Path

from gpuprof.errors import Error
from gpuprof.plugins.passfile import pass_folders
from gpuprof.store.manifest import MANIFEST, SPOOL, is_profile_folder
from gpuprof.store.opening import open_saved
from gpuprof.store.recording import Recording
from gpuprof.store.spool import PLAN_FILE

_MOST_ATTEMPTS = 5

_Stamps = set[tuple[Path, int, int]]


def open_profile(path: Path) -> Recording | None:
    """Return None if `path` is not a profile at all."""
    if path.name == MANIFEST and is_profile_folder(path.parent):
        path = path.parent
    for _ in range(_MOST_ATTEMPTS):
        stamps = _stamps(path / MANIFEST)
        captures = _captures_in(path)
        stamps |= _plan_stamps(captures)
        try:
            recording = _with_captures(path, captures)
            if _still_hold(stamps, captures):
                return recording
        except (Error, OSError):
            if _still_hold(stamps, captures):
                raise
    raise Error(f"{path} changes faster than it can be read. Try again.")


def _captures_in(path: Path) -> list[Path]:
    with suppress(FileNotFoundError):  # the spool goes with its last capture
        return sorted((path / SPOOL).glob("[!.]*/"))
    return []


def _with_captures(path: Path, captures: list[Path]) -> Recording | None:
    saved = open_saved(path, (folder.name for folder in captures))
    if saved is None or not captures:
        return saved
    from gpuprof.api.converting import with_spooled  # all else loads faster without its imports

    return with_spooled(saved, captures)


def _still_hold(stamps: _Stamps, captures: list[Path]) -> bool:
    return _stamps(*(file for file, _, _ in stamps)) == stamps and all(folder.exists() for folder in captures)


def _plan_stamps(captures: list[Path]) -> _Stamps:
    """A capture that is reset has a new pass under the old name."""
    found: _Stamps = set()
    for folder in captures:
        with suppress(FileNotFoundError):
            found |= _stamps(*(each / PLAN_FILE for each in pass_folders(folder)))
    return found


def _stamps(*files: Path) -> _Stamps:
    found = set()
    for file in files:
        with suppress(OSError):
            status = file.stat()
            found.add((file, status.st_size, status.st_mtime_ns))
    return found
