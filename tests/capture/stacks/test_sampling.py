"""The sampler on real programs, under `run` and in `profile()`."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import numpy as np
import pytest

import gpuprof
from tests.support.pythons import versions

GPUPROF = [sys.executable, "-m", "gpuprof"]
SPIN = """\
import gc, json, os, sys, threading, time
def spin(seconds):
    end = time.perf_counter() + seconds
    while time.perf_counter() < end: pass
"""


@pytest.fixture(autouse=True)
def _in_a_project(monkeypatch, tmp_path):
    (project := tmp_path / "home" / "alice" / "project").mkdir(parents=True)
    monkeypatch.setenv("GPUPROF_BACKEND", "host")
    monkeypatch.chdir(project)


@pytest.fixture
def run(cli):
    def record(source, *options, python=sys.executable):
        Path("train.py").write_text(SPIN + textwrap.dedent(source))
        done = cli("run", "-q", "-o", "out", *options, "--", python, "train.py")
        assert done.status == 0, done.err
        return gpuprof.load("out")

    return record


def samples_of(profile):
    """Each with the functions of its stack, from the root."""
    frames, paths = profile.table("frames"), {}
    for frame in frames.sort_values("frame_id").itertuples():
        paths[frame.frame_id] = (*paths.get(frame.parent_id, ()), frame.function)
    samples = profile.table("stack_samples").merge(frames.drop(columns="process"), on="frame_id")
    return samples.assign(path=[paths[id] for id in samples["frame_id"]])


def usual(samples, function):
    """The longest row of the stack in which a function spent most time. Its first may be of entering a sleep."""
    own = samples[samples["function"] == function]
    own = own[own["frame_id"] == own.groupby("frame_id")["duration_ns"].sum().idxmax()]
    return own.loc[own["duration_ns"].idxmax()]


@versions(lambda version: (3, 11) <= version <= (3, 14))
def test_every_thread_has_its_stack_and_line(run, python):
    profile = run(
        """
        class Model:
            def __init__(self):
                time.sleep(0.15)
        def batches():
            yield time.sleep(0.15)
        def größe_λ():
            time.sleep(0.3)
        (thread := threading.Thread(target=größe_λ)).start()
        Model(), next(batches()), thread.join()
        spin(0.15)
        gc.disable(); junk = [[] for _ in range(500_000)]
        began = time.time_ns(); gc.collect(); gc.collect(); gc.collect()
        json.dump([os.getpid(), thread.native_id, began, time.time_ns()], open("facts", "w"))
        os._exit(0)
        """,
        python=python,
    )
    main, other, began, ended = json.loads(Path("facts").read_text())
    samples, columns = samples_of(profile), ["path", "file", "line", "is_user", "thread", "is_running"]
    assert list(usual(samples, "__init__")[columns]) == [("<module>", "__init__"), "train.py", 8, True, main, False]
    assert list(usual(samples, "batches")[columns]) == [("<module>", "batches"), "train.py", 10, True, main, False]
    assert list(usual(samples, "spin")[columns]) == [("<module>", "spin"), "train.py", 4, True, main, True]
    path = ("_bootstrap", "_bootstrap_inner", "run", "größe_λ")
    assert list(usual(samples, "größe_λ")[columns]) == [path, "train.py", 12, True, other, False]
    assert set(profile.table("frames").query("is_user")["file"]) == {"train.py"}
    assert "threading.py" in set(profile.table("frames")["file"])
    events = profile.table("host_events")
    middle = events["start_ns"] + events["duration_ns"] // 2 + profile.processes["origin_ns"][0]
    collected = events[middle.between(began, ended)]
    assert set(zip(collected["kind"], collected["thread"], strict=True)) == {("garbage collection", main)}
    assert (profile.losses, len(profile.processes)) == ([], 1)


def test_samples_are_on_the_clock_of_the_other_records(run):
    profile = run(
        """
        import gpuprof
        def nap(): time.sleep(0.01)
        for _ in range(60):
            with gpuprof.range("nap"): nap()
            time.sleep(0.005)
        """
    )
    naps = samples_of(profile).query("function == 'nap'").sort_values("start_ns")
    starts = naps["start_ns"].to_numpy()
    errors = [starts[np.abs(starts - mark).argmin()] - mark for mark in profile.ranges["start_ns"]]
    # A busy machine delays samples, so only the better half says what the clock does.
    assert np.median(np.abs(errors)) < 1_000_000


def test_code_that_is_freed_meanwhile_gives_away_none_of_the_programs_values(run):
    profile = run(
        """
        import ctypes
        spin(0.2)
        # A freed object begins with the address of the next free block, and its texts may be any value by then.
        code = compile("time.sleep(0.3)", "SECRET", "exec")
        ctypes.c_uint64.from_address(id(code)).value += 0x7F00 << 32
        exec(code)
        """
    )
    files = set(profile.table("frames")["file"])
    assert "train.py" in files and not [file for file in files if "SECRET" in file]


def test_workers_go_under_their_parent_and_a_launcher_goes_nowhere(run):
    profile = run(
        """
        import multiprocessing, subprocess
        def load(): time.sleep(0.5)
        if len(sys.argv) == 1:
            ranks = [subprocess.Popen([sys.executable, __file__, "rank"], env=os.environ | {"RANK": n}) for n in "01"]
            for rank in ranks: rank.wait()
        elif __name__ == "__main__":
            import gpuprof
            with gpuprof.range("epoch"):
                method = ("fork", "spawn")[int(os.environ["RANK"])]
                (worker := multiprocessing.get_context(method).Process(target=load)).start()
                worker.join()
            open(f"worker{os.environ['RANK']}", "w").write(str(worker.pid))
        """
    )
    assert sorted(profile.processes["rank"]) == [0, 1]
    everyone = profile.table("stack_samples").merge(profile.table("frames"), on=["process", "frame_id"])
    for process in profile.processes.itertuples():
        samples = everyone[everyone["process"] == process.process]
        worker = int(Path(f"worker{process.rank}").read_text())
        assert set(samples.query("function == 'load' and is_user")["worker_pid"]) == {worker}
        assert set(samples[samples["worker_pid"].isna()]["thread"]) == {process.pid}
    assert set(profile.table("frames").query("is_user")["file"]) == {"train.py"}


def test_python_is_found_behind_a_shell_and_after_an_exec(cli):
    again = "import os, sys, time; time.sleep(.1); os.execv(sys.executable, [sys.executable, '-I', '-c', sys.argv[1]])"
    last = "import time\ndef last(): time.sleep(.3)\nlast()"
    assert (
        cli("run", "-o", "out", "sh", "-c", 'sleep .1; exec "$@"', "-", sys.executable, "-c", again, last).status == 0
    )
    assert list(usual(samples_of(gpuprof.load("out")), "last")[["file", "is_user"]]) == ["<string>", True]


def test_profile_samples_its_own_process_and_leaves_out_pauses():
    with gpuprof.profile(collect="memory") as capture:
        for action in (gpuprof.pause, gpuprof.resume, lambda: None):
            time.sleep(0.1)
            action()
    samples = samples_of(capture.result)
    own = samples[samples["thread"] == os.getpid()]
    assert usual(own, sys._getframe().f_code.co_name)["file"] == "tests/capture/stacks/test_sampling.py"
    paused, resumed = capture.result.table("switches")["time_ns"]
    ends = own["start_ns"] + own["duration_ns"]
    assert (ends <= paused).any() and (own["start_ns"] >= resumed).any()
    assert ((ends <= paused) | (own["start_ns"] >= resumed)).all()
    assert not [name for name in Path("/proc/self/task").glob("*/comm") if name.read_text() == "gpuprof-stacks\n"]


def test_a_window_cuts_a_long_stay_in_one_stack(run):
    samples = samples_of(run("time.sleep(1.5)", "--delay", "1", "--duration", "0.2"))
    assert samples["start_ns"].min() >= 1_000_000_000
    assert (samples["start_ns"] + samples["duration_ns"]).max() <= 1_200_000_000
    assert samples["duration_ns"].sum() > 100_000_000


def test_a_killed_capture_keeps_its_samples_and_no_home_folder(wait_until):
    Path("train.py").write_text("import gpuprof, time\ndef hang(): time.sleep(60)\ngpuprof.mark('up'), hang()")
    command = [*GPUPROF, "run", "-o", "out", "--", sys.executable, Path("train.py").absolute()]

    def spooled():
        return b"".join(path.read_bytes() for path in Path("out").rglob(".beside/*"))

    with subprocess.Popen(command, start_new_session=True) as process:
        try:
            wait_until(lambda: b'"hang"' in spooled())
            size = len(spooled())
            wait_until(lambda: len(spooled()) > size)
        finally:
            os.killpg(process.pid, signal.SIGKILL)
    assert b"alice" not in spooled() and os.fsencode(sys.base_prefix) not in spooled()
    assert usual(samples_of(gpuprof.load("out")), "hang")["file"] == "train.py"


def test_it_can_be_switched_off(run):
    profile = run("time.sleep(0.05)", "--no-stacks")
    assert (profile.info.collect, len(profile.table("stack_samples")), profile.losses) == (("trace",), 0, [])


def test_a_program_that_is_not_python_gets_no_word_of_it(cli):
    done = cli("run", "-o", "out", "sleep", "0.1")
    assert "stack" not in done.out + done.err


@versions(lambda version: version == (3, 10))
def test_an_older_python_is_named(run, python):
    (note,) = run("time.sleep(0.2)", python=python).notes
    assert "runs a Python before 3.11" in str(note)


# As a container's filter does, for this process and its children: process_vm_readv fails with EPERM.
FORBIDDING = """
import ctypes, os, platform, struct, sys
number = {"x86_64": 310, "aarch64": 270}[platform.machine()]
rules = [(0x20, 0, 0, 0), (0x15, 0, 1, number), (6, 0, 0, 0x50001), (6, 0, 0, 0x7FFF0000)]
code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *rule) for rule in rules))
prctl = ctypes.CDLL(None).prctl
assert prctl(38, 1, 0, 0, 0) == prctl(22, 2, struct.pack("HP", len(rules), ctypes.addressof(code)), 0, 0) == 0
os.execv(sys.argv[1], sys.argv[1:])
"""


@pytest.mark.parametrize("is_inside", [False, True])
def test_where_it_is_forbidden_the_rest_is_recorded_and_the_remedy_told_once(is_inside):
    block = "gpuprof.profile(output='out'), " * is_inside + "gpuprof.range('step')"
    program = [sys.executable, "-c", f"import gpuprof, time\nfor _ in 'ab':\n with {block}: time.sleep(0.2)"]
    command = program if is_inside else [*GPUPROF, "run", "-o", "out", "--", *program]
    done = subprocess.run([sys.executable, "-c", FORBIDDING, *command], capture_output=True, text=True, check=True)
    assert (done.stdout + done.stderr).count("ptrace_scope") == 1
    profile = gpuprof.load("out")
    assert set(profile.ranges["name"]) == {"step"}
    assert ["forbids reading" in loss.message for loss in profile.losses] == [True]


def test_time_in_a_compiler_is_a_compilation(run):
    compiler = Path("site-packages/triton/compiler/compiler.py")
    compiler.parent.mkdir(parents=True)
    compiler.write_text("import time\ndef lower(): time.sleep(0.1)\ndef compile(): lower(), time.sleep(0.1)")
    profile = run(
        f"""
        import runpy
        compile = runpy.run_path(os.path.abspath({str(compiler)!r}))["compile"]
        compile(), time.sleep(0.1), compile()
        """
    )
    events = profile.table("host_events").query("kind == 'compilation'")
    assert list(events["name"]) == ["Triton", "Triton"]
    assert (events["duration_ns"] > 120_000_000).all()


def test_sparse_samples_vary_by_a_whole_period(run):
    # Each sample meets a new line, so a row is the mean of two gaps. A narrow spread would keep them all over 30 ms.
    profile = run("time.sleep(0.015)\n" * 250, "--stack-interval-ms", "40")
    rows = samples_of(profile).query("file == 'train.py'").sort_values("start_ns")["duration_ns"].iloc[2:-2]
    assert len(rows) > 30 and rows.min() < 28e6
