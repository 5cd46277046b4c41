"""The peak memory of converting 10 million kernels, one process at a time or all at once, and of their summaries.

    python benchmarks/tracing/converting.py --processes 8

It needs what keep_last.py does. The program's last act is to link its spool into a second folder, from which
`gpuprof export` then converts the same records all at once.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from keep_last import side_by_side

import gpuprof


def peak_mib(folder: str, *arguments: str) -> float:
    child = subprocess.Popen([sys.executable, "-m", "gpuprof", *arguments], cwd=folder, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    child.returncode = os.waitstatus_to_exitcode(status)
    assert child.returncode == 0
    return usage.ru_maxrss / 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=10_000_000)
    parser.add_argument("--processes", type=int, default=8)
    given = parser.parse_args()
    unlinked = side_by_side(given.processes, given.launches, 1, 0, 3600)
    program = f"{unlinked}; cp -al out linked"
    with tempfile.TemporaryDirectory() as folder:
        apart = peak_mib(folder, "run", "-q", "--backend", "cupti", "-o", "out", "--", "sh", "-c", program)
        ended, began = time.time(), Path(folder, "linked").stat().st_ctime
        print(f"one at a time: {apart:,.0f} MiB, {ended - began:.1f} s", flush=True)
        commands = {
            "run's summary:": ("run", "--backend", "cupti", "-o", "again", "--", "sh", "-c", unlinked),
            "all at once:  ": ("export", "-q", "linked", "--to", "gpuprof", "-o", "exported"),
            "the summary:  ": ("summary", "out"),
        }
        for label, command in commands.items():
            began = time.time()
            print(f"{label} {peak_mib(folder, *command):,.0f} MiB, {time.time() - began:.1f} s", flush=True)
        # Last, since a child's peak starts from its parent's.
        profile = gpuprof.load(f"{folder}/out")
        print(f"{profile.summary()['calls'].sum():,} kernels in {given.processes} processes; losses: {profile.losses}")


if __name__ == "__main__":
    main()
