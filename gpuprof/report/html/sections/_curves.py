"""Values over time, as small charts that share one time axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuprof.report.formats.units import duration

STYLES = ("chart.css", "curves.css")
_COLUMNS, _HEIGHT = 600, 100


@dataclass(frozen=True, eq=False)
class Curve:
    """Each value holds until the next. `style` is `filled` or `limit`."""

    label: str
    style: str
    time: NDArray[np.int64]
    values: NDArray[Any]


@dataclass(frozen=True)
class Chart:
    """Curves on one axis, whose values `show` formats."""

    title: str
    curves: Sequence[Curve]
    show: Callable[[float], str]


def chart_context(charts: Sequence[Chart], first_ns: int, last_ns: int) -> dict[str, object]:
    """For curves.html."""
    edges = np.array([first_ns + (last_ns - first_ns) * at // _COLUMNS for at in range(_COLUMNS + 1)], np.int64)
    return {
        "charts": [_drawn(chart, edges) for chart in charts],
        "ticks": [duration(edges[at]) for at in (0, _COLUMNS // 2, _COLUMNS)],
        "box": f"0 0 {_COLUMNS} {_HEIGHT}",
    }


def _drawn(chart: Chart, edges: NDArray[np.int64]) -> dict[str, object]:
    top = max(float(curve.values.max()) for curve in chart.curves) or 1
    paths = []
    for curve in chart.curves:
        y = np.round(_HEIGHT * (1 - _highest(curve, edges) / top), 1)
        steps = "".join(f"H{x}V{y[x]:g}" for x in (np.flatnonzero(np.diff(y)) + 1).tolist())
        line = f"M0 {y[0]:g}{steps}H{_COLUMNS}"
        label = f"{curve.label}: at most {chart.show(float(curve.values.max()))}"
        paths.append((curve.style, f"{line}V{_HEIGHT}H0Z" if curve.style == "filled" else line, label))
    return {"title": chart.title, "top": chart.show(top), "paths": paths}


def _highest(curve: Curve, edges: NDArray[np.int64]) -> NDArray[np.float64]:
    """The highest value in each column, so that no short peak is lost."""
    highest = curve.values[(np.searchsorted(curve.time, edges[:-1], "right") - 1).clip(0)].astype(float)
    inside = curve.time >= edges[0]
    column = (np.searchsorted(edges, curve.time[inside], "right") - 1).clip(max=_COLUMNS - 1)
    np.maximum.at(highest, column, curve.values[inside].astype(float))
    return np.asarray(highest)
