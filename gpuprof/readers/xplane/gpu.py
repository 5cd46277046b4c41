"""The GPUs' streams: kernels, copies and fills, each under its XLA operation and module."""

import re
from collections import Counter
from functools import lru_cache
from typing import Any

from gpuprof.readers.scopes import Scopes, attributes
from gpuprof.readers.targets import target_of
from gpuprof.readers.values import count, integer
from gpuprof.readers.xplane.host import Host, span
from gpuprof.readers.xplane.planes import Event, Plane, text

_STREAM = re.compile(r"Stream #(\d{1,18})")
_DETAIL = re.compile(r"\b(\w+):(\S+)")
_DIRECTION = re.compile(r"([HDP])(?:2|to)([HDP])")
_MEMORY_KINDS = ("pageable", "pinned", "device", "array", "managed")
_RESOURCES = {
    "regs": "registers",
    "static_shared": "static_shared_bytes",
    "group_mem": "static_shared_bytes",
    "dynamic_shared": "dynamic_shared_bytes",
    "private_mem": "local_bytes",
}


class Gpus:
    def __init__(self, scopes: Scopes, host: Host) -> None:
        self.devices: list[dict[str, Any]] = []
        self.kernels: list[dict[str, Any]] = []
        self.transfers: list[dict[str, Any]] = []
        self.unknown: Counter[str] = Counter()
        self._scopes, self._host = scopes, host
        self._run: tuple[tuple[int | None, str], int, set[str]] | None = None

    def add(self, plane: Plane, device: int, origin_ns: int) -> None:
        self.devices.append({"device": device, **_description(plane.stats)})
        for line in plane.lines:
            # The other lines, such as "XLA Ops", show the same work again.
            if stream := _STREAM.match(text(line.name)):
                self._run = None
                for event in plane.events(line, origin_ns):
                    self._add(event, {"device": device, "stream": int(stream[1])})

    def _add(self, event: Event, place: dict[str, int]) -> None:
        stats = event.stats
        own: dict[str, Any]
        if "kernel_details" in stats:
            rows, own = self.kernels, {"raw_name": event.name, **_geometry(str(stats["kernel_details"]))}
        elif "memcpy_details" in stats or event.name.startswith("Memcpy"):
            rows, own = self.transfers, _copy(event.name, _details(stats.get("memcpy_details")))
        elif "memset_details" in stats or event.name.startswith("Memset"):
            rows, own = self.transfers, _fill(_details(stats.get("memset_details")))
        else:
            self.unknown[event.name.partition(":")[0]] += 1
            return
        correlation_id = count(stats.get("correlation_id"))
        links = {
            "correlation_id": correlation_id,
            "range_id": self._operation(event, self._host.range_at_launch(correlation_id)),
            "graph_id": integer(stats.get("cuda_graph_id")) or None,
        }
        rows.append(own | place | links | span(event))

    def _operation(self, event: Event, parent: int | None) -> int | None:
        if module := event.stats.get("hlo_module"):
            parent = self._scopes.shared(str(module), parent, category="module")
        source = str(event.stats.get("tf_op") or "").removeprefix("XlaModule:").rstrip(":")
        if not (name := str(event.stats.get("hlo_op") or source)):
            return parent
        # An operation may launch several kernels. One that comes again begins its next run.
        if not self._run or self._run[0] != (parent, name) or event.name in self._run[2]:
            origin = attributes({"source": source} if source not in ("", name) else {})
            self._run = ((parent, name), self._scopes.add(name, parent, "op", attributes=origin), set())
        self._run[2].add(event.name)
        return self._run[1]


def _description(stats: dict[str, Any]) -> dict[str, object]:
    vendor = str(stats.get("device_vendor") or "").lower() or None
    return {
        "vendor": vendor,
        "name": str(stats.get("gpu_device_name") or "") or None,
        "target": target_of(vendor, count(stats.get("compute_cap_major")), count(stats.get("compute_cap_minor", 0))),
        "compute_units": count(stats.get("core_count")),
        "memory_bytes": count(stats.get("memory_size")),
        "clock_mhz": (count(stats.get("clock_rate")) or 0) // 1000 or None,
    }


def _details(stat: object) -> dict[str, str]:
    return dict(_DETAIL.findall(str(stat)))


@lru_cache(maxsize=4096)
def _geometry(stat: str) -> dict[str, int | None]:
    details = _details(stat)
    columns = {column: count(details[key]) for key, column in _RESOURCES.items() if key in details}
    for name in ("grid", "block"):
        extents = zip("xyz", details.get(name, "").split(","), strict=False)
        columns |= {f"{name}_{axis}": count(extent) or None for axis, extent in extents}
    return columns


def _copy(name: str, details: dict[str, str]) -> dict[str, object]:
    ends = _DIRECTION.search(name)
    return {
        "kind": "copy",
        "direction": ends and ("PtoP" if "P" in ends[0] else f"{ends[1]}to{ends[2]}"),
        # ROCm writes 0 for a size that it does not know.
        "size_bytes": count(details.get("size", details.get("num_bytes"))) or None,
        "source_memory": _memory_kind(details.get("kind_src")),
        "destination_memory": _memory_kind(details.get("kind_dst")),
    }


def _fill(details: dict[str, str]) -> dict[str, object]:
    size = count(details.get("num_bytes")) or None
    return {"kind": "fill", "size_bytes": size, "destination_memory": _memory_kind(details.get("kind"))}


def _memory_kind(name: str | None) -> str | None:
    kind = (name or "").lower().removesuffix("_static")
    return kind if kind in _MEMORY_KINDS else None
