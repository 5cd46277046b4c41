"""Windows after a delay, on a duty cycle and on a signal, on the stand-in GPU."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from gpuprof.analysis.kernels.summary import activity
from gpuprof.analysis.timeline.gaps import recorded_spans
from gpuprof.ingest.pipeline import load_recording

# It never imports gpuprof, so only the collector follows the windows, as in a C++ program.
# It says when tracing has been on for ten launches, and when it is off again.
LAUNCHING = """
import ctypes, json, os, select, signal, sys, time
from pretend_cuda import *
signal.signal(signal.SIGUSR1, lambda *_: os._exit(9))
signal.alarm(100)  # so that no test waits for ever for a line
def say(line):
    os.write(1, f"{line}\\n".encode())
use()
tracing_cost = ctypes.CDLL("libcupti.so.13").standin_tracing_cost
say(os.getpid())
times, traced = [], 0
while not select.select([sys.stdin], [], [], 0.002)[0]:
    before = time.time_ns()
    launch(ns=len(times) + 1)
    times.append((before, time.time_ns()))
    if tracing_cost():
        traced += 1
        if traced == 10: say(f"on {before}")
    else:
        if traced >= 10: say(f"off {before}")
        traced = 0
json.dump(times, open(f"{os.getpid()}.json", "w"))
"""


def await_tracing(running, state):
    """Return a time, in seconds, just before a process next found tracing `on` or `off`."""
    while True:
        said, time_ns = running.stdout.readline().decode().split()
        if said == state:
            return int(time_ns) / 1e9


def stop(pid):
    os.kill(pid, signal.SIGSTOP)
    while "State:\tT" not in Path(f"/proc/{pid}/status").read_text():
        time.sleep(0.001)


def launches_in(spans, times):
    """The numbers, from 1, of the launches inside these spans, and of those that lie across an edge."""
    first, last = np.searchsorted(spans.ravel(), times).T
    number = np.arange(len(times)) + 1
    return set(number[(first == last) & (first % 2 == 1)]), set(number[first != last])


def spans_and_times(part, folder):
    (facts,) = part.table("processes").to_pylist()
    spans = np.array([(since or 0, until or 2**62) for since, until in recorded_spans(part)])
    return spans, np.array(json.loads((folder / f"{facts['pid']}.json").read_text())) - facts["origin_ns"]


def record(machine, meanwhile, *options, processes=1):
    """Check that each process has exactly the launches in its windows, and return those, in seconds."""
    (machine.folder / "program.py").write_text(LAUNCHING)
    program = " & ".join([f"{sys.executable} program.py <&3"] * processes)
    command = [sys.executable, "-m", "gpuprof", "run", "-o", machine.output, *options, "--"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "cwd": machine.folder, "env": machine.environment()}
    with subprocess.Popen([*command, "sh", "-c", f"exec 3<&0; {program}; wait"], **pipes) as running:
        meanwhile(running, *(int(running.stdout.readline()) for _ in range(processes)))
    assert running.returncode == 0
    recording, found = load_recording(machine.output), []
    assert not recording.losses and len(recording.parts) == processes
    for part in recording.parts:
        spans, times = spans_and_times(part, machine.folder)
        inside, across = launches_in(spans, times)
        assert set(part.table("kernels")["grid_x"].to_pylist()) - across == inside != set()
        found.append(spans / 1e9)
    return found


def test_a_duty_cycle_leaves_out_the_time_in_which_a_process_was_stopped(machine):
    def stop_for_a_while(running, pid):
        (plan,) = machine.output.glob("spool/*/*/plan.json")
        origin = json.loads(plan.read_text())["plan"]["origin_ns"] / 1e9
        await_tracing(running, "off")
        # Between two windows: one that is stopped with tracing on misses nothing.
        while True:
            cycle, place = divmod(await_tracing(running, "off") - origin, 0.3)
            stop(pid)
            if place > 0.1 and time.time() - origin < 0.3 * cycle + 0.29:
                break
            os.kill(pid, signal.SIGCONT)
        time.sleep(0.9)
        os.kill(pid, signal.SIGCONT)
        for _ in range(2):
            await_tracing(running, "off")

    (spans,) = record(machine, stop_for_a_while, "--every=0.3", "--duration=0.1")
    assert np.allclose(spans[:, 1] % 0.3, 0.1)
    assert len(spans) >= 4 and np.diff(spans[:, 1]).max() > 0.5
    assert 0 < activity(load_recording(machine.output)).span_ns / 1e9 <= np.diff(spans).sum() + 0.01


@pytest.mark.parametrize(("options", "windows"), [(["--duration=2"], 2), ([], 1)])
def test_a_signal_opens_a_window_in_every_process_and_reaches_none(machine, options, windows):
    def send(running, *pids):
        for awaited in (["on", "off"], ["on"]) if options else (["on"], ["off"]):
            running.send_signal(signal.SIGUSR1)
            for state in awaited:
                for _ in pids:
                    await_tracing(running, state)
            time.sleep(0.3)  # the first time, tracing comes on up to that long before the window opens

    first, second = record(machine, send, "--on-signal=sigusr1", *options, processes=2)
    assert len(first) == windows and first[:, 1].tolist() == second[:, 1].tolist()


# Whether tracing follows `is_recording` is seen by waiting for it, since the collector has a thread of its own.
FOLLOWING = """
    import ctypes, json
    use()
    times = []
    def launch_until(is_recording):
        agreeing, deadline = 0, time.monotonic() + 30
        while agreeing < 20:
            assert time.monotonic() < deadline, is_recording
            before = time.time_ns()
            with gpuprof.range(str(len(times) + 1)):
                launch(ns=len(times) + 1)
            times.append((before, time.time_ns()))
            cost = ctypes.CDLL("libcupti.so.13").standin_tracing_cost()
            agrees = gpuprof.is_recording() == is_recording and (cost > 1 if is_recording else cost == 0)
            agreeing = agreeing + 1 if agrees else 0
            time.sleep(0.002)
