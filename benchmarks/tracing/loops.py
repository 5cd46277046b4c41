"""What each way of recording adds to training and decoding, and how near `unprofiled_step_ns` comes to the truth.

    python benchmarks/tracing/loops.py [--seconds 60] [--no-peers] [--keep FOLDER]
    python benchmarks/tracing/loops.py --report FOLDER

Needs an NVIDIA GPU with 40 GiB, PyTorch and Triton. Record something with `gpuprof run` first, which calibrates.
Every tool has a process of its own, and one process has none. They take short turns on the same cores, first all
unprofiled and then with their tools. A slowdown is a turn's time over the control's in the same round, against the same
ratio from before. A shared host slows some turns by half, so the highest and lowest quarter of the ratios are left out.
So are a tool's rare pauses then, which `overhead.py` counts.

An estimate is made from a recording of 20 steps, and set against 20 steps of the control from just before or after.
Its error is the median of several such recordings.

Targets: `ops` at most x1.15 on training, and estimates within 3%.
"""

import argparse
import gc
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch

import gpuprof

sys.path.insert(0, str(Path(__file__).parents[1]))
from workloads import decoding_steps, small_kernels, training_step

CONTROL = "none"
CAPTURES = {"gpuprof": {}, "gpuprof, ops": {"collect": "ops"}}
PEERS = ("proton", "torch.profiler")
STEPS_PER_TURN = {"training": 1, "eager decoding": 1, "replayed decoding": 3, "small kernels": 3}
RECORDED_STEPS, RECORDINGS = 20, 5
TRIMMED = 0.25
ALL_CORES = os.sched_getaffinity(0)
# Cores differ in speed from moment to moment, so all workers take their turns on the same ones.
OWN_CORES = sorted(ALL_CORES)[-2:]

Times = dict[str, dict[str, list[list[float]]]]
"""By tool and loop, the seconds of each step of each turn."""


def all_loops() -> dict[str, Callable[[], object]]:
    return dict(zip(STEPS_PER_TURN, (training_step(), *decoding_steps(), small_kernels()), strict=True))


class Worker:
    def __init__(self, tool: str, folder: Path) -> None:
        self.tool, self.folder, self.capture, self.steps = tool, folder, None, all_loops()
        for loop in self.steps:
            self.turn(loop)
        if CAPTURES.get(tool, {}).get("collect"):
            with gpuprof.profile("host", "ops"):  # builds the observer
                pass
        gc.freeze()  # a full collection would cost some worker several steps, by chance
        for thread in Path("/proc/self/task").iterdir():
            if "autograd" in (thread / "comm").read_text():
                os.sched_setaffinity(int(thread.name), OWN_CORES)

    def turn(self, loop: str) -> list[float]:
        """Its first step, which meets another process's caches, is left out."""
        os.sched_setaffinity(0, OWN_CORES)
        ends = []
        for _ in range(1 + STEPS_PER_TURN[loop]):
            self.steps[loop]()
            torch.cuda.synchronize()
            ends.append(time.perf_counter())
        os.sched_setaffinity(0, ALL_CORES)  # the tools' threads inherit this
        return np.diff(ends).tolist()

    def start(self) -> None:
        if self.tool in CAPTURES:
            self.capture = gpuprof.profile("cupti", **CAPTURES[self.tool]).start()
        elif self.tool == "proton":
            from triton import profiler

            profiler.start(str(self.folder / "proton"))
        elif self.tool == "torch.profiler":
            self.capture = torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA])
            self.capture.start()
        for loop in self.steps:
            self.turn(loop)
        if self.tool in CAPTURES:
            self.capture.drain()

    def record(self, loop: str) -> float:
        """The mean step, after some that fill the caches and are no steps of the recording."""
        self.turn(loop)
        os.sched_setaffinity(0, OWN_CORES)
        start = time.perf_counter()
        for _ in range(RECORDED_STEPS):
            with gpuprof.range("step"):
                self.steps[loop]()
                torch.cuda.synchronize()
        seconds = time.perf_counter() - start
        os.sched_setaffinity(0, ALL_CORES)
        return seconds / RECORDED_STEPS

    def save(self, loop: str, number: int) -> None:
        self.capture.drain().save(recording_of(self.folder, self.tool, loop, number), force=True)


def recording_of(folder: Path, tool: str, loop: str, number: int) -> Path:
    return folder / f"{tool} {loop} {number}.gpuprof".replace(",", "").replace(" ", "-")


def serve(tool: str, folder: Path, connection) -> None:
    multiprocessing.current_process().daemon = False  # or gpuprof would write each range to disk as it ends
    worker = Worker(tool, folder)
    while request := connection.recv():
        connection.send(getattr(worker, request[0])(*request[1:]))
    os._exit(0)  # torch.profiler takes seconds to free its events


