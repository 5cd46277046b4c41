"""Taking the profiler's cost out of a step."""

import json
from dataclasses import replace
from pathlib import Path

import pytest

import gpuprof
from gpuprof.analysis.findings.overview import overview
from gpuprof.analysis.timeline.replay.gains import unprofiled_step_ns

US = 1000
COSTS = [
    {"kind": "launch", "length_ns": 10 * US, "cost_ns": 4 * US},
    {"kind": "node launch", "length_ns": US, "cost_ns": 900},
    {"kind": "kernel", "length_ns": US, "cost_ns": 0},
    {"kind": "node", "length_ns": US, "cost_ns": 500},
]


def eager(program, kernel_ns, costs=COSTS, with_operators=False, launch_ns=10 * US, gap_ns=0):
    """100 launches of 10 µs a step. Observing an operator takes another 1.62 µs."""
    job = program()
    job.tables["profiler_costs"] = costs
    for _ in range(8):
        with job.step():
            for _ in range(100):
                job.now += gap_ns
                if with_operators:
                    with job.op("aten::view"):
                        job.now += 1620
                job.kernel("add", kernel_ns, correlation_id=job.call("cudaLaunchKernel", launch_ns))
            job.synchronize()
    return job.recording()


def replayed(program):
    """A call of 100 µs, and then 100 nodes of 4 µs."""
    job = program()
    job.tables["profiler_costs"] = COSTS
    for _ in range(8):
        with job.step():
            call = job.call("cudaGraphLaunch", 100 * US)
            for node in range(100):
                job.kernel("add", 4 * US, correlation_id=call, graph_id=1, graph_node_id=node)
            job.synchronize()
    return job.recording()


def kinds(recording):
    return [each.kind for each in overview(recording).findings if each.gain_ns or each.leads]


# Kernels that were never seen back to back are taken to be 1.5 µs apart.
@pytest.mark.parametrize(("kernel_us", "expected_us"), [(1, 601), (8, 955), (50, 5006)])
@pytest.mark.parametrize("with_operators", [False, True])
def test_the_hosts_cost_counts_only_until_the_gpu_sets_the_pace(program, kernel_us, expected_us, with_operators):
    recording = eager(program, kernel_us * US, with_operators=with_operators)
    assert unprofiled_step_ns(recording) == pytest.approx(expected_us * US, rel=0.003)


def test_a_launch_after_a_frameworks_work_costs_more(program):
    # Each takes 12 + 10 µs, of which 4 are the launch's recording, and 11% of the 12 its surroundings'.
    assert unprofiled_step_ns(eager(program, US, gap_ns=12 * US)) == pytest.approx(1669 * US, rel=0.003)


@pytest.mark.parametrize(("name", "unprofiled_us"), [("eager-decoding", 7213), ("small-kernels-ops", 2153)])
def test_real_loops_come_to_their_unprofiled_times(cli, name, unprofiled_us):
    """From benchmarks/tracing/loops.py on an H100, in a run that the factors were fitted to."""
    path = Path(__file__).with_name("recorded") / f"{name}.gpuprof.zip"
    facts = json.loads(cli("summary", path, "--format", "json").out)
    assert facts["step_ns"] > 1.2 * unprofiled_us * US
    assert facts["unprofiled_step_ns"] == pytest.approx(unprofiled_us * US, rel=0.03)


def test_a_graph_pays_in_its_launch_and_in_each_node(program):
    assert unprofiled_step_ns(replayed(program)) == pytest.approx((10 + 350) * US, rel=0.003)
    (said,) = (each.text for each in overview(replayed(program)).findings if each.kind == "overhead")
    assert said == "Recording adds about 140 µs: unprofiled, a step takes 361 µs. --whole-graphs costs less."


def test_no_finding_rests_on_time_that_recording_added(program):
    assert "launch overhead" in kinds(eager(program, 14 * US, costs=[], launch_ns=20 * US))
    assert "launch overhead" not in kinds(eager(program, 14 * US, launch_ns=20 * US))
    assert "launch overhead" in kinds(eager(program, US))


def test_a_gain_that_recording_inflates_is_also_given_without_it(program):
    (found,) = (each for each in overview(eager(program, US)).findings if each.gain_ns)
    assert "(8.3x, or 5.0x unprofiled)" in found.evidence


@pytest.mark.parametrize(("costs", "expected"), [(COSTS, pytest.approx(601 * US, rel=0.003)), ([], None)])
def test_json_has_the_estimate_or_null(program, cli, tmp_path, costs, expected):
    gpuprof.Profile(eager(program, US, costs)).save(path := tmp_path / "out.gpuprof")
    assert json.loads(cli("summary", path, "--format", "json").out)["unprofiled_step_ns"] == expected


def test_the_gate_does_not_fail_a_side_for_how_it_was_recorded(program, cli, tmp_path):
    plain, observed = eager(program, US), eager(program, US, with_operators=True)
    gpuprof.Profile(plain).save(tmp_path / "plain")
    gpuprof.Profile(observed).save(tmp_path / "alike")
    gpuprof.Profile(replace(observed, info=replace(observed.info, collect=("ops",)))).save(tmp_path / "ops")
    outcome = cli("compare", tmp_path / "plain", tmp_path / "ops", "--fail-above", "5")
    assert outcome.status == 2 and "recorded differently" in outcome.err
    said = " ".join(cli("compare", tmp_path / "plain", tmp_path / "ops").out.split())
    assert "Recording added more to one side. Without that, a step is the same" in said
    assert cli("compare", tmp_path / "plain", tmp_path / "alike", "--fail-above", "5").status == 1


@pytest.mark.parametrize(("case", "is_warned"), [("bert-small-mi300x", True), ("timesformer-h100", False)])
def test_an_imported_trace_that_is_much_its_profilers_says_so(cli, samples, case, is_warned):
    assert ("of a step is its overhead" in cli("summary", samples / "traces" / case).out) == is_warned
