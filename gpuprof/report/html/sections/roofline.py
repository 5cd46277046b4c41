"""Achieved rates under each GPU's roofs."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import pandas as pd

from gpuprof.analysis.findings.results import Overview
from gpuprof.analysis.wording import brief_shapes, shown_name, title
from gpuprof.comparison.result import Pair
from gpuprof.report.formats.units import duration, number, show
from gpuprof.report.html.content import Content, Table
from gpuprof.report.html.links import kernel_key, target
from gpuprof.report.html.templating import clean
from gpuprof.report.view import Field, TableView
from gpuprof.soc import Soc

ORDER = 50
TITLE = "Roofline"
_MAX_POINTS = 60
_NAMED_POINTS = 6
_MIN_SHARE = 0.001
_MIN_ROOF_SHARE = 0.05
_LEFTMOST_INTENSITY = 0.02
_ROOF_STYLES = ("solid", "dashed", "dotted")
_FIELDS = (
    Field("name", "Operator", "name"),
    Field("label", "Profile"),
    Field("precision", "Precision"),
    Field("intensity", "FLOPs per byte", "number"),
    Field("flops_per_second", "Achieved", "flops"),
    Field("bytes_per_second", "Memory", "bandwidth"),
    Field("total_ns", "Time", "duration"),
)


@dataclass(frozen=True)
class _Axis:
    """Logarithmic: its ends are exponents of ten."""

    low: float
    high: float

    @classmethod
    def around(cls, values: list[float]) -> _Axis:
        return cls(math.floor(math.log10(min(values) / 1.2)), math.log10(max(values) * 3))

    def at(self, value: float) -> float:
        return (math.log10(value) - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[float]:
        low, high = math.ceil(self.low), math.floor(self.high)
        return [10.0**power for power in range(low, high + 1, 1 + (high - low) // 9)]


@dataclass(frozen=True)
class _Roof:
    side: str
    style: str
    precision: str
    rate: float
    bandwidth: float


def for_profile(overview: Overview) -> Content | None:
    return _content(overview.roofline.assign(side="baseline"), {"baseline": (overview.label, overview.soc)})


def for_pair(pair: Pair) -> Content | None:
    sides = {"baseline": pair.baseline, "candidate": pair.candidate}
    return _content(pair.roofline, {name: (side.label, side.soc) for name, side in sides.items()})


def _content(frame: pd.DataFrame, sides: Mapping[str, tuple[str, Soc | None]]) -> Content | None:
    if frame.empty:
        return None
    labels = {side: label for side, (label, _) in sides.items()}
    frame = frame.assign(label=frame["side"].map(labels)).sort_values("total_ns", ascending=False)
    times = frame.groupby("row")["total_ns"].sum().nlargest(_MAX_POINTS)
    drawn = frame[frame["row"].isin(times.index[times >= _MIN_SHARE * times.sum()])]
    drawn = _with_those_without_flops(drawn)
    roofs = list(_roofs(drawn))
    notes = [*_missing(drawn, roofs, sides), *_measured(roofs, sides)]
    if not drawn["has_flops"].all():
        notes.append("Work with no FLOPs, or none counted, is leftmost, as far under the memory roof as its rate is.")
    if len(drawn) < len(frame):
        notes.append(f"The chart has the {len(drawn)} longest of {len(frame):,} points.")
    table = Table(
        TableView("roofline", "The points as a table", frame, _FIELDS),
        caption="shapes",
        formats={"shapes": brief_shapes},
        is_folded=True,
    )
    return Content(
        template="roofline.html",
        context=_chart(drawn, roofs, labels),
        tables=[table],
        notes=notes,
        styles=["chart.css", "roofline.css"],
    )


def _with_those_without_flops(points: pd.DataFrame) -> pd.DataFrame:
    """A logarithmic axis has no 0, so they get an intensity below all others."""
    has_flops = points["intensity"] > 0
    least = min([*points["intensity"][has_flops], _LEFTMOST_INTENSITY * 3]) / 3
    return points.assign(
        has_flops=has_flops,
        intensity=points["intensity"].where(has_flops, least),
        flops_per_second=points["flops_per_second"].where(has_flops, least * points["bytes_per_second"]),
        precision=points["precision"].where(has_flops, "fp32"),
    )


def _roofs(points: pd.DataFrame) -> Iterator[_Roof]:
    """For the precisions that take the most time."""
    known = points.dropna(subset=["peak_flops_per_second", "peak_bytes_per_second", "precision"])
    times = known.groupby("precision")["total_ns"].sum().sort_values(ascending=False)
    precisions = times.index[times >= _MIN_ROOF_SHARE * times.sum()]
    styles = dict(zip(precisions, _ROOF_STYLES, strict=False))
    for row in known.drop_duplicates(["side", "precision"]).sort_values("side", kind="stable").itertuples():
        if style := styles.get(row.precision):
            yield _Roof(row.side, style, row.precision, row.peak_flops_per_second, row.peak_bytes_per_second)


def _missing(points: pd.DataFrame, roofs: list[_Roof], sides: Mapping[str, tuple[str, Soc | None]]) -> Iterator[str]:
    for side, (label, soc) in sides.items():
        if not (points["side"] == side).any():
            yield f"{label} has no points: its source gives neither shapes nor counters for this work."
        elif soc is None:
            yield f"The chip of {label} is not known, so it has no roof. Name it with --soc."
        elif all(roof.side != side for roof in roofs):
            yield f"{label} has no roof: its peak rates for this work are not known."


def _measured(roofs: list[_Roof], sides: Mapping[str, tuple[str, Soc | None]]) -> Iterator[str]:
    for side, (label, soc) in sides.items():
        if soc and soc.measured and any(roof.side == side for roof in roofs):
            rates = ", ".join(name.replace("_", " ") for name in sorted(soc.measured))
            yield f"The roofs of {label} use measured rates ({rates}), and the datasheet's for any other."


def _chart(points: pd.DataFrame, roofs: list[_Roof], labels: Mapping[str, str]) -> dict[str, object]:
    x = _Axis.around([*points["intensity"], *(roof.rate / roof.bandwidth for roof in roofs)])
    y = _Axis.around([*points["flops_per_second"], *(roof.rate for roof in roofs)])
    lines, peaks = [], []
    for roof in roofs:
        ridge = (x.at(roof.rate / roof.bandwidth), 1 - y.at(roof.rate))
        lines.append((roof.side, "solid", 0.0, 1 - y.at(roof.bandwidth * 10.0**x.low), *ridge))
        lines.append((roof.side, roof.style, *ridge, 1.0, ridge[1]))
        rates = f"{show(roof.rate, 'flops')}, {show(roof.bandwidth, 'bandwidth')}"
        peaks.append((roof.side, roof.style, f"{labels[roof.side]} {roof.precision.replace('_', ' ')}: {rates}"))
    longest = points["total_ns"].max()
    marks, places = [], {}
    for row in points.itertuples():
        place = places[row.row, row.side] = (x.at(row.intensity), 1 - y.at(row.flops_per_second))
        rate = f"{show(row.flops_per_second, 'flops')} at {number(row.intensity)} FLOPs per byte"
        rate = rate if row.has_flops else show(row.bytes_per_second, "bandwidth")
        tip = f"{title(row.name, row.shapes)} on {row.label}: {rate}, {duration(row.total_ns)}"
        radius = round(3 + 8 * math.sqrt(row.total_ns / longest), 1)
        link = target("operators", row=row.row) if row.row >= 0 else target("kernels", kernel=kernel_key(row.name))
        marks.append({"x": place[0], "y": place[1], "side": row.side, "target": link, "radius": radius, "tip": tip})
    return {
        "sides": list(labels.items()),
        "x_ticks": [(x.at(tick), number(tick)) for tick in x.ticks],
        "y_ticks": [(1 - y.at(tick), show(tick, "flops").replace(".00", "").replace(".0", "")) for tick in y.ticks],
        "roofs": lines,
        "peaks": peaks,
        "points": marks,
        "names": list(_names(points, places)),
        "links": [
            (*place, *places[row, "candidate"])
            for (row, side), place in places.items()
            if side == "baseline" and (row, "candidate") in places
        ],
    }


def _names(
    points: pd.DataFrame, places: Mapping[tuple[int, str], tuple[float, float]]
) -> Iterator[tuple[float, float, str]]:
    """Labels under the longest work, except where they would collide."""
    taken: list[tuple[float, float]] = []
    for row in points.drop_duplicates("row").head(_NAMED_POINTS).itertuples():
        x, y = max((place for key, place in places.items() if key[0] == row.row), key=lambda place: place[1])
        if all(abs(x - other[0]) > 0.12 or abs(y - other[1]) > 0.05 for other in taken):
            taken.append((x, y))
            yield x, y, clean(shown_name(row.name), 24)
