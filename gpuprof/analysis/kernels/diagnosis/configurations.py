"""Launches summed by configuration: a kernel's name, its grid and block, and what it was compiled to need."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from gpuprof.analysis.engine.hardware import soc_of
from gpuprof.analysis.engine.reduction import Process, Reduction, folded
from gpuprof.analysis.kernels.diagnosis.measurements import AMOUNTS, launch_figures
from gpuprof.analysis.operators.categories import MATRIX_CATEGORIES
from gpuprof.analysis.timeline.gpu_timeline import steady_work
from gpuprof.analysis.timeline.launches import SAME_WORK, WHOLE_GRAPH, Launches, launches_in
from gpuprof.store.arrays import NONE, Flags, take
from gpuprof.store.recording import Recording

GRID, BLOCK = ["grid_x", "grid_y", "grid_z"], ["block_x", "block_y", "block_z"]
SHARED = ["static_shared_bytes", "dynamic_shared_bytes"]
BUILD = ["name", *BLOCK, *SHARED, "registers", "accumulation_registers", "scalar_registers", "local_bytes"]
KEY = [*BUILD, *GRID, "shapes"]
"""`shapes` are its operator's, for a matrix kernel only: many of those have one grid whatever the size."""
SUMS = ["calls", "timed", "total_ns", "steady_ns", "trials", "estimated_ns", "estimated_flops", "estimated_bytes"]
"""Launches with which an autotuner timed it are `trials`, and count in nothing else."""
_TEXTS = ("name", "shapes", "precision")


def _keys(process: Process) -> pa.Table:
    """`KEY` for the rows of `Launches.kernels`."""
    launches = launches_in(process)
    kernels = launches.kernels
    own = process.part.table("kernels", [name for name in KEY if name not in _TEXTS])
    own = pa.concat_tables([own, own.take(pa.nulls(len(kernels) - len(own), pa.int32()))])
    codes, shapes = pd.factorize(pd.Series([label.shapes for label in launches.operators], dtype=object))
    codes = np.where(kernels["category"].isin(MATRIX_CATEGORIES), take(codes, kernels["operator"].to_numpy()), NONE)
    name = _encoded(kernels["name"].cat.codes.to_numpy(), kernels["name"].cat.categories)
    return own.append_column("name", name).append_column("shapes", _encoded(codes, shapes))


def _encoded(codes: np.ndarray, texts: pd.Index) -> pa.Array:
    """Empty where there is none, since Arrow follows even a null's index when it unifies dictionaries."""
    return pa.DictionaryArray.from_arrays(codes.astype(np.int32) + 1, pa.array(["", *texts.tolist()], pa.string()))


def _plain(rows: pa.Table) -> pd.DataFrame:
    """Texts as objects, empty where there are none, and numbers as floats, so that whatever is unknown is NaN."""
    columns = {
        name: rows[name].cast(pa.string()).fill_null("") if name in _TEXTS else rows[name].cast(pa.float64(), False)
        for name in rows.column_names
    }
    return pa.table(columns).to_pandas().astype({name: object for name in _TEXTS if name in columns})


def _totals(process: Process) -> pa.Table:
    """Arrow does this part, which has a row per launch."""
    kernels = launches_in(process).kernels
    count, time, is_trial = (kernels[name].to_numpy() for name in ("count", "duration", "is_tuning"))
    is_estimated = (kernels["bytes"].notna() & ~kernels["is_counted"]).to_numpy()
    amounts = {
        "calls": count,
        "timed": count * (time > 0),
        "total_ns": time,
        "steady_ns": time * steady_work(process).kernels,
        "estimated_ns": time * is_estimated,
        **{f"estimated_{name}": kernels[name].fillna(0).to_numpy() * is_estimated for name in ("flops", "bytes")},
    }
    precision = kernels["precision"].cat
    rows = _keys(process).append_column("precision", _encoded(precision.codes.to_numpy(), precision.categories))
    for name, column in amounts.items():
        rows = rows.append_column(name, pa.array(column * ~is_trial if is_trial.any() else column))
    return _summed([rows.append_column("trials", pa.array(count * is_trial))])


