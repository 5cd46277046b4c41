"""`--keep-last` with PyTorch on the real GPU: what is older than the kept stretch still names and sizes it."""

import subprocess
import sys

import pytest

import gpuprof

pytestmark = pytest.mark.gpu

PROGRAM = """
import glob, os, time, torch, gpuprof
weights = torch.ones(1024, 1024, device="cuda")
odd = torch.ones(1000, device="cuda")
graph = torch.cuda.CUDAGraph()
weights.sin(), torch.cuda.synchronize()
with torch.cuda.graph(graph), gpuprof.range("captured"):
    replayed = weights.sin()
kept = lambda name: glob.glob(os.environ["GPUPROF_SPOOL"] + f"/*/{name}.*.kept")
deadline = time.time() + 40
with gpuprof.range("serving"), torch.profiler.record_function("scope"):
    while not all(map(kept, ("host.begins", "torch.spans", "torch.device_blocks"))) and time.time() < deadline:
        with gpuprof.range("step"):
            for _ in range(20):
                weights.cos()
            graph.replay()
            torch.cuda.synchronize()
assert time.time() < deadline
"""


def test_the_last_second_of_a_pytorch_program(tmp_path):
    output = tmp_path / "out.gpuprof"
    run = [sys.executable, "-m", "gpuprof", "run", "-o", output, "--collect", "ops,memory,telemetry"]
    subprocess.run([*run, "--keep-last", "1s", "--", sys.executable, "-c", PROGRAM], check=True)
    profile = gpuprof.load(output)
    assert profile.losses == []
    kernels, ranges, blocks = profile.kernels, profile.ranges.set_index("range_id"), profile.allocations
    assert kernels["start_ns"].max() - kernels["start_ns"].min() < 1.01e9
    launched_in = ranges["name"][kernels["range_id"][25:]].value_counts()
    assert set(launched_in[launched_in > 0].index) == {"aten::cos", "aten::sin"}
    assert {"captured", "serving", "scope"} <= set(ranges["name"])
    earlier = blocks[(blocks["allocator"] == "torch") & blocks["allocated_ns"].isna() & ~blocks["is_reserve"]]
    sizes = earlier["size_bytes"][earlier["freed_ns"].isna() & (earlier["place"] == "device")].tolist()
    assert sizes.count(4 << 20) == 2
    assert sizes.count(4096) == 1
