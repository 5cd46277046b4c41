import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gpuprof.analysis.engine.filters import Selection, select
from gpuprof.analysis.findings.overview import overview
from gpuprof.analysis.timeline.gpu_timeline import main_timeline
from gpuprof.analysis.timeline.intervals import divide
from gpuprof.analysis.timeline.states import sized_states
from gpuprof.plugins import Loss
from gpuprof.report.views._shares import split_tables
from gpuprof.store.arrays import NONE

US = 1000


def test_only_exposed_communication_and_copies_count(program):
    job = program()
    job.kernel("gemm", 100, start_ns=0)
    job.kernel("ncclKernel_AllReduce", 100, start_ns=70)
    job.copy(50, start_ns=160)
    split = overview(job.recording()).split
    assert (split.compute_ns, split.communication_ns, split.copies_ns, split.idle_ns) == (100, 70, 40, 0)


def test_a_late_launch_is_the_hosts(program):
    job = program()
    job.kernel("first", 10 * US)
    job.now += 509 * US
    job.kernel("second", 10 * US)
    found = overview(job.recording())
    assert found.split.idle_host_ns == found.split.idle_ns == 500 * US


@pytest.mark.parametrize(("host_us", "split_us"), [(80, (80, 0)), (300, (0, 300))])
def test_a_wait_is_blamed_if_the_lead_that_it_cost_would_have_closed_the_gap(program, host_us, split_us):
    job = program()
    job.kernel("first", 100 * US)
    job.synchronize()
    job.now += (host_us - 1) * US
    job.kernel("second", 10 * US)
    split = overview(job.recording()).split
    assert (split.idle_synchronization_ns / US, split.idle_host_ns / US) == split_us


def test_work_that_was_already_queued_waits_on_a_dependency(program):
    job = program()
    job.kernel("first", 100 * US)
    job.kernel("second", 10 * US, start_ns=901 * US)
    found = overview(job.recording())
    assert found.split.idle_dependency_ns == found.split.idle_ns == 800 * US
    assert "host" not in found.headline.sentence


def test_without_launch_records_no_cause_is_claimed(program):
    job = program()
    for start in (0, 500):
        job.kernel("k", 100, start_ns=start, correlation_id=None)
    assert overview(job.recording()).split.idle_unknown_ns == 400


def test_ranges_named_like_steps_are_steps_and_an_empty_one_is_left_out(program):
    job = program()
    for number in range(3):
        with job.range(f"step {number}"):
            job.kernel("k", 50 * US)
            job.synchronize()
    with job.range("step 3"):
        pass
    found = overview(job.recording())
    assert (found.split.steps, found.split.compute_ns) == (3, 50 * US)


def test_ranks_are_not_added_into_one_step(program):
    ranks = [program(process=f"rank-{rank}") for rank in range(2)]
    for rank, computing in zip(ranks, (100 * US, 300 * US), strict=True):
        with rank.step():
            rank.kernel("gemm", computing)
            rank.kernel("ncclKernel_AllReduce", 400 * US - computing)
            rank.synchronize()
    (table,) = split_tables(ranks[0].recording(ranks[1]))
    assert dict(zip(table.frame["part"], table.frame["time_ns"], strict=True))["compute"] == 300 * US
    assert table.frame["time_ns"].sum() == 401 * US + 2
    assert "rank-1" in table.footnote


def test_totals_have_no_split(program):
    job = program()
    job.tables["kernel_totals"] = [{"raw_name": "gemm", "calls": 3, "total_ns": 900}]
    found = overview(job.recording())
    assert found.split is None
    assert found.operators[["name", "calls", "total_ns"]].to_numpy().tolist() == [["gemm", 3, 900]]


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.sampled_from(["k", "nccl"]), st.integers(0, 4000), st.integers(1, 900)), min_size=1, max_size=5
    )
)
def test_the_split_agrees_with_counting_each_nanosecond(program, kernels):
    job = program()
    with job.step():
        for name, start, duration in kernels:
            job.kernel(name, duration, start_ns=start)
    end = max(job.now, *(start + duration for _, start, duration in kernels))
    clock = {name: np.zeros(end, bool) for name in ("k", "nccl")}
    for name, start, duration in kernels:
        clock[name][start : start + duration] = True
    split = main_timeline(job.recording()).split
    assert (split.compute_ns, split.communication_ns) == (clock["k"].sum(), (clock["nccl"] & ~clock["k"]).sum())
    assert sum(split.parts.values()) == split.total_ns == end
    assert min(split.parts.values()) >= 0


