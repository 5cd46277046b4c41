"""What one process ran on one GPU: its steps, and where their time went."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof.analysis.engine.hardware import main_soc
from gpuprof.analysis.engine.reduction import Focus, Process, Reducible, Reduction, folded, joined, once, process_named
from gpuprof.analysis.operators.categories import COLLECTIVE, COPY
from gpuprof.analysis.timeline.gaps import watched
from gpuprof.analysis.timeline.intervals import Intervals, divide, union
from gpuprof.analysis.timeline.launches import Launches, launches_in
from gpuprof.analysis.timeline.split import TimeSplit
from gpuprof.analysis.timeline.states import OUTLIER, WARM_UP
from gpuprof.analysis.timeline.steps import SERVING, Steps, steps_of
from gpuprof.analysis.timeline.waits.causes import Cause
from gpuprof.analysis.timeline.waits.host import Host
from gpuprof.analysis.timeline.waits.idle import idle_stretches, idle_time
from gpuprof.errors import Error
from gpuprof.store.arrays import LATEST, NONE, Flags, Integers, integers
from gpuprof.store.recording import Recording

_TIMING = ["stream", "start", "duration", "is_timed"]
_LAUNCH = ["has_launch", "launched", "launch_start", "launch_end", "thread", "is_replayed"]
# A smaller copy costs its latency and its wait, whatever its memory.
_MIN_PAGEABLE_BYTES = 1 << 16
_MIN_TIMED_SHARE = 0.9
_MAX_MISSING_SHARE = 0.01
# Ranks that wait for each other have the same step, to within this.
_SAME_STEP = 1.01
# A process with less of the busiest one's kernel time, and no rank, only helps.
_MIN_WORK_SHARE = 0.1


@dataclass(frozen=True, eq=False)
class Timeline:
    """Times are those of the steady steps of one phase: that of `focus`, or else the one that takes most time."""

    launches: Launches
    device: int | None
    focus: Focus

    @cached_property
    def work(self) -> pd.DataFrame:
        """The kernels and transfers that have times, in the order of their starts.

        Beside their columns in `Launches`: end, kernel (its row there, or NONE), is_collective, is_copy (by a kernel
        too), is_transfer, is_host_copy, is_pageable, is_pinned, is_blocking (its launch waits for it), size_bytes.
        """
        kernels, transfers = self.launches.kernels, self.launches.transfers
        size, memory = integers(transfers["size_bytes"], 0), transfers["host_memory"]
        is_pageable = memory.isin(["pageable"]).to_numpy(bool)
        is_large, is_readback = size >= _MIN_PAGEABLE_BYTES, (transfers["name"] == "copy DtoH").to_numpy(bool)
        pieces = [
            kernels[_TIMING + _LAUNCH].assign(
                kernel=np.arange(len(kernels)),
                is_collective=kernels["category"] == COLLECTIVE,
                is_copy=kernels["category"] == COPY,
                **dict.fromkeys(["is_transfer", "is_host_copy", "is_pageable", "is_pinned", "is_blocking"], False),
                size_bytes=0,
            ),
            transfers[_TIMING + _LAUNCH].assign(
                kernel=NONE,
                is_collective=False,
                is_copy=True,
                is_transfer=True,
                is_host_copy=memory.notna(),
                is_pageable=is_pageable & is_large,
                is_blocking=is_pageable & (is_large | is_readback),
                is_pinned=memory.isin(["pinned"]).to_numpy(bool),
                size_bytes=size,
            ),
        ]
        # A column at a time, since whole frames would be copied thrice.
        timed = np.flatnonzero(np.concatenate([piece["is_timed"] for piece in pieces]))
        order = timed[np.argsort(np.concatenate([piece["start"] for piece in pieces])[timed], kind="stable")]
        work = {name: np.concatenate([piece[name].to_numpy() for piece in pieces])[order] for name in pieces[0]}
        return pd.DataFrame({**work, "end": work["start"] + work["duration"]}, copy=False)

    @cached_property
    def missing(self) -> Integers:
        """When work was launched that has no record, or no times. In order."""
        calls, kernels = self.launches.calls, self.launches.kernels
        is_missing = calls["is_missing_work"].to_numpy(bool, na_value=False)
        untimed = kernels["launched"][kernels["has_launch"] & ~kernels["is_timed"]]
        return np.sort(np.append(integers(calls["start_ns"])[is_missing], untimed))

    @cached_property
    def is_usable(self) -> bool:
        """Whether the work can be placed in time. Steps with no GPU work at all can."""
        kernels = self.launches.kernels
        if kernels.empty:
            return bool(len(self.work) or len(self.all_steps))
        timed = kernels["duration"][kernels["is_timed"]].sum()
        return bool(timed > 0 and timed >= _MIN_TIMED_SHARE * kernels["duration"].sum())

    @cached_property
    def all_steps(self) -> Steps:
        """Of every phase and state."""
        return steps_of(self.launches, self.work, self.missing)

    @property
    def phase(self) -> str | None:
        """None with no steps, and for the whole run."""
        if self.focus.is_whole_run or not self.is_usable:
            return None
        return self.focus.phase or next(iter(self.all_steps.phases), None)

    @cached_property
    def steps(self) -> Steps:
        """The steady ones of `phase`."""
        return self.all_steps.steady(phase) if (phase := self.phase) else self.all_steps[:0]

    @property
    def lead_in(self) -> Intervals:
        """From the first recorded call or work to the first step."""
        first = np.append(integers(self.launches.calls["start_ns"]), self.work["start"])
        began = self.all_steps.periods.start[:1]
        return Intervals(np.minimum(began, first.min(initial=LATEST)), began)

    @cached_property
    def lacks_work(self) -> bool:
        """Whether enough of the measured work is missing to change a verdict."""
        if not len(self.missing):  # then the waits need not be explained, which is the dearest part of a rank
            return False
        missing, launches = len(self.missing), len(self.work)
        if len(self.steps):
            missing = int((self.steps.launched.index_of(self.missing) != NONE).sum())
            launches = int((self.steps.index_of(self.work) != NONE).sum())
        is_long = self.split is not None and self.split.unrecorded_ns > _MAX_MISSING_SHARE * self.split.total_ns
        return bool(is_long or missing > _MAX_MISSING_SHARE * launches)

    def with_changes(self, **changes: object) -> Timeline:
        """A copy with another chip or focus, which keeps the steps that were found."""
        changed = replace(self, **changes)  # type: ignore[arg-type]
        vars(changed).update({name: getattr(self, name) for name in ("work", "missing", "all_steps")})
        return changed

    @property
    def span(self) -> Intervals:
        """From the first work to the last, less the time that was not recorded."""
        return Intervals(*watched(self.work["start"].to_numpy(), self.work["end"].to_numpy(), self.launches.gaps))

    @property
    def measured(self) -> Intervals:
        """The steps' periods, or else the span."""
        return self.steps.periods if len(self.steps) else self.span

    @cached_property
    def busy(self) -> Intervals:
        """When any work ran."""
        return Intervals(*union(self.work["start"].to_numpy(), self.work["end"].to_numpy()))

    def busy_ns(self, during: Intervals, chosen: Flags | None = None) -> int:
        """How long some of the work, or any, ran in these intervals."""
        if chosen is None:
            return during.inside_ns(self.busy.start, self.busy.end)
        return during.inside_ns(*union(self.work["start"].to_numpy()[chosen], self.work["end"].to_numpy()[chosen]))

    @cached_property
    def split(self) -> TimeSplit | None:
        """None where the source has no usable timeline, or filters hide part of it."""
        if not self.is_usable or self.launches.is_partial:
            return None
        during = self.measured
        is_copy, is_collective = self.work["is_copy"].to_numpy(), self.work["is_collective"].to_numpy()
        compute = self.busy_ns(during, ~is_copy & ~is_collective)
        kernels, busy = self.busy_ns(during, ~is_copy), self.busy_ns(during)
        totals = [compute, kernels - compute, busy - kernels, *self._empty_ns(during, busy)]
        parts = divide(totals, max(len(self.steps), 1)).tolist()
        return TimeSplit(len(self.steps), sum(parts), *parts)

    def _empty_ns(self, during: Intervals, busy_ns: int) -> list[int]:
        """Time with no recorded work, in the order of `TimeSplit`."""
        cause, time = self.measured_idle[["cause", "idle_ns"]].to_numpy().T
        named = [
            int(time[cause == each].sum()) for each in (Cause.SYNCHRONIZATION, Cause.DEPENDENCY, Cause.UNKNOWN, NONE)
        ]
        return [int(during.lengths.sum()) - busy_ns - sum(named), *named]

    @cached_property
    def host(self) -> Host:
        """The threads that feed this GPU."""
        return Host(self.launches, self.work, self.steps.mean_ns if len(self.steps) else int(self.span.lengths.sum()))

    @cached_property
    def idle(self) -> pd.DataFrame:
        """See `idle_stretches`."""
        return idle_stretches(self.host, self.missing, self.all_steps.periods if len(self.steps) else self.span)

    @cached_property
    def measured_idle(self) -> pd.DataFrame:
        """See `idle_time`."""
        return idle_time(self.idle, self.measured)

    @property
    def kernel_share(self) -> float:
        """Of the measured time, in which some kernel ran."""
        return self.busy_ns(self.measured, ~self.work["is_transfer"].to_numpy()) / max(
            int(self.measured.lengths.sum()), 1
        )


