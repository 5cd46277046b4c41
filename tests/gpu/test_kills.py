"""Programs that die on a real GPU. What had finished well before the end, by the program's own log, must be there."""

import os
import random
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import gpuprof

pytestmark = pytest.mark.gpu

SOURCE = Path(__file__).with_name("programs") / "dying.cu"
MOST_LOST_SECONDS = 2 * 0.25 + 0.25  # a buffer with a running kernel waits for a second flush; and slack
INSIDE = """
import ctypes, sys, gpuprof
library, output, pace, ending, seconds = sys.argv[1:]
with gpuprof.profile(output=output):
    ctypes.CDLL(library).work(pace.encode(), ending.encode(), ctypes.c_double(float(seconds)))
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dying")
    nvcc = ["nvcc", "-arch=native", "-Xcompiler=-fPIC"]
    subprocess.run([*nvcc, "-c", SOURCE, "-o", folder / "dying.o"], check=True)
    subprocess.run([*nvcc, folder / "dying.o", "-o", folder / "dying"], check=True)
    subprocess.run([*nvcc, "-shared", folder / "dying.o", "-o", folder / "dying.so"], check=True)
    return folder


def launch(built, output, how, *arguments):
    if how == "inside":
        command = ["-c", INSIDE, built / "dying.so", output]
    else:
        command = ["-m", "gpuprof", "run", "-q", "-o", output, "--collect", how, "--", built / "dying"]
    command = [sys.executable, *command, *arguments]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, start_new_session=True)


def check(output, log):
    progress = [(int(count), float(when)) for _, count, when in map(str.split, log.splitlines())]
    profile = gpuprof.load(output)
    numbered = profile.kernels[profile.kernels["name"].str.startswith("numbered")]
    # A fault takes with it the times that CUPTI had not yet read from the GPU.
    held = numbered["duration_ns"].notna().cummin().sum()
    lost_seconds = progress[-1][1] - next((when for count, when in progress if count > held), progress[-1][1])
    print(f"{held} of {progress[-1][0]} kernels, {lost_seconds:.3f} s lost;", *profile.losses)
    assert list(numbered["grid_x"]) == list(range(1, len(numbered) + 1))
    assert lost_seconds < MOST_LOST_SECONDS
    return profile


def cut_short(profile):
    return " ".join(loss.message for loss in profile.losses if loss.kind == "cut_short")


@pytest.mark.parametrize("seed", range(10))
def test_a_signal_at_a_random_moment(built, tmp_path, seed):
    how, target, number = [
        ("trace", "program", signal.SIGKILL),
        ("trace", "group", signal.SIGKILL),
        ("inside", "program", signal.SIGKILL),
        ("trace", "gpuprof", signal.SIGKILL),
        ("trace", "gpuprof", signal.SIGTERM),
        ("trace", "group", signal.SIGINT),
        ("inside", "program", signal.SIGTERM),
    ][seed % 7]
    with launch(built, tmp_path / "out", how, ("bursts", "busy")[seed % 2], "return", "2.5") as process:
        log = process.stdout.readline()
        time.sleep(random.Random(seed).uniform(0.3, 2))
        os.kill({"program": int(log.split()[0]), "gpuprof": process.pid, "group": -process.pid}[target], number)
        log += process.stdout.read()
    profile = check(tmp_path / "out", log)
    assert cut_short(profile)
    if (target, number) == ("gpuprof", signal.SIGKILL):
        assert len(profile.kernels) >= int(log.split()[-2])
        assert float(log.split()[-1]) - float(log.split()[2]) > 2.2


@pytest.mark.parametrize(("how", "ending"), [("trace", "segfault"), ("trace", "_exit"), ("inside", "_exit")])
def test_a_sudden_end(built, tmp_path, how, ending):
    with launch(built, tmp_path / "out", how, "bursts", ending, "1.2") as process:
        log = process.stdout.read()
    assert cut_short(check(tmp_path / "out", log))


@pytest.mark.parametrize(
    ("how", "ending", "error"),
    [
        ("trace", "illegal-address", "ILLEGAL_ADDRESS"),
        ("trace", "unnoticed", "ILLEGAL_ADDRESS"),
        ("calls", "trap", "CUDA_ERROR_"),
        ("inside", "trap", "CUDA_ERROR_"),
    ],
)
def test_a_gpu_fault(built, tmp_path, how, ending, error):
    with launch(built, tmp_path / "out", how, "bursts", ending, "1.2") as process:
        log = process.stdout.read()
    profile = check(tmp_path / "out", log)
    assert process.returncode == 0
    assert len(profile.kernels) >= int(log.split()[-2])
    assert error in cut_short(profile)
