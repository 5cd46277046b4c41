"""Times the same work with and without the collector, and prints the differences as JSON.

It is a process of its own, since a process that has traced never gets all of its speed back.
"""

import ctypes
import json
import multiprocessing
import os
import statistics
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from ctypes import byref, c_float, c_uint64, c_void_p
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gpuprof.plugins import Error, Spool
from gpuprof_cupti import collector

_SPIN = b"""
.version 7.0
.target sm_70
.address_size 64
.visible .entry spin(.param .u64 cycles) {
  .reg .u64 until, now;
  .reg .pred is_early;
  ld.param.u64 until, [cycles];
  mov.u64 now, %clock64;
  add.u64 until, until, now;
again:
  mov.u64 now, %clock64;
  setp.lt.u64 is_early, now, until;
  @is_early bra again;
  ret;
}
"""
KERNELS = 200
# The cost on the GPU depends on how long a kernel is.
CYCLES = (0, 2_000, 8_000)
# Long enough to queue all the kernels behind it.
_BLOCKING_CYCLES = 6_000_000
_HOST_ROUNDS, _GPU_ROUNDS, _TURNS = 3, 5, 60
# Beyond this, something else is using the GPU.
_MAX_SPREAD = 1.15

_Turn = dict[str, float]


class Bench:
    """A context with a kernel that spins. Times are in ns, one for each round."""

    def __init__(self) -> None:
        self._driver = ctypes.CDLL("libcuda.so.1")
        self._call("cuInit", 0)
        self._call("cuCtxSetCurrent", self._made("cuDevicePrimaryCtxRetain", 0))
        self._kernel = self._made("cuModuleGetFunction", self._made("cuModuleLoadData", _SPIN), b"spin")
        self._stream = self._made("cuStreamCreate", 1)
        self._events = [self._made("cuEventCreate", 0) for _ in range(2)]

    def launches(self, cycles: int, count: int = KERNELS) -> Callable[[], None]:
        """A function that launches that many kernels."""
        value = c_uint64(cycles)
        arguments = self._kernel, 1, 1, 1, 32, 1, 1, 0, self._stream, (c_void_p * 1)(ctypes.addressof(value)), None

        def launch(kept: object = value, call: Any = self._driver.cuLaunchKernel) -> None:
            for _ in range(count):
                call(*arguments)

        return launch

    def graph(self, cycles: int, count: int = KERNELS) -> Callable[[], None]:
        """A function that replays them."""
        graph = c_void_p()
        self._call("cuStreamBeginCapture_v2", self._stream, 1)
        self.launches(cycles, count)()
        self._call("cuStreamEndCapture", self._stream, byref(graph))
        ready = self._made("cuGraphInstantiateWithFlags", graph, c_uint64(0))
        return lambda: self._call("cuGraphLaunch", ready, self._stream)

    def on_host(self, work: Callable[[], None]) -> list[float]:
        """How long the calls take."""
        times = []
        for _ in range(_HOST_ROUNDS):
            start = time.perf_counter_ns()
            work()
            times.append(float(time.perf_counter_ns() - start))
            self._call("cuStreamSynchronize", self._stream)
        return times

    def on_gpu(self, work: Callable[[], None]) -> list[float]:
        """How long the work takes once it is all queued."""
        block, (before, after), elapsed, times = self.launches(_BLOCKING_CYCLES, 1), self._events, c_float(), []
        for _ in range(_GPU_ROUNDS):
            block()
            self._call("cuEventRecord", before, self._stream)
            work()
            self._call("cuEventRecord", after, self._stream)
            self._call("cuStreamSynchronize", self._stream)
            self._call("cuEventElapsedTime", byref(elapsed), before, after)
            times.append(elapsed.value * 1e6)
        return times

    def _made(self, name: str, *arguments: object) -> c_void_p:
        handle = c_void_p()
        self._call(name, byref(handle), *arguments)
        return handle

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self._driver, name)(*arguments):
            raise Error(f"{name} failed with error {status}")


def gpu_times(bench: Bench) -> dict[str, Any]:
    """In ns for one kernel or node, at each of `CYCLES`."""

    def each(work: Callable[[], None]) -> float:
        times = bench.on_gpu(work)
        if statistics.median(times) > _MAX_SPREAD * min(times):
            raise Error("the GPU is busy with something else")
        return statistics.quantiles(times, n=4, method="inclusive")[0] / KERNELS

    return {
        "kernel": [each(bench.launches(cycles)) for cycles in CYCLES],
        "node": [each(bench.graph(cycles)) for cycles in CYCLES],
    }


def host_turn(bench: Bench) -> Callable[[], _Turn]:
    """A function that times a launch and a replay's node, in ns, for a few milliseconds and on one core."""
    works, cores = {"launch": bench.launches(0), "node_launch": bench.graph(0)}, os.sched_getaffinity(0)

    def turn() -> _Turn:
        os.sched_setaffinity(0, {max(cores)})
        times = {kind: statistics.median(bench.on_host(work)) / KERNELS for kind, work in works.items()}
        os.sched_setaffinity(0, cores)
        return times

    return turn


def serve_turns(connection: Connection, parents_end: Connection) -> None:
    """The twin, which is never traced. It ends with its parent, however that does."""
    parents_end.close()
    with suppress(EOFError, OSError):
        connection.recv()
        turn = host_turn(Bench())
        while True:
            connection.send(turn())
            connection.recv()


def calibrate(plan_file: Path) -> dict[str, Any]:
    """Times, plain and traced, and the usual length of a launch call as the collector recorded it.

    A shared host's speed changes by more than tracing costs, so the traced turns alternate with a twin's.
    """
    forking = multiprocessing.get_context("fork")
    twin, theirs = forking.Pipe()
    forking.Process(target=serve_turns, args=(theirs, twin), daemon=True).start()
    theirs.close()
    turn = host_turn(bench := Bench())
    plain_turns, plain = [turn() for _ in range(_TURNS // 4)], gpu_times(bench)
    collector.start(plan_file)
    try:
        traced, turn, pairs = gpu_times(bench), host_turn(bench), []
        for earlier in plain_turns * 4:
            own, other = turn(), earlier
            with suppress(EOFError, OSError):  # a GPU in exclusive mode refuses the twin
                twin.send(None)
                other = twin.recv()
            pairs.append((own, other))
    finally:
        collector.stop()
    for kind in plain_turns[0]:
        traced[kind] = statistics.median(own[kind] for own, _ in pairs)
        plain[kind] = traced[kind] * statistics.median(other[kind] / own[kind] for own, other in pairs)
    (process,) = Spool(plan_file.parent).processes
    lengths = [length for rows in process.rows("cupti.calls") for length in (rows["end"] - rows["start"]).tolist()]
    return {"plain": plain, "traced": traced, "recorded_launch": statistics.median(lengths)}


if __name__ == "__main__":
    print(json.dumps(calibrate(Path(sys.argv[1]))))
