"""Sets of time intervals, as pairs of integer arrays, and values that change over time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import pyarrow as pa

from gpuprof.store.arrays import EARLIEST, LATEST, NONE, Flags, Integers, distinct, is_sorted, slices, sorting, take


@dataclass(frozen=True, eq=False)
class Intervals:
    """Disjoint intervals, in order."""

    start: Integers
    end: Integers

    def __len__(self) -> int:
        return len(self.start)

    def __getitem__(self, chosen: Flags | Integers | slice) -> Intervals:
        return Intervals(self.start[chosen], self.end[chosen])

    @property
    def lengths(self) -> Integers:
        return self.end - self.start

    def index_of(self, times: Integers) -> Integers:
        """The interval that holds each time, or NONE."""
        if not len(self):
            return np.full(len(times), NONE)
        if len(self) < len(times) and is_sorted(times):  # then the fewer can be looked up
            edges = np.searchsorted(times, np.column_stack([self.start, self.end]).ravel())
            if ((counts := np.diff(edges, prepend=0, append=len(times))) >= 0).all():
                values = np.append(NONE, np.column_stack([np.arange(len(self)), np.full(len(self), NONE)]))
                return np.repeat(values, counts)
        before = np.searchsorted(self.start, times, side="right") - 1
        return np.where((before >= 0) & (times < self.end[before]), before, NONE)

    def inside_ns(self, start: Integers, end: Integers) -> int:
        """How much of those intervals, each taken alone, lies in these."""
        if len(self) < len(start) and (end[:-1] <= start[1:]).all():  # then the fewer can be looked up
            return int(Intervals(start, end).overlaps(self.start, self.end).sum())
        return int(self.overlaps(start, end).sum())

    def overlaps(self, start: Integers, end: Integers) -> Integers:
        """How much of each of those intervals lies in these."""
        found = np.zeros(len(start), np.int64)
        if not len(self):
            return found
        before = np.cumsum(self.lengths) - self.end

        def elapsed(times: Integers) -> Integers:
            at = np.searchsorted(self.start[1:], times, side="right")
            return np.asarray(before[at] + np.clip(times, self.start[at], self.end[at]))

        for own in slices(len(start)):
            found[own] = elapsed(end[own]) - elapsed(start[own])
        return found


@dataclass(frozen=True, eq=False)
class Track:
    """An integer at each time. `value[i]` holds from `since[i]` on, and NONE before the first."""

    since: Integers
    value: Integers
    FAR: ClassVar[int] = 1 << 61
    """Longer than any recording, and short enough to add to a time."""

    @classmethod
    def constant(cls, value: int) -> Track:
        return cls(np.array([-cls.FAR]), np.array([value], np.int64))

    @classmethod
    def of(cls, start: Integers, end: Integers, value: Integers | int) -> Track:
        """From intervals in the order of their starts. Each one ends the one before it."""
        end = np.clip(end, start, np.append(start[1:], end[-1:]))
        gaps = np.flatnonzero(end < np.append(start[1:], LATEST)[: len(end)])
        start, values = np.asarray(start, np.int64), np.broadcast_to(np.asarray(value, np.int64), len(start))
        return cls(np.insert(start, gaps + 1, end[gaps]), np.insert(values, gaps + 1, NONE))

    @classmethod
    def stacked(cls, layers: Sequence[Track]) -> Track:
        """At each time, the last layer that has a value."""
        since = distinct(np.concatenate([each.since for each in layers]))
        value = np.full(len(since), NONE)
        for layer in layers:
            value = np.where((own := layer.at(since)) == NONE, value, own)
        return cls(since, value)._changes()

    def _changes(self) -> Track:
        is_change = np.diff(self.value, prepend=NONE) != 0
        return Track(self.since[is_change], self.value[is_change])

    def at(self, times: Integers) -> Integers:
        return take(self.value, np.searchsorted(self.since, times, "right") - 1)

    def mapped(self, values: Integers) -> Track:
        """With each value taken as a position in these."""
        return Track(self.since, take(values, self.value))._changes()

    def during(self, intervals: Intervals) -> Track:
        """NONE outside these."""
        _, start, end, value = self.cut(intervals.start, intervals.end)
        return Track.of(start, end, value)

    def where(self, value: int) -> Intervals:
        """When it has this value."""
        return Intervals(self.since, np.append(self.since[1:], self.FAR)[: len(self.since)])[self.value == value]

    def cut(self, start: Integers, end: Integers) -> tuple[Integers, Integers, Integers, Integers]:
        """Intervals cut wherever the value may change: each piece's interval, start, end and value. None is empty."""
        owner, start, end, position = _cut(self.since, start, end)
        return owner, start, end, take(self.value, position)


