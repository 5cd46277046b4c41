"""What recording a tenth of the time costs the training step. Target: at most 1% of throughput, at 95% confidence.

    python benchmarks/tracing/always_on.py [--workers 16] [--seconds 70] [--json FILE]

Needs an NVIDIA GPU, PyTorch and SciPy. Two processes differ by more than the whole cost, so it is the sum of two
parts, each measured within processes:

- Switched off. Workers take turns of a few steps. Halfway, every other one starts a capture, which records one
  window and stays off. A worker's slowdown is counted against its own first half, and against the workers that were
  never profiled, which takes out both the difference between processes and the machine's drift.
- The windows. One worker trains without a break on a duty cycle. All time from just before a window until its records
  are written is set against the quiet steps on either side, so switching, flushing and writing are paid for.

Last, tiny launches on a quick cycle show whether switching holds the program up.
"""

import argparse
import json
import random
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
from scipy import stats

EVERY, DURATION = 2.0, 0.2
# The last records are flushed within 0.25 s of a window's end.
BEFORE, AFTER = 0.06, 0.34
QUICK_EVERY, QUICK_DURATION, EDGE = 0.2, 0.1, 0.015
TURNS_SHARE, CYCLE_SHARE = 0.64, 0.34

Estimate = tuple[float, float, float]
"""A mean, its standard error, and the degrees of freedom."""


class Worker:
    def __init__(self) -> None:
        command = [sys.executable, Path(__file__).with_name("always_on_worker.py")]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def tell(self, *request: object) -> "Worker":
        print(json.dumps(request), file=self.process.stdin, flush=True)
        return self

    def answer(self):
        return json.loads(self.process.stdout.readline())


def take_turns(workers: list[Worker], seconds: float) -> list[list[list[float]]]:
    """Seconds for a step and for a launch, by round and worker. Profiled workers and controls alternate."""
    rounds, end = [], time.monotonic() + seconds
    profiled, controls = list(range(0, len(workers), 2)), list(range(1, len(workers), 2))
    while time.monotonic() < end:
        groups = [random.sample(group, len(group)) for group in random.sample([profiled, controls], 2)]
        times = {at: workers[at].tell("turn").answer() for pair in zip(*groups, strict=True) for at in pair}
        rounds.append([times[at] for at in range(len(workers))])
    return rounds


def measure(count: int, seconds: float):
    workers = [Worker() for _ in range(count)]
    for worker in workers:
        worker.answer()
    take_turns(workers, 0.01)
    yield "before", take_turns(workers, seconds * TURNS_SHARE / 2)
    for worker in [worker.tell("attach", at % 2 == 0) for at, worker in enumerate(workers)]:
        worker.answer()
    yield "after", take_turns(workers, seconds * TURNS_SHARE / 2)
    first, *others = workers
    for worker in others:
        worker.process.stdin.close()
    for worker in others:
        worker.process.wait()
    yield "cycle", first.tell("cycle", "step", EVERY, DURATION, seconds * CYCLE_SHARE).answer()
    yield "quick", first.tell("cycle", "launch", QUICK_EVERY, QUICK_DURATION, 1.5).answer()
    first.process.communicate()


def mean_of(values: np.ndarray) -> Estimate:
    return values.mean(), stats.sem(values), len(values) - 1


def added(first: Estimate, second: Estimate, sign: int = 1) -> Estimate:
    """With Welch's degrees of freedom."""
    error = np.hypot(first[1], second[1])
    return first[0] + sign * second[0], error, error**4 / sum(each[1] ** 4 / each[2] for each in (first, second))


def spelled(estimate: Estimate, scale: float, unit: str) -> str:
    mean, error, freedom = estimate
    return f"{scale * mean:.2f} ± {scale * error * stats.t.ppf(0.975, freedom):.2f}{unit}"


def cost_when_off(before: np.ndarray, after: np.ndarray) -> Estimate:
    """As a share of the unprofiled time. Each worker is one observation."""
    change = np.log(after.mean(axis=0) / before.mean(axis=0))
    return added(mean_of(change[::2]), mean_of(change[1::2]), -1)


def cost_of_windows(times: np.ndarray) -> Estimate:
    """The share of a cycle's steps that its window costs. Each cycle is one observation."""

    def steps(since: np.ndarray, until: np.ndarray) -> np.ndarray:
        return np.interp(until, times, np.arange(len(times))) - np.interp(since, times, np.arange(len(times)))

    touched = BEFORE + DURATION + AFTER
    side = (EVERY - touched) / 2
    since = np.arange(EVERY, times[-1] - EVERY + side + BEFORE, EVERY) - BEFORE
    quiet_rate = (steps(since - side, since) + steps(since + touched, since + touched + side)) / (2 * side)
    return mean_of((touched - steps(since, since + touched) / quiet_rate) / EVERY)


def report_switching(times: np.ndarray) -> None:
    phase, launch_us = (times[:-1] + EDGE) % QUICK_EVERY, 1e6 * np.diff(times)
    cycle = (times[:-1] + EDGE) // QUICK_EVERY
    middles = {"opening": 0, "open": QUICK_DURATION / 2, "closing": QUICK_DURATION, "shut": 1.5 * QUICK_DURATION}
    for name, middle in middles.items():
        near = (np.abs(phase - EDGE - middle) < EDGE) & (cycle > cycle[0]) & (cycle < cycle[-1])
        slowest = [launch_us[near & (cycle == each)].max() for each in np.unique(cycle[near])]
        print(f"slowest launch while {name}: median {np.median(slowest):.0f} µs, at most {max(slowest):.0f} µs")


def report(found: dict) -> None:
    before, after, times = np.array(found["before"]), np.array(found["after"]), np.array(found["cycle"]["times"])
    step, launch = before.mean(axis=(0, 1))
    off, off_launch = (cost_when_off(before[..., at], after[..., at]) for at in (0, 1))
    windows = cost_of_windows(times)
    total = added(off, windows)
    print(f"{before.shape[1]} workers, 95% intervals; plain step {1e3 * step:.2f} ms, launch {1e6 * launch:.2f} µs")
    print(f"switched off, per launch: {spelled(off_launch, 1e6 * launch, ' µs')}")
    print(f"switched off, per step:   {spelled(off, 1e6 * step, ' µs')}, {spelled(off, 100, '%')}")
    print(f"{DURATION:g} s in every {EVERY:g} s:       {spelled(windows, 100, '%')} over {windows[2] + 1} cycles")
    print(f"recorded {found['cycle']['kernels']:,} kernels; late for {found['cycle']['late']} windows")
    bound = total[0] + total[1] * stats.t.ppf(0.95, total[2])
    print(f"in all: {spelled(total, 100, '%')}; at most {100 * bound:.2f}%, one-sided (target 1%)")
    report_switching(np.array(found["quick"]["times"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, default=16, help="an even number; each holds 2 GiB of GPU memory")
    parser.add_argument("--seconds", type=float, default=70)
    parser.add_argument("--json", type=Path, help="keep every measurement in this file")
    arguments = parser.parse_args()
    found = {}
    for name, values in measure(arguments.workers, arguments.seconds):
        found[name] = values
        if arguments.json:
            arguments.json.write_text(json.dumps(found))
    report(found)


if __name__ == "__main__":
    main()
