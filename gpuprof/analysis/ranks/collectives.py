"""One process's collectives, with whatever its source says about each."""

import json
from math import prod
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof.analysis.attribution import Flags, RangeTree, integers, positions_in, take
from gpuprof.analysis.categories import COLLECTIVE, OTHER, category, matches, pattern
from gpuprof.analysis.launches import Launches
from gpuprof.analysis.nesting import NONE, Integers
from gpuprof.analysis.ranks.operations import CODES, operation_codes
from gpuprof.analysis.work import element_type
from gpuprof.store.recording import Part

_GATHERING = [CODES["all-gather"], CODES["gather"], CODES["scatter"]]
_LARGEST_BYTES = 1 << 62
_GROUP = ["group", "first_rank", "group_size"]


class Channel(NamedTuple):
    """Ranks that share one meet the same collectives on it, in the same order. Unknown numbers are NONE."""

    group: str | None
    first_rank: int
    group_size: int
    sender: int
    receiver: int
    is_on_host: bool


def is_host_collective(tree: RangeTree) -> Flags:
    return matches(tree.ranges["name"], pattern("collectives", "on_host"))


def collectives_in(part: Part, launches: Launches, rank: int | None) -> tuple[pd.DataFrame, list[Channel]]:
    """device, channel, operation, size, sequence, asked (when), end and duration, in the order of their ends."""
    described = part.frame("collectives")
    groups = described["process_group"].astype("category").cat
    pieces = [_on_gpu(part, launches, described, groups.codes.to_numpy(np.int64)), _on_host(launches.tree)]
    if not (pieces := [piece for piece in pieces if len(piece)]):
        return pd.DataFrame(), []
    rows = pd.concat(pieces, ignore_index=True).sort_values("end", kind="stable", ignore_index=True)
    own, has_peer = NONE if rank is None else rank, rows["peer"] != NONE
    rows["sender"] = np.where(has_peer, np.where(rows["is_receiving"], rows["peer"], own), NONE)
    rows["receiver"] = np.where(has_peer, np.where(rows["is_receiving"], own, rows["peer"]), NONE)
    by_channel = rows.groupby([*_GROUP, "sender", "receiver", "is_on_host"])
    rows["channel"] = by_channel.ngroup()
    names = [*groups.categories.tolist(), None]
    return rows, [Channel(names[group], *rest) for group, *rest in by_channel.size().index.tolist()]


def _on_gpu(part: Part, launches: Launches, described: pd.DataFrame, group: Integers) -> pd.DataFrame:
    kernels, tree = launches.kernels, launches.tree
    at = np.flatnonzero((kernels["category"] == COLLECTIVE) & kernels["is_timed"])
    # PyTorch also describes the copies that pack a collective's tensors.
    names = kernels["name"].cat
    communicates = np.array([category(name) in (COLLECTIVE, OTHER) for name in names.categories.tolist()], bool)
    at = at[communicates[names.codes.to_numpy()[at]]]
    if not len(at):
        return pd.DataFrame()
    kernels = kernels.iloc[at]
    stated = part.frame("kernels", ["stream", "correlation_id", "collective", "message_bytes", "group_size"]).iloc[at]
    origin = tree.origin_of(kernels)
    of_range = positions_in(described["range_id"], tree.ranges["captured_id"].fillna(tree.ranges["range_id"]))
    describer = take(tree.innermost(of_range != NONE), origin)
    row = _first_known(take(of_range, describer), positions_in(described["correlation_id"], stated["correlation_id"]))

    def said(column: str) -> Integers:
        return take(integers(described[column]), row)

    named_operation, named_size = _from_ranges(tree, matches(tree.ranges["name"], pattern("collectives", "ranges")))
    operation = _first_known(
        take(operation_codes(described["operation"]), row),
        operation_codes(stated["collective"]),
        take(named_operation, origin),
        _from_calls(launches.calls, kernels),
        operation_codes(kernels["name"]),
    )
    group_size = _first_known(said("group_size"), integers(stated["group_size"]))
    put_in = integers(stated["message_bytes"])
    gathered = np.where((put_in != NONE) & (group_size != NONE), put_in * group_size, NONE)
    size = _first_known(
        np.maximum(said("input_bytes"), said("output_bytes")),
        np.where(np.isin(operation, _GATHERING), gathered, put_in),
        take(named_size, origin),
    )
    # A replay repeats the number that was captured, and each rank counts its own sends and receives.
    is_numbered = ~kernels["is_replayed"].to_numpy() & (operation != CODES["send/recv"])
    is_receiving = described["operation"].astype("string").str.startswith("recv").to_numpy(np.int64, na_value=0)
    start = kernels["start"].to_numpy()
    rows = pd.DataFrame(
        {
            "device": kernels["device"].to_numpy(),
            "group": take(group, row),
            "first_rank": said("first_rank"),
            "group_size": group_size,
            "peer": said("peer"),
            "is_receiving": take(is_receiving, row) == 1,
            "is_on_host": False,
            "operation": operation,
            "size": size,
            "sequence": np.where(is_numbered, said("sequence"), NONE),
            "asked": asked_at(kernels),
            "end": start + kernels["duration"].to_numpy(),
            "duration": kernels["duration"].to_numpy(),
        }
    )
    return _once_each(_with_groups_of_streams(rows, integers(stated["stream"])), describer)


