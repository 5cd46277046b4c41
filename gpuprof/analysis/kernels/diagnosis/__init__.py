"""Why each hot kernel takes as long as it does, where, and what a fix would gain.

Every module in `rules` has `verdicts(kernel: Kernel) -> Iterable[Verdict]`, and is found by itself.
"""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from gpuprof.analysis.engine.discovery import modules_in
from gpuprof.analysis.engine.reduction import once_for_all
from gpuprof.analysis.kernels.code.places import Functions
from gpuprof.analysis.kernels.diagnosis import rules
from gpuprof.analysis.kernels.diagnosis.figures import HOT_SHARE, kernel_figures
from gpuprof.analysis.kernels.diagnosis.model import Kernel, Rank, Verdict
from gpuprof.analysis.kernels.diagnosis.remedies import NOT_YOURS
from gpuprof.analysis.kernels.diagnosis.units import MIN_GAIN, busiest, limit_of
from gpuprof.analysis.operators.roofline import LATENCY_NS
from gpuprof.analysis.wording import brief_shapes, counted, duration, times
from gpuprof.store.recording import Recording

_COLUMNS = {
    "name": object,
    "configuration": object,
    "share": float,
    "mean_ns": float,
    "verdict": object,
    "is_fault": bool,
    "is_waste": bool,
    "speedup": float,
    "location": object,
    "evidence": object,
    "next_step": object,
    "also": object,
    "bound": object,
    "share_of_peak": float,
}
_MAX_KERNELS = 300
_FEW_SAMPLES = 100
_UNLIKE = 2
_WELL_USED = 1 / 3


@once_for_all
def diagnose(recording: Recording) -> pd.DataFrame:
    """A row for each hot or measured configuration that has a verdict, longest first. The index is that of `Figures`.

    `speedup` is the kernel's own with the waste removed, and `also` holds lesser verdicts with their evidence.
    `bound` and `share_of_peak` are what the counters say, in the words of the operators' table.
    """
    figures = kernel_figures(recording)
    table, functions, rows = figures.table, Functions.of(figures.recording), {}
    chosen = table[(table["share"] >= HOT_SHARE) | (table["measured"] > 0) | (table["samples"] > 0)]
    for row, own in chosen.head(_MAX_KERNELS).to_dict("index").items():
        code = functions.code(own["name"], own["block_x"], own["block_y"])
        kernel = Kernel(own["name"], own, figures.soc, figures.recording, code)
        if found := verdicts(kernel):
            rows[row] = _described(kernel, *found)
    return pd.DataFrame(list(rows.values()), list(rows), list(_COLUMNS), object).astype(_COLUMNS)


def verdicts(kernel: Kernel) -> list[Verdict]:
    """The most telling first. Beside waste or a limit that is reached, only others of their kind are worth naming."""
    found = [verdict for module in modules_in(rules.__name__).values() for verdict in module.verdicts(kernel)]
    found = [each for each in found if each.rank != Rank.WASTE or _is_worth_removing(kernel, each)]
    found.sort(key=lambda each: (each.rank, -(0 if math.isnan(each.gain) else each.gain), -each.strength))
    distinct: dict[str, Verdict] = {}
    for verdict in found:
        if verdict.rank == found[0].rank or found[0].rank > Rank.TOO_SHORT:
            distinct.setdefault(verdict.title, verdict)
    return list(distinct.values())


def _is_worth_removing(kernel: Kernel, waste: Verdict) -> bool:
    """A few microseconds of a launch are its start and end, whatever it wastes."""
    saved_ns = kernel["mean_ns"] * (1 - 1 / waste.gain if waste.gain > 0 else 1)
    return not (saved_ns < LATENCY_NS or waste.gain < MIN_GAIN)


def _as_hint_if_healthy(kernel: Kernel, main: Verdict) -> Verdict:
    """With waste ruled out and little to gain, what limits a kernel is no fault in it."""
    is_symptom = main.is_fault and main.rank in (Rank.AT_PEAK, Rank.OCCUPANCY, Rank.LATENCY)
    has_little_to_gain = busiest(kernel) >= _WELL_USED or kernel["mean_ns"] < 2 * LATENCY_NS
    if not (is_symptom and kernel.has("load_efficiency") and has_little_to_gain) or kernel.is_library:
        return main
    hint = f"{main.next_step[0].lower()}{main.next_step[1:]}"
    return replace(main, next_step=f"Nothing to fix: no waste shows. To go further, {hint}", is_fault=False)


def _described(kernel: Kernel, main: Verdict, *lesser: Verdict) -> dict[str, Any]:
    also = (f"{each.title} ({each.evidence}{f', up to {times(each.gain)}' * (each.gain > 0)})" for each in lesser)
    main = _as_hint_if_healthy(kernel, main)
    bound, share_of_peak = limit_of(kernel, main)
    return {
        "name": kernel.name,
        "configuration": _configuration(kernel),
        "share": kernel["share"],
        "mean_ns": kernel["mean_ns"],
        "verdict": main.title,
        "is_fault": main.is_fault and main.next_step != NOT_YOURS,
        "is_waste": main.rank == Rank.WASTE,
        "speedup": main.gain,
        "location": kernel.code.location(main.blamed) if kernel.code and main.blamed else None,
        "evidence": "; ".join([main.evidence, *_doubts(kernel, main)]),
        "next_step": main.next_step,
        "also": "; ".join(also) or None,
        "bound": bound,
        "share_of_peak": share_of_peak,
    }


def _configuration(kernel: Kernel) -> str | None:
    if not (kernel.has("blocks") and kernel.has("threads")):
        return None
    shapes = brief_shapes(kernel["shapes"] or None).split()[:2]
    return " ".join([f"{kernel['blocks']:,.0f} × {kernel['threads']:.0f}", *shapes])


def _doubts(kernel: Kernel, verdict: Verdict) -> Iterator[str]:
    if verdict.is_sampled and kernel["samples"] < _FEW_SAMPLES:
        yield f"this rests on only {counted(kernel['samples'], 'sample')}"
    is_symptom = verdict.is_fault and verdict.rank in (Rank.AT_PEAK, Rank.LATENCY)
    if is_symptom and kernel["measured"] > 0 and not (kernel.has("load_bytes") or kernel.is_library):
        yield "this may be a symptom, since the counters that show waste were not read"
    measured, usual = kernel["measured_ns"], kernel["mean_ns"]
    if max(measured, usual) > max(_UNLIKE * min(measured, usual), LATENCY_NS):
        yield f"this rests on {counted(kernel['measured'], 'launch')} of {duration(measured)}, unlike the others"
