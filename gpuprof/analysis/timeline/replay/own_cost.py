"""What recording added to some steps, as a change that takes it out again."""

import numpy as np
import pandas as pd

from gpuprof.analysis.timeline.replay.graph import Change, Floats, Graph, Spared
from gpuprof.store.arrays import NONE, Integers, integers

# Colder caches or a slower host make a call longer than the calibration's, and its recording dearer.
_LENGTH_FACTORS = 0.6, 3
# The calibration launches back to back. Recording also slows the other calls that a framework makes before a launch,
# and evicts its code. In PyTorch's eager loops that is this share of the time before a launch, up to this far back.
_GAP_SHARE, _MAX_GAP_NS = 0.11, 100_000
# What observing an operator costs in the same loops, against an untraced launch. Both follow the host's speed.
_OPERATOR_SHARE = 0.27
# What torch.profiler adds to a launch, to an operator with its shapes, and to each Python call or return.
_TORCH_LAUNCH_NS, _TORCH_OPERATOR_NS, _TORCH_PYTHON_NS = 3_000, 2_000, 300


def own_cost(graph: Graph) -> Change | None:
    """None unless the profile holds a calibration."""
    costs = graph.line.launches.part.frame("profiler_costs").dropna().sort_values("length_ns")
    of = {kind: own[["length_ns", "cost_ns"]].astype(float) for kind, own in costs.groupby("kind", observed=True)}
    if len(of) < 4:
        return None
    work = graph.work
    node_ns, kernel_ns = (np.interp(work["duration"], *of[kind].T.to_numpy()) for kind in ("node", "kernel"))
    start, end, nodes = _launch_calls(graph)
    lengths, is_plain = end - start, nodes == 0
    replaying = nodes * _costs(of["node launch"], lengths / np.maximum(nodes, 1))
    on_host = np.minimum(np.where(is_plain, _costs(of["launch"], lengths), replaying), lengths)
    usual_ns, cost_ns = of["launch"].iloc[0]
    launch_ns = np.median((lengths - on_host)[is_plain]) if is_plain.any() else max(usual_ns - cost_ns, 0)
    operators = _at(graph, _operator_starts(graph), _OPERATOR_SHARE * launch_ns)
    resumed = np.sort(np.concatenate([start[:1], end, graph.line.host.waits["end"].to_numpy()]))
    since = np.maximum(resumed[np.searchsorted(resumed, start, "right") - 1], start - _MAX_GAP_NS)
    gaps = np.maximum(start - since - (operators.until(start) - operators.until(since)), 0)
    return Change(
        shorter_ns=np.where(work["is_replayed"], node_ns, kernel_ns) * (work["kernel"] != NONE).to_numpy(),
        spared=(Spared(start, end, on_host), Spared(since, start, _GAP_SHARE * gaps * is_plain), operators),
    )


def torch_profilers_cost(graph: Graph) -> Change:
    """Roughly: its trace holds no calibration."""
    frames = graph.line.launches.part.frame("stack_samples", ["start_ns"])["start_ns"].dropna()
    times = (_launch_calls(graph)[0], _operator_starts(graph), integers(frames))
    costs = (_TORCH_LAUNCH_NS, _TORCH_OPERATOR_NS, _TORCH_PYTHON_NS)
    return Change(spared=tuple(_at(graph, *each) for each in zip(times, costs, strict=True)))


def _launch_calls(graph: Graph) -> list[Integers]:
    """Their starts and ends, and how many nodes each replays."""
    calls = graph.work[graph.work["has_launch"]].groupby(["launch_start", "launch_end"], as_index=False)
    return list(calls["is_replayed"].sum().to_numpy(np.int64).T)


def _costs(calibrated: pd.DataFrame, lengths: np.ndarray) -> Floats:
    """Of these calls. It grows with a call's length, unless that is so great that the call must have waited."""
    usual_ns, cost_ns = calibrated.iloc[0]
    return np.asarray(cost_ns * np.clip(lengths / max(usual_ns, 1), *_LENGTH_FACTORS))


def _operator_starts(graph: Graph) -> Integers:
    tree = graph.line.launches.tree
    return integers(tree.ranges["start_ns"][tree.is_kind("op")].dropna())


def _at(graph: Graph, times: Integers, cost_ns: float) -> Spared:
    times = np.sort(times[graph.launched.index_of(times) != NONE])
    return Spared(times, times + 1, np.full(len(times), float(cost_ns)))
