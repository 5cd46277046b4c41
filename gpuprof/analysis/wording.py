"""Figures and names, as they stand in sentences."""

import json
import os
import re
import string
from collections import defaultdict
from collections.abc import Sequence

import pandas as pd

from gpuprof.analysis.operators.flops import tensor_shapes
from gpuprof.schema.names import short_name

BACKWARD = " (backward)"
_NAME_WIDTH = 70


def scaled(value: float, step: int, units: tuple[str, ...]) -> str:
    """To three digits, in the first of `units` that keeps it under 1,000. Each is `step` times the last."""
    power = 0
    while abs(value) >= 999.5 and power < len(units) - 1:
        value, power = value / step, power + 1
    decimals = 0 if power == 0 or abs(value) >= 99.95 else 1 if abs(value) >= 9.995 else 2
    return f"{value:,.{decimals}f} {units[power]}"


def duration(nanoseconds: float) -> str:
    return scaled(float(nanoseconds), 1000, ("ns", "µs", "ms", "s"))


def size(count: float) -> str:
    """Bytes in binary units: `1.50 MiB`."""
    return scaled(count, 1024, ("B", "KiB", "MiB", "GiB", "TiB"))


def signed(nanoseconds: float) -> str:
    return f"{'+' if nanoseconds > 0 else ''}{duration(nanoseconds)}"


def percent(part: float, whole: float = 100) -> str:
    value = 100 * part / whole if whole else 0
    if 0 < value < 0.05:
        return "<0.1%"
    return f"{value:.1f}%" if 0 < value < 1 or 99 < value < 99.95 else f"{value:.0f}%"


def times(factor: float) -> str:
    """`1.25x`, `2.9x` or `40x`."""
    return f"{factor:,.{2 if factor < 1.995 else 1 if factor < 9.95 else 0}f}x"


def counted(count: float, noun: str) -> str:
    plural = "es" if noun.endswith(("ch", "ss")) else "s"
    return f"{round(count, 1 if count < 10 else 0):,.1f}".removesuffix(".0") + f" {noun}{'' if count == 1 else plural}"


def brief_shapes(shapes: object) -> str:
    """Only the tensors: `[16,559,1024] [2816,1024]`."""
    return " ".join(json.dumps(shape, separators=(",", ":")) for shape in tensor_shapes(shapes))


def shown_name(name: str) -> str:
    """A C++ name without its parameters. Brackets after a space belong to a label: `linear (backward)`."""
    return name if re.search(r" \([^()]*\)$", name) else short_name(name)


def title(name: str, shapes: object = None) -> str:
    """An operator or kernel, short enough for a sentence."""
    return _clipped(_with_first_shapes(name, shapes), _NAME_WIDTH)


def titles(rows: pd.DataFrame) -> list[str]:
    """`title` for rows with a `name` and `shapes`, such that different ones read differently."""
    return shortened(list(map(_with_first_shapes, rows["name"], rows["shapes"])), _NAME_WIDTH)


def work_names(rows: pd.DataFrame) -> list[str]:
    """Each row's name with all its tensors' shapes. A space at the end keeps brackets from being cut as C++."""
    return [f"{shown_name(name)} {brief_shapes(each)}" for name, each in zip(rows["name"], rows["shapes"], strict=True)]


def _with_first_shapes(name: str, shapes: object) -> str:
    inputs = brief_shapes(shapes).split()
    return " ".join([shown_name(name), *inputs[: 2 if len(set(inputs)) > 1 else 1]])


def shortened(names: Sequence[str], width: int) -> list[str]:
    """Cut names to a width. Where several would then read the same, each keeps the part in which it differs."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[_clipped(name, width)].append(name)
    short, head = dict[str, str](), width // 3
    for clipped, group in alike.items():
        if len(group) == 1 or head < 2:
            short |= dict.fromkeys(group, clipped)
            continue
        common = os.path.commonprefix(group)  # noqa: RUF071
        word_start = len(common.rstrip(string.ascii_letters + string.digits + "_"))
        at = max(word_start, len(common) - head)
        tails = shortened([name[at:] for name in group], width - head - 1)
        short |= {name: f"{name[:head]}…{tail}" for name, tail in zip(group, tails, strict=True)}
    return [short[name] for name in names]


def _clipped(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 1]}…"
