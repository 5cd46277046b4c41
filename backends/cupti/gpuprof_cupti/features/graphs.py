"""CUDA graphs: when, and on which thread, each replayed node was captured. Every trace has this."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuprof.plugins import Batch, Item, Note
from gpuprof_cupti.features import Feature

if TYPE_CHECKING:
    from gpuprof_cupti.trace import Trace

# Instantiating copies a graph, and so do cloning it and making it a child. Each round doubles the reach.
_ROUNDS = 8
_UNSEEN = (
    "A replayed graph was built before recording began. If it loops or launches other graphs on the GPU, kernels of "
    "it are missing."
)


class Graphs(Feature):
    def convert(self, trace: Trace) -> Iterator[Item]:
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc

        nodes = trace.rows("cupti.graph_nodes")
        work = [columns["graph_node_id"] for columns in (trace.kernels, trace.transfers) if columns]
        if not work:
            return
        replayed = pa.concat_arrays(work).drop_null().unique()
        if not len(nodes):
            if len(replayed):
                yield Note(_UNSEEN, trace.process.process)
            return
        # A copy is also announced as a new node. A lookup finds the first row, so copies go first.
        nodes = nodes[np.argsort(nodes["original"] == 0, kind="stable")]
        ids, is_new = pa.array(nodes["node"].copy()), pa.array(nodes["original"] == 0)
        source = pc.if_else(is_new, np.arange(len(nodes), dtype=np.int32), pc.index_in(nodes["original"].copy(), ids))
        for _ in range(_ROUNDS):
            source = source.take(source)
        captured = source.take(pc.index_in(replayed, ids))
        if captured.null_count:
            yield Note(_UNSEEN, trace.process.process)
        first = nodes[captured.drop_null().to_numpy()]
        columns = {
            "graph_node_id": replayed.filter(captured.is_valid()),
            "thread": first["thread"].astype(np.int64),
            "time_ns": first["time"].astype(np.int64) - trace.spool.origin_ns,
        }
        yield Batch("graph_nodes", columns, trace.process.process)


FEATURE = Graphs()
