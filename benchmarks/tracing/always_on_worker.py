"""One process of always_on.py. Each line of its input calls a method of `Worker`, and it prints the answer."""

import gc
import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import torch

import gpuprof

sys.path.insert(0, str(Path(__file__).parents[1]))
from workloads import tiny_launch, training_step

LAUNCHES = 100
ALL_CORES = os.sched_getaffinity(0)
# Cores differ in speed from moment to moment, so all workers take their turns on the same ones.
OWN_CORES = sorted(ALL_CORES)[-2:]


@contextmanager
def on_any_core() -> Iterator[None]:
    """gpuprof's threads inherit this, as they would in a program that pins nothing."""
    os.sched_setaffinity(0, ALL_CORES)
    yield
    os.sched_setaffinity(0, OWN_CORES)


def seconds_each(work: Callable[[], object], count: int) -> float:
    start = time.perf_counter()
    for _ in range(count):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / count


class Worker:
    def __init__(self) -> None:
        self.launch, self.step = tiny_launch(), training_step()
        self.capture = None
        seconds_each(self.step, 5)
        gc.freeze()  # a full collection would cost some worker several steps, by chance
        for thread in Path("/proc/self/task").iterdir():
            if "autograd" in (thread / "comm").read_text():
                os.sched_setaffinity(int(thread.name), OWN_CORES)
        os.sched_setaffinity(0, OWN_CORES)

    def turn(self) -> list[float]:
        """When the step began on the system clock, and the seconds for it and for a launch."""
        return [time.time(), seconds_each(self.step, 1), seconds_each(self.launch, LAUNCHES)]

    def attach(self, is_profiled: bool) -> None:
        """One window, and then tracing stays off. A control does the same work."""
        if is_profiled:
            self.start(3600, 2.5)
        self.turn()
        if gpuprof.is_recording() != is_profiled:
            raise RuntimeError("the window shut before the step had run")
        while gpuprof.is_recording():
            time.sleep(0.05)

    def start(self, every: float, duration: float) -> None:
        if self.capture:
            self.capture.stop()
        with on_any_core():
            self.capture = gpuprof.profile("cupti", every=every, duration=duration).start()

    def launch_for(self, seconds: float) -> list[float]:
        """The system clock between one launch and the next, from the first."""
        found = [time.time_ns()]
        while found[-1] < found[0] + seconds * 1e9:
            self.launch()
            found.append(time.time_ns())
        return [found[0] / 1e9, *((np.array(found) - found[0]) / 1e9).round(6).tolist()]

    def finish(self) -> dict[str, float]:
        """A recording that lacked something would be cheap for the wrong reason."""
        self.capture.stop()
        self.capture, result = None, self.capture.result
        launches = result.kernels["correlation_id"]
        return {
            "origin": int(result.processes["origin_ns"].iloc[0]) / 1e9,
            "kernels": len(launches),
            "kernels with a launch": int(result.calls["correlation_id"].isin(launches).sum()),
            "losses": len(result.losses),
            "late windows": int((result.switches["switch"] == "ready").sum()) // 2,
        }


if __name__ == "__main__":
    worker = Worker()
    print("null", flush=True)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), flush=True)
    os._exit(0)
