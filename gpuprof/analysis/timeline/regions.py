"""Regions and their segments: which kernels each launched, and the rates that follow from what it declared."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd

from gpuprof.analysis.engine.hardware import soc_of
from gpuprof.analysis.engine.listed import Listed, merge_listed
from gpuprof.analysis.engine.reduction import Process, Reduction, folded
from gpuprof.analysis.operators.roofline import peak_rates
from gpuprof.soc import Soc
from gpuprof.store.arrays import NONE, Integers, integers, positions_in, take
from gpuprof.store.recording import Part, Recording

_AMOUNTS = ["input_bytes", "output_bytes", "flops"]
_NAMING = ["process", "region_index", "name", "region_id"]
_RATES = ["bytes_per_second", "percent_of_peak", "flops_per_second", "percent_of_peak_flops"]
_KERNEL_COLUMNS = [
    *("kernel_id", "name", "device", "stream", "correlation_id", "start_ns", "duration_ns"),
    *(f"{shape}_{axis}" for shape in ("grid", "block", "cluster") for axis in "xyz"),
    *("static_shared_bytes", "dynamic_shared_bytes", "registers"),
]


@dataclass(frozen=True, eq=False)
class RegionFigures:
    """All three have process, region_index and the rates: bytes_per_second, percent_of_peak (of the memory's
    bandwidth), flops_per_second, percent_of_peak_flops. Unknown is null.

    regions and segments: name, region_id, launches, kernel_ns, busy_ns, span_ns, host_ns, compile_ns, transfers,
        input_bytes, output_bytes, flops, dtype. Segments also have segment and scheduler.
    kernels: region, segment, scheduler, the segment's host_ns and compile_ns, kernel_ns, and the launch's columns.
    """

    regions: pd.DataFrame
    segments: pd.DataFrame
    kernels: pd.DataFrame
    soc: Soc | None
    omission: str = ""
    """Says so, if only some processes are listed."""


def _digest(process: Process, only_index: int | None = None) -> Listed[RegionFigures]:
    if "regions" not in process.part.tables:
        return Listed()
    found = RegionFigures(*_figures(process.part, soc_of(process), only_index), soc_of(process))
    return Listed.of(found, len(found.regions) + len(found.segments) + len(found.kernels))


REGIONS = Reduction(_digest, merge_listed, table="regions")


def region_figures(recording: Recording, only_index: int | None = None) -> RegionFigures:
    one = Reduction(partial(_digest, only_index=only_index), merge_listed)
    listed = folded(recording, REGIONS if only_index is None else one)
    found = listed.items or [RegionFigures(*_figures(Part("main", {}), None, only_index), None)]
    tables = zip(*((each.regions, each.segments, each.kernels) for each in found), strict=True)
    regions, segments, kernels = (pd.concat(frames, ignore_index=True) for frames in tables)
    return RegionFigures(regions, segments, kernels, found[0].soc, listed.omission)


def _figures(part: Part, soc: Soc | None, only_index: int | None) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
    declared = part.frame("regions")
    # A region that is still open has only its range so far.
    ranges = part.frame("ranges", ["category", "thread"])
    threads = (declared["thread"], declared["region_thread"], ranges["thread"][ranges["category"].isin(["region"])])
    owners = np.unique(np.concatenate([integers(each) for each in threads]))
    if only_index is not None:
        declared = declared[declared["region_index"] == only_index]
    declared = declared.sort_values(["region_index", "segment"], ignore_index=True)
    declared = declared.astype(dict.fromkeys(("process", "name", "scheduler", "dtype"), object))
    whole = _whole_regions(declared)
    kernels = part.frame("kernels", _KERNEL_COLUMNS).astype({"name": object})
    launches = _launches(part, kernels)
    transfers = _launches(part, part.frame("transfers", ["correlation_id", "start_ns"]))
    timed, members = [], []
    for blocks, naming in ((whole, _NAMING), (declared, [*_NAMING, "segment", "scheduler"])):
        block, kernel = _members(blocks, *launches, owners)
        members.append(pd.DataFrame({"block": block, "kernel": kernel}))
        figures = _gpu_times(kernels.iloc[kernel], block, len(blocks)).assign(
            host_ns=blocks["duration_ns"],
            compile_ns=blocks["compile_ns"],
            transfers=np.bincount(_members(blocks, *transfers, owners)[0], minlength=len(blocks)),
        )
        timed.append(_with_rates(pd.concat([blocks[naming], figures, blocks[[*_AMOUNTS, "dtype"]]], axis=1), soc))
    return timed[0], timed[1], _kernel_rows(kernels, timed[0], timed[1], *members)


def _whole_regions(declared: pd.DataFrame) -> pd.DataFrame:
    """What a region does not declare is the sum over its segments, if they all do."""
    first = declared.drop_duplicates("region_index").set_index("region_index")
    grouped = declared.groupby("region_index")
    whole = first[["process", "name", "region_id"]].assign(
        **{name: first[f"region_{name}"] for name in ("thread", "start_ns", "duration_ns")},
        dtype=first["dtype"].where(grouped["dtype"].nunique(dropna=False) == 1),
        compile_ns=grouped["compile_ns"].sum(min_count=1).add(first["region_compile_ns"], fill_value=0),
    )
    declares_bytes = declared[["input_bytes", "output_bytes"]].notna().any(axis=1)
    for name in _AMOUNTS:
        is_stated = declared[name].notna() if name == "flops" else declares_bytes
        summed = grouped[name].sum(min_count=1).where(is_stated.groupby(declared["region_index"]).all())
        whole[name] = first[f"region_{name}"].fillna(summed)
    return whole.reset_index()


def _launches(part: Part, work: pd.DataFrame) -> tuple[Integers, Integers]:
    """The thread and time of each launch. Work with no launch call stands where it ran, on no thread."""
    calls = part.frame("calls", ["correlation_id", "thread", "start_ns"]).dropna()
    call = positions_in(calls["correlation_id"], work["correlation_id"])
    ran = integers(work["start_ns"], np.iinfo(np.int64).min)
    return take(integers(calls["thread"]), call), np.where(call == NONE, ran, take(integers(calls["start_ns"]), call))


def _members(blocks: pd.DataFrame, thread: Integers, time: Integers, owners: Integers) -> tuple[Integers, Integers]:
    """Pairs of a block and a launch in it, by block.

    A thread that opens no region, such as autograd's, works for whichever regions are open.
    """
    start, own_thread = integers(blocks["start_ns"]), integers(blocks["thread"])
    end = start + integers(blocks["duration_ns"], 0)
    is_helper = (thread == NONE) | ~np.isin(thread, owners)
    groups = [(np.ones(len(blocks), bool), is_helper)]
    groups += [(own_thread == owner, thread == owner) for owner in owners[owners != NONE]]
    pairs = []
    for is_block, is_launch in groups:
        block, launch = np.flatnonzero(is_block), np.flatnonzero(is_launch)
        launch = launch[np.argsort(time[launch], kind="stable")]
        low, high = np.searchsorted(time[launch], start[block]), np.searchsorted(time[launch], end[block])
        count = np.maximum(high - low, 0)
        position = np.arange(count.sum()) + np.repeat(low - (np.cumsum(count) - count), count)
        pairs.append((np.repeat(block, count), launch[position]))
    block, launch = map(np.concatenate, zip(*pairs, strict=True))
    order = np.lexsort((launch, block))
    return block[order], launch[order]


def _gpu_times(kernels: pd.DataFrame, block: Integers, size: int) -> pd.DataFrame:
    start, duration = integers(kernels["start_ns"], 0), integers(kernels["duration_ns"], 0)
    is_timed = (kernels["start_ns"].notna() & kernels["duration_ns"].notna()).to_numpy()
    rows = pd.DataFrame({"block": block, "start": start, "end": start + duration, "duration": duration})
    rows = rows[is_timed].sort_values(["block", "start"], kind="stable")
    reach = rows.groupby("block")["end"].cummax()
    reached = reach.groupby(rows["block"]).shift(fill_value=np.iinfo(np.int64).min)
    grouped = rows.assign(busy=reach - np.maximum(rows["start"], reached)).groupby("block")
    times = pd.DataFrame(
        {
            "kernel_ns": grouped["duration"].sum(),
            "busy_ns": grouped["busy"].sum(),
            "span_ns": grouped["end"].max() - grouped["start"].min(),
        }
    )
    times = times.astype("Int64").reindex(pd.RangeIndex(size))
    launches = np.bincount(block, minlength=size)
    times.loc[launches == 0, "kernel_ns"] = 0
    # A rate over only some of the kernels' time would be too high.
    times.loc[np.bincount(block[~is_timed], minlength=size) > 0, "busy_ns"] = pd.NA
    times.insert(0, "launches", launches)
    return times


def _with_rates(blocks: pd.DataFrame, soc: Soc | None) -> pd.DataFrame:
    seconds = blocks["busy_ns"].astype("Float64").replace(0, pd.NA) / 1e9
    moved = blocks["input_bytes"].astype("Float64").add(blocks["output_bytes"].astype("Float64"), fill_value=0)
    bandwidth, rate = moved / seconds, blocks["flops"].astype("Float64") / seconds
    # Declared FLOPs do not say which units ran them, so they are held against the fastest for their type.
    peak = peak_rates(blocks["dtype"].map("{}_matrix".format, na_action="ignore"), soc).astype("Float64")
    return blocks.assign(
        bytes_per_second=bandwidth,
        percent_of_peak=100 * bandwidth / ((soc and soc.memory_bandwidth) or pd.NA),
        flops_per_second=rate,
        percent_of_peak_flops=100 * rate / peak,
    )


def _kernel_rows(
    kernels: pd.DataFrame,
    regions: pd.DataFrame,
    segments: pd.DataFrame,
    in_regions: pd.DataFrame,
    in_segments: pd.DataFrame,
) -> pd.DataFrame:
    """A kernel has its segment's rates only where it is that segment's one kernel."""
    rows = regions.iloc[in_regions["block"]][_NAMING].rename(columns={"name": "region"})
    rows = rows.assign(kernel=in_regions["kernel"].to_numpy())
    placed = segments.iloc[in_segments["block"]].assign(kernel=in_segments["kernel"].to_numpy())
    placed[_RATES] = placed[_RATES].where(placed["launches"] == 1)
    # Of segments inside one another, the later declared is the inner.
    placed = placed.drop_duplicates(["region_index", "kernel"], keep="last")
    columns = ["region_index", "kernel", "segment", "scheduler", "host_ns", "compile_ns", *_AMOUNTS, *_RATES]
    rows = rows.merge(placed[columns], how="left", on=["region_index", "kernel"])
    launched = kernels.iloc[rows.pop("kernel")].rename(columns={"duration_ns": "kernel_ns"})
    return pd.concat([rows, launched.reset_index(drop=True)], axis=1)
