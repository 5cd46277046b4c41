"""What a comparison shows, in sentences: the headline, and the step as a whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import pandas as pd

from gpuprof.analysis.findings.results import NOTABLE_SHARE, Finding
from gpuprof.analysis.findings.rules.caveats import caveats as recording_caveats
from gpuprof.analysis.timeline.launches import Launches
from gpuprof.analysis.wording import duration, percent, signed
from gpuprof.comparison.batches import unlike_batches
from gpuprof.comparison.findings import caveats, rows
from gpuprof.comparison.findings.waste import waste
from gpuprof.comparison.result import BUSY_TIME, STEP_TIME, Pair, Side
from gpuprof.comparison.runs import phase_times
from gpuprof.comparison.verdicts import INCOMPLETE, NOT_TIMED, SAME, both, verdict

_LEAST_STALL_POINTS = 5
_LEADING_PARTS = 2
_MIN_WARM_UP_NS, _MIN_WARM_UP_STEPS = 1_000_000_000, 10
_PART_SENTENCES = {
    "communication": "Communication takes {} {} on {}.",
    "copies": "Copies take {} {} on {}.",
    "idle": "The GPU is idle for {} {} on {}.",
    "overlap": "Overlap between streams hides {} {} on {}.",
}


def headline(pair: Pair) -> Finding:
    if pair.verdict == NOT_TIMED:
        return Finding("Times cannot be compared, since a side has none.", "Counters and stalls can.", "step")
    evidence = both(pair, pair.baseline.time_ns, pair.candidate.time_ns)
    if pair.verdict == INCOMPLETE:
        lacking = " and ".join(side.label for side in pair.sides if side.lacks_work)
        sentence = f"There is no verdict, since some GPU work has no record on {lacking}."
        return Finding(sentence, f"As recorded, {pair.measure} is {evidence}.", "step")
    phase = f" in the {pair.phases['phase'].iloc[0]} phase" if len(pair.phases) > 1 else ""
    measure = pair.measure[0].upper() + pair.measure[1:] + phase
    evidence += f": {signed(pair.delta_ns)}"
    if pair.interval_ns:
        kind = "run-to-run " * pair.has_several_runs
        evidence += f" (95% {kind}interval {signed(pair.interval_ns[0])} to {signed(pair.interval_ns[1])})"
    if pair.verdict.startswith(SAME):
        return Finding(f"{measure} on {' and '.join(pair.labels)} is {pair.verdict}.", f"{evidence}.", "step")
    sentence = f"{f'A step{phase}' if pair.measure == STEP_TIME else measure} is {pair.verdict}"
    if not _is_the_hosts(pair):
        return Finding(f"{sentence}.", f"{evidence}.", "step")
    return Finding(
        f"{sentence}, but the difference is the host's and not the GPU's.",
        f"{evidence}. The GPU is idle for {_idle_shares(pair.sides)}, mostly waiting for the host.",
        "host",
    )


def findings(pair: Pair, work: Sequence[pd.DataFrame], launched: Sequence[Launches]) -> Iterator[Finding]:
    """`work` is each side's `group_work`, in the order of the rows, and `launched` its `compared_work`."""
    for side in pair.sides:
        yield from recording_caveats(side.recording, side.label, side.label)
    is_judged = pair.verdict not in (NOT_TIMED, INCOMPLETE)
    yield from caveats.unlike_phases(pair)
    if is_judged and (bare := [side.label for side in pair.sides if side.has_only_steps]):
        for label in bare:
            yield Finding(f"No GPU work was recorded on {label}.", "So only step times are compared.", "step")
        yield from _other_phases(pair)
        yield from _warm_up(pair)
    elif is_judged:
        yield from caveats.unlike_recording(pair)
        yield from unlike_batches(pair)
        yield from _other_phases(pair)
        yield from _warm_up(pair)
        yield from _span(pair)
        yield from caveats.unlike_work(pair)
        yield from caveats.unlike_shapes(pair)
        yield from _kernel_time(pair)
        yield from _waiting(pair)
        yield from rows.leading_rows(pair)
        yield from waste(pair, launched)
        yield from caveats.unknown_chips(pair)
        yield from rows.hardware_and_software(pair)
        yield from caveats.precision(pair, work)
        yield from _other_parts(pair)
        yield from caveats.unmatched(pair)
    yield from _stalls(pair)


def _other_phases(pair: Pair) -> Iterator[Finding]:
    for row in pair.phases[1:].to_dict("records"):
        evidence = f"{both(pair, row['baseline_ns'], row['candidate_ns'])}."
        yield Finding(f"A step in the {row['phase']} phase is {row['verdict']}.", evidence, "phase")


