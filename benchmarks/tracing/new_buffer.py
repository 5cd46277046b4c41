"""Whether the launch that makes CUPTI ask for a new buffer is slower than its neighbours.

    python benchmarks/tracing/new_buffer.py [--rounds 41]

Needs an NVIDIA GPU and nvcc. Each round flushes, so that buffers are asked for at the same launches every time: the
first, and one about every 4,900 after it. A launch's time is its median over the rounds, which leaves chance out.
"""

import argparse
import ctypes
import subprocess
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
from gpuprof_cupti import collector

import gpuprof

LAUNCHES = 12_000
SOURCE = """
#include <chrono>
__global__ void empty() {}
extern "C" void time_launches(double* microseconds, int count) {
  for (int i = 0; i < count; ++i) {
    const auto start = std::chrono::steady_clock::now();
    empty<<<1, 1>>>();
    microseconds[i] = std::chrono::duration<double, std::micro>(std::chrono::steady_clock::now() - start).count();
    if (i % 500 == 499) cudaDeviceSynchronize();  // or a launch would wait for room in the queue
  }
}
"""


def launch_times(library: ctypes.CDLL, rounds: int, between: Callable[[], None]) -> np.ndarray:
    times = np.empty((rounds, LAUNCHES))
    for row in times:
        between()
        library.time_launches(ctypes.c_void_p(row.ctypes.data), LAUNCHES)
    return times


def report(label: str, times: np.ndarray) -> None:
    typical = np.median(times, axis=0)
    slowest = ", ".join(f"#{at} {typical[at]:.1f}" for at in np.argsort(-typical)[:5])
    usual, rare = np.percentile(times, [50, 99.99])
    print(f"{label}: median {usual:.1f} µs, 99.99th percentile {rare:.1f}; slowest launches: {slowest}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=41)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "launches.cu").write_text(SOURCE)
        build = ["nvcc", "-O2", "-arch=native", "-shared", "-Xcompiler=-fPIC", "launches.cu", "-o", "launches.so"]
        subprocess.run(build, cwd=folder, check=True)
        library = ctypes.CDLL(f"{folder}/launches.so")
    report("no profiler", launch_times(library, rounds, lambda: None))
    with gpuprof.profile("cupti"):
        times = launch_times(library, rounds, collector.flush)
    report("gpuprof", times)


if __name__ == "__main__":
    main()
