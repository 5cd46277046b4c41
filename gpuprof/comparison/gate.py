"""The regression gate. It passes a candidate only where the recordings can show that it is no slower."""

from collections.abc import Iterator
from typing import NamedTuple

from gpuprof.analysis.engine.processes import process_infos
from gpuprof.analysis.timeline.gpu_timeline import PhaseTimes, outlines
from gpuprof.analysis.wording import counted, duration, signed
from gpuprof.comparison.batches import mismatches
from gpuprof.comparison.findings.caveats import unlike_phases, unprofiled_if_unlike
from gpuprof.comparison.result import STEP_TIME, Pair
from gpuprof.comparison.runs import phase_times
from gpuprof.errors import Error
from gpuprof.store.recording import Recording

_LOST_WORK = ("missing_work", "dropped")
_SAME_WORK_SHARE = 0.95
_MIN_RECURRING = 3
_SAME_REQUESTS = "Record the same requests on both sides."


class _Change(NamedTuple):
    percent: float
    measure: str
    larger: str | None = None
    """If the candidate's steps are larger, and so may be slower for that alone: a sentence that says so."""


def judge(pair: Pair, limit_percent: float) -> tuple[bool, str]:
    """Whether the candidate is slower by more than the limit, and a sentence that says so.

    Raises `Error` if that cannot be told.
    """
    baseline, candidate = pair.sides
    if not (baseline.time_ns and candidate.time_ns):
        raise Error("--fail-above needs times on both sides, and one has none. Record both with --collect trace.")
    if reason := next(_why_not_comparable(pair), None):
        raise Error(f"--fail-above cannot judge {candidate.label}. {reason}")
    worst = max(_changes(pair), key=lambda each: (each.percent > limit_percent and not each.larger, each.percent))
    has_failed = worst.percent > limit_percent
    if has_failed and worst.larger:
        raise Error(f"--fail-above cannot judge {candidate.label}. {worst.larger} {_SAME_REQUESTS}")
    if (times := unprofiled_if_unlike(pair)) and _is_decided_by_recording(pair, times, limit_percent):
        raise Error(
            f"--fail-above cannot judge {candidate.label}. The sides were recorded differently, and without the "
            f"profiler their steps would take about {duration(times[0])} and {duration(times[1])}. Record both alike."
        )
    if not has_failed and (reason := next(_why_not_passed(pair, limit_percent), None)):
        raise Error(f"--fail-above cannot pass {candidate.label}. {reason}")
    amount = (
        f"{abs(worst.percent):.2f}% {'longer' if worst.percent > 0 else 'shorter'}" if worst.percent else "no longer"
    )
    return has_failed, (
        f"{'FAILED' if has_failed else 'Passed'}: {worst.measure} is {amount} on {candidate.label} than on "
        f"{baseline.label}; the limit is {limit_percent:g}% longer."
    )


def _is_decided_by_recording(pair: Pair, unprofiled_ns: tuple[int, int], limit_percent: float) -> bool:
    """Sides that were recorded alike are judged as measured, so that no estimate decides."""
    first, second = (
        (set(side.recording.info.collect), "graph_replays" in side.recording.table_names) for side in pair.sides
    )
    measured, estimated = pair.candidate.time_ns / pair.baseline.time_ns, unprofiled_ns[1] / unprofiled_ns[0]
    return first != second and (measured > 1 + limit_percent / 100) != (estimated > 1 + limit_percent / 100)


def _changes(pair: Pair) -> Iterator[_Change]:
    """Step time in each phase. With no steps, the measure of the comparison and the wall span."""
    baseline, candidate = pair.sides
    unlike = mismatches(pair)
    for row in pair.phases.to_dict("records"):
        measure = STEP_TIME + f" in the {row['phase']} phase" * (len(pair.phases) > 1)
        if (sized := unlike.get(row["phase"])) and (times := sized.alike_ns):
            yield _Change(100 * (times[1] / times[0] - 1), f"{measure}, at the sizes that both ran,")
        else:
            larger = sized.text if sized and sized.sizes[1] > sized.sizes[0] else None
            yield _Change(100 * row["delta_ns"] / row["baseline_ns"], measure, larger)
    if pair.measure != STEP_TIME:
        yield _Change(100 * pair.delta_ns / baseline.time_ns, pair.measure)
        if baseline.span_ns and candidate.span_ns:
            yield _Change(100 * (candidate.span_ns - baseline.span_ns) / baseline.span_ns, "the span of the GPU work")