def ask(workers: list, *request: object) -> list:
    """All at once."""
    for worker in workers:
        worker.send(request)
    return [worker.recv() for worker in workers]


def rounds(workers: dict, seconds: float) -> Times:
    times, end = {tool: {loop: [] for loop in STEPS_PER_TURN} for tool in workers}, time.monotonic() + seconds
    while time.monotonic() < end:
        for loop in STEPS_PER_TURN:
            for tool in random.sample(list(workers), len(workers)):
                times[tool][loop] += ask([workers[tool]], "turn", loop)
    return times


def recordings(workers: dict) -> dict[str, list[float]]:
    """By loop, the control's step beside each recording."""
    unprofiled = {loop: [] for loop in STEPS_PER_TURN}
    for number in range(RECORDINGS):
        for loop, steps in unprofiled.items():
            first, last = random.sample(list(CAPTURES), 2)
            ask([workers[first]], "record", loop)
            steps += ask([workers[CONTROL]], "record", loop)
            ask([workers[last]], "record", loop)
            ask([workers[tool] for tool in CAPTURES], "save", loop, number)
    return unprofiled


def measure(folder: Path, seconds: float, tools: list[str]) -> None:
    workers, forking = {}, multiprocessing.get_context("fork")
    for tool in tools:
        workers[tool], theirs = forking.Pipe()
        forking.Process(target=serve, args=(tool, folder, theirs), daemon=True).start()
        theirs.close()
    ask(list(workers.values()), "turn", "training")
    before = rounds(workers, seconds * 0.45)
    for worker in workers.values():
        ask([worker], "start")
    unprofiled = recordings(workers)
    (folder / "times.json").write_text(json.dumps([before, rounds(workers, seconds * 0.55), unprofiled]))
    for worker in workers.values():
        worker.send(None)


def slowdown(before: Times, after: Times, tool: str, loop: str) -> tuple[float, float]:
    """With the half-width of its 95% interval."""
    means, errors = [], []
    for times in (before, after):
        logs = np.log(np.median(times[tool][loop], axis=1) / np.median(times[CONTROL][loop], axis=1))
        clipped = np.clip(logs, *np.quantile(logs, [TRIMMED, 1 - TRIMMED]))
        means.append(logs[logs == clipped].mean())
        errors.append(clipped.std(ddof=1) / (1 - 2 * TRIMMED) / len(logs) ** 0.5)
    ratio = np.exp(means[1] - means[0])
    return ratio, ratio * 2 * np.hypot(*errors)


def estimate_errors(folder: Path, tool: str, loop: str, unprofiled: list[float]) -> str:
    errors = []
    for number, seconds in enumerate(unprofiled):
        summary = ["summary", recording_of(folder, tool, loop, number), "--by", "step", "--format", "json"]
        done = subprocess.run([sys.executable, "-m", "gpuprof", *summary], capture_output=True, check=True)
        errors.append((json.loads(done.stdout)["unprofiled_step_ns"] or np.nan) / 1e9 / seconds - 1)
    return f"{np.median(errors):+.1%} ({min(errors):+.0%}, {max(errors):+.0%})"


def report(folder: Path) -> None:
    def show(name: str, cells: list[str]) -> None:
        print(f"{name:18}", *(f"{cell:20}" for cell in cells), flush=True)

    before, after, unprofiled = json.loads((folder / "times.json").read_text())
    loops = list(after[CONTROL])
    print(f"{len(before[CONTROL][loops[0]])} and {len(after[CONTROL][loops[0]])} rounds. Intervals are 95%.")
    show("", loops)
    show("unprofiled, ms", [f"{1e3 * np.median(after[CONTROL][loop]):.3f}" for loop in loops])
    for tool in [tool for tool in after if tool != CONTROL]:
        show(tool, ["x{:.3f} ± {:.3f}".format(*slowdown(before, after, tool, loop)) for loop in loops])
    print("error of unprofiled_step_ns: the median (least, greatest)")
    for tool in CAPTURES:
        show(tool, [estimate_errors(folder, tool, loop, unprofiled[loop]) for loop in loops])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=60, help="for the turns")
    parser.add_argument("--no-peers", action="store_true", help="which leaves more turns for gpuprof")
    parser.add_argument("--keep", type=Path, help="only measure, into this folder")
    parser.add_argument("--report", type=Path, help="only report on such a folder, which needs no GPU")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = arguments.report or arguments.keep or Path(scratch)
        if not arguments.report:
            folder.mkdir(parents=True, exist_ok=True)
            measure(folder, arguments.seconds, [CONTROL, *CAPTURES, *(() if arguments.no_peers else PEERS)])
        if not arguments.keep:
            report(folder)


if __name__ == "__main__":
    main()
