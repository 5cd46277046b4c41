"""Why the GPU waits: each cause with its place, its gain and its remedy. Also outliers, and a rank that is late."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from gpuprof.analysis.findings.results import Finding, Overview, prediction
from gpuprof.analysis.findings.rules.caveats import is_held_up
from gpuprof.analysis.operators.categories import matches, pattern
from gpuprof.analysis.ranks import RANKS, job_of
from gpuprof.analysis.ranks.results import Job
from gpuprof.analysis.timeline.gpu_timeline import timeline_of
from gpuprof.analysis.timeline.replay.gains import MIN_GAIN, Fault, Gains
from gpuprof.analysis.timeline.states import OUTLIER
from gpuprof.analysis.timeline.waits.causes import Cause
from gpuprof.analysis.timeline.waits.idle import idle_time
from gpuprof.analysis.wording import counted, duration, shortened, times, title
from gpuprof.store.arrays import NONE

ORDER = 20
NEEDS = (RANKS,)

# The subject of the sentence, and the remedy.
_TEXTS = {
    Cause.DATA_LOADING: ("Data loading", "Load the next batch in the background, or make that line cheaper."),
    Cause.SYNCHRONIZATION: ("Synchronization", "Wait less often: keep values on the GPU, and read them later."),
    Cause.PAGEABLE_COPY: ("A pageable copy", "Pin the host's memory, and copy without blocking."),
    Cause.COPY: ("A copy that no kernel hides", "Copy on a second stream, a step ahead, or copy less."),
    Cause.ALLOCATION: ("Allocation", "Allocate once and reuse the memory, and do not empty the allocator's cache."),
    Cause.COMPILATION: ("Compilation", "Keep shapes and constants the same, or compile for dynamic ones."),
    Cause.GARBAGE_COLLECTION: ("Garbage collection", "Call gc.freeze() after start-up, and collect less often."),
    Cause.LAUNCH_OVERHEAD: ("Launch overhead", "Replay the launches as a graph, or launch fewer and larger kernels."),
    Cause.HOST_CODE: ("Host code", "Make it cheaper, or run it in the background."),
    Cause.COMMUNICATION: ("Communication that no kernel hides", "Overlap it with computing, or send less."),
    Cause.DEPENDENCY: (
        "Queued work that cannot start",
        "Look for an event, a callback or another process on this GPU.",
    ),
}
_DATA_LOADER_REMEDIES = {
    False: "Give the DataLoader workers, or make that line cheaper.",
    True: "Give the loader more workers, or make that line cheaper.",
}
# Every program has some of these, and their remedies are real work.
_MIN_GAINS = dict.fromkeys([Cause.COPY, Cause.COMMUNICATION, Cause.DEPENDENCY, Cause.LAUNCH_OVERHEAD], 0.1)
# Two fixes may close the same gaps. Then a vague cause is given only if the other gains less than this of it.
_VAGUE = (Cause.SYNCHRONIZATION, Cause.HOST_CODE, Cause.LAUNCH_OVERHEAD, Cause.COPY, Cause.DEPENDENCY)
_NEARLY = 0.8
_MIN_LATER_SHARE = 0.1
# A step may upload its input before a graph, and read its result after.
_MAX_WAITS_BESIDE_GRAPH = 2
_PLACELESS = {Cause.DEPENDENCY.label, Cause.COMMUNICATION.label}
_COPY_LESS = "There is too little computing to hide it. Keep data on the GPU, or copy a smaller type."
_UNLIKE = 2
_UNSEEN_HOST = ("Something on the host", "Make it cheaper, or run it in the background.")


def findings(overview: Overview) -> Iterator[Finding]:
    job, gains = job_of(overview.recording), overview.gains
    about_ranks = [each for each in job.findings[:1] if each.kind != "balanced"] if job else []
    if is_held_up(overview.recording):
        yield from about_ranks
        return
    if job and job.stragglers:  # the others only wait for it
        row = job.ranks.iloc[job.stragglers[0].row]
        device = None if pd.isna(row["device"]) else int(row["device"])
        gains = Gains.of(timeline_of(overview.recording, row["process"], device, overview.timeline.phase))
    faults = _distinct(gains) if gains else []
    if job and job.stragglers:
        about_ranks[0], faults = _with_cause(about_ranks[0], job, overview, gains, faults)
        about_ranks[0] = replace(about_ranks[0], process=row["process"])
    yield from (replace(each, leads=each.kind == "straggler") for each in about_ranks)
    if gains:
        found = [*(_finding(gains, fault) for fault in faults), *_outliers(gains)]
        found = [replace(each, process=gains.line.launches.process) for each in found]
        yield from (*found, *_how_to_place(gains, found))


def _distinct(gains: Gains) -> list[Fault]:
    """The faults that are worth fixing, less those that would gain nothing once another is fixed."""
    least = MIN_GAIN * gains.time_ns
    worth = [each for each in gains.faults if _is_worth_fixing(gains, each) and _recurs(gains, each)]
    # Where a cause leaves the GPU next to no idle time, removing it only makes up for another.
    worth = [each for each in worth if 2 * each.idle_ns >= least]
    worth.sort(key=lambda each: -(each.gain_ns or 0) * (_NEARLY if each.cause in _VAGUE else 1))
    kept: list[Fault] = []
    for fault in worth:
        if all((gains.gain_ns(each.change + fault.change) or 0) - (each.gain_ns or 0) >= least for each in kept):
            kept.append(fault)
    return kept


def _is_worth_fixing(gains: Gains, fault: Fault) -> bool:
    """Also with the time that recording added taken out."""
    share = _MIN_GAINS.get(fault.cause, MIN_GAIN)
    if (fault.gain_ns or 0) < share * gains.time_ns:
        return False
    return gains.unprofiled_ns is None or (gains.unprofiled_gain_ns(fault.change) or 0) >= share * gains.unprofiled_ns


def _recurs(gains: Gains, fault: Fault) -> bool:
    """What only the first steady step meets is the rest of the warm-up, too small for its length to show."""
    if len(steps := gains.line.steps) < 3:
        return True
    first = idle_time(gains.line.idle[gains.line.idle["start"] < steps.periods.end[0]], steps.periods)
    early, whole = (_share_of(fault, idle)["idle_ns"].sum() for idle in (first, gains.idle))
    return bool(whole - early >= _MIN_LATER_SHARE * whole)


def _share_of(fault: Fault, idle: pd.DataFrame) -> pd.DataFrame:
    return idle[(idle["cause"] == fault.cause) & idle["place"].isin(fault.rows["place"])]


def _where(gains: Gains, place: int) -> str:
    """`: train.py:18, in __getitem__`, or as much of it as is known."""
    if place == NONE:
        return ""
    location, function = (
        text if isinstance(text, str) and text != "<module>" else None for text in gains.line.host.places.loc[place]
    )
    return f": {location}" * bool(location) + (
        f", in {shortened([function.partition('#_')[0]], 70)[0]}" if function else ""
    )


def _location(gains: Gains, place: int) -> str | None:
    location = gains.line.host.places["location"].get(place)
    return location if isinstance(location, str) else None


def _finding(gains: Gains, fault: Fault) -> Finding:
    (subject, remedy), line = _TEXTS[fault.cause], gains.line
    amount = f"{duration(fault.idle_ns)} {'a step' if len(line.steps) else 'in all'}"
    where, condition, inside = _where(gains, fault.place), "Without it", ""
    if fault.cause == Cause.LAUNCH_OVERHEAD:
        launches = gains.graph.work["launched"].nunique() / max(gains.graph.steps, 1)
        amount, condition = f"{amount}, over {counted(round(launches), 'launch')}", "As a graph,"
        if gains.graph.is_mostly_replayed:
            amount += " beside its graphs"
            remedy = "Move those launches into the graph, or launch fewer."
        elif len(line.steps) and (waits := round(len(gains.graph.waits) / gains.graph.steps)) > _MAX_WAITS_BESIDE_GRAPH:
            remedy += f" No graph can hold a wait for the GPU, and a step has {waits:,}."
    elif fault.cause in (Cause.PAGEABLE_COPY, Cause.COPY) and (rate := gains.copy_rate(fault.cause)):
        amount += f", at {rate / 1e9:.1f} GB/s"
        condition = "Pinned," if fault.cause == Cause.PAGEABLE_COPY else "Hidden,"
        if fault.cause == Cause.COPY and not fault.change.overlapped:
            condition, remedy = "With half the bytes,", _COPY_LESS
    elif fault.cause in (Cause.COMPILATION, Cause.ALLOCATION) and len(line.all_steps) < 2:
        remedy = f"This may be start-up, which is paid once. If it recurs: {remedy[0].lower()}{remedy[1:]}"
    elif fault.cause == Cause.DATA_LOADING and (gains.is_starved or line.host.has_data_loader):
        remedy = _DATA_LOADER_REMEDIES[gains.is_starved]
    elif fault.cause == Cause.SYNCHRONIZATION:
        remedy = " ".join([*_exposed_code(gains, fault), remedy])
    elif fault.cause == Cause.HOST_CODE:
        idle = _share_of(fault, gains.idle)
        frame, time = line.host.stacks.library_frame(idle["frame"].to_numpy(), idle["idle_ns"].to_numpy())
        if frame != NONE:
            function, file = line.host.stacks.frames.loc[frame, ["function", "file"]]
            inside = f"{duration(time / max(len(line.steps), 1))} of that is in {title(function)} ({file}). "
        elif not where:
            subject, remedy = _UNSEEN_HOST
    sentence = f"{subject} keeps the GPU waiting for {amount}{where}."
    unprofiled = gains.unprofiled_gain_ns(fault.change) if gains.unprofiled_ns else None
    predicted = " ".join([prediction(gains, condition, fault.gain_ns or 0, unprofiled), *_unlike_the_wait(fault)])
    evidence = f"{inside}{predicted} {remedy}"
    return Finding(sentence, evidence, fault.cause.label, gain_ns=fault.gain_ns, location=_location(gains, fault.place))


def _unlike_the_wait(fault: Fault) -> Iterator[str]:
    """Why the gain is far from the time that the GPU waits."""
    gain = fault.gain_ns or 0
    if fault.cause == Cause.COMMUNICATION and _UNLIKE * gain < fault.idle_ns:
        yield "The rest outlasts the computing that could hide it."
    elif fault.cause not in (Cause.COPY, Cause.PAGEABLE_COPY) and _UNLIKE * gain < fault.idle_ns:
        yield "Another limit then takes over."
    elif gain > _UNLIKE * fault.idle_ns:
        yield "The host then runs ahead." if fault.cause == Cause.SYNCHRONIZATION else "That closes other gaps too."


def _how_to_place(gains: Gains, found: list[Finding]) -> Iterator[Finding]:
    host = gains.line.host
    if host.stacks or host.places["location"].notna().any() or {each.kind for each in found} <= _PLACELESS:
        return
    if matches(gains.line.launches.kernels["name"], pattern("kernels", "python")).any():
        remedy = "`gpuprof run` records them, as does with_stack=True in torch.profiler."
        yield Finding("This profile has no Python stacks, which would name the lines.", remedy, "caveat", leads=True)
    elif host.places.empty:
        yield Finding("NVTX or ROCTx ranges in the program would name the places.", "", "caveat", leads=True)


def _exposed_code(gains: Gains, fault: Fault) -> Iterator[str]:
    line = gains.line
    own = line.idle[line.idle["cause"] == Cause.SYNCHRONIZATION]
    running = idle_time(own.assign(place=line.host.place.at(own["start"].to_numpy())), line.measured)
    spent = running.groupby("place")["idle_ns"].sum()
    if (place := int(spent.idxmax())) not in (NONE, fault.place) and 3 * spent.max() >= spent.sum():
        yield f"After the wait, the GPU has nothing queued while other code runs{_where(gains, place)}."


def _outliers(gains: Gains) -> Iterator[Finding]:
    """Their gain is spread over all steps, so that it ranks with the others."""
    steps, steady = gains.steps_in(OUTLIER), gains.line.steps
    if not len(steps) or gains.line.lacks_work:
        return
    causes = gains.step_causes(steps).assign(extra_ns=steps.periods.lengths - gains.time_ns)
    whole = steps.total_ns + steady.total_ns
    for cause, own in causes[~causes["cause"].isin([NONE, Cause.UNKNOWN])].groupby("cause"):
        if (extra := int(own["extra_ns"].sum())) < MIN_GAIN * whole:
            continue
        subject, remedy = _TEXTS[Cause(cause)]
        which = f"step {steps.number[own.index[0]]:,}" if len(own) == 1 else counted(len(own), "step")
        where = _where(gains, place := int(own.groupby("place")["extra_ns"].sum().idxmax()))
        subject = subject if where or cause != Cause.HOST_CODE else _UNSEEN_HOST[0]
        count = len(steps) + len(steady)
        yield Finding(
            f"{subject} adds {duration(extra)} to {which}{where}.",
            f"Without it the mean of all {count:,} steps would be {duration((whole - extra) / count)} "
            f"({times(whole / (whole - extra))}). {remedy}",
            Cause(cause).label,
            gain_ns=round(gains.time_ns * extra / whole),
            step=int(steps.number[own["extra_ns"].idxmax()]),
            location=_location(gains, place),
        )


def _with_cause(
    late: Finding, job: Job, overview: Overview, gains: Gains | None, faults: list[Fault]
) -> tuple[Finding, list[Fault]]:
    """The straggler's finding with the fault that is as large as its lateness, and the other faults."""
    straggler = job.stragglers[0]
    late_ns = int(job.ranks["late_ns"].iloc[straggler.row])
    if overview.gains is None or job.is_per_step != bool(len(overview.timeline.steps)):
        return late, faults
    sentence, gain = late.sentence, min(late_ns, overview.gains.time_ns - 1)
    evidence = f"{prediction(overview.gains, 'If it kept pace,', gain)} {late.evidence}"
    own = [each for each in faults if each.cause != Cause.COMMUNICATION and 2 * each.idle_ns >= late_ns]
    if gains and own and straggler.host_ns >= straggler.gpu_ns:
        fault = own[int(np.argmin([abs(each.idle_ns - late_ns) for each in own]))]
        subject, remedy = _TEXTS[fault.cause]
        sentence += f" {subject} keeps its GPU waiting for {duration(fault.idle_ns)}{_where(gains, fault.place)}."
        evidence = f"{prediction(overview.gains, 'If it kept pace,', gain)} {remedy}"
        late = replace(late, location=_location(gains, fault.place))
        faults = [each for each in faults if each is not fault or each.idle_ns > 1.5 * late_ns]
    return replace(late, sentence=sentence, evidence=evidence, gain_ns=gain), faults