def _warm_up(pair: Pair) -> Iterator[Finding]:
    """Step time does not see a compilation that was added. Warm-up varies much from run to run."""
    if pair.measure != STEP_TIME:
        return
    first, second = (phase_times(side.runs)[side.phase or ""].warm_up_ns for side in pair.sides)
    least = max(min(first, second), _MIN_WARM_UP_NS, _MIN_WARM_UP_STEPS * max(side.time_ns for side in pair.sides))
    if abs(second - first) > least:
        sentence = f"Warm-up takes {duration(abs(second - first))} longer on {pair.labels[second > first]}."
        yield Finding(sentence, f"{both(pair, first, second)}. It is not in the step time.", "phase")


def _span(pair: Pair) -> Iterator[Finding]:
    """Busy time does not see a host that got slower."""
    first, second = (side.span_ns for side in pair.sides)
    if pair.measure != BUSY_TIME or not (first and second and pair.baseline.time_ns):
        return
    if abs(second / first - pair.candidate.time_ns / pair.baseline.time_ns) >= NOTABLE_SHARE:
        words = verdict(first, second, pair.labels)
        sentence = f"From its first GPU work to its last, idle time included, the run is {words}."
        yield Finding(sentence, f"{both(pair, first, second)}.", "span")


def _idle_shares(sides: Sequence[Side]) -> str:
    shares = [(percent(side.split.idle_ns, side.split.total_ns), side.label) for side in sides if side.split]
    return " and ".join(f"{share} of the step on {label}" for share, label in shares)


def _is_the_hosts(pair: Pair) -> bool:
    """The slower side mostly waits for its host, and idle time makes up most of the difference."""
    slower = pair.candidate if pair.delta_ns > 0 else pair.baseline
    if pair.measure != STEP_TIME or pair.verdict.startswith(SAME) or pair.gap.empty:
        return False
    if not (slower.split and slower.split.waits_for_host):
        return False
    return bool(2 * pair.gap.set_index("part")["delta_ns"]["idle"] / pair.delta_ns >= 1)


def _waiting(pair: Pair) -> Iterator[Finding]:
    """Where the headline does not say so already."""
    waiting = [side for side in pair.sides if side.split and side.split.mostly_waits and side.kernel_ns]
    if waiting and pair.measure == STEP_TIME and not _is_the_hosts(pair):
        where = "" if len(waiting) > 1 else f" on {waiting[0].label}"
        cause = ", waiting for the host" if all(side.split and side.split.waits_for_host for side in waiting) else ""
        yield Finding(f"The GPU is mostly idle{where}{cause}.", f"{_idle_shares(waiting)}.", "idle")


def _kernel_time(pair: Pair) -> Iterator[Finding]:
    first, second = pair.baseline.kernel_ns, pair.candidate.kernel_ns
    if not (first and second):
        return
    words = verdict(first, second, pair.labels)
    evidence = f"{both(pair, first, second)}."
    is_clear = not words.startswith(SAME) and not pair.verdict.startswith(SAME)
    if is_clear and (second - first) * pair.delta_ns < 0:
        sentence = f"Kernel time points the opposite way to {pair.measure}: the kernels are {words}."
        yield Finding(sentence, evidence, "opposite")
    elif words != pair.verdict.removesuffix(" (within noise)"):
        yield Finding(f"Summed kernel time is {words}.", evidence, "kernels")


def _other_parts(pair: Pair) -> Iterator[Finding]:
    """The parts of the gap, other than rows and the host, that are a large share of it."""
    least = max(abs(pair.delta_ns) / 4, max(side.time_ns for side in pair.sides) / 100)
    names = set(_PART_SENTENCES) - ({"idle"} if _is_the_hosts(pair) else set())
    parts = [part for part in pair.gap.to_dict("records") if part["part"] in names]
    for part in sorted(parts, key=lambda part: -abs(part["delta_ns"]))[:_LEADING_PARTS]:
        name, first, second = part["part"], abs(part["baseline_ns"]), abs(part["candidate_ns"])
        if abs(second - first) < least:
            continue
        evidence = f"{both(pair, first, second)}."
        change = duration(abs(second - first)), "more" if second > first else "less"
        yield Finding(_PART_SENTENCES[name].format(*change, pair.candidate.label), evidence, name)


def _stalls(pair: Pair) -> Iterator[Finding]:
    for row in pair.stalls.head(1).to_dict("records"):
        first, second = row["baseline_percent"], row["candidate_percent"]
        if abs(second - first) >= _LEAST_STALL_POINTS:
            yield Finding(
                f"The stall reason that differs most is {row['reason']}.",
                f"{percent(first)} of samples on {pair.labels[0]}, {percent(second)} on {pair.labels[1]}.",
                "stalls",
            )
