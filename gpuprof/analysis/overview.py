"""Everything that the analysis says about one profile."""

from typing import Any

from gpuprof.analysis import findings
from gpuprof.analysis.advice import advice
from gpuprof.analysis.census import CENSUS
from gpuprof.analysis.operators import CATEGORY_SUMS, OPERATOR_SUMS, category_totals, operator_tables
from gpuprof.analysis.peaks import PEAK_ASSUMPTIONS
from gpuprof.analysis.ranks import RANKS, job_of
from gpuprof.analysis.reduction import Reduction, reduce
from gpuprof.analysis.results import Overview
from gpuprof.analysis.steps import OUTLINES, main_timeline, outlines
from gpuprof.soc import Soc
from gpuprof.store.recording import Recording


def without_peaks(soc: Soc | None) -> str:
    if soc is None:
        return "The chip is not known, so there are no percent-of-peak figures. Name it with --soc (soc=)."
    return f"No peak rates are known for {soc.name}, so there are no percent-of-peak figures."


def overview(recording: Recording, *also: Reduction[Any]) -> Overview:
    """See `Overview`, in results.py, for the tables and their columns. `also` is reduced in the same pass."""
    recording = reduce(recording, CENSUS, OUTLINES, CATEGORY_SUMS, OPERATOR_SUMS, findings.THROTTLING, RANKS, *also)
    main = main_timeline(recording)
    soc = main.launches.soc
    categories = category_totals(recording)
    operators, kernels, roofline = operator_tables(recording, soc)
    assumptions = list(findings.timeline_assumptions(recording, "The profile"))
    if len(outlines(recording)) > 1:
        assumptions.append("The operator and category tables add up all ranks and GPUs.")
    if len(operators):
        assumptions += PEAK_ASSUMPTIONS if findings.has_peaks(soc) else [without_peaks(soc)]
    return Overview(
        recording=recording,
        label=recording.info.label or findings.gpu_name(recording, soc) or "Profile",
        soc=soc,
        process=main.launches.process,
        device=main.device,
        split=main.split,
        categories=categories,
        operators=operators,
        kernels=kernels,
        roofline=roofline,
        headline=findings.headline(main.split, categories, recording.is_partial, findings.is_held_up(recording)),
        findings=(
            *findings.throttling(recording),
            *findings.measuring(recording),
            *(job.alarms if (job := job_of(recording)) else ()),
            *findings.time_findings(main.split),
            *advice(operators, kernels, roofline, soc),
            *findings.operator_findings(operators),
        ),
        assumptions=tuple(assumptions),
    )
