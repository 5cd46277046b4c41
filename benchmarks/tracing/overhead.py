"""What tracing adds to a launch and to a training step, beside the floor, Proton and torch.profiler, and once off.

    python benchmarks/tracing/overhead.py [--rounds 8] [--peers torch.profiler] [--json FILE]

Needs an NVIDIA GPU, PyTorch for CUDA 13, Triton, SciPy and g++. Each round gives every tool a fresh process, and
measures them one at a time in a new order.
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

HERE = Path(__file__).parent
TOOLS = ("none", "floor", "call records", "proton", "torch.profiler", "gpuprof", "floor, off", "gpuprof, off")
TARGETS = {"floor": 1.2, "call records": 1.2, "proton": 0.75, "torch.profiler": 0.6}
# Only these rounds include torch.profiler's export and the floor with call records, which decide no close call.
FULL_ROUNDS = 2
# Each waiting process holds about 2 GiB of GPU memory.
ROUNDS_STARTED_TOGETHER = 4

Result = dict[str, float]


def build_floor(folder: Path) -> Path:
    cuda = next(path for entry in sys.path if (path := Path(entry, "nvidia/cu13")).is_dir())
    fallback = HERE.parents[1] / "backends/cupti/native/fallback"
    library = folder / "floor.so"
    flags = ["-O2", "-std=c++17", "-shared", "-fPIC", f"-I{cuda}/include", f"-I{fallback}"]
    subprocess.run(["g++", *flags, HERE / "floor.cpp", cuda / "lib/libcupti.so.13", "-o", library], check=True)
    return library


def start_round(number: int, tools: list[str], environment: dict[str, str]) -> dict[str, subprocess.Popen]:
    order = [tool for tool in tools if tool != "call records" or number < FULL_ROUNDS]
    random.Random(number).shuffle(order)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": environment}
    return {tool: subprocess.Popen([sys.executable, HERE / "worker.py", tool], **pipes) for tool in order}


def measure_round(number: int, workers: dict[str, subprocess.Popen]) -> dict[str, Result]:
    results = {}
    for tool, worker in workers.items():
        finishes = tool != "torch.profiler" or number < FULL_ROUNDS
        results[tool] = json.loads(worker.communicate("finish\n" if finishes else "\n")[0])
    return results


def mean_with_interval(values: np.ndarray) -> str:
    margin = stats.t.ppf(0.975, len(values) - 1) * stats.sem(values)
    return f"{values.mean():.3f} ± {margin:.3f}"


def ratio_with_upper_bound(ours: np.ndarray, theirs: np.ndarray) -> tuple[float, float]:
    """The ratio of the means, and its one-sided 95% bound by the delta method, paired by round."""
    ratio = ours.mean() / theirs.mean()
    error = stats.sem(ours - ratio * theirs) / theirs.mean()
    return ratio, ratio + stats.t.ppf(0.95, len(ours) - 1) * error


def report(rounds: list[dict[str, Result]], tools: list[str]) -> None:
    def column(tool: str, name: str) -> np.ndarray:
        return np.array([each[tool][name] for each in rounds if each.get(tool, {}).get(name) is not None])

    added = {tool: 1e6 * (column(tool, "launch") - column(tool, "launch_before")) for tool in tools}
    launch, step = 1e6 * column("gpuprof", "launch_before").mean(), 1e3 * column("gpuprof", "step_before").mean()
    print(f"{len(rounds)} rounds. Unprofiled: launch {launch:.2f} µs, step {step:.2f} ms. Means, 95% intervals.")
    print(f"{'tool':16}{'added per launch, µs':24}{'step, times':18}{'stop to result, s':20}kernels seen")
    for tool in tools:
        slowdown = column(tool, "step") / column(tool, "step_before")
        cells = [mean_with_interval(values) for values in (added[tool], slowdown, column(tool, "finish"))]
        print(f"{tool:16}{cells[0]:24}{cells[1]:18}{cells[2]:20}{sorted(set(column(tool, 'kernels').tolist()))}")
    for tool in filter(TARGETS.get, tools):
        ratio, bound = ratio_with_upper_bound(added["gpuprof"][: len(added[tool])], added[tool])
        print(f"added per launch, gpuprof / {tool}: {ratio:.2f}, at most {bound:.2f} (target {TARGETS[tool]})")
    if "torch.profiler" in tools:
        ratio = column("gpuprof", "finish").mean() / column("torch.profiler", "finish").mean()
        print(f"stop to summary, gpuprof / torch.profiler's stop and export: {ratio:.3f} (target 0.1)")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=8)
    parser.add_argument("--peers", nargs="+", choices=TOOLS, default=TOOLS, help="only these beside gpuprof")
    parser.add_argument("--json", type=Path, help="keep every measurement in this file")
    arguments = parser.parse_args()
    rounds, tools = [], [tool for tool in TOOLS if tool in ("gpuprof", *arguments.peers)]
    with tempfile.TemporaryDirectory() as folder:
        environment = {**os.environ, "FLOOR_LIBRARY": str(build_floor(Path(folder))), "TMPDIR": folder}
        for first in range(0, arguments.rounds, ROUNDS_STARTED_TOGETHER):
            numbers = range(first, min(first + ROUNDS_STARTED_TOGETHER, arguments.rounds))
            started = {number: start_round(number, tools, environment) for number in numbers}
            for workers in started.values():
                for worker in workers.values():
                    worker.stdout.readline()
            for number, workers in started.items():
                rounds.append(measure_round(number, workers))
                if arguments.json:
                    arguments.json.write_text(json.dumps(rounds))
    report(rounds, tools)


if __name__ == "__main__":
    main()
