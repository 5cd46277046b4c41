"""What continuous PC sampling adds to a training step, beside Proton's PC sampling.

    python benchmarks/stalls.py [--rounds 3] [--proton-steps 2]

Needs an NVIDIA GPU, permission to sample it, PyTorch and Triton. Each round gives both tools a fresh process, which
times the step without the tool and then under it. They take turns, since a GPU has one sampler.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable

from workloads import seconds_each, training_step

STEPS = 100
MOST_SLOWDOWN, MOST_OF_PROTONS = 1.5, 0.25


def under_gpuprof(step: Callable[[], object], count: int) -> dict[str, object]:
    import gpuprof

    with gpuprof.profile("cupti", "stalls", strict=True) as capture:
        seconds = seconds_each(step, count)
        stopping = time.perf_counter()
    samples = int(capture.result.pc_samples["samples"].sum())
    if not samples:
        raise RuntimeError(f"nothing was sampled: {capture.result.losses}")
    losses = [loss.message for loss in capture.result.losses]
    return {"under": seconds, "samples": samples, "losses": losses, "to_result": time.perf_counter() - stopping}


def under_proton(step: Callable[[], object], count: int) -> dict[str, object]:
    from triton import profiler

    with tempfile.TemporaryDirectory() as folder:
        profiler.start(f"{folder}/proton", backend="cupti", mode="pcsampling")
        seconds = seconds_each(step, count)
        profiler.finalize()
    return {"under": seconds}


TOOLS = {"gpuprof": under_gpuprof, "proton": under_proton}


def work(tool: str, count: int) -> None:
    """Warms up, says so, and waits for its turn, so that start-ups never overlap measurements."""
    step = training_step()
    seconds_each(step, 5)
    print("ready", flush=True)
    sys.stdin.readline()
    result = {"before": seconds_each(step, STEPS // 2), **TOOLS[tool](step, count)}
    print(json.dumps(result), flush=True)
    os._exit(0)


def run_round(steps: dict[str, int]) -> dict[str, dict[str, float]]:
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    workers = {
        tool: subprocess.Popen([sys.executable, __file__, "--worker", tool, str(count)], **pipes)
        for tool, count in steps.items()
    }
    for worker in workers.values():
        worker.stdout.readline()
    results = {}
    for tool, worker in workers.items():
        results[tool] = json.loads(worker.communicate("\n")[0])
        print(tool, results[tool], file=sys.stderr, flush=True)
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--proton-steps", type=int, default=2, help="after two that are not timed")
    parser.add_argument("--worker", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        work(arguments.worker[0], int(arguments.worker[1]))
    turns = [("gpuprof", STEPS), ("proton", arguments.proton_steps)]
    rounds = [run_round(dict(turns[:: -1 if number % 2 else 1])) for number in range(arguments.rounds)]
    added, slowdown = {}, {}
    for tool in TOOLS:
        before, under = (statistics.mean(each[tool][key] for each in rounds) for key in ("before", "under"))
        added[tool], slowdown[tool] = under - before, under / before
        print(f"{tool:8} {1e3 * before:.1f} ms -> {1e3 * under:.1f} ms a step: x{slowdown[tool]:.2f}")
    print(f"slowdown: x{slowdown['gpuprof']:.2f} (target {MOST_SLOWDOWN})")
    print(f"added, gpuprof / proton: {added['gpuprof'] / added['proton']:.4f} (target {MOST_OF_PROTONS})")


if __name__ == "__main__":
    main()
