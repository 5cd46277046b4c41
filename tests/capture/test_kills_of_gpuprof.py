"""Signals to `gpuprof run`, and what its folder holds at every moment at which it could be killed."""

import os
import shutil
import signal
import subprocess
import sys

import pytest

import gpuprof

# A kill leaves the files as they are, so a copy made before each change to them stands for a kill just then.
COPYING = """
import itertools, os, shutil, sys
from gpuprof.cli import main

numbers, is_copying = itertools.count(), False

def copy(event, arguments):
    global is_copying
    is_change = event in ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "subprocess.Popen")
    if is_change and not is_copying and os.path.exists("out"):
        is_copying = True
        shutil.copytree("out", f"copies/{next(numbers):03}-{'after' if os.path.exists('ran') else 'before'}")
        is_copying = False

sys.addaudithook(copy)
sys.exit(main(sys.argv[1:]))
"""
TWO_PROCESSES = """
import gpuprof, os
gpuprof.mark("parent")
if not os.fork():
    gpuprof.mark("child")
    os._exit(0)
os.wait()
open("ran", "w")
"""
COUNTING = """
import signal, sys, time
got = []
signal.signal(int(sys.argv[1]), lambda *_: got.append(1))
print(flush=True)
while not got:
    time.sleep(0.01)
time.sleep(0.5)
print(len(got))
"""
RUN = ("run", "-q", "-o", "out", "--force", "--", sys.executable, "-c")


@pytest.fixture(autouse=True)
def _on_the_host(monkeypatch, tmp_path):
    monkeypatch.setenv("GPUPROF_BACKEND", "host")
    monkeypatch.chdir(tmp_path)


def is_cut_short(profile):
    return any(loss.kind == "cut_short" for loss in profile.losses)


@pytest.mark.parametrize("case", ["new", "replacing", "rank"])
def test_the_folder_is_right_at_every_moment(cli, tmp_path, monkeypatch, case):
    if case == "replacing":
        cli(*RUN, "import gpuprof; gpuprof.mark('earlier')")
    if case == "rank":
        monkeypatch.setenv("RANK", "0")
    subprocess.run([sys.executable, "-c", COPYING, *RUN, TWO_PROCESSES], check=True)
    copies = sorted((tmp_path / "copies").iterdir())
    assert sum(copy.name.endswith("after") for copy in copies) > 10
    for copy in copies:
        if copy.name.endswith("after"):
            profile = gpuprof.load(copy)
            assert sorted(profile.marks["name"]) == ["child", "parent"], copy
            assert len(profile.processes) == 2, copy
            assert not profile.losses or (is_cut_short(profile) and not list(copy.glob("parts/*.json"))), copy
        elif case == "replacing" or (copy / "manifest.json").exists():
            profile = gpuprof.load(copy)
            assert is_cut_short(profile) or (list(profile.marks["name"]), profile.losses) == (["earlier"], []), copy
    # Whatever is left, the same command can be given again.
    for copy in (*(copy for copy in copies if copy.name.endswith("before")), copies[-3]):
        shutil.rmtree("out")
        copy.rename("out")
        outcome = cli("run", "-q", "-o", "out", "--force", "true")
        assert (outcome.status, outcome.err, gpuprof.load("out").losses) == (0, "", []), copy


@pytest.mark.parametrize(
    ("number", "send"), [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.killpg), (signal.SIGINT, os.kill)]
)
def test_a_program_that_handles_a_signal_gets_it_once(number, send):
    command = [sys.executable, "-m", "gpuprof", *RUN, COUNTING, str(int(number))]
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as run:
        run.stdout.readline()
        send(run.pid, number)
        assert run.stdout.read() == b"1\n"
    assert run.returncode == 0
    assert is_cut_short(gpuprof.load("out"))


def test_a_quiet_program_that_skips_its_exit_keeps_its_records_and_says_so(cli):
    program = """
import gpuprof, os, time
pool = gpuprof.allocator("own")
for address in (16, 32, 48):
    with gpuprof.range("step"):
        pool.allocate(address, 16)
time.sleep(1)
os._exit(0)
"""
    cli("run", "-q", "-o", "out", "--collect", "memory", "--", sys.executable, "-c", program)
    profile = gpuprof.load("out")
    assert (len(profile.ranges), len(profile.allocations), is_cut_short(profile)) == (3, 3, True)
