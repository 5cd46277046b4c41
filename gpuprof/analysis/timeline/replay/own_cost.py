"""What recording added to some steps, as a change that takes it out again."""

import numpy as np
import pandas as pd

from gpuprof.analysis.timeline.replay.graph import Change, Floats, Graph, Spared
from gpuprof.store.arrays import NONE, Integers, integers

# Colder caches or a slower host make a call longer than the calibration's, and its recording dearer.
_LENGTH_FACTORS = 0.6, 3
# The calibration launches back to back. Recording also slows the other calls that a framework makes before a launch,
# and evicts its code. That costs a multiple of the launch's own cost, which grows with the time since the last launch.
# The multiples are fitted to PyTorch's eager loops.
_GAPS_NS, _GAP_FACTORS = (1_500, 12_000, 40_000), (0, 1.2, 3.2)
# What observing an operator costs, against recording a launch, in the same loops.
_OPERATOR_SHARE = 0.9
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
    launching = _costs(of["launch"], lengths)
    on_host = np.minimum(np.where(is_plain, launching, replaying), lengths)
    launch_ns = np.median(on_host[is_plain]) if is_plain.any() else of["launch"]["cost_ns"].iloc[0]
    operators = _at(graph, _operator_starts(graph), _OPERATOR_SHARE * launch_ns)
    resumed = np.sort(np.concatenate([start[:1], end, graph.line.host.waits["end"].to_numpy()]))
    since = np.maximum(resumed[np.searchsorted(resumed, start, "right") - 1], start - _GAPS_NS[-1])
    gaps = np.maximum(start - since - (operators.until(start) - operators.until(since)), 0)
    before = np.minimum(launching * np.interp(gaps, _GAPS_NS, _GAP_FACTORS), gaps / 2) * is_plain
    return Change(
        shorter_ns=np.where(work["is_replayed"], node_ns, kernel_ns) * (work["kernel"] != NONE).to_numpy(),
        spared=(Spared(start, end, on_host), Spared(since, start, before), operators),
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
