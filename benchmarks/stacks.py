"""What sampling Python stacks costs the training step. Target: at most 1%, at 95% confidence.

    python benchmarks/stacks.py [--seconds 20] [--cpu] [--backend nvml]

With `--backend nvml` it measures that whole tier, readings and stacks. Its target is 0.5%.

Needs an NVIDIA GPU and PyTorch; with --cpu, deep Python calls stand in for the step. The loop runs under the real
`gpuprof run`, with no GPU tracing. It stops and continues that process, and so the sampler, at random for one step of
each pair. Both steps of a pair are then in one process and within 40 ms of each other.
"""

import argparse
import json
import os
import random
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

BATCHES, T_QUANTILE = 20, 2.093  # neighbouring pairs are alike, so the interval comes from batches' means
SETTLING_SECONDS = 0.002


def python_step() -> Callable[[], object]:
    def descend(depth: int) -> int:
        return descend(depth - 1) + 1 if depth else sum(range(200))

    return lambda: [descend(40) for _ in range(2000)]


def gpu_step() -> Callable[[], object]:
    import torch
    from workloads import training_step

    step = training_step()
    return lambda: (step(), torch.cuda.synchronize())


def take_turns(step: Callable[[], object], seconds: float) -> list[list[float]]:
    """Each pair's seconds: unsampled, then sampled."""
    for _ in range(20):
        step()
    pairs, end = [], time.monotonic() + seconds
    try:
        while time.monotonic() < end:
            pairs.append([0.0, 0.0])
            for is_sampled in random.sample([False, True], 2):
                os.kill(os.getppid(), signal.SIGCONT if is_sampled else signal.SIGSTOP)
                settled = time.perf_counter() + SETTLING_SECONDS
                while (began := time.perf_counter()) < settled:
                    pass
                step()
                pairs[-1][is_sampled] = time.perf_counter() - began
    finally:
        os.kill(os.getppid(), signal.SIGCONT)
    return pairs


def report(pairs: list[list[float]], profile: Path) -> None:
    import gpuprof

    size = len(pairs) // BATCHES
    batches = [pairs[at * size : (at + 1) * size] for at in range(BATCHES)]
    costs = [100 * (sum(on for _, on in batch) / sum(off for off, _ in batch) - 1) for batch in batches]
    mean, margin = statistics.mean(costs), T_QUANTILE * statistics.stdev(costs) / BATCHES**0.5
    print(f"{len(pairs)} pairs. Unsampled step: {1e3 * statistics.mean(off for off, _ in pairs):.2f} ms")
    print(f"sampling adds {mean:.2f} ± {margin:.2f}% to the mean step (95% interval)")
    # A shared host disturbs some steps by half, which hardly moves a median.
    costs = sorted(100 * (on / off - 1) for off, on in pairs)
    low, high = (costs[round((len(costs) + side * 1.96 * len(costs) ** 0.5) / 2)] for side in (-1, 1))
    print(f"in the median pair it adds {statistics.median(costs):.2f}% ({low:.2f} to {high:.2f})")
    samples = gpuprof.load(profile).table("stack_samples")
    print(f"{len(samples):,} rows; the median one lasts {samples['duration_ns'].median() / 1e6:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--cpu", action="store_true")
    parser.add_argument("--backend", default="host", choices=("host", "nvml"))
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        print(json.dumps(take_turns(python_step() if arguments.cpu else gpu_step(), arguments.seconds)))
        return
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder, "out")
        run = [sys.executable, "-m", "gpuprof", "run", "-q", "--backend", arguments.backend, "-o", profile, "--"]
        # In a session of its own, so that no shell takes the stops for the user's.
        command = [*run, sys.executable, __file__, "--worker", *sys.argv[1:]]
        done = subprocess.run(command, stdout=subprocess.PIPE, check=True, start_new_session=True)
        report(json.loads(done.stdout), profile)


if __name__ == "__main__":
    main()
