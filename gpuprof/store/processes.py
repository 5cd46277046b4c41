"""Naming a process in the spool, and telling whether it still runs."""

from contextlib import suppress
from pathlib import Path


def process_name(pid: int) -> str:
    """PID-STARTTIME, which tells a reused pid apart. Native collectors derive the same name for their folder."""
    status = _status(pid)
    return f"{pid}-{status[19] if status else 0}"


def is_alive(name: str) -> bool:
    """For a name that was made in this `pid_space()`. A collector adds an x to its folder's name after each exec."""
    pid, _, started = name.rstrip("x").partition("-")
    status = _status(pid)
    return bool(status) and status[19] == started and status[0] not in "ZX"


def pid_space() -> str | None:
    """Equal for processes whose pids mean the same: one boot of one machine, and one container. None without /proc."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot[:13]}/{Path('/proc/self/ns/pid').stat().st_ino}"
    return None


def _status(pid: int | str) -> list[str]:
    """The fields after the command's name, which may hold spaces."""
    try:
        return Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
    except OSError:
        return []
