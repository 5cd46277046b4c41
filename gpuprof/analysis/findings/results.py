"""What the analysis of one profile yields. Reports show these as they are and add no wording of their own."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pandas as pd

from gpuprof.analysis.timeline.gpu_timeline import Timeline
from gpuprof.analysis.timeline.replay.gains import Gains
from gpuprof.analysis.timeline.split import TimeSplit
from gpuprof.analysis.wording import counted, duration, times
from gpuprof.soc import Soc
from gpuprof.store.arrays import Flags
from gpuprof.store.recording import Recording

NOTABLE_SHARE = 0.05


@dataclass(frozen=True)
class Finding:
    """One plain sentence, and the figures behind it. Both may hold users' text, which needs escaping."""

    sentence: str
    evidence: str
    kind: str
    """What it is about: `step`, `host`, `opposite`, `operator`, `idle`, `communication`, `caveat`, ..."""
    row: int | None = None
    """The `row` of the operator or comparison table that it speaks of."""
    gain_ns: int | None = None
    """How much shorter a step would be with it fixed. Findings that have one are ranked by it."""
    leads: bool = False
    """Whether it belongs on the first screen although it has no gain."""
    process: str | None = None
    step: int | None = None
    location: str | None = None
    kernels: tuple[str, ...] = ()
    """These four say where its evidence is: a step's number, `file:line`, and kernels' names."""

    @property
    def text(self) -> str:
        return f"{self.sentence} {self.evidence}".strip()


@dataclass(frozen=True, eq=False)
class Overview:
    """One profile. `total_ns`, `calls` and `launches` are of the whole recording, over all ranks.

    `percent`, `per_step_ns` and the columns that start with `steady` are of the steady steps, if there are any.

    categories: category, calls, total_ns, per_step_ns, percent. Largest first; copies and fills count as `copy`.
    operators:  row, name, shapes, dtypes, kind (`op`, `range`, `kernel`: what the launches are grouped by),
                category, calls, launches, total_ns, steady_calls, steady_ns, per_step_ns, percent, flops, bytes,
                flops_per_second, bytes_per_second, intensity (FLOPs per byte), bound (`compute`, `memory`,
                `latency`), percent_of_peak, percent_of_ceiling, estimated_from (`shapes`, `counters`),
                verdict (from counters). Largest first; unknown is null.
    kernels:    row (of `operators`), name, category, launches, total_ns, steady_launches, steady_ns.
    roofline:   row, name, shapes, intensity, flops_per_second, bytes_per_second, total_ns, peak_flops_per_second,
                peak_bytes_per_second, precision. Only rows with bytes; peaks may be null.
    """

    recording: Recording
    label: str
    timeline: Timeline
    """The slowest rank or GPU."""
    gains: Gains | None
    """Of `timeline`, if that has a `split` and work."""
    steps: int
    """The steady steps of all ranks together."""
    categories: pd.DataFrame
    operators: pd.DataFrame
    kernels: pd.DataFrame
    roofline: pd.DataFrame
    headline: Finding
    apart: Finding | None
    """What the step time leaves out."""
    findings: tuple[Finding, ...]
    """Without the headline. Those with a gain come first, the largest first."""
    assumptions: tuple[str, ...]

    @property
    def soc(self) -> Soc | None:
        return self.timeline.launches.soc

    @property
    def split(self) -> TimeSplit | None:
        return self.timeline.split

    def with_faster(
        self, finding: Finding, kernel_names: pd.Series, factor: float, condition: str, only: Flags | bool = True
    ) -> Finding:
        """The finding, with its gain if these kernels, or `only` some launches, were `factor` times as fast."""
        finding = replace(finding, kernels=tuple(kernel_names.unique()))
        chosen = self.timeline.launches.kernels["name"].isin(kernel_names).to_numpy() & only
        gain = self.gains.gain_ns(self.gains.faster(chosen, factor)) if self.gains else None
        if self.gains is None or gain is None:
            return replace(finding, leads=True)
        return replace(finding, evidence=f"{prediction(self.gains, condition, gain)} {finding.evidence}", gain_ns=gain)

    def amount(self, steady_ns: float, count: float, noun: str) -> str:
        """ "1.20 ms in 3 calls a step", from sums over the steady steps."""
        steps = max(self.steps, 1)
        return f"{duration(steady_ns / steps)} in {counted(count / steps, noun)}{' a step' * bool(self.steps)}"


def prediction(gains: Gains, condition: str, gain_ns: int, unprofiled_gain_ns: int | None = None) -> str:
    """ "Without it a step would take 17.8 ms (2.9x).", where the condition is "Without it"."""
    left = max(gains.time_ns - gain_ns, 1)
    subject = "a step" if len(gains.line.steps) else "the run"
    speedup = times(gains.time_ns / left)
    if gains.unprofiled_ns and unprofiled_gain_ns is not None:
        unprofiled = gains.unprofiled_ns / max(gains.unprofiled_ns - unprofiled_gain_ns, 1)
        if unprofiled * (1 + NOTABLE_SHARE) < gains.time_ns / left:
            speedup += f", or {times(unprofiled)} unprofiled"
    return f"{condition} {subject} would take {duration(left)} ({speedup})."
