"""What a recording lacks, or states and cannot be true, whichever tool made it. Each finding becomes a loss."""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuprof.analysis.engine.workers import Workers
from gpuprof.analysis.operators.categories import matches, pattern
from gpuprof.analysis.timeline.intervals import Track
from gpuprof.analysis.timeline.nesting import enclosing
from gpuprof.errors import Error
from gpuprof.schema import work_tables
from gpuprof.schema.arrow import with_columns
from gpuprof.schema.names import short_name
from gpuprof.store.arrays import EARLIEST, LATEST, NONE, Flags, Integers, integers, positions_in, take
from gpuprof.store.blocks import blocks_of, each_block, launch_tables, pieces_of
from gpuprof.store.deferred import defer, opened, stored_at
from gpuprof.store.items import Loss
from gpuprof.store.profile.read import predates_checks
from gpuprof.store.recording import Part, Recording

MISSING_WORK = "missing_work"

# From a launch call to its kernel's start, on an idle GPU.
_LAUNCH_LATENCY_NS = 20_000
# Where less of the work than this leads back to a call, the ids of the two cannot be compared.
_MIN_LINKED_SHARE = 0.25
# GPU times are mapped to the host's clock, and in a long trace drift by milliseconds.
_MAX_CLOCK_ERROR_NS = 10_000_000
# With programmatic dependent launch, the next kernel starts early and may even end first. The one after it cannot.
_MIN_COVERED = 2
# A stream on which more of the kernels than this cover others does not run them one at a time.
_MAX_COVERING_SHARE = 0.05
_MAX_FAILED_SHARE = 0.01
_SECONDS_PER_PART = 0.03
_CAPTURE_CALLS = ("capture_begins", "capture_ends")


def with_missing_work_marked(part: Part) -> Part:
    """Settle `calls.is_missing_work`, before any work is left out on purpose.

    A source that knows more may have said of a launch that it ran (true), or that it owes no record (false).
    """
    if "calls" not in part.tables:
        return part
    is_last = iter([*[False] * (len(blocks_of(part)) - 1), True])
    part = each_block(part, lambda block: _marked(block, next(is_last)))
    missing = sum(pc.sum(rows[0], min_count=0).as_py() for rows in pieces_of(part, "calls", ["is_missing_work"]))
    return part if not missing or _can_be_told(part, missing) else each_block(part, _with_none_missing)


def _with_none_missing(part: Part) -> Part:
    return _with_marks(part, pc.and_(part.table("calls", ["is_missing_work"])[0], False))


def _marked(part: Part, is_last: bool) -> Part:
    calls = part.frame("calls", ["name", "thread", "correlation_id", "start_ns", "duration_ns", "is_missing_work"])
    work = _work(part)
    stated = calls["is_missing_work"].astype("boolean")
    # XLA names a launch call after its kernel.
    is_named = calls["name"].isin(part.table("kernels", ["raw_name"])["raw_name"].unique().to_pylist())
    is_launch = matches(calls["name"], pattern("calls", "work_launches")) | np.asarray(is_named | stated.fillna(False))
    is_launch &= calls["correlation_id"].notna().to_numpy()
    has_work = positions_in(work["correlation_id"], calls["correlation_id"]) != NONE
    is_missing = is_launch & ~has_work & stated.to_numpy(bool, na_value=True)
    if is_missing.any():
        is_missing &= ~_is_wrapped(calls, is_launch, has_work)
        is_excused = _is_captured(part, calls) | (is_last and _was_queued(part, calls, work, is_missing))
        is_missing &= ~(is_excused & stated.isna().to_numpy())
    return _with_marks(part, pa.array(is_missing, mask=~is_launch))


def checked(recording: Recording) -> Recording:
    """With null for each value that cannot be true, and losses for those and for the launches that are marked."""
    explained = Counter[str | None]()
    for loss in recording.losses:
        explained[loss.process] += (loss.count or 0) * (loss.kind == MISSING_WORK)
    results = [_checked(part, explained[part.process]) for part in recording.parts]
    losses = (loss for _, found in results for loss in found)
    return recording.with_parts(part for part, _ in results).with_remarks(*losses)


