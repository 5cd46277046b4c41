"""What the summary says about single kernels, beyond their times."""

from dataclasses import replace
from pathlib import PurePath

import numpy as np
import pandas as pd

from gpuprof.analysis.engine.hardware import has_peaks
from gpuprof.analysis.engine.reduction import MAX_SHOWN
from gpuprof.analysis.kernels.diagnosis import diagnose
from gpuprof.analysis.kernels.diagnosis.consequences import with_step_gains
from gpuprof.analysis.kernels.diagnosis.figures import HOT_SHARE, Figures, kernel_figures
from gpuprof.analysis.kernels.stalls import INSTRUCTION_KEYS, LINE_KEYS, named_samples, totals_by
from gpuprof.analysis.operators.categories import matches, pattern
from gpuprof.analysis.operators.roofline import roofline_points, without_uncounted
from gpuprof.analysis.timeline.gpu_timeline import steady_steps
from gpuprof.analysis.wording import counted, duration, times, title
from gpuprof.report.view import Field, TableView
from gpuprof.soc import Soc
from gpuprof.store.arrays import with_plain_text
from gpuprof.store.recording import Recording

_METRICS = (
    Field("measured", "Measured", "count", optional=True),
    Field("dram_bytes_per_second", "DRAM", "bandwidth"),
    Field("dram_share", "Of peak", "share"),
    Field("flops_per_second", "Arithmetic", "flops"),
    Field("flops_share", "Of its peak", "share"),
    Field("active_occupancy", "Occupancy", "share"),
    Field("issue_share", "Issue", "share", optional=True),
    Field("matrix_utilization", "Matrix", "share", optional=True),
    Field("intensity", "FLOPs/byte", "number", optional=True),
    Field("l2_hit_rate", "L2 hits", "share", optional=True),
    Field("l1_hit_rate", "L1 hits", "share", optional=True),
    Field("shared_conflict_rate", "Conflicts", "share", optional=True),
    Field("dram_bytes", "Bytes/launch", "bytes", optional=True),
    Field("instructions", "Instructions/launch", "count", optional=True),
)
_HOT_PLACES = 10
_REASONS_PER_PLACE = 2
_AMOUNTS = (Field("share", "Of samples", "share"), Field("samples", "Samples", "count"))
_ROWS_FOR_A_TRACE = 5


def detail_tables(recording: Recording) -> list[TableView]:
    """Stalls and counters where there are some, then the verdicts."""
    figures = kernel_figures(recording)
    stalls = stall_tables(recording) if "pc_samples" in recording.table_names else []
    counters = metric_tables(figures) if "counters" in recording.table_names else []
    measured, diagnosis = [*stalls, *counters], diagnosis_table(figures)
    # A table with no rows is not shown, and its footnote says why it has none.
    if measured and diagnosis.frame.empty:
        measured[-1] = replace(measured[-1], footnote=f"{measured[-1].footnote} {diagnosis.footnote}".strip())
    return [*measured, diagnosis]


def metric_tables(figures: Figures) -> list[TableView]:
    rows = _measured(figures)
    fields = [field for field in _METRICS if rows[field.key].notna().any()]
    if len(fields) < 2:
        return []
    if rows["dram_bytes_per_second"].isna().all():
        fields = [replace(each, label="Of DRAM peak") if each.key == "dram_share" else each for each in fields]
    frame = rows[["name", *(field.key for field in fields)]]
    footnote = _peaks_in_use(figures.soc) if {"dram_share", "flops_share"} & set(frame) else ""
    return [TableView("metrics", "Counters", frame, (*fields, Field("name", "Kernel", "name")), footnote)]


def kernel_roofline(figures: Figures) -> pd.DataFrame:
    """As `Overview.roofline`, with a row for each configuration whose bytes were counted."""
    rows = _measured(figures)
    by_precision = rows.filter(regex=r"^flops_\w+_per_second$").fillna(0)
    most = by_precision.idxmax(axis="columns") if by_precision.size else pd.Series(None, rows.index, object)
    seconds = rows["total_ns"] / 1e9
    work = rows[["name", "total_ns"]].assign(
        row=rows.index,
        shapes=None,
        flops=rows["flops_per_second"] * seconds,
        bytes=rows["dram_bytes_per_second"] * seconds,
        precision=most.map(lambda name: name.removeprefix("flops_").removesuffix("_per_second"), na_action="ignore"),
    )
    return without_uncounted(roofline_points(work, figures.soc), rows["bound"])


def _measured(figures: Figures) -> pd.DataFrame:
    rows = figures.table.join(diagnose(figures.recording)["bound"]).rename(columns={"issue_utilization": "issue_share"})
    rows = rows[rows["measured"] > 0].reset_index(drop=True)
    rows = rows.reindex(columns=rows.columns.union(["flops", *(field.key for field in _METRICS)], sort=False))
    return rows.assign(intensity=rows["flops"] / rows["dram_bytes"].where(rows["dram_bytes"] > 0))


def _peaks_in_use(soc: Soc | None) -> str:
    if soc is None or not soc.measured:
        return "Peaks are the datasheet's."
    return f"Peaks were measured on the device ({', '.join(sorted(soc.measured))}); others are the datasheet's."


