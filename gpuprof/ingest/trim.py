"""Leaving out what was not asked for: other GPUs, and the time in which a capture was switched off or is not kept.

What goes, and with what, follows from each table's declaration. Only ranges, which form a tree, and allocations, which
have two ends, have rules of their own. All but `to_devices` and `with_timer` need ranges that are linked.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuprof.analysis.timeline.gaps import Span, recorded_spans
from gpuprof.analysis.timeline.intervals import union
from gpuprof.analysis.timeline.nesting import BLOCK_ENDS, ranges_at
from gpuprof.analysis.timeline.range_tree import RangeTree
from gpuprof.plugins import Plan
from gpuprof.plugins.windows import NEVER, Stretch, Timer, Windows, signalled
from gpuprof.schema import Table, work_tables
from gpuprof.schema.arrow import concatenate, conform, empty_table, to_table, with_columns
from gpuprof.store.arrays import EARLIEST, LATEST, NONE, Flags, Integers, arrow_integers, find, integers, take
from gpuprof.store.blocks import blocks_of, each_block, launch_tables, pieces_of
from gpuprof.store.items import Loss
from gpuprof.store.recording import Part, Recording, declarations, with_rows, work_tables_of
from gpuprof.store.spool.reader import RANGE_ID_BLOCK

UNFILTERED = "unfiltered"
"""The kind of loss by which a backend says that a process's device numbers are not those of its probe."""

_TIMED = ("timer", "ready")
# A step may outlast its window by a hundredth of itself, as when its last line is what stops the profiler.
_CUT_STEP_PARTS = 100
# Work that starts this long after its launch was waiting behind other work.
_QUEUED_NS = 100_000
# Ten days of the shortest cycle. It only keeps a wild timestamp from filling the memory.
_MAX_STRETCHES = 10**7

_Inside = Callable[[pa.ChunkedArray], Flags]


def to_devices(recording: Recording, devices: Sequence[int]) -> Recording:
    """Rows that name no device stay, as calls and ranges do."""
    if not devices:
        return recording
    exempt = {loss.process for loss in recording.losses if loss.kind == UNFILTERED}
    kept = recording.with_parts(
        part if part.process in exempt else _narrowed(part, devices) for part in recording.parts
    )
    before, after = (len(each.table("kernels", ["kernel_id"])) for each in (recording, kept))
    if before and not after:
        message = f"No kernel ran on GPU {', '.join(map(str, devices))}; {before:,} on other GPUs were left out."
        return kept.with_remarks(Loss("not_collected", message))
    return kept


def with_timer(recording: Recording, plan: Plan) -> Recording:
    """A process whose times are on another clock is left as it is."""
    timer = Windows.of(plan.options).timer
    if timer == Timer():
        return recording
    opened = signalled(plan.spool)
    return recording.with_parts(
        _with_switches(part, timer, opened) if origin_ns(part) == plan.origin_ns else part for part in recording.parts
    )


def while_switched_on(part: Part) -> Part:
    """Leave out what began while the capture, or one side of it, was switched off."""
    if "switches" not in part.tables:
        return part
    if (spans := recorded_spans(part)) != [(None, None)]:
        part = _with_whole_steps(_cut(part, spans, ("event",)), spans)
    for side in {"host", "gpu"} & set(part.table("switches")["switch"].to_pylist()):
        emptied = {each.name: empty_table(each.name) for each in declarations(part) if each.side == side}
        launches = {name: emptied.pop(name) for name in launch_tables() if name in emptied}
        part = each_block(with_rows(part, **emptied), partial(with_rows, **launches))
        part = _with_ranges(part, RangeTree.of(part), np.ones(len(part.table("ranges")), bool))
    return part


def to_whole_stretch(
    recording: Recording, from_ns: int | None, to_ns: int | None, delivered_ns: Mapping[str, int]
) -> Recording:
    """Cut a linked capture to the time in which its records are all there.

    Older ones were discarded up to `from_ns`, a running capture has got to `to_ns`, and each process has written its
    ranges up to its `delivered_ns`.
    """
    parts = (
        _unlinked_after(part, delivered_ns[part.process]) if part.process in delivered_ns else part
        for part in recording.parts
    )
    recording = recording.with_parts(part if from_ns is None else _since(part, from_ns) for part in parts)
    # So little may be kept that all of it came while the reader waited.
    if to_ns is None or (from_ns is not None and to_ns <= from_ns):
        return recording
    return recording.with_parts(kept_until(part, to_ns) for part in recording.parts)