def cut_by_all(tracks: Sequence[Track], start: Integers, end: Integers) -> tuple[Integers, ...]:
    """`Track.cut` by several at once: each piece's interval, start and end, and then its value in each track."""
    since = distinct(np.concatenate([each.since for each in tracks]))
    owner, start, end, position = _cut(since, start, end)
    if len(start) < len(since):
        return owner, start, end, *(each.at(start) for each in tracks)
    return owner, start, end, *(take(each.at(since), position) for each in tracks)


def _cut(since: Integers, start: Integers, end: Integers) -> tuple[Integers, Integers, Integers, Integers]:
    """Each piece's interval, start and end, and the position of the last of `since` at or before it."""
    first = np.searchsorted(since, start, "right")
    extra = np.maximum(np.searchsorted(since, end) - first, 0)
    owner = np.repeat(np.arange(len(start)), extra + 1)
    # In place, since there may be tens of millions.
    first -= np.cumsum(extra) - extra
    position = np.arange(len(owner)) - owner
    position += first[owner]
    del first, extra
    start, end = start[owner], end[owner]
    np.maximum(start, np.append(EARLIEST, since)[position], out=start)
    np.minimum(end, np.append(since, LATEST)[position], out=end)
    position -= 1
    is_real = end > start
    kept = slice(None) if is_real.all() else is_real
    return owner[kept], start[kept], end[kept], position[kept]


def divide(totals: Sequence[int] | Integers, steps: int) -> Integers:
    """Each total per step, within 1 ns, rounded so that the results add up to the rounded sum."""
    return np.diff((np.cumsum(np.asarray(totals, np.int64)) + steps // 2) // steps, prepend=0)


def spans(rows: pa.Table) -> tuple[Integers, Integers]:
    """The starts and ends of the rows that have usable times."""
    timed = rows.select(["start_ns", "duration_ns"]).drop_null()
    start = np.asarray(timed["start_ns"].to_numpy(), np.int64)
    return start, start + np.asarray(timed["duration_ns"].to_numpy(), np.int64)


def union(start: Integers, end: Integers) -> tuple[Integers, Integers]:
    """The same time as disjoint intervals, in order."""
    if not len(start):
        return start, end
    order = sorting(start)
    start, reach = start[order], np.maximum.accumulate(end[order])
    opens = np.concatenate([[True], start[1:] > reach[:-1]])
    return start[opens], reach[np.concatenate([opens[1:], [True]])]


def covered_ns(start: Integers, end: Integers) -> int:
    """Time in which at least one interval is open."""
    start, end = union(start, end)
    return int((end - start).sum())


def uncovered_lengths(start: Integers, end: Integers) -> Integers:
    """How much each interval adds to those that start before it. The results add up to `covered_ns`."""
    order = np.argsort(start, kind="stable")
    reach = np.append(start[order][:1], np.maximum.accumulate(end[order])[:-1])
    lengths = np.empty(len(start), np.int64)
    lengths[order] = np.maximum(end[order] - np.maximum(start[order], reach), 0)
    return lengths