@once
def timelines_in(process: Process) -> list[Timeline]:
    """One for each of its GPUs, and always at least one."""
    launches = launches_in(process)
    work = launches.kernels if len(launches.kernels) else launches.transfers
    devices = [device for device in np.unique(work["device"]).tolist() if device != NONE]
    lines = [Timeline(launches.on_device(device), device, process.focus) for device in devices]
    return lines or [Timeline(launches, None, process.focus)]


class SteadyWork(NamedTuple):
    """Which of a process's launches belong to its steady steps."""

    kernels: Flags
    transfers: Flags


@once
def steady_work(process: Process) -> SteadyWork:
    """Over the rows of `launches_in`."""
    launches = launches_in(process)
    tables = (launches.kernels, launches.transfers)
    chosen = [np.zeros(len(work), bool) for work in tables]
    for line in timelines_in(process):
        for flags, work in zip(chosen, tables, strict=True):
            flags |= work["device"].isin([line.device, NONE]).to_numpy() & (line.steps.index_of(work) != NONE)
    return SteadyWork(*chosen)


class Weight(NamedTuple):
    """Orders timelines by how much they did."""

    computing_ns: int
    kernels: int
    transfers: int
    steps: int


class PhaseTimes(NamedTuple):
    """The steady steps of one phase, its outliers and its warm-up."""

    steps: int
    step_ns: int
    outliers: int
    outlier_ns: int
    """In all."""
    warm_up_ns: int
    by_size: dict[tuple[int, int], tuple[int, int]]
    """For serving: the steady steps and their total time, by batch size and tokens. The tokens may be NONE."""


