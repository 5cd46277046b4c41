"""After a very long run, `gpuprof run` summarises only the beginning."""

import re
import shlex
import sys

import gpuprof

SMALL_LIMITS = """
import sys, gpuprof.cli, gpuprof.ingest.excerpt, gpuprof_cupti.trace.records
gpuprof_cupti.trace.records.BLOCK_ROWS, gpuprof.ingest.excerpt.MAX_KERNELS = 150, 1200
sys.exit(gpuprof.cli.console())
"""
LOOP = """
use()
with gpuprof.range("never ending"):
    launch("set_up")
    for step in range(int(sys.argv[1])):
        with gpuprof.range("step"):
            launch(f"work_{sys.argv[1]}", count=20)
            driver.cuMemsetD32_v2(0, 0, 1)
            synchronize()
            time.sleep(0.01)
"""
AHEAD = """
use()
for step in range(100):
    with gpuprof.range("step"):
        launch("work", count=int(sys.argv[1]), ns=500_000)
synchronize()
"""


def run(machine, program, *arguments, options=()):
    command = "; ".join(shlex.join([*machine.script(program), str(each)]) for each in arguments)
    arguments = ["run", "-o", machine.output, *options, "--", "sh", "-c", f"{command}; exit 3"]
    done = machine.execute([sys.executable, "-c", SMALL_LIMITS, *arguments])
    assert done.returncode == 3, done.stderr
    return done.stderr, int(re.search(r"^Kernels +([\d,]+)$", done.stderr, re.MULTILINE)[1].replace(",", ""))


def calls(text, kernel):
    return int(re.search(rf"^.*%(?: +[\d.]+ \w+){{2}} +(\d+) .* {kernel}$", text, re.MULTILINE)[1])


def test_the_beginning_has_its_findings_and_the_profile_has_everything(machine):
    text, kernels = run(machine, LOOP, 3, 100)
    assert calls(text, "work_3") == 60 and 400 < calls(text, "work_100") < 600 and kernels % 20 == 2
    (loss,) = (line for line in text.splitlines() if line.startswith("Incomplete"))
    assert "only its beginning" in loss and "2,001 kernels" in loss
    assert re.search(r"^1\. .* keeps the GPU waiting", text, re.MULTILINE), text
    saved = gpuprof.load(machine.output)
    assert len(saved.kernels) == 61 + 2001 and not saved.losses


def test_steps_keep_their_numbers(machine):
    text, _ = run(machine, LOOP.replace("0.01", "1 if step == 15 else 0.01"), 100)
    assert "only its beginning" in text and "step 15 took" in text, text


def test_a_process_that_starts_later_has_its_own_beginning(machine):
    text, _ = run(machine, LOOP, 60, 61)
    assert all(400 < calls(text, name) < 600 for name in ("work_60", "work_61"))


def test_work_that_was_still_queued_at_the_cut_stays_with_its_step(machine):
    text, kernels = run(machine, AHEAD, 20)
    assert 400 < kernels <= 600 and kernels % 20 == 0
    assert "has no record" not in text and re.search(r"^A step takes 10\.\d ms", text, re.MULTILINE), text


def test_a_cut_inside_the_first_step_is_stated(machine):
    text, kernels = run(machine, AHEAD.replace("100", "2"), 700)
    assert kernels <= 600 and "inside its first marked step" in text


def test_a_run_within_the_limit_is_summarised_whole(machine):
    text, kernels = run(machine, LOOP, 59, 59)
    assert kernels == 2 * 1181 and "Incomplete" not in text


def test_memory_may_run_out_at_the_end_so_its_run_is_summarised_whole(machine):
    assert run(machine, AHEAD, 20, options=["--collect", "memory"])[1] == 2000
