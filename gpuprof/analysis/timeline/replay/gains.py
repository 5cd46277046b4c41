"""One GPU's idle time by cause and place, and what removing each cause, or any other change, would gain."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof.analysis.engine.reduction import once_for_all
from gpuprof.analysis.timeline.gpu_timeline import Timeline, main_timeline
from gpuprof.analysis.timeline.intervals import Intervals, Track, divide
from gpuprof.analysis.timeline.replay.graph import Change, Floats, Graph
from gpuprof.analysis.timeline.replay.own_cost import own_cost
from gpuprof.analysis.timeline.states import OUTLIER, STEADY, WARM_UP
from gpuprof.analysis.timeline.steps import Steps
from gpuprof.analysis.timeline.waits.causes import Cause
from gpuprof.analysis.timeline.waits.idle import idle_time
from gpuprof.errors import Error
from gpuprof.store.arrays import NONE, Flags, Integers, take
from gpuprof.store.recording import Recording

MIN_GAIN = 0.02
"""The share of a step below which a gain is not worth stating."""
# Between two nodes of a replayed graph. An H200 takes 100 to 200 ns.
_GRAPH_GAP_NS = 200
# What a pinned copy reaches where the recording has none to tell by: 80% of 16 lanes of PCIe 4.
_PINNED_RATE = 25e9
_MIN_RATED_BYTES = 1 << 20
# A line with less of the idle time of its function's worst line is not part of the same fault.
_MIN_LINE_SHARE = 0.1
_MAX_REPLAYED_PLACES = 4
# Places with less of a step are added up.
_MIN_PLACED_SHARE = 0.001


class Fault(NamedTuple):
    """Idle time that one fix would remove. Times are per steady step, or in all where there are no steps."""

    cause: Cause
    rows: pd.DataFrame
    """place and idle_ns, the largest first."""
    change: Change
    gain_ns: int | None

    @property
    def idle_ns(self) -> int:
        return int(self.rows["idle_ns"].sum())

    @property
    def place(self) -> int:
        """The largest that is known, or NONE."""
        return next((place for place in self.rows["place"].tolist() if place != NONE), NONE)


@dataclass(frozen=True, eq=False)
class Gains:
    """Times are per steady step, or of the whole span where there are no steps."""

    line: Timeline

    @classmethod
    def of(cls, line: Timeline) -> Gains | None:
        """None where the timeline has no work, or cannot tell idle time."""
        return cls(line) if line.split and line.split.busy_ns else None

    @cached_property
    def graph(self) -> Graph:
        return Graph.of(self.line)

    @cached_property
    def time_ns(self) -> int:
        """The step time, or else the span."""
        return self.line.steps.mean_ns if len(self.line.steps) else int(self.line.span.lengths.sum())

    @property
    def can_predict(self) -> bool:
        """Not where work is missing, or nothing says when the host launched it."""
        return not self.line.lacks_work and len(self.graph.work) > 0 and self.graph.work["has_launch"].mean() > 0.5

    @cached_property
    def _unchanged_ns(self) -> float:
        return max(self.graph.replay(Change()), 1)

    def gain_ns(self, change: Change) -> int | None:
        """How much shorter a step would be. None if that cannot be told."""
        if not self.can_predict:
            return None
        if self.is_starved and Cause.DATA_LOADING not in change.causes:
            return 0
        gain = round(self.time_ns * (1 - self.graph.replay(change) / self._unchanged_ns))
        # The replayed steps may have had more idle time than the others. The kernels take as long as before.
        is_kernel = (self.graph.work["kernel"] != NONE).to_numpy()
        keeps_kernels = not np.any((np.not_equal(change.scale, 1) | np.not_equal(change.shorter_ns, 0)) & is_kernel)
        split = self.line.split
        return min(gain, self.time_ns - split.compute_ns) if keeps_kernels and split else gain

    @cached_property
    def _own_cost(self) -> Change | None:
        return own_cost(self.graph) if self.can_predict else None

    @cached_property
    def unprofiled_ns(self) -> int | None:
        """`time_ns` less what recording added. None if that is not known."""
        return None if self._own_cost is None else self.time_ns - max(self.gain_ns(self._own_cost) or 0, 0)

    def unprofiled_gain_ns(self, change: Change) -> int | None:
        """`gain_ns`, as far as it is not time that recording added."""
        gain = self.gain_ns(change + self._own_cost if self._own_cost else change)
        return gain and gain - (self.time_ns - (self.unprofiled_ns or self.time_ns))

    @cached_property
    def is_starved(self) -> bool:
        """Whether the workers that load data set the pace, so that the host would only wait longer for them."""
        idle = self.idle[self.idle["cause"] == Cause.DATA_LOADING]
        waited = idle["idle_ns"][self.line.host.waits_for_producers(idle["frame"].to_numpy())].sum()
        return bool(waited >= 2 * MIN_GAIN * self.line.measured.lengths.sum())

    def faster(self, kernels: Flags, factor: float) -> Change:
        """These rows of `Launches.kernels` are `factor` times as fast."""
        return Change(np.where(np.append(kernels, False)[self.graph.work["kernel"]], 1 / factor, 1))

    def scaled(self, ratios: Floats) -> Change:
        """Each row of `Launches.kernels` takes this multiple of its time."""
        return Change(np.append(ratios, 1)[self.graph.work["kernel"]])

    def without(self, cause: Cause, places: list[int] | None = None) -> Change:
        """The cause is gone: everywhere, or at these places. Copies and collectives stay, but overlap the rest."""
        host, work = self.line.host, self.graph.work
        saved = host.cause.where(cause)
        if places is not None:
            _, start, end, place = host.place.cut(saved.start, saved.end)
            saved = Intervals(start, end)[np.isin(place, places)]
        scale = np.ones(len(work))
        if cause == Cause.PAGEABLE_COPY:
            pinned = 1e9 * work["size_bytes"] / self.pinned_rate / work["duration"].clip(lower=1)
            scale = np.where(work["is_pageable"], np.minimum(pinned, 1), 1)
        beside = {Cause.COPY: work["is_host_copy"] & ~work["is_pageable"], Cause.COMMUNICATION: work["is_collective"]}
        overlapped = (beside[cause].to_numpy(),) if cause in beside else ()
        max_gap = _GRAPH_GAP_NS if cause == Cause.LAUNCH_OVERHEAD else np.inf
        return Change(scale, (saved,), overlapped, max_gap, frozenset([cause]))

    @cached_property
    def pinned_rate(self) -> float:
        """Bytes per second of a copy between pinned memory and this GPU."""
        work, soc = self.line.work, self.line.launches.soc
        known = work[work["is_pinned"] & (work["size_bytes"] >= _MIN_RATED_BYTES) & (work["duration"] > 0)]
        if len(known):
            return float(1e9 * known["size_bytes"].sum() / known["duration"].sum())
        return 0.8 * soc.host_bandwidth if soc and soc.host_bandwidth else _PINNED_RATE

    def copy_rate(self, cause: Cause) -> float | None:
        """Bytes per second of the steady steps' copies that have this cause."""
        work = self.graph.work
        own = work[work["is_host_copy"] & (work["is_pageable"] == (cause == Cause.PAGEABLE_COPY))]
        return float(1e9 * own["size_bytes"].sum() / own["duration"].sum()) if own["duration"].sum() else None

    @cached_property
    def idle(self) -> pd.DataFrame:
        """The measured `idle_time` that has a cause."""
        return _explained(self.line.measured_idle)

    def by_place(self, idle: pd.DataFrame, steps: int = 1) -> pd.DataFrame:
        """cause, place and idle_ns per step, the largest first. Launch overhead is everywhere, and so is one row."""
        host, is_overhead = self.line.host, idle["cause"] == Cause.LAUNCH_OVERHEAD
        frame = host.stacks.common_frame(*(idle[name][is_overhead].to_numpy() for name in ("frame", "idle_ns")))
        idle = idle.assign(place=idle["place"].mask(is_overhead, host.place_of(np.array([frame]))[0]))
        rows = idle.groupby(["cause", "place"], as_index=False)["idle_ns"].sum()
        is_crumb = rows["idle_ns"] < _MIN_PLACED_SHARE * self.time_ns * max(steps, 1)
        rows = rows.assign(place=rows["place"].mask(is_crumb, NONE)).groupby(["cause", "place"], as_index=False).sum()
        rows = rows.assign(idle_ns=divide(rows["idle_ns"].to_numpy(), max(steps, 1)))
        return rows[rows["idle_ns"] > 0].sort_values("idle_ns", ascending=False, kind="stable")

    @cached_property
    def faults(self) -> list[Fault]:
        """All of the measured idle time, the largest gain first."""
        found = []
        for cause, rows, places in self._groups(self.by_place(self.idle, len(self.line.steps))):
            change = self.without(cause, places)
            gain = None if cause == Cause.UNKNOWN else self.gain_ns(change)
            # Copies that outlast the kernels cannot hide behind them.
            if cause == Cause.COPY and gain is not None and 2 * gain < rows["idle_ns"].sum():
                halved = Change(np.where(change.overlapped[0], 0.5, 1))
                change, gain = (halved, more) if (more := self.gain_ns(halved) or 0) > gain else (change, gain)
            found.append(Fault(cause, rows, change, gain and max(gain, 0)))
        return sorted(found, key=lambda fault: (-(fault.gain_ns or 0), -fault.idle_ns))

    def _groups(self, rows: pd.DataFrame) -> Iterator[tuple[Cause, pd.DataFrame, list[int] | None]]:
        """Host code goes by place. Other causes go all at once, since one wait less only makes the next longer."""
        for cause, own in rows[rows["cause"] != Cause.HOST_CODE].groupby("cause"):
            yield Cause(cause), own, None
        left = rows[rows["cause"] == Cause.HOST_CODE]
        function = self.line.host.places["function"].astype(object).fillna("")
        owner = pd.Series(take(pd.factorize(function)[0], left["place"].to_numpy()), left.index)
        for number in range(_MAX_REPLAYED_PLACES):
            if left.empty:
                return
            is_same = (owner == owner.iloc[0]) & (left["idle_ns"] >= _MIN_LINE_SHARE * left["idle_ns"].iloc[0])
            is_same |= number == _MAX_REPLAYED_PLACES - 1
            yield Cause.HOST_CODE, left[is_same], left["place"][is_same].tolist()
            left, owner = left[~is_same], owner[~is_same]

    def excess(self, steps: Steps) -> pd.DataFrame:
        """`by_place` for steps that are not steady, in all, with each row's share of their extra time as gain_ns."""
        rows = self.by_place(_explained(idle_time(self.line.idle, steps.periods)))
        usual = self.by_place(self.idle, len(self.line.steps)).set_index(["cause", "place"])["idle_ns"]
        usual = usual.reindex(pd.MultiIndex.from_frame(rows[["cause", "place"]]), fill_value=0).to_numpy()
        extra = np.maximum(rows["idle_ns"].to_numpy() - len(steps) * usual, 0)
        longer = max(steps.total_ns - len(steps) * self.time_ns, 0)
        gain = np.round(extra * min(longer / max(extra.sum(), 1), 1)).astype(np.int64)
        return rows.assign(gain_ns=gain).sort_values("gain_ns", ascending=False, kind="stable")

    def steps_in(self, state: str) -> Steps:
        """Those of the measured phase."""
        steps = self.line.all_steps
        return steps[(steps.state == state) & (steps.phase == self.line.phase)]

    def table(self) -> pd.DataFrame:
        """state, cause, location, function, idle_ns, gain_ns. A fault's rows share its gain by their idle time."""
        state = STEADY if len(self.line.steps) else None
        pieces = [
            fault.rows.assign(
                state=state,
                gain_ns=pd.NA if fault.gain_ns is None else _shared(fault.gain_ns, fault.rows["idle_ns"]),
            )
            for fault in self.faults
        ]
        pieces = [pd.concat(pieces).astype({"gain_ns": "Int64"})] if pieces else []
        pieces += [self.excess(self.steps_in(each)).assign(state=each) for each in (OUTLIER, WARM_UP) if state]
        pieces = [each.sort_values(["gain_ns", "idle_ns"], ascending=False, kind="stable") for each in pieces]
        columns = ["state", "cause", "place", "idle_ns", "gain_ns"]
        rows = pd.concat(pieces, ignore_index=True) if pieces else pd.DataFrame(columns=columns, dtype=np.int64)
        return pd.DataFrame(
            {
                "state": rows["state"].astype("string"),
                "cause": pd.array([Cause(each).label for each in rows["cause"].tolist()], "string"),
                **self.line.host.places.reindex(rows["place"]).reset_index(drop=True),
                "idle_ns": rows["idle_ns"].astype(np.int64),
                "gain_ns": rows["gain_ns"].astype("Int64"),
            }
        )

    def step_causes(self, steps: Steps) -> pd.DataFrame:
        """For each of these steps: the cause, place and extra_ns of the idle time that makes it long, or NONE."""
        idle = self.line.idle
        idle = idle[steps.periods.overlaps(idle["start"].to_numpy(), idle["end"].to_numpy()) > 0]
        periods = Track.of(steps.periods.start, steps.periods.end, np.arange(len(steps)))
        at, start, end, step = periods.cut(idle["start"].to_numpy(), idle["end"].to_numpy())
        rows = idle[["cause", "place"]].iloc[at].assign(step=step, extra_ns=end - start)
        rows = rows[(rows["step"] != NONE) & (rows["cause"] != NONE)]
        usual = self.idle.groupby("cause")["idle_ns"].sum() / max(len(self.line.steps), 1)
        totals = rows.groupby(["step", "cause"], as_index=False)["extra_ns"].sum()
        totals["extra_ns"] -= usual.reindex(totals["cause"], fill_value=0).to_numpy(np.int64)
        places = rows[rows["place"] != NONE].groupby(["step", "cause", "place"], as_index=False)["extra_ns"].sum()
        places = places.sort_values("extra_ns").drop_duplicates(["step", "cause"], keep="last").drop(columns="extra_ns")
        found = totals.sort_values("extra_ns").drop_duplicates("step", keep="last").merge(places, how="left")
        found = found.set_index("step").reindex(range(len(steps)))
        # A step may also be long because the GPU had more to do.
        longer = steps.periods.lengths - self.time_ns
        is_explained = (2 * found["extra_ns"] >= longer) & (longer > MIN_GAIN * self.time_ns)
        return found.where(is_explained).fillna(NONE).astype(np.int64)


@once_for_all
def main_gains(recording: Recording) -> Gains | None:
    """Of the slowest rank or GPU."""
    return Gains.of(main_timeline(recording))


def unprofiled_step_ns(recording: Recording) -> int | None:
    """The step time less what recording added. None with no steps or no calibration."""
    gains = main_gains(recording) if "profiler_costs" in recording.table_names else None
    return gains.unprofiled_ns if gains and len(gains.line.steps) else None


def gains_in(recording: Recording) -> Gains:
    """`main_gains`, which raises `Error` where there are none."""
    if gains := main_gains(recording):
        return gains
    if main_timeline(recording).launches.is_partial:
        raise Error("idle time cannot be told under a filter, since the hidden work would pass for it.")
    raise Error("this profile has no timeline of GPU work, so it cannot tell idle time. Record one with `gpuprof run`.")


def _explained(idle: pd.DataFrame) -> pd.DataFrame:
    return idle[idle["cause"] != NONE]


def _shared(total: int, weights: pd.Series) -> Integers:
    so_far: Integers = (total * (weights.cumsum() / weights.sum())).round().to_numpy(np.int64)
    return np.diff(so_far, prepend=0)