class Outline(NamedTuple):
    """The little that is kept of every timeline."""

    process: str
    device: int | None
    rank: int | None
    weight: Weight
    phases: dict[str, PhaseTimes]
    """The one that takes most time first."""
    steps: int
    """How many its `steady_work` is of."""
    span_ns: int
    untimed: int
    """Launches whose work has no record or no duration."""
    unmarked_steps: int
    may_be_layers: bool
    """Whether those may as well be the layers of one pass."""


def _outline(process: Process, line: Timeline) -> Outline:
    steps, phases = line.all_steps, {}
    for name in steps.phases if line.is_usable and not line.focus.is_whole_run else ():
        own = steps[steps.phase == name]
        steady, outliers, cold = own.steady(), own[own.state == OUTLIER], own[own.state == WARM_UP]
        apart = len(outliers), outliers.total_ns, cold.total_ns
        phases[name] = PhaseTimes(len(steady), steady.mean_ns, *apart, _by_size(steady))
    span, kernels = int(line.span.lengths.sum()), line.launches.kernels
    untimed = int((~kernels["is_timed"] & (kernels["duration"] == 0)).sum())
    return Outline(
        process.name,
        line.device,
        process.rank,
        weight(line),
        phases,
        len(line.steps),
        span,
        max(untimed, len(line.missing)),
        0 if steps.is_marked else len(steps),
        steps.may_be_layers,
    )