def with_old_parts_checked(recording: Recording, workers: Workers) -> Recording:
    """Parts that were saved before there were checks get them now. Their tables still load only when they are read."""
    if not (old := [part for part in recording.parts if predates_checks(part)]):
        return recording
    lossy = {loss.process for loss in recording.losses if loss.kind == "dropped"}
    checks = {part.process: partial(_check_old, bool({None, part.process} & lossy)) for part in old}
    jobs = [(checks[part.process], part) for part in old]
    changed, losses = {}, []
    with closing(workers.map(_losses_of_old, jobs, _SECONDS_PER_PART * len(old), stored_at(old[0]))) as outcomes:
        for part, found in zip(old, outcomes, strict=True):
            found = found if isinstance(found, list) else []
            losses += found
            names = {"calls", *(*work_tables(), "counters") * bool(found)} & part.tables.keys()
            changed[part.process] = defer(part, partial(_part_of_old, checks[part.process]), names)
    return recording.with_parts(changed.get(part.process, part) for part in recording.parts).with_remarks(*losses)


def with_reason_for_no_work(recording: Recording) -> Recording:
    """For another tool's file whose reader has not said why it holds nothing of a GPU."""
    of_gpus = {*work_tables(), "kernel_totals", "counters", "pc_samples", "ceilings"}
    is_of_memory = "allocations" in recording.table_names and "calls" not in recording.table_names
    if recording.notes or recording.losses or is_of_memory or of_gpus.intersection(recording.table_names):
        return recording
    message = (
        "The input holds no GPU work and no launch. Switch on the profiler's tracing of GPU activity, and record a "
        "process, and a stretch of it, that uses the GPU."
    )
    return recording.with_remarks(Loss("not_collected", message))


class _Checked(NamedTuple):
    part: Part
    losses: list[Loss]


def _checked(part: Part, explained: int = 0) -> _Checked:
    """`explained`: how many launches with no record already have a loss, from a source that knows the cause."""
    part, losses = _without_wild_starts(part)
    losses += _missing_work(part, explained)
    for check in (_without_early_starts, _without_covering_kernels, _without_blank_counters):
        part, found = check(part) if "kernels" in part.tables else (part, [])
        losses += found
    return _Checked(part, losses)


def _check_old(lost_records: bool, part: Part) -> _Checked:
    """Such a part does not say which launches failed, or went into a graph that was never replayed."""
    part = with_missing_work_marked(part)
    if "calls" in part.tables and not lost_records:
        calls = part.frame("calls", ["name", "is_missing_work"])
        is_missing, is_launch = (
            calls["is_missing_work"].to_numpy(bool, na_value=False),
            calls["is_missing_work"].notna(),
        )
        if (is_replay := matches(calls["name"], pattern("calls", "graph_launches"))).any():
            is_missing = is_missing & is_replay
        is_missing = is_missing & (is_missing.sum() > max(_MAX_FAILED_SHARE * is_launch.sum(), 1))
        part = _with_marks(part, pa.array(is_missing, mask=~is_launch.to_numpy()))
    return _checked(part)


def _losses_of_old(job: tuple["partial[_Checked]", Part]) -> list[Loss]:
    try:
        return job[0](opened(job[1])).losses
    except Error:  # what reads the damaged table later will say so
        return []


def _part_of_old(check: "partial[_Checked]", part: Part) -> Part:
    return check(opened(part)).part


def _with_marks(part: Part, marks: pa.Array) -> Part:
    return part.with_tables(calls=with_columns(part.table("calls"), is_missing_work=marks))


def _work(part: Part) -> pd.DataFrame:
    columns = ["correlation_id", "device", "stream", "start_ns", "duration_ns"]
    pieces = [part.frame(name, columns).assign(is_transfer=name == "transfers") for name in work_tables()]
    return pd.concat([piece for piece in pieces if len(piece)] or pieces[:1], ignore_index=True)