def between(recording: Recording, from_ns: int, to_ns: int, with_open_ranges: bool = False) -> Recording:
    """What began from `from_ns` up to `to_ns`; with `with_open_ranges`, also the ranges that it began in."""
    open_at = from_ns if with_open_ranges else None
    return recording.with_parts(_between(part, from_ns, to_ns, open_at) for part in recording.parts)


def timed_openings(part: Part) -> Integers:
    """When recording began by the clock, and so at no particular place in the program."""
    rows = part.table("switches").drop_null().to_pylist()
    return np.sort(np.array([row["time_ns"] for row in rows if row["is_on"] and row["switch"] in _TIMED], np.int64))


def _narrowed(part: Part, devices: Sequence[int]) -> Part:
    kept = {}
    # Ceilings may come from a file that was measured on another GPU of the same kind.
    for name in part.tables.keys() - {"ceilings"}:
        if pa.types.is_integer((device := part.table(name, ["device"])["device"]).type):
            is_wanted = pc.is_in(device.cast(pa.int64()), pa.array(devices, pa.int64()))
            kept[name] = part.table(name).filter(pc.or_(device.is_null(), is_wanted))
    return with_rows(part, **kept)


def origin_ns(part: Part) -> int | None:
    """The wall-clock time from which its times count."""
    return next(iter(part.table("processes", ["origin_ns"])["origin_ns"].to_pylist()), None)


def _with_switches(part: Part, timer: Timer, opened: list[Stretch]) -> Part:
    stretches = np.array(list(_stretches(part, timer, opened)), np.int64).reshape(-1, 2)
    edges = np.column_stack(union(stretches[:, 0], stretches[:, 1])).ravel()
    rows: list[dict[str, object]] = [
        {"time_ns": time, "is_on": at % 2 == 0} for at, time in enumerate(edges.tolist()) if 0 < time < NEVER
    ]
    rows.insert(0, {"time_ns": None, "is_on": 0 in edges[:1]})
    added = to_table("switches", [{"process": part.process, "switch": "timer", **row} for row in rows])
    joined = pa.concat_tables([part.table("switches"), conform("switches", added)], promote_options="default")
    return part.with_tables(switches=joined)


def _stretches(part: Part, timer: Timer, opened: list[Stretch]) -> Iterator[Stretch]:
    """A cycle has no end of its own, so it is listed from the process's first record to its last."""
    if not timer.every_ns:
        return timer.stretches(0, opened)
    timed = (table for table in declarations(part) if table.times and table.timing != "state")
    extremes = [pc.min_max(rows[0]).as_py() for table in timed for rows in pieces_of(part, table.name, table.times)]
    times = [time for each in extremes for time in each.values() if time is not None] or [0]
    last = min(max(times), min(times) + _MAX_STRETCHES * timer.every_ns)
    found = list(takewhile(lambda stretch: stretch[0] <= last, timer.stretches(min(times), opened)))
    return iter(found or [next(timer.stretches(0, opened))])


def _between(part: Part, from_ns: int, to_ns: int, open_at: int | None = None) -> Part:
    return _cut(_with_live_blocks(part, from_ns, to_ns), [(from_ns, to_ns)], ("event", "reading"), open_at)


def _cut(part: Part, spans: Sequence[Span], timings: Sequence[str], open_at: int | None = None) -> Part:
    edges = _edges(spans).ravel()

    def inside(time: pa.ChunkedArray) -> Flags:
        return np.asarray(np.searchsorted(edges, np.asarray(time.fill_null(EARLIEST)), "right") % 2 == 1)

    part = with_rows(part, **_rows_inside(part, inside, timings), **_stretches_inside(part, spans))
    part = each_block(part, partial(_launches_inside, inside))
    if "ranges" not in part.tables:
        return part
    tree, ranges = RangeTree.of(part), part.table("ranges")
    is_timed = np.asarray(ranges["start_ns"].is_valid())
    is_kept = inside(ranges["start_ns"]) & is_timed
    if open_at is not None:
        end = pc.add(ranges["start_ns"], ranges["duration_ns"]).fill_null(LATEST)
        is_kept |= is_timed & (integers(tree.ranges["start_ns"]) < open_at) & (np.asarray(end) > open_at)
    if not is_timed.all():
        is_kept |= ~is_timed & _with_work(part, tree)
    elif "graph_nodes" in part.tables:
        part, captured_in = _replayed_nodes(part, inside)
        is_kept |= tree.at_or_above(captured_in) & ~tree.is_step
    return _with_ranges(part, tree, is_kept)


