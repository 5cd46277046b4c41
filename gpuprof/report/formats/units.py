"""Numbers as people read them."""

import math
from typing import Any

import pandas as pd

from gpuprof.analysis.wording import duration as duration
from gpuprof.analysis.wording import scaled, shown_name, signed
from gpuprof.analysis.wording import size as size
from gpuprof.report.view import Kind

UNKNOWN = "–"
"""Shown for null, which is never shown as 0."""


def share(fraction: float) -> str:
    """A fraction as a percentage. A tiny one does not read as 0."""
    return "<0.1%" if 0 < fraction < 0.0005 else f"{fraction:.1%}"


def number(value: float) -> str:
    """Whole from 100 up, and else to three digits."""
    return f"{value:,.0f}" if abs(value) >= 100 or value == int(value) else f"{value:.3g}"


def show(value: Any, kind: Kind) -> str:
    """A cell's text, by the kind of its field."""
    if pd.isna(value) or (isinstance(value, float) and math.isinf(value)):
        return "" if kind in ("text", "name") else UNKNOWN
    match kind:
        case "text":
            return str(value)
        case "name":
            return shown_name(str(value))
        case "count" | "number":
            return number(value)
        case "duration":
            return duration(value)
        case "delta":
            return signed(value)
        case "share":
            return share(value)
        case "bytes":
            return size(value)
        case "bandwidth":
            return scaled(value, 1000, ("B/s", "kB/s", "MB/s", "GB/s", "TB/s"))
        case "flops":
            return scaled(value, 1000, ("FLOP/s", "kFLOP/s", "MFLOP/s", "GFLOP/s", "TFLOP/s", "PFLOP/s"))
