"""The units of work, each of which opens to its kernels."""

import pandas as pd

from gpuprof.analysis.findings.results import Overview
from gpuprof.analysis.wording import brief_shapes
from gpuprof.comparison.result import Pair
from gpuprof.report.html.content import Content, Table
from gpuprof.report.view import Field, TableView

ORDER = 30
TITLE = "Operators"
_KERNEL_FIELDS = (
    Field("name", "Kernel", "name"),
    Field("launches", "Calls", "count"),
    Field("total_ns", "Total", "duration"),
)
_INPUT_FIELDS = (Field("shapes", "Shapes"), Field("dtypes", "Types"))


def for_profile(overview: Overview) -> Content | None:
    frame = overview.operators
    if (frame["kind"] == "kernel").all() and frame["percent_of_peak"].isna().all():
        return None
    frame = frame.assign(share=frame["percent"] / 100, of_peak=frame["percent_of_peak"] / 100)
    fields = [
        Field("name", "Operator", "name"),
        Field("category", "Category"),
        Field("calls", "Calls", "count"),
        Field("total_ns", "Total", "duration"),
        Field("per_step_ns", "Per step", "duration"),
        Field("share", "Share", "share"),
        Field("bound", "Bound by"),
        Field("of_peak", "Of peak", "share"),
    ]
    frame["of_ceiling"] = frame["percent_of_ceiling"] / 100
    details = [
        *_INPUT_FIELDS,
        Field("of_ceiling", "Of ceiling", "share"),
        Field("flops_per_second", "Compute", "flops"),
        Field("bytes_per_second", "Memory", "bandwidth"),
        Field("intensity", "FLOPs per byte", "number"),
        Field("estimated_from", "Estimated from"),
    ]
    kernels = [TableView("kernels", "Kernels", overview.kernels, _KERNEL_FIELDS)]
    lead = "Shares are of the steady steps. " * bool(overview.steps)
    lead += "Totals are of the whole recording. Open a row for its kernels and launches."
    return Content(lead, tables=[_table(frame, fields, details, kernels, "share")])


def for_pair(pair: Pair) -> Content | None:
    if pair.rows.empty:
        return None
    sides = {"baseline": pair.baseline.label, "candidate": pair.candidate.label}
    frame = pair.rows.assign(
        **{f"{side}_of_peak": pair.rows[f"{side}_percent_of_peak"] / 100 for side in sides},
        **{f"{side}_of_ceiling": pair.rows[f"{side}_percent_of_ceiling"] / 100 for side in sides},
    )
    fields = [
        Field("name", "Operator", "name"),
        *(Field(f"{side}_ns", label, "duration") for side, label in sides.items()),
        Field("delta_ns", "Difference", "delta"),
        Field("verdict", "Verdict"),
        Field("hardware_ns", "Hardware", "delta"),
        Field("software_ns", "Software", "delta"),
        Field("recoverable_ns", "To win", "duration"),
        Field("recoverable_on", "On"),
        Field("matched_by", "Match"),
    ]
    details = [
        Field("category", "Category"),
        Field("bound", "Bound by"),
        *(Field(f"{side}_calls", f"{label} calls", "count") for side, label in sides.items()),
        *(Field(f"{side}_of_peak", f"{label} of peak", "share") for side, label in sides.items()),
        *(Field(f"{side}_of_ceiling", f"{label} of ceiling", "share") for side, label in sides.items()),
        Field("delta_low_ns", "95% interval from", "delta"),
        Field("delta_high_ns", "95% interval to", "delta"),
        *_INPUT_FIELDS,
    ]
    kernels = [
        TableView(side, f"Kernels on {label}", pair.kernels[pair.kernels["side"] == side], _KERNEL_FIELDS)
        for side, label in sides.items()
    ]
    basis = "Times are per step" if pair.is_per_step else "Times are totals"
    lead = f"{basis}, and a difference is {pair.candidate.label} minus {pair.baseline.label}."
    table = _table(frame, fields, details, kernels, "delta_ns")
    return Content(f"{lead} Open a row for its kernels on each side.", tables=[table])


def _table(frame: pd.DataFrame, fields: list[Field], details: list[Field], kernels: list[TableView], bar: str) -> Table:
    return Table(
        TableView("operators", TITLE, frame, fields),
        children=kernels,
        details=details,
        caption="shapes",
        bar=bar,
        formats={"shapes": brief_shapes},
        is_of_operators=True,
    )
