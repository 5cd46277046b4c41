"""One process of always_on.py. Each line of its input calls a method of `Worker`, and it prints the answer."""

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

STEPS, LAUNCHES = 4, 500
ALL_CORES = os.sched_getaffinity(0)
# Cores differ in speed from moment to moment, so all workers take their turns on the same ones.
OWN_CORES = sorted(ALL_CORES)[-2:]


@contextmanager
def on_any_core() -> Iterator[None]:
    """gpuprof's threads inherit this, as they would in a program that pins nothing."""
    os.sched_setaffinity(0, ALL_CORES)
    yield
    os.sched_setaffinity(0, OWN_CORES)


def instants(work: Callable[[], object], seconds: float) -> list[int]:
    """The system clock between one piece of work and the next."""
    found = [time.time_ns()]
    end = found[0] + int(seconds * 1e9)
    while found[-1] < end:
        work()
        found.append(time.time_ns())
    torch.cuda.synchronize()
    return found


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
        for thread in Path("/proc/self/task").iterdir():
            if "autograd" in (thread / "comm").read_text():
                os.sched_setaffinity(int(thread.name), OWN_CORES)
        os.sched_setaffinity(0, OWN_CORES)

    def turn(self) -> list[float]:
        return [seconds_each(self.step, STEPS), seconds_each(self.launch, LAUNCHES)]

    def attach(self, is_profiled: bool) -> None:
        """One window, and then tracing stays off. A control does the same work."""
        if is_profiled:
            with on_any_core():
                self.capture = gpuprof.profile("cupti", every=3600, duration=3).start()
        self.turn()
        if gpuprof.is_recording() != is_profiled:
            raise RuntimeError("the window shut before the steps had run")
        while gpuprof.is_recording():
            time.sleep(0.05)

    def cycle(self, work: str, every: float, duration: float, seconds: float) -> dict[str, object]:
        """When each piece of work began, counted from the first window's opening."""
        if self.capture:
            self.capture.stop()
        with on_any_core():
            capture = gpuprof.profile("cupti", every=every, duration=duration).start()
        times = instants(getattr(self, work), seconds)
        capture.stop()
        self.capture, result = None, capture.result
        if result.losses:
            raise RuntimeError(f"a recording with losses is cheap for the wrong reason: {result.losses}")
        origin = int(result.processes["origin_ns"].iloc[0])
        late = int((result.switches["switch"] == "ready").sum()) // 2
        return {"times": ((np.array(times) - origin) / 1e9).tolist(), "kernels": len(result.kernels), "late": late}


if __name__ == "__main__":
    worker = Worker()
    print("null", flush=True)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        print(json.dumps(getattr(worker, method)(*arguments)), flush=True)
    os._exit(0)