def _summed(pieces: Sequence[pa.Table]) -> pa.Table:
    keys, rows = [*KEY, "precision"], pa.concat_tables(pieces).unify_dictionaries()
    sums = rows.group_by(keys, use_threads=False).aggregate([(name, "sum") for name in SUMS])
    return sums.select([*keys, *(f"{name}_sum" for name in SUMS)]).rename_columns([*keys, *SUMS])


@dataclass(frozen=True, eq=False)
class _Counted:
    """By `KEY`: each figure's weighted sum and its weights. `measured` is the number of launches."""

    sums: pd.DataFrame
    weights: pd.DataFrame


def weights_of(figures: pd.DataFrame, calls: pd.Series, time: pd.Series) -> pd.DataFrame:
    """Amounts are means over launches, and rates and shares over time."""
    by = {name: calls if name in (*AMOUNTS, "measured_ns") else time for name in figures}
    return pd.DataFrame(by, figures.index).where(figures.notna())


def _counter_sums(process: Process) -> _Counted | None:
    if "counters" not in process.part.tables:
        return None
    ids = process.part.frame("kernels", ["kernel_id", "duration_ns"])
    time = ids["duration_ns"].astype(float).set_axis(ids["kernel_id"].astype("int64"))
    figures = launch_figures(process.part, soc_of(process), time).assign(measured_ns=time)
    at = time.index.get_indexer(figures.index)
    figures, at = figures[at != NONE].reset_index(drop=True), at[at != NONE]
    if not len(at):
        return None
    weights = weights_of(figures, pd.Series(1.0, figures.index), figures["measured_ns"].fillna(1).clip(lower=1))
    keys = _plain(_keys(process).take(at))[KEY]
    sums = (figures * weights).assign(measured=1)
    return _merge_counted([_Counted(sums.join(keys), weights.join(keys))])


def _merge_counted(pieces: Sequence[_Counted | None]) -> _Counted | None:
    found = [(piece.sums, piece.weights) for piece in pieces if piece]
    sums = [pd.concat(each).groupby(KEY, dropna=False).sum(min_count=1).copy() for each in zip(*found, strict=True)]
    return _Counted(*(each.reset_index() for each in sums)) if found else None


TOTALS = Reduction(_totals, _summed)
COUNTED = Reduction(_counter_sums, _merge_counted)


def configurations(recording: Recording) -> pd.DataFrame:
    """`KEY`, `SUMS` and the `precision` of most of its estimated work."""
    rows = _plain(folded(recording, TOTALS)).sort_values("estimated_flops", ascending=False, kind="stable")
    groups = rows[rows["name"] != WHOLE_GRAPH].groupby(KEY, dropna=False)
    return groups[SUMS].sum().assign(precision=groups["precision"].first()).reset_index()


def counted_figures(recording: Recording, rows: pd.DataFrame) -> pd.DataFrame:
    """For those `configurations` that were measured: the columns of `launch_figures`, measured and measured_ns.

    One that only ran under other shapes, or none as in a graph, takes the figures of launches that were as long.
    """
    if (found := folded(recording, COUNTED)) is None:
        return pd.DataFrame(index=rows.index[:0])
    means = (found.sums.drop(columns=KEY) / found.weights.drop(columns=KEY)).assign(measured=found.sums["measured"])
    pairs = rows.reset_index(names="row").merge(found.sums[KEY].reset_index(names="from"), on=KEY[:-1])
    ratio = means["measured_ns"].to_numpy()[pairs["from"]] * pairs["timed"] / pairs["total_ns"]
    pairs["apart"] = np.fmax(ratio, 1 / ratio).mask(pairs["shapes_x"] == pairs["shapes_y"], 0)
    pairs = pairs[pairs["apart"] <= SAME_WORK].sort_values("apart", kind="stable").drop_duplicates("row")
    return means.loc[pairs["from"]].set_axis(pairs["row"].to_numpy()).dropna(axis="columns", how="all")


def launches_of(launches: Launches, members: pd.DataFrame) -> Flags:
    """Which rows of `Launches.kernels` have one of these `configurations`, as far as name, grid and shapes tell."""
    kernels = launches.kernels
    chosen = kernels["name"].isin(members["name"]) & kernels["grid"].isin(members[GRID].prod(axis="columns"))
    if (shapes := set(members["shapes"])) != {""}:
        chosen &= kernels["operator"].isin([at for at, each in enumerate(launches.operators) if each.shapes in shapes])
    return np.asarray(chosen & ~kernels["is_tuning"])
