"""The program that keep_last.py and converting.py record: empty kernels from a native loop, in steps.

    python launching.py LAUNCHES THREADS REPLAYED_SHARE MOST_SECONDS

Each thread has a stream. Whenever a hundredth of the kernels has run, it prints how many that is.
"""

import ctypes
import itertools
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from ctypes import byref, c_void_p

import gpuprof

STEP_KERNELS = 5000
PTX = b".version 7.0\n.target sm_75\n.address_size 64\n.visible .entry tick() { ret; }\n"
LOOP = """
typedef int Launch(void*, int, int, int, int, int, int, int, void*, void*, void*);
int loop(Launch* launch, void* kernel, void* stream, int count) {
  int failed = 0;
  while (count--) failed |= launch(kernel, 1, 1, 1, 32, 1, 1, 0, stream, 0, 0);
  return failed;
}
"""

driver = ctypes.CDLL("libcuda.so.1")


def check(status: int) -> None:
    if status:
        raise RuntimeError(f"CUDA error {status}")


def made(function: Callable[..., int], *arguments: object) -> c_void_p:
    handle = c_void_p()
    check(function(byref(handle), *arguments))
    return handle


def native_loop() -> ctypes.CDLL:
    with tempfile.NamedTemporaryFile(suffix=".so") as library:
        subprocess.run(
            ["cc", "-O2", "-shared", "-fPIC", "-xc", "-", "-o", library.name], input=LOOP.encode(), check=True
        )
        return ctypes.CDLL(library.name)


def main(launches: int, threads: int, replayed_share: float, most_seconds: float) -> None:
    loop = native_loop().loop
    check(driver.cuInit(0))
    context = made(driver.cuDevicePrimaryCtxRetain, 0)
    check(driver.cuCtxSetCurrent(context))
    kernel = made(driver.cuModuleGetFunction, made(driver.cuModuleLoadData, PTX), b"tick")
    steps, finished, total = itertools.count(), itertools.count(1), launches // STEP_KERNELS

    def launch(stream: c_void_p) -> None:
        check(loop(driver.cuLaunchKernel, kernel, stream, STEP_KERNELS))

    def captured(stream: c_void_p) -> c_void_p:
        graph = c_void_p()
        with gpuprof.range("captured"):
            check(driver.cuStreamBeginCapture_v2(stream, 1))
            launch(stream)
            check(driver.cuStreamEndCapture(stream, byref(graph)))
        return made(driver.cuGraphInstantiateWithFlags, graph, ctypes.c_uint64(0))

    def work(stream: c_void_p, graph: c_void_p | None) -> None:
        check(driver.cuCtxSetCurrent(context))
        with gpuprof.range("serving"):
            while (step := next(steps)) < total and time.monotonic() < deadline:
                with gpuprof.range("step"):
                    is_replayed = step % 100 < 100 * replayed_share
                    check(driver.cuGraphLaunch(graph, stream)) if is_replayed else launch(stream)
                    check(driver.cuStreamSynchronize(stream) if stream else driver.cuCtxSynchronize())
                if next(finished) % (hundredth := max(total // 100, 1)) == 0:
                    sys.stdout.write(f"{hundredth * STEP_KERNELS}\n")
                    sys.stdout.flush()

    streams = [made(driver.cuStreamCreate, 1) if threads > 1 or replayed_share else c_void_p() for _ in range(threads)]
    workers = [threading.Thread(target=work, args=(s, captured(s) if replayed_share else None)) for s in streams]
    deadline = time.monotonic() + most_seconds
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3]), float(sys.argv[4]))
