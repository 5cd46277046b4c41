"""A row for each line of the user's Python code, with the host's time there and the idle time that it causes."""

from gpuprof.analysis.findings.headline import timeline_assumptions
from gpuprof.analysis.timeline.gpu_timeline import OUTLINES
from gpuprof.analysis.timeline.replay.gains import Gains, gains_in
from gpuprof.analysis.timeline.usage import USAGE
from gpuprof.analysis.timeline.waits.lines import line_table
from gpuprof.errors import Error
from gpuprof.report.view import Field, TableView
from gpuprof.report.views._untraced import line_tables
from gpuprof.store.recording import Recording

NEEDS = (OUTLINES, USAGE)
_FIELDS = (
    Field("host_ns", "Host", "duration"),
    Field("idle_ns", "GPU idle", "duration"),
    Field("gpu_ns", "GPU launched", "duration", optional=True),
    Field("location", "Line"),
    Field("function", "In", "name"),
)


def tables(recording: Recording) -> list[TableView]:
    found = line_tables(recording) or [lines_table(gains_in(recording))]
    if found[0].frame.empty:
        raise Error(
            "this profile has no Python lines. `gpuprof run` records them, as does with_stack=True in torch.profiler."
        )
    return found


def lines_table(gains: Gains) -> TableView:
    line = gains.line
    launched = line.steps.launched if len(line.steps) else line.span
    rows = line_table(line.host, gains.idle, launched, len(line.steps))
    basis = "Times are per steady step. " * bool(len(line.steps))
    footnote = f"{basis}Time in a library counts for the line that called it. Host time adds up threads and workers."
    footnote += " Lines are sampled, so a brief launch may count for its neighbour."
    return TableView("lines", "Lines", rows, _FIELDS, footnote)


def notes(recording: Recording) -> list[str]:
    return list(timeline_assumptions(recording, "The profile"))
