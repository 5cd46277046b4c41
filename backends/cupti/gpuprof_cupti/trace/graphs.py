"""CUDA graphs: when, and on which thread, each replayed node was captured. Every trace has this."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

from gpuprof.plugins import Batch, Error, Item, Loss, Note, Option, Plan
from gpuprof_cupti.collector import Setting
from gpuprof_cupti.feature import Feature

if TYPE_CHECKING:
    from gpuprof_cupti.trace.records import Trace

# Instantiating copies a graph, and so do cloning it and making it a child. Each round doubles the reach.
_ROUNDS = 8


class Graphs(Feature):
    """Gives the `graph_nodes` table, and says which of a graph's work CUPTI cannot see."""

    options = (
        Option(
            "whole_graphs", "One record for each replay of a CUDA graph, and none for its kernels. Costs less.", bool
        ),
    )

    def prepare(self, plan: Plan) -> Plan:
        if plan.options.get("whole_graphs") and (measured := sorted(plan.collect & {"counters", "stalls"})):
            raise Error(f"{' and '.join(measured)} belong to kernels, which --whole-graphs hides. Use one of the two.")
        if plan.options.get("whole_graphs") and not plan.command:
            raise Error(
                "whole_graphs is for `gpuprof run`: CUPTI crashes on a graph that was built before recording began."
            )
        return plan

    def settings(self, plan: Plan) -> Iterator[Setting]:
        yield "whole_graphs", bool(plan.options.get("whole_graphs"))

    def convert(self, trace: Trace) -> Iterator[Item]:
        import numpy as np
        import pyarrow as pa
        import pyarrow.compute as pc

        if trace.replay_count:
            yield Note("Graphs were recorded whole, as asked, so the kernels inside them are not listed.")
        nodes, replayed = trace.rows("cupti.graph_nodes"), trace.replayed_nodes
        if not len(replayed):
            return
        yield from _started_on_the_gpu(trace)
        if not len(nodes):
            return
        # A copy is also announced as a new node. A lookup finds the first row, so copies go first.
        nodes = nodes[np.argsort(nodes["original"] == 0, kind="stable")]
        ids, is_new = pa.array(nodes["node"].copy()), pa.array(nodes["original"] == 0)
        source = pc.if_else(is_new, np.arange(len(nodes), dtype=np.int32), pc.index_in(nodes["original"].copy(), ids))
        for _ in range(_ROUNDS):
            source = source.take(source)
        captured = source.take(pc.index_in(replayed, ids))
        first = nodes[captured.drop_null().to_numpy()]
        columns = {
            "graph_node_id": replayed.filter(captured.is_valid()),
            "thread": first["thread"].astype(np.int64),
            "time_ns": first["time"].astype(np.int64) - trace.spool.origin_ns,
        }
        yield Batch("graph_nodes", columns, trace.process.process)


def _started_on_the_gpu(trace: Trace) -> Iterator[Item]:
    """What CUPTI does with the work that a graph starts by itself."""
    process = trace.process.process
    has_faulted = any("CUDA_ERROR_LAUNCH_FAILED" in entry["message"] for entry in trace.log["loss"])
    if trace.log["device_launchable_graph"]:
        message = "A CUDA graph was made to be launched on the GPU. The kernels of such launches are not recorded."
        yield Loss("not_collected", message, None, process)
    elif has_faulted and not len(trace.rows("cupti.graph_nodes")):
        message = (
            "If a graph that was built before recording began launches others on the GPU, tracing it causes this "
            "fault. Record from the start, with `gpuprof run` and no delay."
        )
        yield Note(message, process)
