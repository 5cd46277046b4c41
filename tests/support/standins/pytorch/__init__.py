"""A PyTorch with two GPUs, as far as the torch backend sees it. Tests install it as `torch`, with a version.py.

It is as strict as the real one: there is one trace at a time, which only the thread that began it can end; work that
has not finished by then is left out; and waiting for the GPU spoils a graph's capture.
"""

import itertools
import json
import os
import sys
import threading
import time
from types import SimpleNamespace

from . import version

state = SimpleNamespace(has_driver=False, is_initialized=False, trace=None, capture=None, history=None, traces=0)
_queued, _busy_until, _live, _reserved = [], {}, {}, {}
_correlations, _addresses = itertools.count(1), itertools.count(1 << 40, 1 << 24)
_BASE_NS = 1_700_000_000 * 10**9
_SEGMENT = 2 << 20
# ROCm's records count the CPUs too.
_FIRST_DEVICE, _PREFIX = (2, "hip") if version.hip else (0, "cuda")


def _start():
    if not state.is_initialized:
        state.has_driver = True
        for call in _queued:
            call()
        state.is_initialized = True


def _event(category, name, start, ns, **arguments):
    if (trace := state.trace) and trace.thread:  # another thread may end it meanwhile
        fields = {"ph": "X", "cat": category, "name": name, "pid": os.getpid(), "tid": threading.get_native_id()}
        trace.events.append((start, ns, fields | {"args": arguments}))


def launch(name="scale", ns=20_000, device=0):
    _start()
    _reserved.setdefault(device, 0)
    now, correlation = time.time_ns(), next(_correlations)
    start = max(now + 2000, _busy_until.get(device, 0))
    _busy_until[device] = start + ns
    _event("cuda_runtime", f"{_PREFIX}LaunchKernel", now, 1000, correlation=correlation)
    place = {"device": device + _FIRST_DEVICE, "stream": 0, "grid": [8, 1, 1], "block": [64, 1, 1]}
    _event("kernel", name, start, ns, correlation=correlation, **place)


def _remember(device, action, address, size):
    if state.history is not None:
        state.history[device].append(
            {"action": action, "addr": address, "size": size, "time_us": time.time_ns() // 1000}
        )


def allocate(size, device=0):
    _start()
    address = next(_addresses)
    _live[address], _reserved[device] = (device, size), _reserved.get(device, 0) + _SEGMENT
    _remember(device, "segment_alloc", address, _SEGMENT)
    _remember(device, "alloc", address, size)
    return address


def free(address):
    device, size = _live.pop(address)
    _remember(device, "free_requested", address, size)
    _remember(device, "free_completed", address, size)


def _snapshot():
    segments = [
        {"device": device, "total_size": _SEGMENT, "blocks": [{"state": "active_allocated", "requested_size": size}]}
        for device, size in _live.values()
    ]
    return {"segments": segments, "device_traces": [list(each) for each in state.history or ([], [])]}


def _record_memory_history(enabled="all", context="all", stacks="all", max_entries=sys.maxsize):
    state.history = (state.history or ([], [])) if enabled else None


def _synchronize(device=0):
    if state.capture is not None:
        state.capture.is_spoilt = True
        raise RuntimeError("operation not permitted when stream is capturing")
    began = time.time_ns()
    while (left := _busy_until.get(device, 0) - time.time_ns()) > 0:
        time.sleep(min(left / 1e9, 0.01))
    _event(
        "cuda_runtime", f"{_PREFIX}DeviceSynchronize", began, time.time_ns() - began, correlation=next(_correlations)
    )


class _CUDAGraph:
    is_spoilt = False

    def capture_begin(self, pool=None):
        state.capture = self

    def capture_end(self):
        state.capture = None
        assert not self.is_spoilt, "the capture was invalidated"


def _prepare_profiler(config, activities):
    assert state.trace is None, "Can't disable Kineto profiler when it's not running"
    time.sleep(0.005)  # it lets go of the GIL
    state.has_driver, state.trace = True, SimpleNamespace(thread=None, events=[])
    state.traces += 1


def _enable_profiler(config, activities):
    state.trace.thread = threading.get_ident()


def _disable_profiler():
    assert state.trace.thread == threading.get_ident(), "Can't disable Kineto profiler when it's not running"
    trace, state.trace, now = state.trace, None, time.time_ns()
    events = [
        fields | {"ts": (start - _BASE_NS) / 1000, "dur": ns / 1000}
        for start, ns, fields in trace.events
        if start + ns <= now
    ]

    def save(path):
        name = "AMD Instinct MI300X" if version.hip else "NVIDIA H100 80GB HBM3"
        listed = [{"id": device, "name": name, "numSms": 304 if version.hip else 132} for device in (0, 1)]
        with open(path, "w") as file:  # noqa: PTH123
            json.dump({"deviceProperties": listed, "baseTimeNanoseconds": _BASE_NS, "traceEvents": events}, file)

    return SimpleNamespace(save=save, events=events)


class profile:
    """The program's own profiler."""

    entered, kineto_results = False, None

    def __enter__(self):
        self.entered = True
        autograd.profiler._prepare_profiler(None, None)
        _enable_profiler(None, None)
        return self

    def __exit__(self, *exception):
        _synchronize()
        self.kineto_results = autograd.profiler._disable_profiler()


_switches = {"_prepare_profiler": _prepare_profiler, "_disable_profiler": _disable_profiler}
autograd = SimpleNamespace(
    _enable_profiler=_enable_profiler,
    profiler=SimpleNamespace(profile=profile, _is_profiler_enabled=False, **_switches),
    **_switches,
)
cuda = SimpleNamespace(
    CUDAGraph=type("CUDAGraph", (_CUDAGraph,), {}),
    _lazy_call=lambda call: call() if state.is_initialized else _queued.append(call),
    is_initialized=lambda: state.is_initialized,
    is_current_stream_capturing=lambda: False,
    device_count=lambda: 2,
    set_device=lambda device: None,
    memory_reserved=lambda device: _SEGMENT * (device in _reserved),
    synchronize=_synchronize,
    memory=SimpleNamespace(_snapshot=_snapshot, _record_memory_history=_record_memory_history),
)
_C = SimpleNamespace(
    _CUDAGraph=_CUDAGraph,
    _cuda_hasPrimaryContext=_reserved.__contains__,
    _cuda_isHistoryEnabled=lambda: state.history is not None,
    _profiler=SimpleNamespace(
        ProfilerActivity=SimpleNamespace(CUDA="cuda"),
        ProfilerState=SimpleNamespace(KINETO="kineto"),
        ProfilerConfig=lambda *settings: settings,
        _ExperimentalConfig=object,
    ),
)
__version__ = version.__version__