def asked_at(work: pd.DataFrame) -> Integers:
    """When each piece was launched, or else began. Work from before the recording lies before every step."""
    start = np.where(work["is_carried_over"], np.iinfo(np.int64).min, work["start"])
    return np.where(work["has_launch"], work["launch_start"], start)


def _on_host(tree: RangeTree) -> pd.DataFrame:
    is_collective = is_host_collective(tree)
    at = np.flatnonzero(is_collective & tree.ranges[["start_ns", "duration_ns"]].notna().all(axis="columns"))
    if not len(at):
        return pd.DataFrame()
    ranges = tree.ranges.iloc[at]
    start, duration = integers(ranges["start_ns"]), integers(ranges["duration_ns"])
    operation = operation_codes(ranges["name"])
    return pd.DataFrame(
        {
            **dict.fromkeys(("device", *_GROUP, "peer", "sequence"), NONE),
            "is_receiving": False,
            "is_on_host": True,
            "operation": operation,
            "size": np.where(np.isin(operation, _GATHERING), NONE, _largest_tensors(ranges)),
            "asked": start,
            "end": start + duration,
            "duration": duration,
        }
    )


def _from_ranges(tree: RangeTree, is_naming: Flags) -> tuple[Integers, Integers]:
    """For each range, the operation and size that the names and shapes of its whole call give."""
    at = np.flatnonzero(is_naming)
    call, ranges = tree.outermost(is_naming), tree.ranges.iloc[at]
    operations, sizes = np.full(len(call) + 1, NONE), np.full(len(call) + 1, NONE)
    codes = operation_codes(ranges["name"])
    np.maximum.at(operations, call[at], codes)
    # The shapes of a gather are one rank's share, unless the operator takes the whole result too.
    is_whole = ~np.isin(operations[call[at]], _GATHERING) | matches(ranges["name"], pattern("collectives", "whole"))
    np.maximum.at(sizes, call[at], np.where(is_whole, _largest_tensors(ranges), NONE))
    operations[NONE] = sizes[NONE] = NONE
    return operations[call], sizes[call]


def _from_calls(calls: pd.DataFrame, kernels: pd.DataFrame) -> Integers:
    """The operation of the library call in which each kernel was launched."""
    calls = calls[matches(calls["name"], pattern("collectives", "calls"))].sort_values("start_ns")
    start, launched = integers(calls["start_ns"]), kernels["launch_start"].to_numpy()
    latest = np.searchsorted(start, launched, "right") - 1
    is_inside = kernels["has_launch"].to_numpy() & (launched <= take(start + integers(calls["duration_ns"], 0), latest))
    return np.where(is_inside, take(operation_codes(calls["name"]), latest), NONE)


def _largest_tensors(ranges: pd.DataFrame) -> Integers:
    shapes, dtypes = (ranges[name].cat.codes.to_numpy(np.int64) for name in ("shapes", "dtypes"))
    _, first, which = np.unique(shapes << 32 | dtypes + 1, return_index=True, return_inverse=True)
    inputs = zip(ranges["shapes"].iloc[first], ranges["dtypes"].iloc[first], strict=True)
    return np.array([_largest_tensor(*each) for each in inputs], np.int64)[which]


def _largest_tensor(shapes: str, dtypes: str) -> int:
    try:
        inputs = zip(json.loads(shapes), map(element_type, json.loads(dtypes)), strict=False)
        size = max((prod(map(int, shape)) * element[1] for shape, element in inputs if element), default=NONE)
    except (TypeError, ValueError, AttributeError, OverflowError):
        return NONE
    return size if 0 <= size < _LARGEST_BYTES else NONE


def _with_groups_of_streams(rows: pd.DataFrame, stream: Integers) -> pd.DataFrame:
    """A kernel that was launched before the recording is not described, but its stream may serve only one group."""
    is_known = rows["group"] != NONE
    if is_known.all() or not is_known.any():
        return rows
    by_stream = rows[_GROUP].where(is_known).groupby([rows["device"], stream])
    least = by_stream.transform("min")
    is_told = ~is_known & (least == by_stream.transform("max")).all(axis="columns") & (stream != NONE)
    rows.loc[is_told, _GROUP] = least[is_told].astype(np.int64)
    return rows


def _once_each(rows: pd.DataFrame, describer: Integers) -> pd.DataFrame:
    """One call may take several kernels."""
    call = np.where(describer == NONE, -1 - np.arange(len(rows)), describer)
    if len(np.unique(call)) == len(call):
        return rows
    joining = {**dict.fromkeys(rows.columns, "first"), "end": "max", "duration": "sum"}
    return rows.groupby([call, rows["device"].to_numpy()]).agg(joining).reset_index(drop=True)


def _first_known(*choices: Integers) -> Integers:
    return np.select([choice != NONE for choice in choices], choices, NONE)
