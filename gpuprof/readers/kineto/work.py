"""Kernels, copies and fills."""

import re

import pyarrow as pa
import pyarrow.compute as pc

from gpuprof.readers.kineto.clock import spans
from gpuprof.readers.kineto.collectives import amount, message_bytes, words
from gpuprof.readers.kineto.events import Columns
from gpuprof.readers.kineto.links import Links
from gpuprof.readers.values import only_where, per_distinct

_TRIPLE = re.compile(rb"\[\s*(\d{1,10})\s*,\s*(\d{1,10})\s*,\s*(\d{1,10})\s*\]")
# These take the grid in threads, and Kineto writes it down as it was given.
_GRID_IN_THREADS = ("hipExtModuleLaunchKernel", "hipHccModuleLaunchKernel")
_DIRECTION = re.compile(r"\b([HDAP])to([HDAP])\b")
_MEMORY = re.compile(r"\((?:([\w ]+?) -> )?([\w ]+)\)")
_MEMORY_KINDS = ("pageable", "pinned", "device", "array", "managed")


def kernel_rows(kernels: Columns, calls: Columns, links: Links, origin: int) -> Columns:
    launches = links.launches(kernels)
    return {
        "raw_name": kernels["name"],
        **_placement(kernels, links, origin),
        **_geometry(kernels, calls, launches),
        "context": kernels["context"],
        "registers": amount(kernels["registers"]),
        "static_shared_bytes": amount(kernels["shared"]),
        # On ROCm only the launch call has a size, which is the amount that it asked for.
        "dynamic_shared_bytes": only_where(kernels["shared"].is_null(), amount(calls["shared"].take(launches))),
        "collective": words(kernels["collective"]),
        "message_bytes": message_bytes(kernels["elements"], kernels["dtype"]),
        "group_size": amount(kernels["group_size"]),
    }


def transfer_rows(transfers: Columns, kind: str, links: Links, origin: int) -> dict[str, object]:
    names = transfers["name"]
    return {
        "kind": kind,
        "direction": per_distinct(names, _direction, pa.string()),
        "source_memory": per_distinct(names, lambda name: _memory_kind(name, 1), pa.string()),
        "destination_memory": per_distinct(names, lambda name: _memory_kind(name, 2), pa.string()),
        "size_bytes": amount(transfers["size"], 1 << 62),
        **_placement(transfers, links, origin),
    }


def _placement(work: Columns, links: Links, origin: int) -> Columns:
    in_graph = pc.greater(work["graph"], 0)
    return {
        "device": work["device"],
        "stream": pc.coalesce(work["stream"], work["tid"]),
        "correlation_id": work["correlation"],
        "range_id": links.range_ids(work),
        "graph_id": only_where(in_graph, work["graph"]),
        "graph_node_id": only_where(in_graph, work["graph_node"]).view(pa.uint64()),
        **spans(work, origin),
    }


def _geometry(kernels: Columns, calls: Columns, launches: pa.Array) -> Columns:
    """ROCm 6.2 has the grid and block only on the launch call."""
    in_threads = per_distinct(calls["name"], lambda name: name.startswith(_GRID_IN_THREADS), pa.bool_())
    in_threads = in_threads.take(launches).fill_null(False)
    columns: Columns = {}
    for index, axis in enumerate("xyz"):
        grid, block = (
            pc.coalesce(_axis(kernels[name], index), _axis(calls[name], index).take(launches))
            for name in ("grid", "block")
        )
        block = amount(block)
        blocks = pc.divide(pc.add(grid, pc.subtract(block, 1)), block)
        columns |= {f"grid_{axis}": pc.if_else(in_threads, blocks, grid), f"block_{axis}": block}
    return columns


def _axis(triples: pa.Array, index: int) -> pa.Array:
    def extent(fragment: bytes) -> int | None:
        found = _TRIPLE.fullmatch(fragment)
        return (int(found[index + 1]) or None) if found else None

    return per_distinct(triples, extent, pa.int64())


def _direction(name: str) -> str | None:
    found = _DIRECTION.search(name)
    if not found:
        return None
    # An array is device memory.
    return "PtoP" if "P" in found[0] else found[0].replace("A", "D")


def _memory_kind(name: str, side: int) -> str | None:
    """From `Memcpy HtoD (Pageable -> Device)` or `Memset (Device)`."""
    found = _MEMORY.search(name)
    kind = (found[side] or "").lower().removesuffix(" static") if found else None
    return kind if kind in _MEMORY_KINDS else None