@given(st.lists(st.integers(-(10**15), 10**15), min_size=1, max_size=20), st.integers(1, 1000))
def test_shares_per_step_are_within_a_nanosecond_and_add_up(totals, steps):
    shares = divide(totals, steps).tolist()
    assert all(abs(share * steps - total) < steps for share, total in zip(shares, totals, strict=True))
    assert 2 * abs(sum(shares) * steps - sum(totals)) <= steps


def test_hidden_work_is_not_called_idle(program):
    job = program()
    with job.step():
        job.kernel("gemm", 900 * US)
        job.kernel("relu", 100 * US)
        job.synchronize()
    kept = select(job.recording(), Selection(kernel="relu"))
    found = overview(kept)
    assert found.headline.sentence == "The work that the filters keep adds up to 100 µs."
    assert (found.split, split_tables(kept)) == (None, [])
    assert not [finding for finding in found.findings if finding.kind == "idle"]


def test_the_host_is_not_blamed_for_work_that_a_cut_lost(program):
    job = program()
    with job.step():
        job.kernel("gemm", 100 * US)
        job.now += 1000 * US
    job.items.append(Loss("cut_short", "The file is cut short.", process="main"))
    found = overview(job.recording())
    assert found.split.idle_unknown_ns > 890 * US
    assert found.headline.kind == "idle"


def test_a_step_that_does_not_wait_for_its_work_still_lasts_as_long(program):
    job = program()
    for _ in range(3):
        with job.step():
            job.kernel("gemm", 5000 * US)
    assert overview(job.recording()).headline.sentence.startswith("A step takes 5.00 ms")


def test_a_first_step_of_unknown_size_is_judged_with_the_others():
    durations, tokens = np.array([1281, 111, 112, 111, 116, 111]), np.array([NONE, *[16384] * 5])
    states = sized_states(durations, np.full(6, 107), tokens, np.arange(6) == 0, is_prefill=False)
    assert states.tolist() == ["warm-up", *["steady"] * 5]


@pytest.mark.parametrize(
    ("durations", "work", "tokens", "unsteady"),
    [
        ([5000, 3000, *[10] * 20], [8] * 22, [64, 64, *[512] * 20], [0, 1]),
        ([*[10] * 9, 900, *[10] * 9, 900], [8] * 20, [*[512] * 9, 64] * 2, [9, 19]),
        ([*[10] * 9, 90, *[10] * 9, 90], [*[8] * 9, 88] * 2, [*[512] * 9, 8192] * 2, []),
        ([291, *[320] * 9], [146, *[317] * 9], [NONE] * 10, [0]),
    ],
    ids=["warm-up of a rare size", "stalls of a rare size", "large batches", "a first step that was cut"],
)
def test_sizes_and_work_tell_which_steps_stand_out(durations, work, tokens, unsteady):
    is_first = np.arange(len(work)) == 0
    states = sized_states(*map(np.array, (durations, work, tokens)), is_first, is_prefill=False)
    assert np.flatnonzero(states != "steady").tolist() == unsteady


@pytest.mark.parametrize(("early_ms", "words"), [(5, "5.00 ms before the first step"), (50, "50.0 ms of start-up")])
def test_the_rest_of_a_step_that_was_cut_is_not_called_start_up(program, early_ms, words):
    job = program()
    job.kernel("earlier", 1000)
    job.now = early_ms * 1_000_000
    for _ in range(6):
        with job.step():
            job.kernel("gemm", 10_000_000)
            job.synchronize()
    assert words in str(job.profile())
