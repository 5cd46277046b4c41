"""The time in which a process was not recorded, which is not time in which its GPU was idle."""

import numpy as np

from gpuprof.analysis.intervals import Integers, union
from gpuprof.analysis.window import recorded_spans
from gpuprof.store.recording import Part


def unrecorded(part: Part) -> tuple[Integers, Integers]:
    """The starts and ends of the gaps between its windows."""
    spans = recorded_spans(part)
    shut, opened = [until for _, until in spans[:-1]], [since for since, _ in spans[1:]]
    return np.array(shut, np.int64), np.array(opened, np.int64)


def watched(start: Integers, end: Integers, gaps: tuple[Integers, Integers]) -> tuple[Integers, Integers]:
    """From the first of this work to the last, less each lull that reaches into a gap, as disjoint intervals."""
    if not len(start):
        return start, end
    if not len(gaps[0]):
        return start.min(keepdims=True), end.max(keepdims=True)
    start, end = union(start, end)
    breaks = np.searchsorted(gaps[0], start[1:]) > np.searchsorted(gaps[1], end[:-1], "right")
    return start[np.append(True, breaks)], end[np.append(breaks, True)]
