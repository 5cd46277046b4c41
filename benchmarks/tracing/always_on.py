"""What recording a tenth of the time costs the training step. Target: at most 1% of throughput, at 95% confidence.

    python benchmarks/tracing/always_on.py [--pairs 8] [--seconds 60] [--json FILE]

Needs an NVIDIA GPU, PyTorch and SciPy. Two processes differ by more than the whole cost, and so do two moments. So
workers go in pairs, which take single steps in turn, and one of each pair is never profiled. The cost has two parts:

- Switched off. Halfway, one of each pair starts a capture, which records one window and stays off. The cost is the
  change in the ratio of the pair's times.
- The windows. One pair goes on, with a duty cycle. All time from just before a window until its records are written is
  set against the quiet time on either side, so switching, flushing and writing are paid for.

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
TURNS_SHARE = 0.64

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


def take_turns(pairs: list[tuple[Worker, Worker]], seconds: float) -> list:
    """Each turn's figures, by round, pair and worker. The profiled worker is listed first, and goes first by chance."""
    rounds, end = [], time.monotonic() + seconds
    while time.monotonic() < end:
        rounds.append([])
        for pair in pairs:
            figures = {worker: worker.tell("turn").answer() for worker in random.sample(pair, 2)}
            rounds[-1].append([figures[worker] for worker in pair])
    return rounds


def measure(count: int, seconds: float):
    pairs = [(Worker(), Worker()) for _ in range(count)]
    workers = [worker for pair in pairs for worker in pair]
    for worker in workers:
        worker.answer()
    take_turns(pairs, 0.5)
    yield "before", take_turns(pairs, seconds * TURNS_SHARE / 2)
    for worker in [worker.tell("attach", at % 2 == 0) for at, worker in enumerate(workers)]:
        worker.answer()
    take_turns(pairs, 0.5)
    yield "after", take_turns(pairs, seconds * TURNS_SHARE / 2)
    for worker in workers[2:]:
        worker.process.stdin.close()
    for worker in workers[2:]:
        worker.process.wait()
    profiled = workers[0]
    profiled.tell("start", EVERY, DURATION).answer()
    turns = take_turns(pairs[:1], seconds * (1 - TURNS_SHARE))
    yield "cycle", [turns, profiled.tell("finish").answer()]
    profiled.tell("start", QUICK_EVERY, QUICK_DURATION).answer()
    launches = profiled.tell("launch_for", 1.5).answer()
    yield "quick", [launches, profiled.tell("finish").answer()]
    for worker in workers[:2]:
        worker.process.communicate()


def mean_of(values: np.ndarray) -> Estimate:
    return values.mean(), stats.sem(values), len(values) - 1


def added(first: Estimate, second: Estimate) -> Estimate:
    """With Welch's degrees of freedom."""
    error = np.hypot(first[1], second[1])
    return first[0] + second[0], error, error**4 / sum(each[1] ** 4 / each[2] for each in (first, second))


def spelled(estimate: Estimate, scale: float, unit: str) -> str:
    mean, error, freedom = estimate
    return f"{scale * mean:.2f} ± {scale * error * stats.t.ppf(0.975, freedom):.2f}{unit}"


def cost_when_off(before: np.ndarray, after: np.ndarray) -> Estimate:
    """As a share of the unprofiled time. Each pair is one observation."""
    profiled, control = (after.mean(axis=0) / before.mean(axis=0)).T
    return mean_of(profiled / control - 1)


def cost_of_windows(began: np.ndarray, profiled: np.ndarray, control: np.ndarray) -> Estimate:
    """What windows add to the steps' time, as a share of it. Each whole cycle is one observation."""
    touched = BEFORE + DURATION + AFTER
    side = (EVERY - touched) / 2
    cycle, phase = np.divmod(began + BEFORE + side, EVERY)
    is_touched = (phase >= side) & (phase < side + touched)
    costs = []
    for number in np.unique(cycle)[1:-1]:
        whole, quiet = cycle == number, (cycle == number) & ~is_touched
        expected = control[whole].sum() * profiled[quiet].sum() / control[quiet].sum()
        costs.append(profiled[whole].sum() / expected - 1)
    return mean_of(np.array(costs))


def report_switching(times: np.ndarray) -> None:
    phase, launch_us = (times[:-1] + EDGE) % QUICK_EVERY, 1e6 * np.diff(times)
    cycle = (times[:-1] + EDGE) // QUICK_EVERY
    middles = {"opening": 0, "open": QUICK_DURATION / 2, "closing": QUICK_DURATION, "shut": 1.5 * QUICK_DURATION}
    for name, middle in middles.items():
        near = (np.abs(phase - EDGE - middle) < EDGE) & (cycle > cycle[0]) & (cycle < cycle[-1])
        slowest = [launch_us[near & (cycle == each)].max() for each in np.unique(cycle[near])]
        print(f"slowest launch while {name}: median {np.median(slowest):.0f} µs, at most {max(slowest):.0f} µs")


def report(found: dict) -> None:
    before, after = np.array(found["before"]), np.array(found["after"])
    _, step, launch = before.mean(axis=(0, 1, 2))
    off, off_launch = (cost_when_off(before[..., at], after[..., at]) for at in (1, 2))
    print(f"{before.shape[1]} pairs, 95% intervals. Unprofiled: step {1e3 * step:.2f} ms, launch {1e6 * launch:.2f} µs")
    print(f"switched off, per launch: {spelled(off_launch, 1e6 * launch, ' µs')}")
    print(f"switched off, per step:   {spelled(off, 1e6 * step, ' µs')}, {spelled(off, 100, '%')}")
    turns, recorded = found["cycle"]
    profiled, control = np.array(turns)[:, 0].transpose(1, 2, 0)
    windows = cost_of_windows(profiled[0] - recorded["origin"], profiled[1], control[1])
    print(f"{DURATION:g} s in every {EVERY:g} s: {spelled(windows, 100, '%')} over {windows[2] + 1} cycles; {recorded}")
    total = added(off, windows)
    bound = total[0] + total[1] * stats.t.ppf(0.95, total[2])
    print(f"in all: {spelled(total, 100, '%')}; at most {100 * bound:.2f}%, one-sided (target 1%)")
    (first, *launches), recorded = found["quick"]
    print(f"{QUICK_DURATION:g} s in every {QUICK_EVERY:g} s: {recorded}")
    report_switching(np.array(launches) + (first - recorded["origin"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--pairs", type=int, default=8, help="each holds 4 GiB of GPU memory")
    parser.add_argument("--seconds", type=float, default=60)
    parser.add_argument("--json", type=Path, help="keep every measurement in this file")
    arguments = parser.parse_args()
    found = {}
    for name, values in measure(arguments.pairs, arguments.seconds):
        found[name] = values
        if arguments.json:
            arguments.json.write_text(json.dumps(found))
    report(found)


if __name__ == "__main__":
    main()