def _launches_inside(inside: _Inside, part: Part) -> Part:
    calls, kept = part.table("calls", ["correlation_id", "start_ns"]).drop_null(), {}
    for name in work_tables_of(part):
        rows = part.table(name)
        # The launch is on the host's own clock; GPU times are only mapped to it.
        launched = calls["start_ns"].take(pc.index_in(rows["correlation_id"], calls["correlation_id"]))
        kept[name] = rows.filter(inside(pc.coalesce(launched, rows["start_ns"])))
    if "calls" in part.tables:
        rows = part.table("calls")
        kept["calls"] = rows.filter(inside(rows["start_ns"]))
    return with_rows(part, **kept)


def _rows_inside(part: Part, inside: _Inside, timings: Sequence[str]) -> dict[str, pa.Table]:
    """Of the tables that go by their own time alone, which calls, GPU work and ranges do not."""
    kept = {}
    for table in declarations(part):
        if table.times and table.timing in timings and table.name not in ("ranges", *launch_tables()):
            rows = part.table(table.name)
            is_kept = inside(time := rows[table.times[0]])
            for owner in table.owners.values():
                is_kept |= np.asarray(pc.or_(rows[owner].is_valid(), time.is_null()))
            kept[table.name] = rows if is_kept.all() else rows.filter(is_kept)
    return kept


def _stretches_inside(part: Part, spans: Sequence[Span]) -> dict[str, pa.Table]:
    """One that lasts through several spans leaves a row in each."""
    kept, (since, until) = {}, _edges(spans).T
    for name in (table.name for table in declarations(part) if table.timing == "stretch"):
        rows = part.table(name)
        start = arrow_integers(rows["start_ns"], 0)
        end = start + arrow_integers(rows["duration_ns"], 0)
        first = np.searchsorted(until, start, "right")
        counts = np.maximum(np.searchsorted(since, end) - first, 0)
        row = np.repeat(np.arange(len(rows)), counts)
        span = np.arange(len(row)) + (first - np.cumsum(counts) + counts)[row]
        start, end = np.maximum(start[row], since[span]), np.minimum(end[row], until[span])
        kept[name] = with_columns(rows.take(row), start_ns=start, duration_ns=end - start)
    return kept


def _edges(spans: Sequence[Span]) -> Integers:
    edges = [(EARLIEST if since is None else since, LATEST if until is None else until) for since, until in spans]
    return np.array(edges, np.int64).reshape(-1, 2)


def _with_whole_steps(part: Part, spans: Sequence[Span]) -> Part:
    """A step that was seen only in part would pass for one in which the GPU was idle."""
    tree = RangeTree.of(part)
    if not tree.is_step.any() or not spans:
        return part
    start, length = integers(tree.ranges["start_ns"]), integers(tree.ranges["duration_ns"], 0)
    since, until = _edges(spans).T
    at = np.searchsorted(since, start, "right") - 1
    is_cut = start + length - length // _CUT_STEP_PARTS > until[at]
    is_cut |= start < _backlog_ends(part, since)[at]
    is_cut &= tree.is_step & (length > 0)
    return _with_ranges(part, tree, ~is_cut) if is_cut.any() else part


