"""What the tables of kernels, operators and categories have in common."""

import pandas as pd

from gpuprof.analysis.findings.headline import timeline_assumptions
from gpuprof.analysis.timeline.gpu_timeline import main_timeline, steady_steps
from gpuprof.analysis.wording import counted
from gpuprof.report.view import Field, TableView
from gpuprof.store.recording import Recording


def time_fields(recording: Recording, share_label: str = "Share") -> tuple[Field, ...]:
    """Share, time per step if there are steps, total and calls."""
    per_step = [Field("per_step_ns", "Per step", "duration")] if steady_steps(recording) else []
    whole = Field("total_ns", "Total", "duration"), Field("calls", "Calls", "count")
    return Field("share", share_label, "share"), *per_step, *whole


def basis(recording: Recording, rows: pd.DataFrame) -> str:
    """A footnote that says which columns leave out start-up, unless there was none."""
    steps = steady_steps(recording)
    if not steps or abs(rows["per_step_ns"].sum() * steps - rows["total_ns"].sum()) <= steps * len(rows):
        return ""
    return "Shares and times per step are of the steady steps. The other columns also count the work outside them."


def split_tables(recording: Recording) -> list[TableView]:
    """The time split of one GPU; nothing where there is no timeline, or no GPU work on it."""
    split = main_timeline(recording).split
    if split is None or not split.busy_ns:
        return []
    parts = pd.DataFrame(split.parts.items(), columns=["part", "time_ns"])
    parts["share"] = parts["time_ns"] / split.total_ns
    title = f"Step time, over {counted(split.steps, 'step')}" if split.steps else "From the first GPU work to the last"
    fields = (
        Field("share", "Share", "share"),
        Field("time_ns", "Per step" if split.steps else "Time", "duration"),
        Field("part", "Part"),
    )
    return [TableView("time_split", title, parts, fields, " ".join(timeline_assumptions(recording, "The profile")))]
