"""Tying a graph's replayed work to the ranges that were open when the graph was captured.

Each replay gets copies of those ranges, with no times, under the range that replayed it. So a kernel counts in its
operator and in its step, and the tree is the one that eager code would have given.
"""

import re
from collections.abc import Mapping

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gpuprof.analysis.operators.categories import matches
from gpuprof.analysis.timeline.gaps import recorded_spans
from gpuprof.analysis.timeline.nesting import ranges_at
from gpuprof.analysis.timeline.range_tree import RangeTree
from gpuprof.schema.arrow import to_table, with_columns
from gpuprof.store.arrays import EARLIEST, LATEST, NONE, Integers, integers, positions_in, take, to_frame
from gpuprof.store.blocks import each_block, pieces_of
from gpuprof.store.items import Loss, Note
from gpuprof.store.recording import Part, Recording, work_tables_of

_LINKS = ["graph_node_id", "correlation_id", "range_id"]
_NODE_CALLS = {"kernels": re.compile("Launch(Cooperative)?Kernel"), "transfers": re.compile("Mem(set|cpy)")}


def tie_replays(recording: Recording, saw_start: bool = False) -> Recording:
    """For a recording whose ranges are linked. `saw_start`: whether it began before any graph could be made."""
    recording = recording.with_parts(map(_with_child_nodes, recording.parts))
    remarks = [remark for part in recording.parts if (remark := _unseen(part, saw_start))]
    return recording.with_parts(map(_tied, recording.parts)).with_remarks(*remarks)


def _with_child_nodes(part: Part) -> Part:
    """A graph that is made part of another, as XLA does with a library's kernels, gets nodes that nobody announces.

    They are the launches that ran nothing while the other nodes were made, if there are exactly as many.
    """
    if "graph_nodes" not in part.tables or "calls" not in part.tables:
        return part
    seen = part.frame("graph_nodes", ["graph_node_id", "thread", "time_ns"]).dropna()
    pieces = ((name, rows) for name in _NODE_CALLS for rows in pieces_of(part, name, ["graph_id", "graph_node_id"]))
    nodes = pd.concat(to_frame(rows).dropna().drop_duplicates().assign(table=name) for name, rows in pieces)
    nodes = nodes.drop_duplicates().merge(seen, how="left").sort_values("graph_node_id")
    graphs = [own for _, own in nodes.groupby("graph_id") if 0 < own["time_ns"].count() < len(own)]
    if not graphs:
        return part
    calls = part.frame("calls", ["name", "thread", "correlation_id", "start_ns", "duration_ns"]).dropna()
    calls = calls.sort_values("start_ns")
    start, made = integers(calls["start_ns"]), np.sort(integers(seen["time_ns"]))
    launched = pd.concat(part.frame(name, ["correlation_id"])["correlation_id"] for name in _NODE_CALLS)
    has_work = calls["correlation_id"].isin(launched.dropna())
    has_node = np.searchsorted(made, start + integers(calls["duration_ns"]), "right") > np.searchsorted(made, start)
    is_idle = ~has_work.to_numpy(bool) & ~has_node
    added = []
    for own in graphs:
        is_own = calls["thread"].isin(own["thread"].dropna()).to_numpy(bool)
        busy = start[is_own & has_work.to_numpy(bool)]
        since = busy[busy < own["time_ns"].min()].max(initial=EARLIEST)
        during = (start > since) & (start < busy[busy > own["time_ns"].max()].min(initial=LATEST))
        for name, unseen in own[own["time_ns"].isna()].groupby("table"):
            found = calls[is_idle & is_own & during & matches(calls["name"], _NODE_CALLS[str(name)])]
            if len(found) == len(unseen):
                given = zip(unseen["graph_node_id"], found["thread"], found["start_ns"], strict=True)
                added += [dict(zip(seen, map(int, row), strict=True), process=part.process) for row in given]
    rows = [*part.table("graph_nodes").to_pylist(), *added]
    return part.with_tables(graph_nodes=to_table("graph_nodes", rows))


def _unseen(part: Part, saw_start: bool) -> Loss | Note | None:
    seen = part.table("graph_nodes")["graph_node_id"].combine_chunks()
    replayed = (rows[0].drop_null() for name in work_tables_of(part) for rows in pieces_of(part, name, _LINKS[:1]))
    count = sum(len(nodes) - pc.sum(pc.is_in(nodes, seen)).as_py() for nodes in replayed if len(nodes))
    if not count:
        return None
    began_late = saw_start and _began_switched_off(part)
    if saw_start and len(seen) and not began_late:
        return Note(
            f"{count:,} replayed graph nodes were made where the GPU's tracer does not look, as in cuDNN's own graphs. "
            "They are timed, and count in the range that replayed them.",
            part.process,
        )
    message = (
        f"{count:,} replayed graph nodes are unattributed, since their graph's capture was not seen: they count only "
        "in the range that replayed them. To tie them to operators and ranges, record the capture too."
    )
    is_loss = "ranges" in part.tables and not began_late
    return Loss("unattributed", message, count, part.process) if is_loss else Note(message, part.process)


def _began_switched_off(part: Part) -> bool:
    """The user then asked for nothing from before the first window, where graphs are usually captured."""
    return "switches" in part.tables and all(since is not None for since, _ in recorded_spans(part))