def _backlog_ends(part: Part, since: Integers) -> Integers:
    """A host that runs ahead has queued untraced work when a timer opens. It is over once traced work starts."""
    ends = since.copy()
    if not (is_timed := np.isin(since, timed_openings(part))).any():
        return ends

    def earliest(work: pd.DataFrame) -> pd.DataFrame:
        return work.sort_values("start_ns").drop_duplicates(["span", "device"])

    def launched(block: Part) -> pd.DataFrame:
        calls = block.frame("calls", ["correlation_id", "start_ns", "duration_ns"]).dropna()
        columns = ["correlation_id", "device", "start_ns"]
        work = pd.concat([block.frame(name, columns) for name in work_tables()]).dropna(subset="start_ns")
        work = work.merge(calls, on="correlation_id", suffixes=("", "_call"))
        return work.assign(span=np.searchsorted(since, integers(work["start_ns_call"]), "right") - 1)

    first = earliest(pd.concat(earliest(launched(block)) for block in blocks_of(part)))
    waited = first[first["start_ns"] - first["start_ns_call"] - first["duration_ns"] > _QUEUED_NS]
    np.maximum.at(ends, integers(waited["span"]), integers(waited["start_ns"]))
    return np.where(is_timed, ends, since)


def _with_live_blocks(part: Part, from_ns: int, to_ns: int) -> Part:
    """The blocks alive in a stretch. An end that lies outside it is null, as it is for a capture of its own."""
    if "allocations" not in part.tables:
        return part
    rows = part.table("allocations")
    is_made = pc.less(rows["allocated_ns"], to_ns).fill_null(True)
    rows = rows.filter(pc.and_(is_made, pc.greater_equal(rows["freed_ns"], from_ns).fill_null(True)))
    are_inside = pc.greater_equal(rows["allocated_ns"], from_ns), pc.less(rows["freed_ns"], to_ns)
    for columns, is_inside in zip(BLOCK_ENDS, are_inside, strict=True):
        rows = with_columns(rows, **{name: pc.if_else(is_inside, rows[name], None) for name in columns})
    return part.with_tables(allocations=rows)


def _replayed_nodes(part: Part, inside: _Inside) -> tuple[Part, Integers]:
    """A graph is often captured before the window in which it is replayed, and its ranges still name its work."""
    nodes = part.table("graph_nodes")
    captured_in = find(ranges_at(part, nodes["thread"], nodes["time_ns"]), part.table("ranges")["range_id"])
    is_replayed = np.zeros(len(nodes), bool)
    for rows in (rows for name in work_tables_of(part) for rows in pieces_of(part, name, ["graph_node_id"])):
        is_replayed |= np.asarray(pc.is_in(nodes["graph_node_id"], rows["graph_node_id"].cast(pa.uint64())))
    is_seen = inside(nodes["time_ns"]) | (captured_in != NONE)
    return part.with_tables(graph_nodes=nodes.filter(is_seen)), captured_in[is_replayed]


def _with_work(part: Part, tree: RangeTree) -> Flags:
    """The ranges with GPU work at or below them. A replay's copies of ranges have no times, and stay by this."""
    ids = part.table("ranges")["range_id"]
    pieces = (rows for name in work_tables_of(part) for rows in pieces_of(part, name, ["range_id"]))
    launched_in = [find(rows["range_id"].unique(), ids) for rows in pieces]
    return tree.at_or_above(np.concatenate([np.empty(0, np.int64), *launched_in]))


def _with_ranges(part: Part, tree: RangeTree, is_kept: Flags) -> Part:
    """What belonged to a range that is left out goes to the nearest one above it."""
    ids, nearest = part.table("ranges")["range_id"], tree.innermost(is_kept)
    part = with_rows(part, ranges=part.table("ranges").filter(is_kept))

    def relinked(tables: Sequence[Table], part: Part) -> Part:
        # What a replay's range repeats may lie before the window, and no other range can stand for it.
        for table, column in ((each, column) for each in tables for column in each.references("ranges")):
            if column != "captured_id":
                rows = part.table(table.name)
                found = take(nearest, find(rows[column], ids))
                rows = with_columns(rows, **{column: ids.take(pa.array(found, mask=found == NONE))})
                part = part.with_tables(**{table.name: rows})
        return part

    launches = [table for table in declarations(part) if table.name in launch_tables()]
    part = relinked([table for table in declarations(part) if table not in launches], part)
    return each_block(part, partial(relinked, launches))