def _by_size(steps: Steps) -> dict[tuple[int, int], tuple[int, int]]:
    steps = steps[np.isin(steps.phase, SERVING) & (steps.size("batch_size") != NONE)]
    sizes = np.column_stack([steps.size("batch_size"), steps.size("tokens")])
    distinct, which, counts = np.unique(sizes, axis=0, return_inverse=True, return_counts=True)
    totals = np.bincount(which.ravel(), steps.periods.lengths).astype(np.int64)
    return dict(zip(map(tuple, distinct.tolist()), zip(counts.tolist(), totals.tolist(), strict=True), strict=True))


def _outlines(process: Process) -> list[Outline]:
    return [_outline(process, line) for line in timelines_in(process)]


OUTLINES = Reduction(_outlines, joined)


def outlines(recording: Recording) -> list[Outline]:
    """One for each process and GPU that ran kernels, the one with the most computing first."""
    found = sorted(folded(recording, OUTLINES), key=lambda each: each.weight, reverse=True)
    return [each for each in found if each.weight.kernels] or found[:1]


def phases_of(recording: Recording) -> dict[str, Outline]:
    """Each phase with the rank or GPU whose steps are slowest in it. The phase that takes most time is first.

    Of ranks that keep pace, it is the one that computes longest: the others' collectives wait for it.
    """
    found, slowest = outlines(recording), dict[str, Outline]()
    for each in found:
        if each.rank is not None or each.weight.computing_ns >= _MIN_WORK_SHARE * found[0].weight.computing_ns:
            for name, times in each.phases.items():
                if name not in slowest or times.step_ns > _SAME_STEP * slowest[name].phases[name].step_ns:
                    slowest[name] = each
    return slowest


def step_time_ns(recording: Recording) -> int | None:
    """The mean steady step of `main_timeline`, without opening a process."""
    phase, outline = _main(recording, None)
    return outline.phases[phase].step_ns if phase else None


def steady_steps(recording: Recording) -> int:
    """How many steps of all ranks and GPUs the shares are of. 0 if they are of the whole run."""
    return sum(each.steps for each in outlines(recording)) if phases_of(recording) else 0


def _main(recording: Recording, phase: str | None) -> tuple[str | None, Outline]:
    phases = phases_of(recording)
    phase = phase or Reducible.of(recording).focus.phase or next(iter(phases), None)
    if phase and phase not in phases:
        known = f"Its phases are: {', '.join(phases)}." if phases else "It has no steps."
        raise Error(f"this profile has no phase {phase!r}. {known}")
    return phase, phases[phase] if phase else outlines(recording)[0]


def main_timeline(recording: Recording, phase: str | None = None) -> Timeline:
    """The slowest rank or GPU in this phase, or else in that in focus, or else in the one that takes most time."""
    phase, main = _main(recording, phase)
    return timeline_of(recording, main.process, main.device, phase)


def timeline_of(recording: Recording, process: str, device: int | None, phase: str | None) -> Timeline:
    """One process's on one GPU, in this phase."""
    found = next(each for each in timelines_in(process_named(recording, process)) if each.device == device)
    if found.launches.soc is None and (soc := main_soc(recording)):
        found = found.with_changes(launches=replace(found.launches, soc=soc))
    return found if found.phase == phase or found.focus.is_whole_run else found.with_changes(focus=Focus(phase))


def weight(timeline: Timeline) -> Weight:
    """See `Weight`."""
    kernels = timeline.launches.kernels
    computing = int(kernels["duration"][kernels["category"] != COLLECTIVE].sum())
    steps = int(timeline.launches.tree.is_step.sum())
    return Weight(computing, int(kernels["count"].sum()), len(timeline.launches.transfers), steps)