def _spans(rows: pd.DataFrame) -> tuple[Integers, Integers]:
    start = integers(rows["start_ns"], EARLIEST)
    return start, start + integers(rows["duration_ns"], 0)


def _is_wrapped(calls: pd.DataFrame, is_launch: Flags, has_work: Flags) -> Flags:
    """A runtime's launch and the driver's inside it are one, under one id or two. The outer one stands for both."""
    at = np.flatnonzero(is_launch & calls["start_ns"].notna().to_numpy() & calls["thread"].notna().to_numpy())
    own = calls.iloc[at]
    outer = enclosing(integers(own["thread"]), *_spans(own), np.ones(len(at), bool))
    found = calls["correlation_id"].where(is_launch).duplicated().to_numpy(copy=True)
    found[at[outer != NONE]] = True
    found[at[outer[(outer != NONE) & has_work[at]]]] = True
    return np.asarray(found)


def _is_captured(part: Part, calls: pd.DataFrame) -> Flags:
    """A launch into a stream that is being captured runs nothing. Any thread may launch into that stream."""
    start, end = _spans(calls)
    begins, ends = (np.sort(start[matches(calls["name"], pattern("calls", each))]) for each in _CAPTURE_CALLS)
    # The trace may begin inside a capture.
    depth = int(len(ends) > 0 and (not len(begins) or ends[0] < begins[0]))
    found = depth + np.searchsorted(begins, start, "right") > np.searchsorted(ends, start, "right")
    thread = integers(calls["thread"])
    for capturing, times in part.frame("graph_nodes").dropna().groupby("thread")["time_ns"]:
        made = np.sort(integers(times))
        found |= (thread == capturing) & (np.searchsorted(made, end, "right") > np.searchsorted(made, start))
    return np.asarray(found)


def _was_queued(part: Part, calls: pd.DataFrame, work: pd.DataFrame, lacks_work: Flags) -> Flags:
    """The last launches, if the trace ended before their turn can have been over."""
    work = work.dropna(subset=["start_ns", "duration_ns"])
    if work.empty:
        return np.zeros(len(calls), bool)
    start = _spans(calls)[0]
    trace_end = max(start.max(), integers(part.frame("ranges", ["start_ns"])["start_ns"], EARLIEST).max(initial=0))
    # What was running at the end has no record either, and may have been as long as any.
    recent = trace_end - int(work["duration_ns"].max()) - _LAUNCH_LATENCY_NS
    launch = positions_in(calls["correlation_id"], work["correlation_id"])
    work = work.assign(launched=np.where(launch == NONE, EARLIEST, start[launch]), end=_spans(work)[1])
    streams = work.groupby(["device", "stream"], dropna=False)[["launched", "end"]].max()
    is_busy = streams["end"] >= recent
    reached = streams["launched"][is_busy].min() if is_busy.any() else streams["launched"].max()
    waits = matches(calls["name"], pattern("calls", "device_waits")) & calls["duration_ns"].notna().to_numpy()
    found = lacks_work & (start > max(reached, start[waits].max(initial=EARLIEST)))
    return np.asarray(found & (is_busy.any() or start[found].min(initial=LATEST) >= recent))


def _can_be_told(part: Part, missing: int) -> bool:
    """Not if GPU work was switched off, nor if it may well be there and only have lost the link to its launch."""
    if "gpu" in part.table("switches")["switch"].to_pylist():
        return False
    unknown = linked = comparable = 0
    for block in blocks_of(part):
        called, work = block.frame("calls", ["correlation_id"])["correlation_id"].dropna(), _work(block)
        ids = work["correlation_id"][~work["is_transfer"]]
        # Work with lower ids was launched before the trace began.
        later = ids[ids >= called.min()].drop_duplicates() if len(called) else ids[:0]
        unknown, comparable = unknown + int(ids.isna().sum()), comparable + len(later)
        linked += int((positions_in(called, later) != NONE).sum())
    return 2 * unknown < missing and linked >= _MIN_LINKED_SHARE * comparable


