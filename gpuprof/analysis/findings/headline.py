"""A profile's first sentences: how long a step takes, and what is stated apart from that."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gpuprof.analysis.engine.processes import process_infos
from gpuprof.analysis.findings.results import Finding
from gpuprof.analysis.timeline.gpu_timeline import Timeline, main_timeline, outlines, phases_of
from gpuprof.analysis.timeline.intervals import union
from gpuprof.analysis.timeline.split import TimeSplit
from gpuprof.analysis.timeline.states import OUTLIER, WARM_UP
from gpuprof.analysis.timeline.steps import MAIN, Steps
from gpuprof.analysis.wording import counted, duration, percent, times
from gpuprof.store.recording import Recording

_NAMED_OUTLIERS = 2
_BUSY_SHARE = 0.8


def headline(line: Timeline, work_ns: int, is_held_up: bool) -> Finding:
    """`work_ns` is the summed GPU time, and `is_held_up` whether measuring slowed the launches."""
    split = line.split
    if line.launches.is_partial:
        kept = f"The work that the filters keep adds up to {duration(work_ns)}."
        why = "Step time is not split, since the hidden work would pass for idle time."
        return Finding(kept if work_ns else "The filters keep no work.", why, "step")
    if split is None:
        if not work_ns:
            return Finding("This profile has no timed GPU work.", "", "step")
        return Finding(f"GPU work adds up to {duration(work_ns)}.", "The source has no usable timeline.", "step")
    whole = f"{a_step(line) if split.steps else 'GPU work'} {'takes' if split.steps else 'spans'} "
    whole += duration(split.total_ns)
    if not work_ns:
        return Finding(f"{whole}. No GPU work was recorded.", "", "step")
    basis = f"Mean of {counted(split.steps, 'steady step')}" if split.steps > 1 else "Of that"
    evidence = f"{basis}: {_parts(split)}."
    if line.lacks_work:
        sentence = f"{whole}. Some of its GPU work has no record, so how busy the GPU is cannot be told."
        return Finding(sentence, evidence, "step")
    if (share := line.kernel_share) >= _BUSY_SHARE:
        busy = f"{whole}, and kernels run for {percent(share, 1)} of it."
        if (communicating := split.communication_ns / split.total_ns) > 1 - _BUSY_SHARE:
            busy += f" For {percent(communicating, 1)} of it they only communicate."
        return Finding(busy, evidence, "step")
    idle = f"{whole}, and no kernel runs for {percent(1 - share, 1)} of it"
    return Finding(f"{idle}{', while it was being measured' * is_held_up}.", evidence, "idle")


def a_step(line: Timeline) -> str:
    """ "A step", with its phase where there are several."""
    return a_step_of(line.phase) if line.phase and len(line.all_steps.phases) > 1 else "A step"


def a_step_of(phase: str) -> str:
    if phase == MAIN or phase[-1].isdigit():
        return f"A step of {'the main loop' if phase == MAIN else phase}"
    return f"{'An' if phase[0] in 'aeiou' else 'A'} {phase} step"


def _parts(split: TimeSplit) -> str:
    listed = ", ".join(f"{name} {duration(time)}" for name, time in split.parts.items() if time)
    return listed.replace("idle: cause unknown", "idle for no known cause").replace("idle: ", "idle by ")


def apart_from_steps(recording: Recording, line: Timeline) -> Finding | None:
    """The other phases, start-up, warm-up and outliers; or that there are no steps."""
    if line.split is None or not line.split.busy_ns or line.focus.is_whole_run:
        return None
    if not len(line.steps):
        remedy = 'Times include start-up. If the program has steps, mark them with gpuprof.range("step").'
        return Finding("No loop was found in the launches, so there is no step time.", remedy, "steps")
    others = [
        f"{a_step_of(phase)} takes {duration(own.step_ns)} ({counted(own.steps, 'step')})."
        for phase, outline in phases_of(recording).items()
        if phase != line.phase and (own := outline.phases[phase])
    ]
    if left_out := "; ".join(_left_out(line)):
        others.append(f"Not in the step time: {left_out}.")
    return Finding(others[0], " ".join(others[1:]), "steps") if others else None


def _left_out(line: Timeline) -> Iterator[str]:
    steps = line.all_steps
    if (early := int(line.lead_in.lengths.sum())) >= line.steps.mean_ns / 10:
        # A recording that begins in mid-run opens with the rest of a step, or with a wait for earlier work.
        waited = line.lead_in.inside_ns(*union(*line.host.waits[["start", "end"]].to_numpy().T))
        is_start_up = early > 2 * max(line.steps.mean_ns, waited)
        yield f"{duration(early)} {'of start-up' if is_start_up else 'before the first step'}"
    if waited := int(steps.waited_ns.sum()):
        yield f"{duration(waited)} between requests"
    if len(cold := steps[steps.state == WARM_UP]):
        yield f"{duration(cold.total_ns)} in {counted(len(cold), 'warm-up step')}"
    yield from _outliers(steps)
    if lacking := int(np.equal(steps.state, None).sum()):  # type: ignore[call-overload]
        yield f"{counted(lacking, 'step')} with work that has no record"


def _outliers(steps: Steps) -> Iterator[str]:
    slow = steps[steps.state == OUTLIER]
    longest = np.argsort(-slow.periods.lengths, kind="stable")[: 1 if len(slow) > _NAMED_OUTLIERS else None]
    if len(slow) > _NAMED_OUTLIERS:
        yield f"{duration(slow.total_ns)} in {len(slow):,} outliers"
    for at in np.sort(longest).tolist():
        time = int(slow.periods.lengths[at])
        factor = time / max(steps.steady(slow.phase[at]).mean_ns, 1)
        yield f"step {slow.number[at]:,} took {duration(time)}, {times(factor).removesuffix('x')} times the others"


def timeline_assumptions(recording: Recording, subject: str, main: Timeline | None = None) -> Iterator[str]:
    """Which part of a profile its times describe."""
    found, main = outlines(recording), main or main_timeline(recording)
    if len(found) > 1:
        place = f"process {main.launches.process}" + (f", GPU {main.device}" if main.device is not None else "")
        means = [each.phases[main.phase].step_ns for each in found if main.phase in each.phases]
        text = (
            f"{subject} has {len(found)} ranks or GPUs, which run side by side and are not added up. "
            f"Times are those of the {'slowest' if means else 'one that computes longest'} ({place})."
        )
        if len(means) > 1:
            text += f" Their steps take from {duration(min(means))} to {duration(max(means))}."
        yield text
    if len({info.row.get("pass_index") for info in process_infos(recording)} - {None}) > 1:
        yield f"{subject} ran several times. Times are those of the first pass."
    if len(main.steps) and not main.steps.is_marked:
        yield f"{subject} marks no steps, so they were found from the repeats in its launches."
