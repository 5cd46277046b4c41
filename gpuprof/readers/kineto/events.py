"""Kineto's events, sorted by what they record and turned into columns as they stream past."""

import functools
from collections import Counter, defaultdict

import msgspec
import pyarrow as pa
from msgspec import Raw

from gpuprof.readers.kineto.columns import Column
from gpuprof.readers.kineto.decoding import Event, EventDecoder
from gpuprof.readers.values import ABSENT, integer


class _Measurement(msgspec.Struct):
    """Any event at all, since the first decoding checked only those that it keeps."""

    ph: object = None
    cat: object = None
    args: Raw = Raw(b"{}")


MODULE_PREFIX = "nn.Module: "

_GROUPS = {
    "kernels": ("kernel", "Kernel"),
    "copies": ("gpu_memcpy", "Memcpy"),
    "fills": ("gpu_memset", "Memset"),
    "calls": ("cuda_runtime", "cuda_driver", "Runtime", "xpu_runtime", "xpu_driver", "privateuse1_runtime"),
    "ops": ("cpu_op", "Operator"),
    "annotations": ("user_annotation",),
    "modules": ("python_function",),
    "measured": ("cuda_profiler_range",),
}
_GROUP_OF = {category: group for group, categories in _GROUPS.items() for category in categories}
# Arrows, the profiler's own spans, and copies on the GPU's tracks of what the host's tracks hold.
_NOT_WORK = frozenset(
    ("ac2g", "async", "async_cpu_to_gpu", "async_gpu", "fwdbwd", "forward_backward", "Trace", "overhead")
) | {"gpu_user_annotation", "cuda_sync", "cuda_event", "external_correlation"}

_SPAN = ("name", "tid", "ts", "dur")
_LINKED = (*_SPAN, "correlation", "external_id", "external_id_2021")
_WORK = (*_LINKED, "device", "stream", "graph", "graph_node")
_GEOMETRY = ("grid", "block", "shared")
_RANGE = (*_SPAN, "external_id", "sequence", "forward_thread", "shapes", "shapes_2021", "dtypes", "scalars")
_COLLECTIVE = (
    *("collective", "dtype", "elements", "output_elements", "group_size"),
    *("process_group", "group_ranks", "group_sequence", "sender", "receiver"),
)
_COLUMNS = {
    "kernels": (*_WORK, *_GEOMETRY, "context", "registers", "collective", "dtype", "elements", "group_size"),
    "described_kernels": (*_COLLECTIVE, "correlation"),
    "described_ops": _COLLECTIVE,
    "copies": (*_WORK, "size"),
    "fills": (*_WORK, "size"),
    "calls": (*_LINKED, *_GEOMETRY),
    "ops": _RANGE,
    "annotations": _RANGE,
    "modules": _SPAN,
    "measured": _SPAN,
    "marks": ("name", "tid", "ts"),
    "memory": ("ts", "tid", "change", "address", "memory_device", "memory_type", "total_allocated", "total_reserved"),
}
_PID = dict.fromkeys(("ops", "annotations", "calls"), ("pid",))
_DESCRIBED = dict.fromkeys(("ops", "kernels"), _COLLECTIVE)
_WAITING_BYTES = 8 << 20

Columns = dict[str, pa.Array]


def decode_events(array: bytes) -> list[Event]:
    """Every field that is looked for slows all events, so those of collectives are only where there are some."""
    return _decoder(b'"Collective name"' in array)(array)


@functools.cache
def _decoder(with_collectives: bool) -> EventDecoder:
    described = _DESCRIBED if with_collectives else {}
    return EventDecoder(
        {
            category: ("ph", *_COLUMNS[group], *_PID.get(group, ()), *described.get(group, ()))
            for category, group in _GROUP_OF.items()
        }
        | {"cpu_instant_event": ("ph", *_COLUMNS["marks"], *_COLUMNS["memory"])}
        # Asking for any argument refuses an event whose counters are not in an object.
        | {"cuda_profiler_range": ("ph", *_COLUMNS["measured"], "device")}
        | dict.fromkeys(_NOT_WORK, ())
    )


class Events:
    def __init__(self) -> None:
        self.pid: int | None = None
        self.counters: list[dict[str, Raw]] = []
        """The arguments of each `measured` event."""
        self.unknown: Counter[str | None] = Counter()
        self.has_2021_operators = False
        self.described_ops: list[int] = []
        """The row among `ops` of each of the `described_ops`, which are those that describe a collective."""
        self._op_count = self._waiting_bytes = 0
        self._groups = {group: {name: Column(name) for name in names} for group, names in _COLUMNS.items()}

    def add(self, events: list[Event], text: bytes) -> None:
        categories: dict[str | None, list[Event]] = defaultdict(list)
        for event in events:
            categories[event.cat].append(event)
        for category, members in categories.items():
            if category not in _NOT_WORK:
                self._add_category(category, members)
        if "cuda_profiler_range" in categories:
            self._add_counters(text)
        self._waiting_bytes += len(text)
        if self._waiting_bytes >= _WAITING_BYTES:
            self._waiting_bytes = 0
            for columns in self._groups.values():
                for column in columns.values():
                    column.flush()

    def finish(self) -> dict[str, Columns]:
        """The columns of each group of events."""
        return {
            group: {name: column.finish() for name, column in columns.items()}
            for group, columns in self._groups.items()
        }

    def _add_category(self, category: str | None, events: list[Event]) -> None:
        group = _GROUP_OF.get(category or "")
        if group == "modules":
            events = [event for event in events if MODULE_PREFIX in event.name and event.name.startswith(MODULE_PREFIX)]
        if not events:
            return
        spans = [event for event in events if event.ph == "X"]
        if len(spans) < len(events):
            instants = [event for event in events if event.ph in ("i", "I")]
            memory = [event for event in instants if event.name == "[memory]"]
            if group is None:
                self._append("memory", memory)
            # Other instants with no category are the profiler's own.
            if category and len(memory) < len(instants):
                self._append("marks", [event for event in instants if event.name != "[memory]"])
        if spans and group is None:
            self.unknown[category] += len(spans)
        elif spans and group:
            self._append(group, spans)
            if group in _DESCRIBED and hasattr(spans[0].args, "process_group"):
                self._add_collectives(group, spans)
            self._op_count += len(spans) if group == "ops" else 0
            self.has_2021_operators |= category == "Operator"
            if self.pid is None and group in _PID:
                self.pid = integer(bytes(spans[0].pid).strip(b'"').decode(errors="replace"))

    def _add_collectives(self, group: str, spans: list[Event]) -> None:
        rows = [row for row, event in enumerate(spans) if event.args.collective is not ABSENT]
        self._append(f"described_{group}", [spans[row] for row in rows])
        if group == "ops":
            self.described_ops += [self._op_count + row for row in rows]

    def _add_counters(self, text: bytes) -> None:
        """Counters are arguments under their own names, which the first decoding passed over."""
        for event in msgspec.json.decode(text.decode(errors="replace"), type=list[_Measurement]):
            if event.cat == "cuda_profiler_range" and event.ph == "X":
                arguments = msgspec.json.decode(event.args, type=dict[str, Raw])
                self.counters.append({name: value.copy() for name, value in arguments.items()})

    def _append(self, group: str, events: list[Event]) -> None:
        if events:
            for column in self._groups[group].values():
                column.add(events)
