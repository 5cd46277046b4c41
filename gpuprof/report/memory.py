"""Memory as tables: by range, by place, and the blocks that were alive at the peak and at exit."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gpuprof.analysis.attribution import Flags
from gpuprof.analysis.listed import Listed, merge_listed
from gpuprof.analysis.memory import BEFORE, EARLIER, NEVER, NO_RANGE, Place, Usage, by_origin, places_in
from gpuprof.analysis.reduction import Process, Reduction, folded
from gpuprof.errors import Error
from gpuprof.report.view import Field, TableView
from gpuprof.store.recording import Recording

ALL = "all"

_WHERE = Field("where", "Place")
_ORIGIN_FIELDS = (
    _WHERE,
    Field("allocations", "Allocations", "count"),
    Field("allocated_bytes", "Allocated", "bytes"),
    Field("frees", "Frees", "count", optional=True),
    Field("freed_bytes", "Freed", "bytes", optional=True),
    Field("alive_at_peak_bytes", "Alive at peak", "bytes"),
    Field("alive_at_exit_bytes", "Alive at exit", "bytes"),
)
_PLACE_FIELDS = (
    _WHERE,
    Field("allocator", "Allocator"),
    Field("allocations", "Allocations", "count", optional=True),
    Field("peak_allocated_bytes", "Peak allocated", "bytes"),
    Field("peak_reserved_bytes", "Peak reserved", "bytes"),
    Field("current_allocated_bytes", "Allocated at exit", "bytes"),
    Field("current_reserved_bytes", "Reserved at exit", "bytes"),
    Field("peak_ns", "Peak at", "duration", optional=True),
)
_BLOCK_FIELDS = (
    _WHERE,
    Field("size_bytes", "Size", "bytes"),
    Field("allocator", "Allocator", optional=True),
    Field("allocated_ns", "Allocated at", "duration", optional=True),
    Field("range", "Allocated in"),
    Field("operator", "By operator", optional=True),
    Field("freed_range", "Freed in", optional=True),
)


@dataclass(frozen=True, eq=False)
class _Memory:
    """What the tables need of some processes. Each frame has process, place and device in front."""

    levels: list[pd.DataFrame]
    origins: Listed[tuple[pd.DataFrame, pd.DataFrame]]
    """By range, and by operator."""
    blocks: Listed[tuple[pd.DataFrame, pd.DataFrame]]
    """Alive at the peak, and at exit."""
    traits: frozenset[str]


def _digest(process: Process) -> _Memory:
    if not (found := places_in(process)):
        return _Memory([], Listed(), Listed(), frozenset())
    totals = [place.total for place in found]
    ranges, operators = (_stacked((each, by_origin(each, by)) for each in totals) for by in ("range", "operator"))
    at_peak = _stacked((usage, _blocks(usage, usage.is_alive_at_peak)) for usage in totals)
    at_exit = _stacked((usage, _blocks(usage, usage.is_alive_at_exit)) for usage in totals)
    thread = process.part.table("allocations", ["thread"])["thread"]
    traits = {
        "operators": any((~usage.blocks["operator"].isin([NO_RANGE, EARLIER])).any() for usage in totals),
        "threads": thread.null_count < len(thread),
        "pools in pools": any(len(place.allocators) > 1 for place in found),
        "host": any(usage.place == "host" for usage in totals),
        "unknown reserves": any(usage.reserves is None for usage in totals),
    }
    return _Memory(
        [_stacked((usage, _levels(usage)) for place in found for usage in _listed(place))],
        Listed.of((ranges, operators), len(ranges) + len(operators)),
        Listed.of((at_peak, at_exit), len(at_peak) + len(at_exit)),
        frozenset(name for name, holds in traits.items() if holds),
    )


def _merge(pieces: Sequence[_Memory]) -> _Memory:
    levels = [each for piece in pieces for each in piece.levels]
    return _Memory(
        levels and [pd.concat(levels, ignore_index=True)],
        merge_listed([piece.origins for piece in pieces]),
        merge_listed([piece.blocks for piece in pieces]),
        frozenset().union(*(piece.traits for piece in pieces)),
    )


_MEMORY = Reduction(_digest, _merge, table="allocations")
NEEDS = (_MEMORY,)


def has_memory(recording: Recording) -> bool:
    return "allocations" in recording.table_names and bool(folded(recording, _MEMORY).levels)


def memory_tables(recording: Recording) -> list[TableView]:
    if not has_memory(recording):
        raise Error(
            "this profile has no allocations. Record them with `gpuprof run --collect memory`, "
            "or with profile_memory=True in torch.profiler."
        )
    found = folded(recording, _MEMORY)
    has_operators = "operators" in found.traits
    block_fields = [field for field in _BLOCK_FIELDS if has_operators or field.key != "operator"]
    ranges, operators = (_named(frames, found) for frames in zip(*found.origins.items, strict=True))
    at_peak, at_exit = (_named(frames, found) for frames in zip(*found.blocks.items, strict=True))
    by_range = (*_ORIGIN_FIELDS, Field("range", "Range"))
    tables = [
        TableView("ranges", "Memory by range", ranges, by_range, " ".join(_range_caveats(recording, found))),
        level_table(recording),
        TableView("alive_at_peak", "Alive at the peak", at_peak, block_fields, found.blocks.omission),
        TableView("alive_at_exit", "Alive at exit", at_exit, block_fields[:-1], found.blocks.omission),
    ]
    if has_operators:
        operators["operator"] = operators["operator"].replace(NO_RANGE, "(no operator)")
        by_operator = (*_ORIGIN_FIELDS, Field("operator", "Operator"))
        tables.insert(2, TableView("operators", "Memory by operator", operators, by_operator, found.origins.omission))
    return tables


def level_table(recording: Recording) -> TableView:
    found = folded(recording, _MEMORY)
    caveats = " ".join(_place_caveats(recording, found))
    return TableView("places", "Memory by place", _named(found.levels, found), _PLACE_FIELDS, caveats)


def place_name(usage: Usage, with_process: bool = False) -> str:
    name = usage.place if usage.device is None else f"{usage.place} {usage.device}"
    return f"{usage.process} {name}" if with_process else name


def _named(frames: Sequence[pd.DataFrame], found: _Memory) -> pd.DataFrame:
    rows = pd.concat(frames, ignore_index=True)
    return rows if found.origins.processes == 1 else rows.assign(where=rows["process"] + " " + rows["where"])


def _listed(place: Place) -> list[Usage]:
    return [place.total, *place.allocators] if len(place.allocators) > 1 else place.allocators


def _stacked(pieces: Iterable[tuple[Usage, pd.DataFrame]]) -> pd.DataFrame:
    frames = []
    for usage, frame in pieces:
        where = {"process": usage.process, "place": usage.place, "device": usage.device}
        named = frame.assign(**where, where=place_name(usage)).astype({"device": "Int64"})
        frames.append(named[[*where, *frame.columns, "where"]])
    return pd.concat(frames, ignore_index=True)


def _levels(usage: Usage) -> pd.DataFrame:
    allocated, reserved = usage.allocated, usage.reserved
    figures = {
        "allocations": int((usage.blocks["begin"] != BEFORE).sum()),
        "frees": int((~usage.is_alive_at_exit).sum()),
        "peak_allocated_bytes": allocated.peak,
        "peak_reserved_bytes": reserved and reserved.peak,
        "current_allocated_bytes": allocated.last,
        "current_reserved_bytes": reserved and reserved.last,
        "peak_ns": None if allocated.peak_time == BEFORE else allocated.peak_time,
    }
    columns = {name: pd.array([value], "Int64") for name, value in figures.items()}
    return pd.DataFrame({"allocator": usage.allocator or ALL, **columns})


def _blocks(usage: Usage, chosen: Flags) -> pd.DataFrame:
    blocks = usage.blocks[chosen].sort_values("size", ascending=False, kind="stable")
    address, begin, end = (blocks[name].to_numpy() for name in ("address", "begin", "end"))
    texts = {name: blocks[name].to_numpy(object) for name in ("allocator", "range", "operator", "freed_range")}
    return pd.DataFrame(
        {
            "size_bytes": blocks["size"].to_numpy(),
            "address": pd.arrays.IntegerArray(address, address == 0),
            "allocated_ns": pd.arrays.IntegerArray(begin, begin == BEFORE),
            "freed_ns": pd.arrays.IntegerArray(end, end == NEVER),
            **texts,
            "operator": np.where(np.isin(texts["operator"], [NO_RANGE, EARLIER]), None, texts["operator"]),
            "freed_range": np.where(end == NEVER, None, texts["freed_range"]),
        }
    )


def _range_caveats(recording: Recording, found: _Memory) -> Iterator[str]:
    yield "A free counts in the range where it happened; bytes alive count in the range that allocated them."
    if "threads" not in found.traits and "ranges" in recording.table_names:
        yield "This source does not say which thread allocated, so blocks are tied to ranges by their times alone."
    if found.origins.omission:
        yield found.origins.omission


def _place_caveats(recording: Recording, found: _Memory) -> Iterator[str]:
    if "memory" not in recording.info.collect:
        yield "Memory that was allocated before this trace began, and never freed in it, may be missing."
    if "pools in pools" in found.traits:
        yield f'In "{ALL}", memory that one allocator took from another counts once.'
    if "host" in found.traits:
        yield "Host memory is only what frameworks report, not the whole process's."
    if "unknown reserves" in found.traits:
        yield "Reserved bytes are unknown where a pool does not report them."
