"""After a very long run, `gpuprof run` summarises only the end."""

import re
import shlex
import sys

import gpuprof

SMALL_LIMITS = """
import sys, gpuprof.cli, gpuprof.ingest.excerpt, gpuprof_cupti.trace.records
gpuprof_cupti.trace.records.BLOCK_ROWS, gpuprof.ingest.excerpt.MAX_KERNELS = 150, 600
sys.exit(gpuprof.cli.console())
"""
PROGRAM = """
use()
with gpuprof.range("never ending"):
    launch("set_up")
    for step in range(int(sys.argv[1])):
        with gpuprof.range("step"):
            launch("work", count=20)
            driver.cuMemsetD32_v2(0, 0, 1)
            synchronize()
            time.sleep(0.01)
"""


def run(machine, *step_counts):
    command = "; ".join(shlex.join([*machine.script(PROGRAM), str(steps)]) for steps in step_counts)
    arguments = ["run", "-o", machine.output, "--", "sh", "-c", f"{command}; exit 3"]
    done = machine.execute([sys.executable, "-c", SMALL_LIMITS, *arguments])
    assert done.returncode == 3, done.stderr
    return done.stderr, int(re.search(r"^Kernels +([\d,]+)$", done.stderr, re.MULTILINE)[1].replace(",", ""))


def test_the_end_has_its_findings_and_the_profile_has_everything(machine):
    text, kernels = run(machine, 3, 100)
    assert 300 < kernels <= 600 and "set_up" not in text
    (loss,) = (line for line in text.splitlines() if line.startswith("Incomplete"))
    assert "leaves out the first" in loss and "2,001 kernels" in loss
    assert re.search(r"^1\. .* keeps the GPU waiting", text, re.MULTILINE), text
    saved = gpuprof.load(machine.output)
    assert len(saved.kernels) == 61 + 2001 and not saved.losses


def test_a_run_within_the_limit_is_summarised_whole(machine):
    text, kernels = run(machine, 29, 29)
    assert kernels == 2 * 581 and "Incomplete" not in text