def stall_tables(recording: Recording) -> list[TableView]:
    """Each kernel's top reasons, then the most sampled source lines or, with no line information, instructions."""
    samples = named_samples(recording)
    if samples.empty:
        return []
    fields = (*_AMOUNTS, Field("top_reasons", "Top reasons", wraps=True), Field("name", "Kernel", "name"))
    footnote = "" if samples["reason"].notna().any() else "These samples say where waves were, but not why."
    kernels = TableView("stalls", "Stalls", with_plain_text(totals_by(samples, ["name"])), fields, footnote)
    return [kernels, *_hot_lines(samples), *_hot_instructions(samples)]


def _hot_lines(samples: pd.DataFrame) -> list[TableView]:
    lines = _hottest(samples, samples["source_line"].notna(), LINE_KEYS)
    if lines.empty:
        return []
    lines["place"] = lines["source_file"].str.replace(r"^.*/", "", regex=True) + ":" + lines["source_line"].astype(str)
    fields = (*_AMOUNTS, Field("place", "Line"), *_trailing_fields())
    return [TableView("stall_lines", "Most sampled source lines", lines, fields)]


def _hot_instructions(samples: pd.DataFrame) -> list[TableView]:
    is_placed = samples[["pc_offset", "pc", "instruction"]].notna().any(axis="columns")
    places = _hottest(samples, is_placed, INSTRUCTION_KEYS)
    if places.empty:
        return []
    addresses = zip(places["pc_offset"], places["pc"], strict=True)
    places["place"] = [next((f"{at:#06x}" for at in pair if pd.notna(at)), "") for pair in addresses]
    fields = (*_AMOUNTS, Field("place", "At"), Field("instruction", "Instruction"), *_trailing_fields())
    return [TableView("stall_instructions", "Most sampled instructions", places, fields)]


def _hottest(samples: pd.DataFrame, is_known: pd.Series, keys: list[str]) -> pd.DataFrame:
    places = with_plain_text(totals_by(samples[is_known], keys, _HOT_PLACES, _REASONS_PER_PLACE))
    return places.assign(share=places["samples"].astype(float) / samples["samples"].sum())


def _trailing_fields() -> tuple[Field, ...]:
    return Field("top_reasons", "Top reasons", optional=True), Field("name", "Kernel", "name")


def diagnosis_table(figures: Figures) -> TableView:
    """Each kernel's evidence and next step stand under its row."""
    rows = with_step_gains(figures.recording)
    remarks = limits(figures, rows)
    rows = rows[(rows["verdict"] != "too short") | ~(rows["share"] < HOT_SHARE)]
    rows = rows if is_measured(figures) else rows[(np.arange(len(rows)) < _ROWS_FOR_A_TRACE) | rows["is_fault"]]
    rows = rows.assign(
        gain=rows["speedup"].map(times, na_action="ignore"),
        then=rows["predicted_ns"].astype(float).map(duration, na_action="ignore"),
        place=rows["location"].map(lambda location: PurePath(location).name, na_action="ignore"),
        advice=[sentences(row.evidence, row.next_step, row.also) for row in rows.itertuples()],
    )
    fields = (
        Field("share", "Share", "share"),
        Field("verdict", "Verdict"),
        Field("gain", "Up to"),
        Field("then", "Then a step" if steady_steps(figures.recording) else "Then the run"),
        Field("place", "Line"),
        *[Field("configuration", "Blocks × threads", optional=True)] * bool(rows["name"].duplicated().any()),
        Field("name", "Kernel", "name"),
        Field("advice", "Evidence and next step", is_below=True),
    )
    shown = [field for field in fields if rows[field.key].notna().any()]
    return TableView("diagnosis", "Diagnosis", rows.reset_index(drop=True), shown, " ".join(remarks))


def sentences(evidence: str, between: str, also: str | None) -> str:
    return " ".join(filter(None, [f"{evidence[0].upper()}{evidence[1:]}.", between, also and f"Also: {also}."]))


def is_measured(figures: Figures) -> bool:
    return bool(figures.table[["measured", "samples"]].to_numpy().any())


def limits(figures: Figures, rows: pd.DataFrame) -> list[str]:
    """What the verdicts leave out, and what would add it."""
    remarks, table = [], figures.table
    for name, losers in figures.losers[figures.losers["name"].isin(table["name"])].groupby("name"):
        remarks.append(f"{counted(len(losers), 'configuration')} of {title(name)} ran only for its autotuner.")
    if sum("unit_samples" in part.tables for part in figures.recording.parts) > MAX_SHOWN:
        remarks.append(f"Slow blocks were looked for in the first {MAX_SHOWN} sampled processes only.")
    if left := int((table["share"].drop(rows.index) >= HOT_SHARE).sum()):
        lacks_peaks = table["measured"].any() and not has_peaks(figures.soc)
        remedy = "`--collect counters` finds what limits them."
        remedy = f"Its counters are too few. {remedy}" if table["measured"].any() else remedy
        remedy = "Name the chip with --soc." if lacks_peaks else remedy
        which = counted(left, "other hot kernel" if len(rows) else "hot kernel")
        remarks.append(f"This recording gives no verdict for {which}. {remedy}")
    is_own = ~matches(rows["name"].astype("category"), pattern("kernels", "libraries"))
    if (is_own & (rows["speedup"] > 0)).any() and "instructions" not in figures.recording.table_names:
        remarks.append("For source lines, build with -lineinfo and record with `gpuprof run --collect counters`.")
    return remarks