def _missing_work(part: Part, explained: int) -> Iterator[Loss]:
    count = launches = replays = 0
    for block in blocks_of(part):
        calls = block.frame("calls", ["name", "is_missing_work"]).dropna()
        names = calls["name"][calls["is_missing_work"].astype(bool)]
        count, launches = count + len(names), launches + len(calls)
        replays += int(matches(names, pattern("calls", "graph_launches")).sum())
    if (count := count - explained) <= 0:
        return
    if replays == count:
        cause = "All are launches of graphs: record with a profiler that traces a graph's kernels, or without graphs."
    elif "kernels" not in part.tables:
        cause = (
            "No kernel was recorded at all: check that kernels are traced, that the profiler fits the GPU's driver, "
            "and that no other profiler runs in the process."
        )
    else:
        cause = (
            "The profiler dropped records, began or stopped tracing the GPU at another time than the host, or gave way "
            "to another in the process, such as torch.profiler. Record a shorter stretch, after a warm-up step."
        )
    message = f"{count:,} of {launches:,} launches have no record of their GPU work, whose time is not known. {cause}"
    yield Loss(MISSING_WORK, message, count, part.process)


def _without_wild_starts(part: Part) -> _Checked:
    """No sum or difference of the others overflows."""

    def is_wild(rows: pa.Table) -> pa.ChunkedArray:
        return pc.or_(pc.less(rows["start_ns"], -Track.FAR), pc.greater(rows["start_ns"], Track.FAR))

    def null(block: Part) -> Part:
        tables = ((name, block.table(name)) for name in names if name in block.tables)
        return block.with_tables(
            **{n: with_columns(rows, start_ns=pc.if_else(is_wild(rows), None, rows["start_ns"])) for n, rows in tables}
        )

    names = [name for name in launch_tables() if name in part.tables]
    pieces = (rows for name in names for rows in pieces_of(part, name, ["start_ns"]))
    if not (count := sum(pc.sum(is_wild(rows), min_count=0).as_py() for rows in pieces)):
        return _Checked(part, [])
    message = f"Starts that are over 70 years from the recording's own ({count:,}) cannot be true, and are left out."
    return _Checked(each_block(part, null), [Loss("unusable_times", message, count, part.process)])


