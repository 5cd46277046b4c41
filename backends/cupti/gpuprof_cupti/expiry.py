"""Which of the collector's old records are still needed, under `keep_last`."""

from typing import Any

import numpy as np

from gpuprof.plugins import Expiring, Sweep

Rows = np.ndarray[Any, Any]

_BEGIN, _END = range(2)


def _nvtx(events: Rows, sweep: Sweep) -> Rows:
    begins, ends = (events[events["kind"] == kind] for kind in (_BEGIN, _END))
    end = np.zeros(len(begins), np.uint64)
    _, ended, ending = np.intersect1d(begins["id"], ends["id"], return_indices=True)
    end[ended] = ends["time"][ending]
    begins = begins[sweep.needs(begins["time"], end)]
    return np.concatenate([begins, ends[np.isin(ends["id"], begins["id"])]])


def _blocks(events: Rows, sweep: Sweep) -> Rows:
    return np.asarray(events[sweep.unpaired([events["address"]], events["time"], events["is_free"] == 0)])


def _callers(callers: Rows, sweep: Sweep) -> Rows:
    if not len(blocks := sweep.early("cupti.blocks")):
        return callers
    correlation = callers["correlation"]
    return np.asarray(callers[np.isin(correlation, blocks["correlation"]) | (correlation > blocks["correlation"][-1])])


def _pools(sizes: Rows, sweep: Sweep) -> Rows:
    """Each pool's last size, and the last row that gives its kind."""
    return np.asarray(sizes[sweep.unpaired([sizes["pool"], sizes["kind"]], sizes["time"], np.ones(len(sizes), bool))])


EXPIRING = (
    Expiring("cupti.graph_nodes", ("time",), pins=True),
    Expiring("cupti.kernels", ("start", "end")),
    Expiring("cupti.transfers", ("start", "end")),
    Expiring("cupti.calls", ("start", "end"), is_referred_to=True),
    Expiring("cupti.failed_calls", ("time",), is_referred_to=True),
    Expiring("cupti.telemetry", ("time",)),
    Expiring("cupti.nvtx", ("time",), _nvtx),
    Expiring("cupti.blocks", ("time",), _blocks),
    Expiring("cupti.allocating", (), _callers),
    Expiring("cupti.pools", ("time",), _pools),
)
