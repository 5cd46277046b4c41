"""Some consecutive steps as a graph of dependencies, and how long they take when that is replayed.

Work starts once the host has launched it, the work before it on its stream has ended, and so has any work on another
stream that it waits for. The host goes on at its recorded pace, but stops in each wait until its work has ended.
The steps are replayed twice over, and the second round is timed, so that the queue has settled.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gpuprof.analysis.operators.categories import matches, pattern
from gpuprof.analysis.timeline.gpu_timeline import Timeline
from gpuprof.analysis.timeline.intervals import Intervals, union
from gpuprof.analysis.timeline.steps import Steps
from gpuprof.analysis.timeline.waits.causes import Cause
from gpuprof.analysis.timeline.waits.host import CLOCK_SLACK_NS
from gpuprof.analysis.timeline.waits.idle import LAUNCH_LATENCY_NS
from gpuprof.store.arrays import NONE, Flags, Integers, take

Floats = NDArray[np.float64]

# What is replayed stays within these, unless one step alone is larger.
_MAX_LAUNCHES, _MAX_STEPS = 20_000, 64
_USUAL_GAP_NS, _USUAL_LATENCY_NS = 1_500, 5_000
# A launch call that takes this long while the GPU has older work is waiting for room in the queue.
_FULL_QUEUE_NS, _FULL_QUEUE_LAUNCHES = 100_000, 64
_THROTTLED_LEAD, _THROTTLED_PACE = 2, 0.9


class Spared(NamedTuple):
    """Host time that is no longer spent, evenly out of each of some stretches, which are in order."""

    start: Integers
    end: Integers
    ns: Floats

    def until(self, times: Integers) -> Floats:
        """How much of it lies before each time."""
        if not len(self.start):
            return np.zeros(len(times))
        end, total = np.minimum(self.end, np.append(self.start[1:], self.end[-1])), np.cumsum(self.ns)
        edges, amounts = (np.column_stack(pair).ravel() for pair in ((self.start, end), (total - self.ns, total)))
        return np.asarray(np.interp(times - edges[0], edges - edges[0], amounts))


@dataclass(frozen=True, eq=False)
class Change:
    """What differs from the recording. Arrays run over `Graph.work`, and `+` makes two changes at once."""

    scale: Floats | float = 1.0
    """Of each duration."""
    saved: tuple[Intervals, ...] = ()
    """Host time that is no longer spent, with the waits that begin in it."""
    overlapped: tuple[Flags, ...] = ()
    """Sets of work that run beside the rest. A step still takes as long as each set."""
    max_gap_ns: float = np.inf
    """Between two pieces of work on one stream."""
    causes: frozenset[Cause] = field(default_factory=frozenset)
    """Those that it does away with."""
    shorter_ns: Floats | float = 0.0
    """Taken off the gap before each piece of work, and then off the work."""
    spared: tuple[Spared, ...] = ()

    def __add__(self, other: Change) -> Change:
        return Change(
            self.scale * other.scale,
            self.saved + other.saved,
            self.overlapped + other.overlapped,
            min(self.max_gap_ns, other.max_gap_ns),
            self.causes | other.causes,
            self.shorter_ns + other.shorter_ns,
            self.spared + other.spared,
        )


class _Segment(NamedTuple):
    """Work with no wait and no dependency between streams inside it."""

    waits: list[int]
    """Those that come before it."""
    sources: list[tuple[int, int]]
    """Its work that waits for another stream's, and that work."""
    streams: list[tuple[int, Integers]]