def _without_early_starts(part: Part) -> _Checked:
    flags, known, leads = zip(*map(_early_starts, blocks_of(part)), strict=True)
    if not (count := sum(int(is_early.sum()) for is_early in flags)):
        return _Checked(part, [])
    problem = f"up to {max(leads) / 1e6:,.0f} ms before the launch call"
    if count > max(sum(known) // 2, 1):
        message = f"Kernels start {problem}, so their clock is not the host's. Only their durations are kept."
        part = _nulled(part, [np.ones_like(is_early) for is_early in flags], "start_ns")
        return _Checked(part, [Loss("unusable_times", message, sum(map(len, flags)), part.process)])
    return _without_times(part, flags, f"a start {problem}")


def _early_starts(part: Part) -> tuple[Flags, int, int]:
    """Which kernels start too long before their launch, for how many that is known, and the longest lead."""
    kernels = part.frame("kernels", ["correlation_id", "start_ns"])
    calls = part.frame("calls", ["correlation_id", "start_ns"]).dropna()
    if not calls["start_ns"].is_monotonic_increasing:  # of two calls with one id, the earlier counts
        calls = calls.sort_values("start_ns")
    launch = positions_in(calls["correlation_id"], kernels["correlation_id"])
    is_known = (launch != NONE) & kernels["start_ns"].notna().to_numpy()
    lead = np.where(is_known, take(integers(calls["start_ns"]), launch) - integers(kernels["start_ns"]), 0)
    return lead > _MAX_CLOCK_ERROR_NS, int(is_known.sum()), int(lead.max(initial=0))


def _without_covering_kernels(part: Part) -> _Checked:
    if any(part.table("processes")["streams_are_queues"].to_pylist()):
        return _Checked(part, [])
    flags = [_covering(block) for block in blocks_of(part)]
    return _without_times(part, flags, "a duration that covers later kernels of the same stream")


def _covering(part: Part) -> Flags:
    """A stream runs its kernels one after another, but for the nodes of one graph and what a kernel launches itself."""
    columns = ["name", "device", "stream", "start_ns", "duration_ns", "graph_id", "correlation_id"]
    kernels = part.frame("kernels", columns)
    is_wrong = np.zeros(len(kernels), bool)
    kernels = kernels.dropna(subset=["stream", "start_ns", "duration_ns"])
    for _, own in kernels.groupby(["device", "stream"], dropna=False):
        own = own if own["start_ns"].is_monotonic_increasing else own.sort_values("start_ns", kind="stable")
        end = _spans(own)[1]
        covers = np.arange(len(own)) < len(own) - _MIN_COVERED
        for ahead in range(1, _MIN_COVERED + 1):
            covers[:-ahead] &= end[ahead:] < end[:-ahead]
        if not covers.any():
            continue
        ids = own["correlation_id"]
        covers &= (own["graph_id"].isna() & ~(ids.notna() & ids.duplicated(keep=False))).to_numpy()
        # A kernel that mostly runs beside others, as a collective does on a queue that streams share, really does so.
        by_name = pd.Series(covers, own.index).groupby(own["name"], observed=True)
        is_rare = 2 * (by_name.transform("sum") - 1) < (by_name.transform("size") - 1).clip(lower=1)
        if covers.sum() <= max(_MAX_COVERING_SHARE * len(own), 1):
            is_wrong[own.index[covers & is_rare.to_numpy()]] = True
    return is_wrong


def _without_times(part: Part, flags: Sequence[Flags], problem: str) -> _Checked:
    """`flags` marks the kernels of each block."""
    if not (count := sum(int(is_wrong.sum()) for is_wrong in flags)):
        return _Checked(part, [])
    pieces = zip(pieces_of(part, "kernels", ["name"]), flags, strict=True)
    name = next(short_name(rows["name"][int(own.argmax())].as_py())[:80] for rows, own in pieces if own.any())
    subject = f"1 kernel ({name}) has" if count == 1 else f"{count:,} kernels (the first is {name}) have"
    message = f"{subject} {problem}, which cannot be true. These times are left out of every figure."
    part = _nulled(part, flags, "start_ns", "duration_ns")
    return _Checked(part, [Loss("unusable_times", message, count, part.process)])


def _nulled(part: Part, flags: Sequence[Flags], *columns: str) -> Part:
    remaining = iter(flags)

    def null(block: Part) -> Part:
        if not (is_wrong := next(remaining)).any():
            return block
        rows = block.table("kernels")
        nulled = {name: pc.if_else(is_wrong, None, rows[name]) for name in columns}
        return block.with_tables(kernels=with_columns(rows, **nulled))

    return each_block(part, null)


def _without_blank_counters(part: Part) -> _Checked:
    """Many counters may rightly be 0, so a pass has failed only if one of its zeros is of cycles, waves or the like."""
    counters = part.frame("counters", ["kernel_id", "pass_index", "name", "value"])
    is_zero = counters["value"].eq(0) & counters["kernel_id"].notna()
    if not (is_impossible := is_zero & matches(counters["name"], pattern("counters", "never_zero"))).any():
        return _Checked(part, [])
    keys = [integers(counters[name]) for name in ("kernel_id", "pass_index")]
    is_blank = (is_zero | counters["value"].isna()).groupby(keys).transform("all")
    is_blank &= is_impossible.groupby(keys).transform("any")
    if not (count := counters["kernel_id"][is_blank].nunique()):
        return _Checked(part, [])
    message = (
        f"Counters are all 0 for {count:,} kernel launches that ran, so they count as not measured. Check that no "
        "other tool uses the counters, and that this GPU and driver allow reading them."
    )
    rows = part.table("counters")
    rows = with_columns(rows, value=pc.if_else(is_blank.to_numpy(bool), None, rows["value"]))
    return _Checked(part.with_tables(counters=rows), [Loss("unusable_values", message, count, part.process)])
