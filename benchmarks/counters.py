"""Counters for a training step of MLP blocks, beside Nsight Compute on the same launches.

    python benchmarks/counters.py [--metrics default] [--layers 12] [--repeats 3]

It sets `--collect counters` against `ncu --set full` (target: a quarter of the time). With `--metrics`, both read the
same counters for every launch (target: half).
"""

import argparse
import csv
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import gpuprof
from gpuprof.plugins.registry import default_registry
from gpuprof.soc import find_soc
from gpuprof.soc.metrics import required_counters


def work(tool: str, counters: list[str], layers: int, folder: Path) -> None:
    """The step is timed with the tool's own start and stop, and after a first step that nobody measures."""
    import torch

    nn = torch.nn
    blocks = ((nn.LayerNorm(512), nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)) for _ in range(layers))
    model = nn.Sequential(*(part for block in blocks for part in block)).to("cuda", torch.bfloat16)
    batch = torch.randn(4096, 512, device="cuda", dtype=torch.bfloat16)

    def step() -> None:
        model.zero_grad()
        model(batch).float().square().mean().backward()
        for weight in model.parameters():
            weight.data.sub_(weight.grad, alpha=1e-3)
        torch.cuda.synchronize()

    step()
    began = time.perf_counter()
    asked = {"metrics": counters} if counters else {"collect": "counters"}
    with gpuprof.profile(**asked) if tool == "gpuprof" else torch.cuda.profiler.profile() as capture:
        step()
    found = {"step_seconds": time.perf_counter() - began}
    if tool == "gpuprof":
        found["kernels"] = capture.result.counters["kernel_id"].nunique()
        capture.result.save(folder / "step.gpuprof", force=True)
    (folder / "step.json").write_text(json.dumps(found))


def measure(tool: str, counters: list[str], folder: Path) -> dict[str, float]:
    command = [sys.executable, *sys.argv, "--worker", tool, "--folder", str(folder)]
    if tool == "ncu":
        asked = ["--metrics", ",".join(counters)] if counters else ["--set", "full"]
        choices = ["--clock-control", "none", "--profile-from-start", "off", *asked]
        command = ["ncu", *choices, "--csv", "--page", "raw", "--log-file", str(folder / "ncu.csv"), *command]
    began = time.perf_counter()
    subprocess.run(command, check=True)
    found = {"process_seconds": time.perf_counter() - began, **json.loads((folder / "step.json").read_text())}
    if tool == "ncu":
        rows = csv.reader((folder / "ncu.csv").read_text().splitlines())
        found["kernels"] = sum(row[0].isdigit() for row in rows if row)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--metrics")
    parser.add_argument("--soc", default="h100")
    parser.add_argument("--layers", type=int, default=12)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--folder", type=Path, help="Keep both tools' last results here.")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    options = parser.parse_args()
    soc = find_soc(options.soc, default_registry().socs())
    counters = required_counters(soc, options.metrics.split(",")) if options.metrics else []
    if options.worker:
        work(options.worker, counters, options.layers, options.folder)
        return
    runs: dict[str, list[dict[str, float]]] = {"gpuprof": [], "ncu": []}
    with tempfile.TemporaryDirectory() as scratch:
        for _ in range(options.repeats):
            for tool, found in runs.items():
                found.append(measure(tool, counters, options.folder or Path(scratch)))
                print(tool, found[-1], flush=True)
    for figure in ("kernels", "step_seconds", "process_seconds"):
        ours, theirs = (statistics.median(run[figure] for run in found) for found in runs.values())
        print(f"{figure}: gpuprof {ours:.4g}, ncu {theirs:.4g}, ratio {ours / theirs:.3f}")


if __name__ == "__main__":
    main()