"""


def follow(machine, options, states):
    """Check that exactly the launches and ranges in the windows are kept, and return those windows, in seconds."""
    program = f"""
    with gpuprof.profile(output="out.gpuprof", {options}):
        for is_recording in {states}:
            launch_until(is_recording)
    json.dump(times, open(f"{{os.getpid()}}.json", "w"))
    """
    machine.python(FOLLOWING + program)
    recording = load_recording(machine.output)
    (part,) = recording.parts
    spans, times = spans_and_times(part, machine.folder)
    inside, across = launches_in(spans, times)
    assert not recording.losses
    assert set(part.table("kernels")["grid_x"].to_pylist()) - across == inside != set()
    assert set(map(int, part.table("ranges")["name"].to_pylist())) - across == inside
    return spans / 1e9


@pytest.mark.parametrize("options", ["delay=1000", "delay=1000, every=2000, duration=1"])
def test_before_the_first_window_a_launch_is_not_traced(machine, options):
    machine.python(f"""
        import ctypes
        use()
        with gpuprof.profile({options}):
            assert ctypes.CDLL("libcupti.so.13").standin_tracing_cost() == 0
    """)


def test_between_windows_a_launch_is_not_traced(machine):
    spans = follow(machine, "every=0.8, duration=0.4, delay=0.5", [False, True, False, True, False])
    assert len(spans) >= 2 and np.allclose((spans[:, 1] - 0.5) % 0.8, 0.4)


def test_a_delay_and_a_duration_make_one_window(machine):
    ((since, until),) = follow(machine, "delay=0.5, duration=2.5", [True, False])
    assert 0.5 <= since < until == 3


@pytest.mark.parametrize("is_pytorch", [True, False])
def test_nothing_is_switched_on_before_the_first_window(machine, is_pytorch):
    """Any other program may launch graphs on the GPU, for which CUPTI must have started."""
    program = f"""
        import ctypes
        {"load_as_pytorch()" * is_pytorch}
        use()
        cupti = ctypes.CDLL("libcupti.so.13")
        launch("early"), synchronize()
        assert cupti.standin_times_dear() == {int(not is_pytorch)}
        os.kill(os.getppid(), 10)
        while not cupti.standin_tracing_cost(): time.sleep(0.01)
        time.sleep(0.3)
        launch("late"), synchronize()
    """
    profile = machine.record(program, "--on-signal", "USR1")
    assert list(profile.kernels["name"]) == ["late"] and not profile.losses
    assert {"cuLaunchKernel", "cuCtxSynchronize"} <= set(profile.calls["name"])
    assert profile.devices["soc"].notna().all() and len(profile.devices)


def test_a_tool_that_took_cupti_before_the_first_window_is_named(machine):
    program = """
        import ctypes
        load_as_pytorch()
        use()
        listener = ctypes.CFUNCTYPE(None)(lambda: None)
        assert ctypes.CDLL("libcupti.so.13").cuptiSubscribe(ctypes.byref(ctypes.c_void_p()), listener, None) == 0
        os.kill(os.getppid(), 10)
        while not gpuprof.is_recording(): time.sleep(0.01)
        time.sleep(0.3)
        with gpuprof.range("late"):
            launch("late"), synchronize()
    """
    profile = machine.record(program, "--on-signal", "USR1")
    assert list(profile.ranges["name"]) == ["late"]
    assert any("another tool holds CUPTI" in loss.message for loss in profile.losses)
