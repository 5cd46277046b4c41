"""Windows on a duty cycle and on a signal, on the stand-in GPU."""

import json
import os
import signal
import subprocess
import sys
import time

import numpy as np
import pytest

from gpuprof.analysis.summary import activity
from gpuprof.analysis.window import recorded_spans
from gpuprof.api.loading import load_recording

# It never imports gpuprof, so only the collector follows the windows, as in a C++ program.
LAUNCHING = """
import json, os, select, signal, sys, time
from pretend_cuda import *
signal.signal(signal.SIGUSR1, lambda *_: os._exit(9))
use()
print(os.getpid(), flush=True)
times = []
while not select.select([sys.stdin], [], [], 0.002)[0]:
    before = time.time_ns()
    launch(ns=len(times) + 1)
    times.append((before, time.time_ns()))
json.dump(times, open(f"{os.getpid()}.json", "w"))
"""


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
        (facts,) = part.table("processes").to_pylist()
        spans = np.array([(since or 0, until or 2**62) for since, until in recorded_spans(part)])
        times = np.array(json.loads((machine.folder / f"{facts['pid']}.json").read_text())) - facts["origin_ns"]
        first, last = np.searchsorted(spans.ravel(), times).T
        number = np.arange(len(times)) + 1
        kept = set(part.table("kernels")["grid_x"].to_pylist()) - set(number[first != last])
        assert kept == set(number[(first == last) & (first % 2 == 1)]) != set()
        found.append(spans / 1e9)
    return found


def test_a_duty_cycle_leaves_out_the_time_in_which_a_process_was_stopped(machine):
    def stop_for_a_while(running, pid):
        (plan,) = machine.output.glob("spool/*/*/plan.json")
        origin = json.loads(plan.read_text())["plan"]["origin_ns"] / 1e9
        time.sleep(0.9)
        # Between two windows: one that is stopped with tracing on misses nothing.
        os.kill(pid, signal.SIGSTOP)
        while not 0.18 < (time.time() - origin) % 0.3 < 0.28:
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.3 + (0.2 - (time.time() - origin)) % 0.3)
            os.kill(pid, signal.SIGSTOP)
        time.sleep(0.9)
        os.kill(pid, signal.SIGCONT)
        time.sleep(0.9)

    (spans,) = record(machine, stop_for_a_while, "--every=0.3", "--duration=0.1")
    assert np.allclose(spans[:, 1] % 0.3, 0.1)
    assert len(spans) >= 4 and np.diff(spans[:, 1]).max() > 0.5
    assert 0 < activity(load_recording(machine.output)).span_ns / 1e9 <= np.diff(spans).sum() + 0.01


@pytest.mark.parametrize(("options", "windows"), [(["--duration=0.2"], 2), ([], 1)])
def test_a_signal_opens_a_window_in_every_process_and_reaches_none(machine, options, windows):
    def send(running, *pids):
        for _ in range(2):
            running.send_signal(signal.SIGUSR1)
            time.sleep(0.8)

    first, second = record(machine, send, "--on-signal=sigusr1", *options, processes=2)
    assert len(first) == windows and first[:, 1].tolist() == second[:, 1].tolist()


def test_between_windows_a_launch_is_not_traced(machine):
    machine.python("""
        import ctypes
        use()
        def cost():
            return ctypes.CDLL("libcupti.so.13").standin_tracing_cost()
        def wait_until(is_recording):
            while gpuprof.is_recording() != is_recording: time.sleep(0.005)
            time.sleep(0.1)
        with gpuprof.profile(every=0.8, duration=0.4, delay=0.5) as capture:
            for name in "ab":
                assert cost() == 0
                wait_until(True)
                assert cost() > 1
                with gpuprof.range(name):
                    launch(name)
                wait_until(False)
                with gpuprof.range("between"):
                    launch("between")
        assert list(capture.result.kernels["name"]) == list(capture.result.ranges["name"]) == ["a", "b"]
        """)
