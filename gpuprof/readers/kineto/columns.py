"""Columns that grow as decoded events stream past."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa

from gpuprof.readers.values import fragments, integers, joined, nanoseconds, texts, track_ids

# Each column's conversion, and how its values leave the events: a comprehension is twice as fast as attrgetter.
_SOURCES: dict[str, tuple[Callable[[Any], pa.Array], Callable[[list[Any]], list[Any]]]] = {
    "name": (texts, lambda events: [event.name for event in events]),
    "tid": (track_ids, lambda events: [event.tid for event in events]),
    "ts": (nanoseconds, lambda events: [event.ts for event in events]),
    "dur": (nanoseconds, lambda events: [event.dur for event in events]),
    "external_id": (integers, lambda events: [event.args.external_id for event in events]),
    "external_id_2021": (integers, lambda events: [event.args.external_id_2021 for event in events]),
    "correlation": (integers, lambda events: [event.args.correlation for event in events]),
    "sequence": (integers, lambda events: [event.args.sequence for event in events]),
    "forward_thread": (integers, lambda events: [event.args.forward_thread for event in events]),
    "shapes": (fragments, lambda events: [event.args.shapes for event in events]),
    "shapes_2021": (fragments, lambda events: [event.args.shapes_2021 for event in events]),
    "dtypes": (fragments, lambda events: [event.args.dtypes for event in events]),
    "scalars": (fragments, lambda events: [event.args.scalars for event in events]),
    "device": (integers, lambda events: [event.args.device for event in events]),
    "context": (integers, lambda events: [event.args.context for event in events]),
    "stream": (integers, lambda events: [event.args.stream for event in events]),
    "graph": (integers, lambda events: [event.args.graph for event in events]),
    "graph_node": (integers, lambda events: [event.args.graph_node for event in events]),
    "grid": (fragments, lambda events: [event.args.grid for event in events]),
    "block": (fragments, lambda events: [event.args.block for event in events]),
    "shared": (integers, lambda events: [event.args.shared for event in events]),
    "registers": (integers, lambda events: [event.args.registers for event in events]),
    "collective": (fragments, lambda events: [event.args.collective for event in events]),
    "dtype": (fragments, lambda events: [event.args.dtype for event in events]),
    "elements": (integers, lambda events: [event.args.elements for event in events]),
    "group_size": (integers, lambda events: [event.args.group_size for event in events]),
    "output_elements": (integers, lambda events: [event.args.output_elements for event in events]),
    "process_group": (fragments, lambda events: [event.args.process_group for event in events]),
    "group_ranks": (fragments, lambda events: [event.args.group_ranks for event in events]),
    "group_sequence": (integers, lambda events: [event.args.group_sequence for event in events]),
    "sender": (integers, lambda events: [event.args.sender for event in events]),
    "receiver": (integers, lambda events: [event.args.receiver for event in events]),
    "size": (integers, lambda events: [event.args.size for event in events]),
    "change": (integers, lambda events: [event.args.change for event in events]),
    "address": (integers, lambda events: [event.args.address for event in events]),
    "total_allocated": (integers, lambda events: [event.args.total_allocated for event in events]),
    "total_reserved": (integers, lambda events: [event.args.total_reserved for event in events]),
    "memory_device": (integers, lambda events: [event.args.memory_device for event in events]),
    "memory_type": (integers, lambda events: [event.args.memory_type for event in events]),
}


class Column:
    """Values leave their events while those are in the CPU's cache, then wait until a conversion is worthwhile."""

    def __init__(self, name: str) -> None:
        self._convert, self._values_of = _SOURCES[name]
        self._is_undecoded = self._convert in (fragments, nanoseconds)
        self._waiting: list[Any] = []
        self._pieces = [self._converted()]

    def add(self, events: list[Any]) -> None:
        if self._is_undecoded:
            self._waiting.append(joined(self._values_of(events)))
        else:
            self._waiting += self._values_of(events)

    def flush(self) -> None:
        if self._waiting:
            self._pieces.append(self._converted())
            self._waiting.clear()

    def finish(self) -> pa.Array:
        self.flush()
        pieces, self._pieces = self._pieces, []
        return pa.chunked_array(pieces).unify_dictionaries().combine_chunks()

    def _converted(self) -> pa.Array:
        return self._convert(b"".join(self._waiting) if self._is_undecoded else self._waiting)
