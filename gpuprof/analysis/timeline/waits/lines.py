"""Time by line of the user's own code."""

import numpy as np
import pandas as pd

from gpuprof.analysis.timeline.intervals import Intervals
from gpuprof.analysis.timeline.waits.host import Host
from gpuprof.store.arrays import NONE

_TIMES = ["host_ns", "idle_ns", "gpu_ns"]


def line_table(host: Host, idle: pd.DataFrame, during: Intervals, steps: int) -> pd.DataFrame:
    """location, function, host_ns, idle_ns and gpu_ns (of the work that it launched), each divided by `steps`.

    `idle` has a place and an idle_ns. Other threads and workers count, unless they only wait.
    """
    _, start, end, place = host.place.cut(during.start, during.end)
    others = host.other_samples
    work = host.work[host.work["has_launch"] & (during.index_of(host.work["launched"].to_numpy()) != NONE)]
    mid_call = (work["launch_start"] + work["launch_end"]).to_numpy() // 2
    elsewhere = during.overlaps(others["start"].to_numpy(), others["end"].to_numpy())
    times = {
        "host_ns": (np.append(place, host.place_of(others["frame"].to_numpy())), np.append(end - start, elsewhere)),
        "idle_ns": (idle["place"].to_numpy(), idle["idle_ns"].to_numpy()),
        "gpu_ns": (host.place.at(mid_call), work["duration"].to_numpy()),
    }
    size = len(host.places) + 1
    totals = pd.DataFrame({name: np.bincount(at + 1, time, size)[1:] for name, (at, time) in times.items()})
    rows = host.places.join(totals, how="inner").dropna(subset=["location"])
    rows = rows.sort_values("host_ns", ascending=False, kind="stable").groupby("location", as_index=False, sort=False)
    rows = rows.agg({"function": "first", **dict.fromkeys(_TIMES, "sum")})
    rows[_TIMES] = (rows[_TIMES] / max(steps, 1)).round().astype(np.int64)
    rows = rows[rows[_TIMES].any(axis="columns")]
    return rows.sort_values(["idle_ns", "host_ns"], ascending=False, kind="stable", ignore_index=True)
