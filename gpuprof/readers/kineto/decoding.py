"""From JSON text to events, with only the fields that are read."""

import functools
import operator
from collections.abc import Collection, Mapping
from typing import Any

import msgspec
from msgspec import Raw, field

from gpuprof.readers.values import ABSENT


class Arguments(msgspec.Struct, gc=False, frozen=True):
    """The arguments that are read, from every category. One key has different types in different ones."""

    external_id: Any = field(default=None, name="External id")
    sequence: Any = field(default=None, name="Sequence number")
    forward_thread: Any = field(default=None, name="Fwd thread id")
    scalars: Raw = field(default=ABSENT, name="Concrete Inputs")
    dtypes: Raw = field(default=ABSENT, name="Input type")
    shapes: Raw = field(default=ABSENT, name="Input Dims")
    change: Any = field(default=None, name="Bytes")
    address: Any = field(default=None, name="Addr")
    total_allocated: Any = field(default=None, name="Total Allocated")
    total_reserved: Any = field(default=None, name="Total Reserved")
    memory_device: Any = field(default=None, name="Device Id")
    memory_type: Any = field(default=None, name="Device Type")
    device: Any = None
    context: Any = None
    stream: Any = None
    correlation: Any = None
    registers: Any = field(default=None, name="registers per thread")
    shared: Any = field(default=None, name="shared memory")
    grid: Raw = ABSENT
    block: Raw = ABSENT
    size: Any = field(default=None, name="bytes")
    graph: Any = field(default=None, name="graph id")
    graph_node: Any = field(default=None, name="graph node id")
    collective: Raw = field(default=ABSENT, name="Collective name")
    elements: Any = field(default=None, name="In msg nelems")
    group_size: Any = field(default=None, name="Group size")
    dtype: Raw = ABSENT
    output_elements: Any = field(default=None, name="Out msg nelems")
    process_group: Raw = field(default=ABSENT, name="Process Group Name")
    group_ranks: Raw = field(default=ABSENT, name="Process Group Ranks")
    group_sequence: Any = field(default=None, name="Seq")
    sender: Any = field(default=None, name="Src Rank")
    receiver: Any = field(default=None, name="Dst Rank")
    external_id_2021: Any = field(default=None, name="external id")
    shapes_2021: Raw = field(default=ABSENT, name="Input dims")


class Event(msgspec.Struct, gc=False):
    ph: str = ""
    cat: str | None = None
    name: str = ""
    pid: Raw = ABSENT
    tid: Any = None
    ts: Raw = ABSENT
    dur: Raw = ABSENT
    args: Arguments = Arguments()


class EventDecoder:
    """Decodes a JSON array of events.

    Where every event is of a known category, each becomes a slimmer stand-in for `Event` that has only what
    its category is read for. That saves a fifth of a large trace's decoding.
    """

    def __init__(self, fields_by_category: Mapping[str, Collection[str]]) -> None:
        kinds = [_slim_event(category, names) for category, names in fields_by_category.items()]
        known: Any = functools.reduce(operator.or_, kinds)
        self._slim = msgspec.json.Decoder(list[known])
        self._general = msgspec.json.Decoder(list[Event])

    def __call__(self, array: bytes) -> list[Event]:
        try:
            return self._slim.decode(array)
        except msgspec.ValidationError:
            return self._general.decode(array)


def _slim_event(category: str, names: Collection[str]) -> type:
    fields = _fields(Event, names)
    if wanted := _fields(Arguments, names):
        arguments = msgspec.defstruct("Arguments", wanted, gc=False, frozen=True)
        fields.append(("args", arguments, arguments()))
    return msgspec.defstruct("Event", fields, tag_field="cat", tag=category, namespace={"cat": category}, gc=False)


def _fields(struct: type[msgspec.Struct], names: Collection[str]) -> list[Any]:
    return [
        (each.name, each.type, field(default=each.default, name=each.encode_name))
        for each in msgspec.structs.fields(struct)
        if each.name in names
    ]
