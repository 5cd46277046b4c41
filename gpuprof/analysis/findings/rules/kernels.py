"""Kernels that waste most of their time, with the line that does it."""

from collections.abc import Iterator
from pathlib import PurePath

from gpuprof.analysis.findings.results import NOTABLE_SHARE, Finding, Overview, prediction
from gpuprof.analysis.kernels.diagnosis import figures
from gpuprof.analysis.kernels.diagnosis.consequences import with_step_gains
from gpuprof.analysis.operators.categories import pattern
from gpuprof.analysis.wording import percent, times, title

ORDER = 35
NEEDS = figures.NEEDS
_MAX_FINDINGS = 5
# Only to rank waste whose cost the recording does not tell.
_ASSUMED_SPEEDUP = 2
_UNKNOWN_GAIN = "This recording does not tell the gain."


def findings(overview: Overview) -> Iterator[Finding]:
    if {"counters", "pc_samples"}.isdisjoint(overview.recording.table_names):
        return
    rows = with_step_gains(overview.recording)
    speedup = rows["speedup"].mask(rows["is_waste"] & rows["speedup"].isna(), _ASSUMED_SPEEDUP)
    rows = rows.assign(saved=rows["share"] * (1 - 1 / speedup))
    for row in rows[rows["is_fault"] & (rows["saved"] > 0)].nlargest(_MAX_FINDINGS, "saved").to_dict("records"):
        # The operators' advice has these, all in one.
        if row["verdict"] == "matrix units idle" and pattern("kernels", "fp32_products").search(row["name"]):
            continue
        gain, place = row["gain_ns"], f" at {PurePath(row['location']).name}" if row["location"] else ""
        then = f"{prediction(overview.gains, 'Then', gain)} " if overview.gains and gain is not None else ""
        cost = f"It could be up to {times(row['speedup'])} as fast." if row["speedup"] > 0 else _UNKNOWN_GAIN
        yield Finding(
            f"{title(row['name'])} takes {percent(row['share'], 1)} of kernel time: {row['verdict']}{place}.",
            f"{cost} {then}{row['next_step']}",
            "kernel",
            gain_ns=gain,
            leads=gain is None and row["saved"] >= NOTABLE_SHARE,
            location=row["location"],
            kernels=(row["name"],),
        )
