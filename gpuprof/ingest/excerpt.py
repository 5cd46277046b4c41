"""The end of a capture that is too long to analyse unasked. Analysis holds a whole process, and a run may last days."""

from dataclasses import replace
from functools import partial

from gpuprof.analysis.wording import duration, size
from gpuprof.ingest.trim import kept_from, origin_ns
from gpuprof.store.arrays import EARLIEST
from gpuprof.store.blocks import launch_tables
from gpuprof.store.deferred import defer
from gpuprof.store.items import Loss
from gpuprof.store.profile.write import WrittenTable
from gpuprof.store.recording import Part, Recording

MAX_KERNELS = 3_000_000
_ANALYSIS_BYTES_PER_KERNEL = 480


def last_stretch(recording: Recording) -> Recording:
    """A recording that was just saved, from the time after which no process has more than `MAX_KERNELS`.

    One with counters or stalls stays whole, since those are often of its first launches alone.
    """
    kernels = [(part, held) for part in recording.parts if isinstance(held := part.tables.get("kernels"), WrittenTable)]
    cuts = [_origin(part) + cut for part, held in kernels if (cut := _cut_ns(held)) != EARLIEST]
    if not cuts or {"counters", "pc_samples"} & set(recording.table_names):
        return recording
    # All are cut at one instant, so that ranks keep the same steps.
    parts = [_from(part, max(cuts) - _origin(part)) for part in recording.parts]
    most = max(held.row_count for _, held in kernels)
    message = (
        f"This summary leaves out the first {duration(max(cuts) - min(map(_origin, recording.parts)))}, since a "
        f"process ran {most:,} kernels. All were saved: `gpuprof summary` analyses them, in about "
        f"{size(most * _ANALYSIS_BYTES_PER_KERNEL)} of memory."
    )
    return recording.with_parts(parts).with_remarks(Loss("skipped", message))


def _origin(part: Part) -> int:
    return origin_ns(part) or 0


def _cut_ns(kernels: WrittenTable) -> int:
    """EARLIEST if all may stay."""
    count = 0
    for rows, latest in sorted(kernels.groups(), key=lambda group: group[1], reverse=True):
        if (count := count + rows) > MAX_KERNELS:
            return latest
    return EARLIEST


def _from(part: Part, from_ns: int) -> Part:
    tables = dict(part.tables)
    for name in launch_tables():
        if isinstance(held := tables.get(name), WrittenTable):
            groups = held.groups()
            first = next((at for at, (_, latest) in enumerate(groups) if latest >= from_ns), len(groups))
            # The group before has the launches of work that was still queued.
            tables[name] = replace(held, first_group=max(first - 1, 0))
    return defer(replace(part, tables=tables), partial(kept_from, from_ns=from_ns), tables)