def _tied(part: Part) -> Part:
    if not {"ranges", "graph_nodes"} <= part.tables.keys() or not work_tables_of(part):
        return part
    tree, nodes = RangeTree.of(part), part.table("graph_nodes")
    open_then = to_frame(pa.table({"id": ranges_at(part, nodes["thread"], nodes["time_ns"])}))["id"]
    opened, ids = positions_in(tree.ranges["range_id"], open_then), nodes["graph_node_id"].combine_chunks()
    ranges = [part.table("ranges")]

    def tied(block: Part) -> Part:
        replayed = {name: block.table(name, ["graph_node_id"])["graph_node_id"] for name in work_tables_of(block)}
        found = {name: np.asarray(pc.index_in(own, ids).fill_null(NONE)) for name, own in replayed.items()}
        captured = {name: take(opened, node) for name, node in found.items()}
        block = with_copies(block, tree, captured, sum(map(len, ranges[1:])))
        ranges.append(block.table("ranges")[len(ranges[0]) :])
        return block

    return each_block(part, tied).with_tables(ranges=pa.concat_tables(ranges))


def with_copies(part: Part, tree: RangeTree, opened: Mapping[str, Integers], earlier_copies: int = 0) -> Part:
    """`opened` has, for each row of some tables of work, the position of the range open at its capture, or NONE."""
    work = pa.concat_tables(part.table(name, _LINKS) for name in opened)
    # The step in which a graph was captured is not the step of its replays.
    nearest = tree.innermost(~tree.is_step)
    captured = take(nearest, np.concatenate(list(opened.values())))
    chosen = np.flatnonzero(captured != NONE)
    if not len(chosen):
        return part
    links = to_frame(work.take(chosen))
    replay, first = _replays(links)
    replayed_in = positions_in(tree.ranges["range_id"], links["range_id"])[first]
    copies = _Copies(tree, take(nearest, tree.parent), replayed_in, replay, captured[chosen])

    ranges, ids = part.table("ranges"), integers(tree.ranges["range_id"])
    new_ids = ids.max() + 1 + earlier_copies + np.arange(len(copies.original))
    parent_ids = np.where(copies.parent == NONE, take(ids, replayed_in[copies.replay]), new_ids[copies.parent])
    no_times = pa.nulls(len(new_ids), pa.int64())
    added = with_columns(
        ranges.take(copies.original),
        range_id=pa.array(new_ids),
        parent_id=pa.array(parent_ids, mask=parent_ids == NONE),
        captured_id=pa.array(ids[copies.original]),
        start_ns=no_times,
        duration_ns=no_times,
    )
    tied = np.full(len(work), NONE)
    tied[chosen] = take(new_ids, copies.find(replay, captured[chosen]))
    tables = {"ranges": pa.concat_tables([ranges, added])}
    for name in opened:
        rows = part.table(name)
        own, tied = np.split(tied, [len(rows)])
        tables[name] = with_columns(rows, range_id=pc.coalesce(pa.array(own, mask=own == NONE), rows["range_id"]))
    return part.with_tables(**tables)


def _replays(links: pd.DataFrame) -> tuple[Integers, Integers]:
    """Number the replays, and find a row of each. Where the launch is unknown, a node's nth run is the nth replay."""
    launch = integers(links["correlation_id"])
    if (is_unknown := links["correlation_id"].isna().to_numpy()).any():
        launch = np.where(is_unknown, -1 - links.groupby("graph_node_id").cumcount().to_numpy(), launch)
    _, first, replay = np.unique(launch, return_index=True, return_inverse=True)
    return replay, first


class _Copies:
    """One for each replay and captured range with work in it. Arrays run over the copies, and hold positions."""

    def __init__(
        self, tree: RangeTree, above: Integers, replayed_in: Integers, replay: Integers, captured: Integers
    ) -> None:
        self._width = len(above)
        name = tree.ranges["name"].cat.codes.to_numpy(np.int64)
        # From a range that the replay is in too, or one of its name, the replay's own ranges take over.
        around = self._ancestors(np.arange(len(replayed_in)), replayed_in, tree.parent)
        shared = self._key(around // self._width, name[around % self._width])
        self._keys = self._ancestors(replay, captured, above, name, shared)
        self.replay, self.original = np.divmod(self._keys, self._width)
        self.parent = self.find(self.replay, above[self.original])

    def find(self, replay: Integers, original: Integers) -> Integers:
        found = pd.Index(self._keys).get_indexer(self._key(replay, original))
        return np.where(original == NONE, NONE, found)

    def _key(self, replay: Integers, position: Integers) -> Integers:
        return replay * self._width + position

    def _ancestors(
        self,
        replay: Integers,
        at: Integers,
        above: Integers,
        name: Integers | None = None,
        stop: Integers | None = None,
    ) -> Integers:
        """The keys of these ranges and those above them, as far as the first whose name's key is in `stop`."""
        levels = [np.empty(0, np.int64)]
        while len(at):
            goes_on = at != NONE
            if name is not None:
                goes_on &= ~pd.Series(self._key(replay, name[at])).isin(stop).to_numpy()
            levels.append(pd.unique(self._key(replay, at)[goes_on]))
            replay, at = levels[-1] // self._width, above[levels[-1] % self._width]
        return np.sort(pd.unique(np.concatenate(levels)))
