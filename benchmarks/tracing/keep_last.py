"""Whether memory and disk stay flat over 50 million launches under `gpuprof run --keep-last`.

    python benchmarks/tracing/keep_last.py --threads 4 --replayed 0.9

Needs a C compiler, and an NVIDIA GPU or the tests' stand-ins. The folder's size and the resident memory of the
program, of gpuprof and of its keeper are sampled ten times a second. A row has the highest in a tenth of the run.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

import gpuprof
from gpuprof.store.segments import size_of

PROGRAM = Path(__file__).with_name("launching.py")
COLUMNS = ("disk", "program", "gpuprof", "keeper")


def resident_mib(parent: int) -> dict[str, float]:
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, TypeError, LookupError):
            status = (process / "status").read_text()
            if process.name == str(parent):
                name = "gpuprof"
            elif re.search(rf"^PPid:\s*{parent}$", status, re.MULTILINE):
                words = (process / "cmdline").read_text().split("\0")
                name = "keeper" if "gpuprof.capture.keeper" in words else {str(PROGRAM): "program"}[words[1]]
            else:
                continue
            found[name] = int(re.search(r"VmRSS:\s*(\d+)", status)[1]) / 1024
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=50_000_000)
    parser.add_argument("--keep-last", default="50MB")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--replayed", type=float, default=0, help="the share of kernels that graphs launch")
    parser.add_argument("--most-seconds", type=float, default=3600)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        output, progress = Path(folder, "out.gpuprof"), [(0, 0.0)]
        program = [sys.executable, PROGRAM, given.launches, given.threads, given.replayed, given.most_seconds]
        command = [sys.executable, "-m", "gpuprof", "run", "-q", "--backend", "cupti", "-o", output]
        command += ["--keep-last", given.keep_last, "--"]
        with subprocess.Popen(list(map(str, command + program)), stdout=subprocess.PIPE) as run:
            threading.Thread(target=progress.extend, args=[((int(n), time.monotonic()) for n in run.stdout)]).start()
            highest: dict[int, dict[str, float]] = defaultdict(lambda: dict.fromkeys(COLUMNS, 0.0))
            while run.poll() is None:
                sample = {"disk": size_of(output) / 2**20, **resident_mib(run.pid)}
                tenth = min(progress[-1][0] * 10 // given.launches, 9) if "program" in sample else 10
                highest[tenth].update({name: max(highest[tenth][name], value) for name, value in sample.items()})
                time.sleep(0.1)
        print(f"{'launches up to':>16}", *(f"{name + ' MiB':>12}" for name in COLUMNS))
        for tenth, row in sorted(highest.items()):
            label = f"{(tenth + 1) * given.launches // 10:,}" if tenth < 10 else "converting"
            print(f"{label:>16}", *(f"{row[name]:12.1f}" for name in COLUMNS))
        (first, began), (last, ended) = progress[1], progress[-1]
        print(f"{last:,} kernels ran, at {(ended - began) / (last - first) * 1e6:.2f} us each; status {run.returncode}")
        profile = gpuprof.load(output)
        in_range = profile.kernels["range_id"].notna().sum()
        print(f"kept {len(profile.kernels):,} kernels, {in_range:,} of them in a range; losses: {profile.losses}")
        print(profile.ranges.groupby("name", observed=True).size().to_dict(), *profile.notes, sep="\n")


if __name__ == "__main__":
    main()