def _why_not_comparable(pair: Pair) -> Iterator[str]:
    baseline, candidate = pair.sides
    if baseline.kernel_ns and not candidate.kernel_ns:
        yield "It has no kernels. Check how it was recorded."
    for side in pair.sides:
        for run in side.runs:
            yield from (f"{side.label}: {loss.message}" for loss in run.losses if loss.kind in _LOST_WORK)
            if untimed := sum(each.untimed for each in outlines(run)):
                yield f"{side.label} has {counted(untimed, 'launch')} whose work has no times."
    if pair.measure != STEP_TIME:
        lost = (loss for side in pair.sides for run in side.runs for loss in run.losses if loss.kind == "cut_short")
        yield from (f"With no steps, {pair.measure} needs the whole run: {loss.message}" for loss in lost)
        if not pair.is_per_step and not _is_same_work(pair):
            first, second = (f"{side.launches:,} on {side.label}" for side in pair.sides)
            yield (
                f"The amounts of work differ (kernels: {first}, {second}), and there are no steps to divide them by. "
                'Mark the steps with gpuprof.range("step"), or record the same work.'
            )


def _is_same_work(pair: Pair) -> bool:
    """Whether the candidate does what the baseline does, as often. It may take other kernels to do it."""
    rows = pair.rows
    is_kept = rows["baseline_calls"] == rows["candidate_calls"]
    is_equal = pair.baseline.launches == pair.candidate.launches
    return bool(is_equal or rows["baseline_ns"][is_kept].sum() >= _SAME_WORK_SHARE * rows["baseline_ns"].sum())


def _why_not_passed(pair: Pair, limit_percent: float) -> Iterator[str]:
    """What the measures do not see."""
    for run in pair.candidate.runs:
        if absence := _absence(pair.baseline.recording, run):
            yield f"What it lacks may be the slowest. {absence}"
    if pair.measure != STEP_TIME:
        return
    for sized in mismatches(pair).values():
        if sized.alike_ns is None and sized.sizes[1] < sized.sizes[0]:
            yield f"Its steps are smaller. {sized.text} {_SAME_REQUESTS}"
    first, second = (outlines(side.recording)[0] for side in pair.sides)
    before, after = first.unmarked_steps * first.may_be_layers, second.unmarked_steps
    if before and after * pair.candidate.time_ns > (1 + limit_percent / 100) * before * pair.baseline.time_ns:
        yield (
            f"It has {after} steps where the baseline has {before}, and they may be the layers of one pass. "
            'Mark the steps with gpuprof.range("step"), or record as many.'
        )
    usual = max(pair.baseline.kernel_ns, pair.candidate.time_ns)
    has_whole_graphs = "graph_replays" in pair.candidate.recording.table_names
    if has_whole_graphs and 100 * (pair.candidate.kernel_ns - usual) > limit_percent * usual:
        yield (
            f"Its graphs were recorded whole, and its work adds up to {duration(pair.candidate.kernel_ns)} a step, "
            "more than the step itself and than the baseline's. Record the graphs' kernels."
        )
    yield from (each.text for each in unlike_phases(pair))
    phases = [phase_times(side.runs) for side in pair.sides]
    for side, own in zip(pair.sides, phases, strict=True):
        if len(own) > len(pair.phases):
            extra = next(name for name in reversed(own) if name not in set(pair.phases["phase"]))
            yield f"Only {side.label} has the {extra} phase. Choose one that both have with --phase."
    for name, new in phases[1].items():
        old = phases[0].get(name) or next(iter(phases[0].values()))
        if new.outliers >= _MIN_RECURRING and 100 * (added := _mean(new) - _mean(old)) > limit_percent * _mean(old):
            yield (
                f"Its steady steps are within the limit, but with its {new.outliers:,} outliers a step is "
                f"{signed(added)} on average. `gpuprof summary --by step` lists them."
            )


def _mean(times: PhaseTimes) -> float:
    return (times.steps * times.step_ns + times.outlier_ns) / (times.steps + times.outliers)


def _absence(baseline: Recording, candidate: Recording) -> str | None:
    """What shows that the candidate lacks a process which the baseline has. A smaller job lacks none."""
    theirs, own = ([member.row for member in process_infos(each)] for each in (baseline, candidate))
    expected, present = ({row["rank"] for row in rows if row.get("rank") is not None} for rows in (theirs, own))
    stated = max(((row.get("restart") or 0, row.get("world_size") or 0) for row in own), default=(0, 0))[1]
    size = max([stated, *(rank + 1 for rank in present)])
    if absent := sorted(rank for rank in expected - present if rank < size):
        return f"It has no rank {absent[0]}{f', nor {len(absent) - 1:,} more' * (len(absent) > 1)}."
    whole = (loss.message for loss in candidate.losses if loss.kind == "skipped" and loss.process is None)
    return next(whole, None) if len(own) < len(theirs) else None