def _since(part: Part, from_ns: int) -> Part:
    """Work counts where it ran, not where it was launched, so that from then on every gap on a GPU is a real one."""

    def inside(time: pa.ChunkedArray) -> Flags:
        return np.array(pc.greater_equal(time, from_ns).fill_null(False))

    kept = _rows_inside(part, inside, ("event", "reading")) | _stretches_inside(part, [(from_ns, None)])
    work = {name: _lasting_to(part.table(name), from_ns) for name in work_tables_of(part)}
    if "calls" in part.tables:
        calls = part.table("calls")
        is_kept = inside(calls["start_ns"])
        for rows in work.values():
            is_kept |= find(calls["correlation_id"], rows["correlation_id"]) != NONE
        kept["calls"] = calls.filter(is_kept)
    part = _with_live_blocks(with_rows(part, **kept, **work), from_ns, LATEST)
    return _switched_on_at(_ranges_since(part, from_ns) if "ranges" in part.tables else part, from_ns)


def _ranges_since(part: Part, from_ns: int) -> Part:
    """A step or an operator that has lost some of its work would give wrong figures. Other ranges begin here."""
    tree, ranges = RangeTree.of(part), part.table("ranges")
    is_timed = np.asarray(ranges["start_ns"].is_valid())
    is_whole = np.asarray(pc.greater_equal(ranges["start_ns"], from_ns).fill_null(False))
    is_open = tree.is_label & np.asarray(_lasts_to(ranges, from_ns))
    part = _with_ranges(part, tree, is_whole | np.where(is_timed, is_open, _with_work(part, tree)))
    for name in part.tables.keys() & {"ranges", "turns"}:
        rows = _lasting_to(part.table(name), from_ns)
        start = pc.max_element_wise(rows["start_ns"], from_ns, skip_nulls=False)
        duration = pc.subtract(pc.add(rows["start_ns"], rows["duration_ns"]), start)
        part = part.with_tables(**{name: with_columns(rows, start_ns=start, duration_ns=duration)})
    return part


def _switched_on_at(part: Part, from_ns: int) -> Part:
    """Or the windows that were discarded would pass for empty ones."""
    if "switches" not in part.tables:
        return part
    rows = part.table("switches")
    is_earlier = pc.and_(pc.equal(rows["switch"], "ready"), pc.less(rows["time_ns"], from_ns).fill_null(True))
    moves = [
        {"process": part.process, "switch": "ready", "time_ns": at, "is_on": at is not None} for at in (None, from_ns)
    ]
    added = conform("switches", to_table("switches", moves))
    return part.with_tables(switches=concatenate("switches", [added, rows.filter(pc.invert(is_earlier))]))


def kept_until(part: Part, to_ns: int) -> Part:
    """As things stood at `to_ns`: the ranges that ended later are still open."""
    part = _between(part, EARLIEST, to_ns)
    if "ranges" not in part.tables:
        return part
    rows = part.table("ranges")
    duration = pc.if_else(_lasts_to(rows, to_ns), None, rows["duration_ns"])
    return part.with_tables(ranges=with_columns(rows, duration_ns=duration))


def _unlinked_after(part: Part, time_ns: int) -> Part:
    """gpuprof's own ranges are not known after `time_ns`, so one that seems open cannot claim later launches."""
    ranges = part.table("ranges")
    is_open = pc.and_(ranges["duration_ns"].is_null(), ranges["start_ns"].is_valid())
    stale = ranges["range_id"].filter(pc.and_(is_open, pc.less(ranges["range_id"], RANGE_ID_BLOCK)))

    def unlinked(block: Part) -> Part:
        calls, tables = block.table("calls", ["correlation_id", "start_ns"]), {}
        later = calls["correlation_id"].filter(pc.greater(calls["start_ns"], time_ns))
        for name in work_tables_of(block) if len(later) else ():
            rows = block.table(name)
            is_wrong = pc.and_(pc.is_in(rows["range_id"], stale), pc.is_in(rows["correlation_id"], later))
            tables[name] = with_columns(rows, range_id=pc.if_else(is_wrong, None, rows["range_id"]))
        return block.with_tables(**tables)

    return each_block(part, unlinked) if len(stale) else part


def _lasts_to(rows: pa.Table, time_ns: int) -> pa.ChunkedArray:
    """True too where the end is not known."""
    return pc.greater_equal(pc.add(rows["start_ns"], rows["duration_ns"]), time_ns).fill_null(True)


def _lasting_to(rows: pa.Table, time_ns: int) -> pa.Table:
    is_kept = _lasts_to(rows, time_ns)
    return rows if pc.all(is_kept).as_py() else rows.filter(is_kept)
