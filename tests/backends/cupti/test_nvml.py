"""The tier with no trace, `--backend nvml` and `gpuprof attach`, on the stand-in's NVML."""

import json
import subprocess
import time
from pathlib import Path

import pytest

import gpuprof

# The readings say that the GPU works for 40% of the time, with a tenth of its SMs.
JOB = """
    import ctypes, os, time
    from pathlib import Path

    class Loss:
        def item(self):
            time.sleep(0.004)

    def prepare():
        time.sleep(0.006)

    Path("nvml-usage").write_text("1 40  2 4  5 2  10 3  20 2048")
    Path("nvml-pids-0").write_text(str(os.getpid()))
    Path("/proc/self/comm").write_text("cuda-EvtHandlr")
    Path("ready").touch()
    end = time.monotonic() + SECONDS
    while time.monotonic() < end and not Path("stop").exists():
        prepare()
        Loss().item()
    assert "libcupti" not in Path("/proc/self/maps").read_text()
"""


def job(seconds):
    return JOB.replace("SECONDS", str(seconds))


def line_of(machine, text):
    lines = (machine.folder / "program.py").read_text().splitlines()
    return f"program.py:{next(at for at, line in enumerate(lines, 1) if text in line)}"


def check_summary(machine, text):
    words = " ".join(text.split())
    assert "The GPU runs something for 40% of the time, and its SMs are 4% busy." in words
    assert f"of the time at {line_of(machine, 'sleep(0.006)')}, in prepare." in words
    assert "Even while a kernel runs, only 10% of the SMs have work." in words
    assert "tensor cores 2%, memory bandwidth 3%, PCIe 2.15 GB/s" in words


def test_run_says_how_well_the_gpu_is_used_and_never_loads_cupti(machine, cli):
    profile = machine.record(job(5), "--backend", "nvml")
    check_summary(machine, machine.done.stderr)
    assert profile.kernels.empty and not profile.losses
    rows = json.loads(cli("summary", machine.output, "--by", "line", "--format", "json").out)["rows"]
    assert rows[0]["location"] == line_of(machine, "sleep(0.006)") and rows[0]["idle_ns"] <= rows[0]["host_ns"]
    assert cli("report", machine.output, "-o", machine.folder / "report.html").status == 0


def test_a_gpu_with_no_gpm_states_that(machine):
    profile = machine.record(job(1.5), "--backend", "nvml", STANDIN_TARGET="80")
    assert [loss.kind for loss in profile.losses] == ["not_collected"]
    assert "sm_busy_percent" not in set(profile.table("telemetry")["name"])


@pytest.fixture
def running(machine):
    with subprocess.Popen(machine.script(job(100)), cwd=machine.folder, env=machine.environment()) as process:
        while not (machine.folder / "ready").exists():
            assert process.poll() is None
            time.sleep(0.02)
        yield process
        (machine.folder / "stop").touch()
    assert process.returncode == 0


def test_attach_gives_the_same_and_leaves_the_job_as_it_was(machine, running):
    before = Path(f"/proc/{running.pid}/maps").read_text()
    done = machine.gpuprof("attach", running.pid, "--duration", "4.5", "-o", machine.output)
    assert done.returncode == 0, done.stderr
    check_summary(machine, done.stdout)
    assert running.poll() is None and "gpuprof_stacks" not in Path(f"/proc/{running.pid}/maps").read_text() + before
    assert set(gpuprof.load(machine.output).processes["pid"]) == {running.pid}


def test_attach_names_a_missing_process_and_writes_nothing(machine):
    done = machine.gpuprof("attach", 2**22 + 1, "-o", machine.output)
    assert done.returncode == 2 and "there is no process" in done.stderr and not machine.output.exists()
