"""What test programs call in place of CUDA. Importing it starts nothing."""

import contextlib
import ctypes
import os
import subprocess
import threading
import time

driver = ctypes.CDLL("libcuda.so.1")


def use(device=0):
    context = ctypes.c_void_p()
    assert driver.cuInit(0) == 0
    assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), device) == 0
    driver.cuCtxSetCurrent(context)


def load_as_pytorch():
    """An empty library with the name of PyTorch's."""
    subprocess.run(["cc", "-shared", "-xc", "/dev/null", "-o", "libtorch_cuda.so"], check=True)
    ctypes.CDLL("./libtorch_cuda.so")


def launch(name="kernel", ns=1000, count=1, stream=0, block=(128, 1, 1), shared=0, seconds=0):
    """The stand-in runs a kernel for as many nanoseconds as its grid has blocks."""
    function = ctypes.c_void_p()
    driver.cuModuleGetFunction(ctypes.byref(function), None, name if isinstance(name, bytes) else name.encode())
    grid = (10**9, seconds, 1) if seconds else (ns, 1, 1)
    for _ in range(count):
        assert driver.cuLaunchKernel(function, *grid, *block, shared, ctypes.c_void_p(stream), None, None) == 0


@contextlib.contextmanager
def launching_beside(name, device=0, **shape):
    """Another thread launches every millisecond, and has begun. Gives a list with an item for each of its launches."""
    launches, has_begun, must_end = [], threading.Event(), threading.Event()

    def work():
        use(device)
        while not must_end.wait(0.001):
            launches.append(launch(name, **shape))
            has_begun.set()

    thread = threading.Thread(target=work, daemon=True)
    thread.start()
    has_begun.wait()
    yield launches
    must_end.set()
    thread.join()


def keep_filling():
    """Another thread fills memory without a pause, and has begun."""
    has_begun = threading.Event()

    def work():
        use()
        while driver.cuMemsetD32_v2(0, 0, 1) == 0:
            has_begun.set()

    threading.Thread(target=work, daemon=True).start()
    has_begun.wait()


def launch_during_next_start(name, **shape):
    """Another thread launches as soon as kernels are traced, and the capture's warm-up waits for that."""
    os.environ["STANDIN_SLOW_LOAD_MS"] = "30000"
    traces_kernels = ctypes.CDLL("libcupti.so.13").standin_traces_kernels
    traces_kernels.restype = ctypes.c_bool

    def work():
        use()
        while not traces_kernels():
            time.sleep(0.001)
        launch(name, **shape), synchronize()
        os.environ["STANDIN_SLOW_LOAD_MS"] = "0"

    threading.Thread(target=work, daemon=True).start()


def synchronize():
    driver.cuCtxSynchronize()
