"""Sentences about what could make a comparison mislead."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import pandas as pd

from gpuprof.analysis.engine.hardware import doubt, has_peaks
from gpuprof.analysis.findings.results import NOTABLE_SHARE, Finding
from gpuprof.analysis.timeline.gpu_timeline import step_time_ns
from gpuprof.analysis.timeline.replay.gains import MIN_GAIN, unprofiled_step_ns
from gpuprof.analysis.timeline.steps import EVALUATION, SERVING, TRAINING
from gpuprof.analysis.wording import percent
from gpuprof.comparison.matching import UNMATCHED
from gpuprof.comparison.result import STEP_TIME, Pair
from gpuprof.comparison.verdicts import both, verdict

# Counts of calls that differ by less than this factor may differ by where a recording was cut.
_SAME_CALLS = 1.1


def unlike_phases(pair: Pair) -> Iterator[Finding]:
    """With no phase in common, the sides' main ones are compared. A loop with no name may be any."""
    old, new = (side.phase for side in pair.sides)
    if pair.is_per_step and old != new and {old, new} <= {TRAINING, EVALUATION, *SERVING}:
        sentence = f"These are different phases: {old} on {pair.labels[0]}, and {new} on {pair.labels[1]}."
        yield Finding(sentence, "Record the same one on both sides.", "caveat")


def unlike_work(pair: Pair) -> Iterator[Finding]:
    """Signs that the two recordings are not of the same work."""
    rows = pair.rows
    time = rows["baseline_ns"] + rows["candidate_ns"]
    half = time.sum() / 2
    is_loose = rows["matched_by"].isin(["category", UNMATCHED])
    ratio = (rows["candidate_calls"] / rows["baseline_calls"])[~is_loose]
    ratio = ratio[((ratio > _SAME_CALLS) | (ratio < 1 / _SAME_CALLS)) & ratio.between(0, math.inf, "neither")]
    by_ratio = time[ratio.index].groupby(ratio.map(lambda each: float(f"{each:.7g}"))).sum()
    if time[is_loose].sum() > half:
        yield Finding(
            "These may not be the same work: most kernel time is matched only by category, or not at all.",
            "Record operators with shapes, or put the same ranges around the work on both sides.",
            "caveat",
        )
    elif len(by_ratio) and by_ratio.max() > half:
        factor = float(by_ratio.idxmax())
        more, fewer = pair.labels[::-1] if factor > 1 else pair.labels
        yield Finding(
            f"The recordings cover different amounts of work: {more} makes {max(factor, 1 / factor):.1f}x "
            f"as many calls as {fewer}.",
            "That is per step." if pair.measure == STEP_TIME else "With steps marked, they are compared per step.",
            "caveat",
        )
    elif (unlike := time[is_loose].sum() + by_ratio.sum()) > half:
        yield Finding(
            "These may not be the same work: the two sides make different numbers of calls.",
            f"That holds for {percent(unlike, time.sum())} of kernel time.",
            "caveat",
        )


def unlike_shapes(pair: Pair) -> Iterator[Finding]:
    """Another batch size or precision would otherwise read as a slower or faster GPU."""
    rows = pair.rows
    time = rows["baseline_ns"] + rows["candidate_ns"]
    by_name = time[rows["matched_by"] == "op_name"]
    if by_name.sum() > NOTABLE_SHARE * time.sum():
        yield Finding(
            f"{percent(by_name.sum(), time.sum())} of kernel time is matched by operator name alone, "
            "so the work may differ in size.",
            "Its shapes or types differ between the sides, or one side did not record them.",
            "caveat",
            int(rows["row"][by_name.idxmax()]),
        )


def unknown_chips(pair: Pair) -> Iterator[Finding]:
    for side in pair.sides:
        if unsure := doubt(side.soc):
            yield Finding(f"The chip is not certain for {side.label}.", unsure, "caveat")
    lacking = [side for side in pair.sides if side.kernel_ns and not has_peaks(side.soc) and not doubt(side.soc)]
    if unknown := " and ".join(side.label for side in lacking if side.soc is None):
        yield Finding(
            f"The chip is unknown for {unknown}, so no difference is split into hardware and software.",
            "Name it with --soc; `gpuprof socs` lists the known ones.",
            "caveat",
        )
    if unrated := " and ".join(dict.fromkeys(side.soc.name for side in lacking if side.soc)):
        yield Finding(
            f"No peak rates are known for {unrated}, so no difference is split into hardware and software.",
            "`gpuprof socs` lists the parts that have them; if this is one of those, give its name to --soc.",
            "caveat",
        )


def precision(pair: Pair, work: Sequence[pd.DataFrame]) -> Iterator[Finding]:
    """TF32 on one side alone. Where it is allowed, a library still picks plain FP32 for some shapes."""
    for (rounded, exact), (label, other) in ((work, pair.labels), (work[::-1], pair.labels[::-1])):
        rows = pair.rows[(rounded["precision"] == "tf32_matrix") & (exact["precision"] == "fp32_matrix")]
        if len(rows) and not (exact["precision"] == "tf32_matrix").any():
            yield Finding(
                f"{label} multiplies FP32 matrices in TF32, and {other} at full precision.",
                f"{both(pair, rows['baseline_ns'].sum(), rows['candidate_ns'].sum())}. It counts as software.",
                "caveat",
                int(rows["row"].iloc[0]),
            )


def unmatched(pair: Pair) -> Iterator[Finding]:
    rows = pair.rows[pair.rows["matched_by"] == UNMATCHED]
    times = int(rows["baseline_ns"].sum()), int(rows["candidate_ns"].sum())
    amounts = " and ".join(
        f"{percent(time, side.kernel_ns)} on {side.label}"
        for time, side in zip(times, pair.sides, strict=True)
        if time and time >= NOTABLE_SHARE * side.kernel_ns
    )
    if amounts:
        yield Finding(
            f"Of kernel time, {amounts} has no counterpart on the other side.",
            f"It is listed as unmatched: {both(pair, *times)}.",
            "caveat",
            int(rows["row"].iloc[0]),
        )


def unlike_recording(pair: Pair) -> Iterator[Finding]:
    if times := unprofiled_if_unlike(pair):
        yield Finding(
            f"Recording added more to one side. Without that, a step is {verdict(*times, pair.labels)}.",
            f"Estimated: {both(pair, *times)}.",
            "caveat",
        )


def unprofiled_if_unlike(pair: Pair) -> tuple[int, int] | None:
    """Both sides' unprofiled step times, if they are known and recording moved their ratio."""
    first, second = (unprofiled_step_ns(side.recording) for side in pair.sides)
    measured = [step_time_ns(side.recording) for side in pair.sides]
    is_compared = pair.measure == STEP_TIME and measured == [side.time_ns for side in pair.sides]
    if not (first and second and is_compared):
        return None
    is_moved = abs(second / first * pair.baseline.time_ns / pair.candidate.time_ns - 1) >= MIN_GAIN
    return (first, second) if is_moved else None