@dataclass(frozen=True, eq=False)
class Graph:
    """The steps that stand for a timeline's steady ones or, with none, its whole span."""

    line: Timeline
    launched: Intervals
    """One interval: when their work was launched."""
    period: Intervals
    steps: int

    @classmethod
    def of(cls, line: Timeline) -> Graph:
        if not len(line.steps):
            span = Intervals(line.span.start[:1], line.span.end[-1:])
            asked = line.work["launched"][line.work["launched"] > 2 * int(span.start[0]) - int(span.end[0])]
            return cls(line, Intervals(np.minimum(span.start, asked.min()), span.end), span, 0)
        steps = _typical_run(line.steps, len(line.work) / len(line.all_steps))
        launched, period = (Intervals(each.start[:1], each.end[-1:]) for each in (steps.launched, steps.periods))
        return cls(line, launched, period, len(steps))

    @cached_property
    def _order(self) -> Integers:
        """The rows of the timeline's work, in the order of their launches."""
        return np.argsort(self.line.work["launched"].to_numpy(), kind="stable")

    @cached_property
    def _first(self) -> int:
        return int(np.searchsorted(self.line.work["launched"].to_numpy()[self._order], self.launched.start[0]))

    def _positions(self, rows: Integers) -> Integers:
        """Rows of the timeline's work as positions in `work`. Older work has negative ones."""
        position = np.empty_like(self._order)
        position[self._order] = np.arange(len(position)) - self._first
        return np.asarray(position[rows])

    @cached_property
    def work(self) -> pd.DataFrame:
        """Rows of `Timeline.work` in the order of their launches, with what held each one up.

        queued: when the host had done its part. latency, gap: its least distance from that, and from the work before it
        on its stream. source: the position of work on another stream that it waited for, which counts only if
        has_source. stall: a further delay with no known reason. before: the row that it last waited for, or NONE.
        """
        whole = self.line.work
        earlier = pd.Series(whole.index).groupby(whole["stream"]).shift(fill_value=NONE).to_numpy()
        rows = self._order[self._first :]
        rows = rows[whole["launched"].to_numpy()[rows] < self.launched.end[0]]
        work, ends = whole.iloc[rows].reset_index(names="row"), whole["end"].to_numpy()
        start, earlier = work["start"].to_numpy(), earlier[rows]
        free = np.where(earlier == NONE, np.minimum(start, self.launched.start[0]), take(ends, earlier))
        queued = work["launch_end"].where(work["has_launch"], work["launched"]).clip(upper=work["start"])
        queued = np.minimum(queued.groupby(work["launched"]).transform("min").to_numpy(), start)
        ready = np.maximum(queued, free)
        source = self.line.host.last_done(start + CLOCK_SLACK_NS // 5)
        has_source = (start - ready > _USUAL_LATENCY_NS) & (take(ends, source) > ready) & (source != NONE)
        has_source &= self._positions(source) < np.arange(len(rows))
        is_late, is_next = (queued > free) & ~has_source, (queued <= free) & ~has_source
        gaps = (start - free)[is_next]
        usual_gap = np.clip(np.median(gaps), 0, LAUNCH_LATENCY_NS) if len(gaps) else _USUAL_GAP_NS
        latency = np.minimum(start - queued, np.where(is_late, LAUNCH_LATENCY_NS, _USUAL_LATENCY_NS))
        gap = np.minimum(start - free, np.where(is_next, LAUNCH_LATENCY_NS, usual_gap))
        bound = np.maximum(np.maximum(queued + latency, free + gap), np.where(has_source, take(ends, source), queued))
        # What held work up before these steps began is no part of them, though the source may not show it.
        bound = np.maximum(bound, np.minimum(start, self.period.start[0]))
        return work.assign(
            queued=queued,
            latency=latency,
            gap=gap,
            source=self._positions(source),
            has_source=has_source,
            stall=start - bound,
            before=np.select([has_source, is_next], [source, earlier], NONE),
        )

    @cached_property
    def waits(self) -> pd.DataFrame:
        """Rows of `Host.waits`, with `target` as a position in `work` and `position` that of the next launch."""
        waits = self.line.host.waits
        waits = waits[(self.launched.index_of(waits["start"].to_numpy()) != NONE) & (waits["target"] != NONE)]
        target = np.minimum(self._positions(waits["target"].to_numpy()), len(self.work) - 1)
        position = np.searchsorted(self.work["launched"].to_numpy(), waits["start"].to_numpy(), "right")
        # A pageable upload lets its caller go a little before it ends.
        early = (self.line.work["end"].to_numpy()[waits["target"]] - waits["end"]).clip(lower=0)
        return waits.assign(target=target, position=np.maximum(position, target + 1), early=early)

    @cached_property
    def _blocked(self) -> Intervals:
        """When the host was held up by the GPU, in a wait or by a full queue."""
        work, waits = self.work, self.line.host.waits
        call = work["launch_end"] - work["launch_start"]
        # A graph's own nodes are not ahead of its launch.
        earlier = self._first + np.searchsorted(work["launched"], work["launched"])
        ahead = earlier - np.searchsorted(np.sort(self.line.work["end"]), work["launch_start"])
        full = work[work["has_launch"] & (call > _FULL_QUEUE_NS) & (ahead >= _FULL_QUEUE_LAUNCHES)]
        start, end = np.append(waits["start"], full["launch_start"]), np.append(waits["until"], full["launch_end"])
        lead = (work["start"] - work["launched"]).min() if len(work) else 0
        is_paced = self.launched.lengths[0] >= _THROTTLED_PACE * self.period.lengths[0]
        # JAX bounds its own queue, and waits for room with no call.
        if full.empty and self.steps and is_paced and lead >= _THROTTLED_LEAD * self.line.steps.mean_ns:
            start, end = np.append(start, self.line.host.pauses.start), np.append(end, self.line.host.pauses.end)
        return Intervals(*union(start, end))

    def _event_edges(self) -> pd.DataFrame:
        """position, source: work that an event ordered after other work, even where that cost no time."""
        calls = self.line.launches.part.frame("calls", ["name", "stream", "event", "start_ns"]).dropna()
        calls = calls.astype({"name": "category", **dict.fromkeys(["stream", "event", "start_ns"], np.int64)})
        calls = calls.sort_values("start_ns").rename(columns={"start_ns": "launched"})
        work = self.work.loc[self.work["has_launch"], ["launched", "stream"]].astype(np.int64)
        records, waits = (calls[matches(calls["name"], pattern("calls", each))] for each in ("records", "stream_waits"))
        records = pd.merge_asof(records, work.assign(source=work.index), on="launched", by="stream")
        waits = waits[self.launched.index_of(waits["launched"].to_numpy()) != NONE]
        waits = pd.merge_asof(waits, records[["launched", "event", "source"]], on="launched", by="event")
        waits = pd.merge_asof(waits, work.assign(position=work.index), on="launched", by="stream", direction="forward")
        edges = waits[["position", "source"]].dropna().astype(np.int64)
        is_kept = self.work["end"].to_numpy()[edges["source"]] <= self.work["start"].to_numpy()[edges["position"]]
        return edges[is_kept & (edges["source"] < edges["position"])]

    @cached_property
    def _segments(self) -> list[_Segment]:
        work, position = self.work, self.waits["position"].to_numpy()
        inferred = work.loc[work["has_source"], ["source"]].reset_index(names="position")
        sources = pd.concat([inferred, self._event_edges()]).groupby("position")["source"].agg(list).to_dict()
        stream = pd.factorize(work["stream"])[0]
        cuts = sorted({0, len(work), *position.tolist(), *sources})
        return [
            _Segment(
                np.flatnonzero(position == first).tolist(),
                [(first, source) for source in sources.get(first, ())],
                [(own, first + np.flatnonzero(stream[first:past] == own)) for own in set(stream[first:past].tolist())],
            )
            for first, past in pairwise([*cuts, len(work)])
        ]

    @property
    def is_mostly_replayed(self) -> bool:
        """Whether most of the work comes from CUDA or HIP graphs."""
        return bool(self.work["is_replayed"].mean() > 0.5)

    def replay(self, change: Change) -> float:
        """How long one step would take; or with no steps, the span."""
        work, waits, count = self.work, self.waits, len(self.work)
        saved = _joined(change.saved)
        unspent, origin = _joined([saved, self._blocked]), self.launched.start
        spared = [each._replace(ns=each.ns * (saved.index_of(each.start) == NONE)) for each in change.spared]

        def host_clock(times: Integers) -> Floats:
            times = np.clip(times, origin, self.launched.end)
            passed = times - origin - unspent.overlaps(np.broadcast_to(origin, times.shape), times)
            return np.asarray(passed - sum(each.until(times) for each in spared), float)

        gap = work["gap"].to_numpy()
        off_gap = np.clip(gap, 0, change.shorter_ns)
        duration = np.maximum(work["duration"].to_numpy() - (change.shorter_ns - off_gap), 0) * change.scale
        floor = max((duration[chosen].sum() for chosen in change.overlapped), default=0)
        for chosen in change.overlapped:
            duration = duration * ~chosen
        is_mapping = self.line.host.follows_allocation[work["row"].to_numpy()]
        is_gone = np.where(is_mapping, Cause.ALLOCATION in change.causes, Cause.DEPENDENCY in change.causes)
        stall = work["stall"].to_numpy() * ~is_gone
        if Cause.COMMUNICATION in change.causes:
            stall = stall * ~work["is_collective"].to_numpy()
        # Kernels that overlap on one stream do so in proportion.
        gap = np.minimum(gap - off_gap, change.max_gap_ns)
        gap = np.where(gap < 0, gap * np.minimum(change.scale, 1), gap)
        spent, length = duration + stall + gap, float(host_clock(self.launched.end)[0])
        ready = host_clock(work["queued"].to_numpy()) + work["latency"].to_numpy() - gap
        wait_at, target, early = (
            host_clock(waits["start"].to_numpy()),
            waits["target"].tolist(),
            waits["early"].tolist(),
        )
        is_kept = saved.index_of(waits["start"].to_numpy()) == NONE

        end, free, offset, finishes = np.zeros(2 * count), dict[int, float](), 0.0, []
        for base in (0, count)[: 2 if self.steps else 1]:
            for segment in self._segments:
                for at in segment.waits:
                    if is_kept[at] and base + target[at] >= 0:
                        released = end[base + target[at]] - min(early[at], duration[target[at] % count])
                        offset = max(offset, released - wait_at[at])
                for stream, own in segment.streams:
                    earliest = ready[own] + offset
                    for position, source in segment.sources:
                        if own[0] == position and base + source >= 0:
                            earliest[0] = max(earliest[0], end[base + source] - gap[position])
                    # end[i] = max(end[i - 1], earliest[i]) + spent[i], for a whole run of work at once.
                    total = np.cumsum(spent[own])
                    begin = np.maximum(np.maximum.accumulate(earliest - total + spent[own]), free.get(stream, 0.0))
                    end[base + own] = begin + total
                    free[stream] = end[base + own[-1]]
            offset += length
            finishes.append((offset, end.max(initial=0)))
        (host, gpu), *second = finishes
        taken = max(second[0][0] - host, second[0][1] - gpu) if second else gpu
        return float(max(taken, floor) / max(self.steps, 1))

    def critical_path(self) -> pd.DataFrame:
        """The chain of work and host time that sets the length of these steps, in order: start, end, kind.

        A kind is `compute`, `communication`, `copies`, `host`, or `gaps` for the time between two pieces of work.
        """
        work, waits = self.work, self.waits[self.waits["until"] > self.waits["start"]].sort_values("until")
        is_late = work["before"].to_numpy() == NONE
        # Before a late launch lies the host, back to the last wait that held it.
        wait = np.searchsorted(waits["until"].to_numpy(), work["queued"].to_numpy(), "right") - 1
        before = np.where(is_late, take(waits["target"].to_numpy(), wait), self._positions(work["before"].to_numpy()))
        before = np.where((before >= 0) & (before < np.arange(len(work))), before, NONE)
        on_path, jump = np.zeros(len(work) + 1, bool), before
        on_path[work["end"].to_numpy().argmax()] = True
        for _ in range(len(work).bit_length()):
            on_path[jump[on_path[:-1]]] = True
            jump = take(jump, jump)
        path, is_late = work[on_path[:-1]], is_late[on_path[:-1]]
        kinds = np.select([path["is_collective"], path["is_copy"]], ["communication", "copies"], "compute")
        edges = np.concatenate([self.period.start, path[["start", "end"]].to_numpy().ravel(), self.period.end])
        edges = np.maximum.accumulate(np.clip(edges, self.period.start, self.period.end))
        kinds = np.append(np.column_stack([np.where(is_late, "host", "gaps"), kinds]), "host")
        found = pd.DataFrame({"start": edges[:-1], "end": edges[1:], "kind": kinds})
        return found[found["end"] > found["start"]].reset_index(drop=True)


def _joined(sets: list[Intervals] | tuple[Intervals, ...]) -> Intervals:
    start, end = (
        np.concatenate([np.zeros(0, np.int64), *(getattr(each, edge) for each in sets)]) for edge in ("start", "end")
    )
    return Intervals(*union(start, end))


def _typical_run(steps: Steps, launches_per_step: float) -> Steps:
    """Consecutive steps, as many as may be, whose mean is nearest to that of all."""
    is_first = np.diff(steps.number, prepend=-2) != 1
    is_first[1:] |= steps.launched.start[1:] != steps.launched.end[:-1]
    run = np.cumsum(is_first)
    count = int(np.clip(_MAX_LAUNCHES // max(launches_per_step, 1), 1, min(_MAX_STEPS, np.bincount(run).max())))
    elapsed = np.append(0, np.cumsum(steps.periods.lengths))
    distance = np.abs((elapsed[count:] - elapsed[:-count]) / count - steps.mean_ns)
    first = int(np.where(run[count - 1 :] == run[: len(run) - count + 1], distance, np.inf).argmin())
    return steps[first : first + count]
