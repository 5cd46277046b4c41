"""Which profile folders `force` may replace."""

import os
from collections.abc import Iterable
from pathlib import Path

from gpuprof.errors import Error
from gpuprof.store.ledger import LEDGER, Ledger
from gpuprof.store.manifest import SPOOL, holds_only_a_profile


def may_replace(folder: Path) -> bool:
    """Raises `Error` for a profile that is still being recorded."""
    if not holds_only_a_profile(folder):
        return False
    check_abandoned(folder, folder.glob(f"{SPOOL}/[!.]*"))
    return True


def check_abandoned(profile: Path, captures: Iterable[Path]) -> None:
    """Refuse if another process is recording to one of these folders. One on another machine cannot be seen."""
    for file in (file for capture in captures for file in capture.glob(f"*/{LEDGER}")):
        ledger = Ledger(file.parent)
        if ledger.is_alive() and (pid := ledger.owner_pid()) != str(os.getpid()):
            raise Error(f"process {pid} is still recording to {profile}. Choose another name, or stop that first.")
