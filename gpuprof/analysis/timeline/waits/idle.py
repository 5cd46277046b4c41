"""Every stretch in which one GPU computes nothing, with its cause and its place in the user's program."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np
import pandas as pd

from gpuprof.analysis.timeline.intervals import Intervals, Track, cut_by_all, union
from gpuprof.analysis.timeline.waits.causes import Cause
from gpuprof.analysis.timeline.waits.host import Host
from gpuprof.store.arrays import NONE, Flags, Integers, slices, take

LAUNCH_LATENCY_NS = 20_000
"""Work that starts within this long of its launch was late because its launch was."""
# A wait that held the host for less of the step's waiting than this is not the one to name.
_MIN_NAMED_WAIT = 0.1
_BLAME = ["cause", "place", "frame"]
_COLUMNS = ("start", "end", *_BLAME)


def idle_stretches(host: Host, missing: Integers, whole: Intervals) -> pd.DataFrame:
    """When no kernel ran, or only collectives, within `whole`: start, end, cause, place, frame (the leading thread's).

    The cause is NONE where work that has no record, launched at the `missing` times, may have run.
    """
    return pd.concat([*_empty(host, missing, whole), *_exposed(host)], ignore_index=True)


def idle_time(stretches: pd.DataFrame, during: Intervals) -> pd.DataFrame:
    """cause, place, frame and idle_ns: what of these stretches lies in those times. Like neighbours are one row."""
    time = during.overlaps(stretches["start"].to_numpy(), stretches["end"].to_numpy())
    blame = {name: stretches[name].to_numpy() for name in _BLAME}
    is_change = np.logical_or.reduce([each[1:] != each[:-1] for each in blame.values()])
    first = np.flatnonzero(np.append(True, is_change)[: len(time)])
    time = np.add.reduceat(time, first)
    return pd.DataFrame({**{name: each[first[time > 0]] for name, each in blame.items()}, "idle_ns": time[time > 0]})


def _empty(host: Host, missing: Integers, whole: Intervals) -> list[pd.DataFrame]:
    """When nothing ran."""
    work = host.work
    if work.empty:
        return [_rows(whole.start, whole.end, NONE if len(missing) else Cause.UNKNOWN)]
    start = work["start"].to_numpy()
    # One gap before each piece of work, most of them empty, and one after the last. The work tells the cause.
    opened = np.append(min(whole.start[0], start[0]), np.maximum.accumulate(work["end"].to_numpy()))
    closed = np.maximum(opened, np.append(start, whole.end[-1]))
    # Missing work ran after the work that was launched before it, and before that launched after it.
    is_missed = np.zeros(len(opened), bool)
    is_missed[np.searchsorted(np.maximum.accumulate(work["launched"].to_numpy()), missing)] = True
    is_known = np.append(work["has_launch"], work["has_launch"].any() and not host.launches.is_cut_short)
    # A graph's launch call can outlast its first kernels, which were all queued by its start.
    queued = np.append(np.where(work["is_replayed"], work["launch_start"], work["launch_end"]), closed[-1])
    queued = np.clip(queued, opened, closed)
    queued = np.where((queued > opened) & (closed - queued <= LAUNCH_LATENCY_NS), closed, queued)
    is_late = is_known & ~is_missed & (queued > opened)
    is_other = (closed > opened) & (is_missed | ~is_known)
    is_queued = is_known & ~is_missed & (closed > queued)
    is_mapping = is_queued & (closed - queued > LAUNCH_LATENCY_NS)
    if is_mapping.any():
        is_mapping &= np.append(host.follows_allocation, False)
    is_queued &= ~is_mapping
    others = [
        _rows(queued[is_queued], closed[is_queued], Cause.DEPENDENCY),
        _rows(queued[is_mapping], closed[is_mapping], Cause.ALLOCATION, host.place.at(queued[is_mapping])),
        _rows(opened[is_other], closed[is_other], np.where(is_missed[is_other], NONE, Cause.UNKNOWN)),
    ]
    opened, queued = opened[is_late], queued[is_late]
    return [_late_host(host, opened, queued), *others]


def _exposed(host: Host) -> Iterator[pd.DataFrame]:
    """When only copies or collectives ran."""
    work = host.work
    is_transfer, is_collective = work["is_transfer"].to_numpy(), work["is_collective"].to_numpy()
    is_pageable = work["is_pageable"].to_numpy()
    covered = ~is_transfer & ~is_collective
    for cause, chosen in (
        (Cause.COMMUNICATION, is_collective),
        (Cause.PAGEABLE_COPY, is_pageable),
        (Cause.COPY, is_transfer & ~is_pageable),
    ):
        if not chosen.any():
            continue
        own = work[chosen]
        start, end = own["start"].to_numpy(), own["end"].to_numpy()
        start = np.minimum(np.maximum(start, np.append(start[:1], np.maximum.accumulate(end)[:-1])), end)
        hidden = Track.of(*union(work["start"].to_numpy()[covered], work["end"].to_numpy()[covered]), 0)
        at, start, end, cover = hidden.cut(start, end)
        asked = (own["launch_start"] + (own["launch_end"] - own["launch_start"]) // 2).to_numpy()
        place = np.where(own["has_launch"], host.place.at(asked), NONE)
        yield _rows(start, end, cause, place[at])[cover == NONE]
        covered = covered | chosen


def _rows(
    start: Integers, end: Integers, cause: Integers | int, place: Integers | int = NONE, frame: Integers | int = NONE
) -> pd.DataFrame:
    columns = dict(zip(_COLUMNS, (start, end, cause, place, frame), strict=True))
    return pd.DataFrame(columns, dtype=np.int64, copy=False)


def _late_host(host: Host, opened: Integers, queued: Integers) -> pd.DataFrame:
    """Gaps that end because the host launches something, cut wherever its activity changes."""
    # Ordinary code costs nothing while the host is ahead, so the wait that took its lead is to blame.
    waits, blamed = host.waits, _blamed_waits(host, opened, queued)
    gap, start, end, cause, frame, place = cut_by_all((host.cause, host.frame, host.place), opened, queued)
    blamed = blamed[gap]
    at = np.flatnonzero(blamed != NONE)
    at = at[np.isin(cause[at], [Cause.HOST_CODE, Cause.LAUNCH_OVERHEAD, Cause.SYNCHRONIZATION])]
    cause[at], place[at] = (waits[name].to_numpy()[blamed[at]] for name in ("cause", "place"))
    is_starved: Flags = (cause == Cause.DATA_LOADING) & host.waits_for_producers(frame)
    if is_starved.any():
        producer = host.producing_frame(Intervals(start[is_starved], end[is_starved]))
        place[is_starved] = place[is_starved] if producer == NONE else host.place_of(np.array([producer]))
    return _rows(start, end, cause, place, frame)


def _blamed_waits(host: Host, opened: Integers, queued: Integers) -> Integers:
    """For each gap, the wait without which the host would have been far enough ahead to close it; or NONE."""
    waits = host.waits.sort_values("until", kind="stable")
    until, blocked = waits["until"].to_numpy(), (waits["until"] - waits["start"]).to_numpy()
    so_far = np.append(0, np.cumsum(blocked))

    def lately(times: Integers) -> Integers:
        """A queue is finite, so only the last step's waits count."""
        return np.asarray(
            so_far[np.searchsorted(until, times, "right")] - so_far[np.searchsorted(until, times - host.step_ns)]
        )

    named = np.flatnonzero((blocked > 0) & (blocked >= _MIN_NAMED_WAIT * lately(until)))
    named_until, named_rows = until[named], waits.index.to_numpy(np.int64)[named]
    found, lost, debt = np.full(len(opened), NONE), 0, 0
    for own in slices(len(opened)) if len(named) and len(opened) else ():
        start, end = opened[own], queued[own]
        # The lead grows with each wait and shrinks with each gap, and is never negative.
        losses = lost + np.cumsum(end - start)
        balance = so_far[np.searchsorted(until, end, "left")] - losses
        debts = np.minimum.accumulate(np.append(debt, balance))
        is_covered = (balance >= debts[:-1]) & (lately(np.minimum(end, start + LAUNCH_LATENCY_NS)) >= end - start)
        found[own][is_covered] = take(named_rows, np.searchsorted(named_until, end[is_covered], "right") - 1)
        lost, debt = losses[-1], debts[-1]
    return found
