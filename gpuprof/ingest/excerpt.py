"""The beginning of a capture that is too long to analyse unasked. Analysis holds a whole process, and runs last days.

It is the beginning and not the end, since only there do start-up, warm-up and the steps' numbers keep their meaning.
"""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from gpuprof.analysis.timeline.range_tree import RangeTree
from gpuprof.analysis.timeline.steps import marked_intervals
from gpuprof.analysis.wording import size
from gpuprof.ingest.trim import kept_until, origin_ns
from gpuprof.schema import work_tables
from gpuprof.store.arrays import LATEST, NONE
from gpuprof.store.deferred import defer
from gpuprof.store.items import Loss
from gpuprof.store.profile.write import WrittenTable
from gpuprof.store.recording import Part, Recording

MAX_KERNELS = 3_000_000
_ANALYSIS_BYTES_PER_KERNEL = 480
_LONG_HOST_TABLES = ("calls", "ranges", "stack_samples")


class _Extent(NamedTuple):
    """Of a process's kernels, on its own clock."""

    kernels: int
    first_ns: int
    last_ns: int
    ran_ns: int = LATEST
    launched_ns: int = LATEST
    """When the last one to keep began, and was launched. LATEST if all may stay."""


def first_stretch(recording: Recording) -> Recording:
    """A recording that was just saved, cut short if a process has over `MAX_KERNELS`.

    One with counters, stalls or memory stays whole, since what those show may come at any time.
    """
    if {"counters", "pc_samples"} & set(recording.table_names) or "memory" in recording.info.collect:
        return recording
    extents = {part.process: extent for part in recording.parts if (extent := _extent(part))}
    if (most := max((each.kernels for each in extents.values()), default=0)) <= MAX_KERNELS:
        return recording
    cuts, parts, remark = _cuts(recording, extents), [], ""
    for part in recording.parts:
        if (to_ns := cuts.get(part.process)) is not None:
            part = _stored_until(part, to_ns, extents[part.process].ran_ns)
            if (whole_ns := _after_whole_steps(part, to_ns)) is None:
                remark = " That ends inside its first marked step, so any steps here are repeats within it."
            part = defer(part, partial(kept_until, to_ns=to_ns if whole_ns is None else whole_ns), part.tables)
        parts.append(part)
    message = (
        f"A process ran {most:,} kernels, so this summary has only its beginning.{remark} All were saved: "
        f"`gpuprof summary` analyses them, in about {size(most * _ANALYSIS_BYTES_PER_KERNEL)} of memory."
    )
    return recording.with_parts(parts).with_remarks(Loss("skipped", message))


def _extent(part: Part) -> _Extent | None:
    kernels = part.tables.get("kernels")
    if not isinstance(kernels, WrittenTable) or not (groups := [each for each in kernels.groups() if each.is_timed]):
        return None
    extent = _Extent(kernels.row_count, min(each.first_ns for each in groups), max(each.last_ns for each in groups))
    if extent.kernels <= MAX_KERNELS:
        return extent
    # A part that was cut is held with all its columns, which doubles what a kernel costs.
    within = max(int(np.searchsorted(np.cumsum([each.rows for each in groups]), MAX_KERNELS // 2, "right")), 1)
    last = groups[within - 1]
    # A host may run far ahead, and a cut must not part a launch from its work.
    asked = replace(kernels, only=(last.number,))(["correlation_id"])["correlation_id"]
    calls = _stored_until(part, last.last_ns, last.last_ns).table("calls", ["correlation_id", "start_ns"])
    launched = pc.max(calls["start_ns"].filter(pc.is_in(calls["correlation_id"], asked.drop_null()))).as_py()
    return extent._replace(ran_ns=last.last_ns, launched_ns=last.last_ns if launched is None else launched)


def _cuts(recording: Recording, extents: dict[str, _Extent]) -> dict[str, int]:
    """Processes that ran side by side end at one instant, so that ranks keep the same steps. Later ones start anew."""
    origins = {part.process: origin_ns(part) or 0 for part in recording.parts}
    left, cuts = dict(extents), {}
    while limits := [origins[name] + each.launched_ns for name, each in left.items() if each.kernels > MAX_KERNELS]:
        instant = min(limits)
        for name, each in list(left.items()):
            if min(each.first_ns, each.launched_ns) <= (to_ns := instant - origins[name]):
                del left[name]
                if each.last_ns >= to_ns:
                    cuts[name] = to_ns
    return cuts


def _stored_until(part: Part, host_ns: int, gpu_ns: int) -> Part:
    """Without the groups of rows that lie wholly after these times."""
    tables = dict(part.tables)
    for name, to_ns in (dict.fromkeys(_LONG_HOST_TABLES, host_ns) | dict.fromkeys(work_tables(), gpu_ns)).items():
        if isinstance(held := tables.get(name), WrittenTable):
            only = tuple(each.number for each in held.groups() if each.has_untimed or each.first_ns <= to_ns)
            tables[name] = replace(held, only=only)
    return replace(part, tables=tables)


def _after_whole_steps(part: Part, to_ns: int) -> int | None:
    """The start of the marked step that `to_ns` lies in, else `to_ns`. None if that would leave no step."""
    tree = RangeTree.of(part)
    steps = marked_intervals(tree, tree.is_step)
    (at,) = steps.index_of(np.array([to_ns - 1]))
    if at == NONE:
        return to_ns
    return int(steps.start[at]) if at else None
