"""`compare --fail-above` exits with 0 only where the recordings show that the candidate is no slower."""

import json

import pytest

US = 1000
REGRESSIONS = {
    **dict.fromkeys(["host-runs-ahead", "stall-between-steps", "lighter-rank-slows"], 1),
    **dict.fromkeys(["long-warm-up", "second-cycle-slows"], 1),
    "work-became-graphs": 2,  # its graphs overlap on one stream, so its step is no longer
}


@pytest.fixture
def saved(program, tmp_path):
    def save(name, run):
        job = program()
        run(job)
        job.profile().save(tmp_path / f"{name}.gpuprof")
        return tmp_path / f"{name}.gpuprof"

    return save


def loop(kernel_us, steps=10, phase="step"):
    def run(job):
        for number in range(steps):
            with job.range(f"{phase} {number}"):
                job.kernel("gemm", kernel_us * US)
                job.synchronize()

    return run


@pytest.mark.parametrize("case", REGRESSIONS)
def test_a_slower_candidate_does_not_pass(cli, samples, case):
    outcome = cli("compare", *sorted((samples / "regressions" / case).iterdir()), "--fail-above", 5)
    assert outcome.status == REGRESSIONS[case], outcome.err


@pytest.mark.parametrize(
    ("candidate", "status"), [("train-clean-again", 0), ("train-loader", 1), ("train-item", 1), ("train-pageable", 1)]
)
def test_unmodified_programs(cli, planted, candidate, status):
    assert cli("compare", planted("train-clean"), planted(candidate), "--fail-above", 5).status == status


def test_a_longer_run_of_the_same_steps_passes(cli, saved):
    assert cli("compare", saved("old", loop(1000)), saved("new", loop(1000, 40)), "--fail-above", 5).status == 0


@pytest.mark.parametrize(("layers", "status"), [(12, 0), (6, 0), (24, 2), (160, 2)])
def test_more_layers_do_not_pass_for_a_longer_run(cli, saved, layers, status):
    def forward(count):
        names = ("layer_norm_kernel", "sm90_xmma_gemm", "flash_fwd_kernel", "gelu_elementwise_kernel")
        return lambda job: [job.kernel(name, 100 * US) for _ in range(count) for name in names]

    outcome = cli("compare", saved("old", forward(12)), saved("new", forward(layers)), "--fail-above", 5)
    assert (outcome.status, "layers of one pass" in outcome.err) == (status, bool(status))


@pytest.mark.parametrize(("first_us", "is_said"), [(500_000, False), (8_000_000, True)])
def test_a_much_longer_warm_up_is_stated_beside_a_pass(cli, saved, first_us, is_said):
    def warming(first_us):
        return lambda job: (loop(first_us, 1)(job), loop(1000, 20)(job))

    outcome = cli("compare", saved("old", warming(100_000)), saved("new", warming(first_us)), "--fail-above", 5)
    assert (outcome.status, "Warm-up takes" in outcome.out) == (0, is_said)
    assert ("Warm-up takes 7.90 s longer on H100 (new" in outcome.out) == is_said


def test_each_phase_is_judged(cli, saved):
    def serve(prefill_us):
        return lambda job: (loop(prefill_us, 4, "prefill step")(job), loop(1000, 100, "decode step")(job))

    outcome = cli("compare", saved("old", serve(2000)), saved("new", serve(2400)), "--fail-above", 5)
    assert outcome.status == 1 and "in the prefill phase is 19.9" in outcome.err


def test_other_amounts_of_work_with_no_steps_cannot_be_judged(cli, saved):
    def once(names):
        return lambda job: [job.kernel(name, 1000 * US) for name in names]

    outcome = cli("compare", saved("old", once("abcd")), saved("new", once("ab")), "--fail-above", 5)
    assert outcome.status == 2 and "amounts of work differ" in outcome.err


def test_launches_with_no_record_cannot_be_judged(cli, saved):
    def lossy(job):
        loop(1000)(job)
        job.tables["calls"][4]["is_missing_work"] = True
        del job.tables["kernels"][2]

    outcome = cli("compare", saved("old", loop(1000)), saved("new", lossy), "--fail-above", 5)
    assert outcome.status == 2 and "cannot judge" in outcome.err


def test_several_runs_give_a_run_to_run_interval(cli, saved):
    old, new = ([saved(f"{us}", loop(us)) for us in side] for side in ((990, 1000, 1010), (1190, 1200, 1210)))
    outcome = cli("compare", *old, "vs", *new, "--fail-above", 5, "--format", "json")
    (found,) = json.loads(outcome.out)["comparisons"]
    assert (outcome.status, found["delta_ns"]) == (1, 200 * US)
    # Student's t for 4 degrees of freedom, times the standard error of the difference.
    margin = 2.776 * 10 * US * (2 / 3) ** 0.5
    assert found["interval_ns"] == pytest.approx([200 * US - margin, 200 * US + margin], abs=10)


def test_a_decode_step_does_not_pass_for_a_faster_prefill(cli, samples):
    command = "compare", samples / "serving/sglang-prefill", samples / "serving/sglang-decode"
    sentence = "These are different phases: prefill on sglang-prefill, and decode on sglang-decode."
    assert sentence in "".join(cli(*command).out.splitlines()[:6])
    done = cli(*command, "--fail-above", 3)
    assert done.status == 2 and sentence in done.err
