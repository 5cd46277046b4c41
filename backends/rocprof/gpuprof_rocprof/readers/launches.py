"""One run can list a launch up to three times: in its kernel trace, its counters and its HIP trace."""

import numpy as np
import pandas as pd

from gpuprof.plugins.columns import readable_names
from gpuprof_rocprof.readers.capture import Capture


def one_row_per_launch(capture: Capture) -> dict[str, pd.DataFrame]:
    """`kernels` and `counters`, joined by `kernel_id`."""
    source, kernels = capture.tables, capture.kernels
    if kernels is None:
        return {}
    kernels = kernels.reset_index(drop=True)
    tables = {}
    if "measured" in source:
        measured = source["measured"]
        kernel_ids = pd.Series(kernels.index, measured.index) if "dispatches" not in source else None
        if kernel_ids is None:
            kernels, kernel_ids = _with_measured(kernels, measured)
        if "counters" in source:
            counters = source["counters"]
            tables["counters"] = counters.assign(kernel_id=kernel_ids.reindex(counters["row"]).to_numpy())
    if "operations" in source and source["operations"] is not capture.kernels:
        kernels = _with_operations(kernels, source["operations"])
    return {"kernels": kernels.assign(kernel_id=kernels.index), **tables}


def positions(wanted: pd.Series, keys: pd.Series) -> pd.Series:
    """Where each value first stands among `keys`; null where it does not."""
    places = pd.Series(np.arange(len(keys)), keys.array, "Int64")
    places = places[places.index.notna() & ~places.index.duplicated()]
    return pd.Series(places.reindex(wanted.array).array, wanted.index)


def counterparts(launches: pd.DataFrame, others: pd.DataFrame, by_grid: bool) -> pd.Series:
    """For each launch, the index label in `others` of the same occurrence of its kernel, or null."""

    def keyed(rows: pd.DataFrame) -> pd.DataFrame:
        order = "dispatch_id" if "dispatch_id" in rows and rows["dispatch_id"].notna().all() else "start"
        rows = rows.sort_values(order, kind="stable")
        raw_names = rows["raw_name"].unique()
        names = dict(zip(raw_names, readable_names(raw_names), strict=True))
        keys = pd.DataFrame({"name": rows["raw_name"].astype(object).map(names), "threads": 1})
        for column in (f"{part}_{axis}" for part in ("grid", "block") for axis in "xyz") if by_grid else ():
            keys["threads"] *= rows[column].fillna(1).astype("int64")
        return keys.assign(occurrence=keys.groupby(["name", "threads"]).cumcount())

    own = keyed(launches)
    found = own.merge(keyed(others).rename_axis("label").reset_index(), how="left")["label"]
    return found.astype("Int64").set_axis(own.index).reindex(launches.index)


def _with_measured(traced: pd.DataFrame, measured: pd.DataFrame) -> tuple[pd.DataFrame, pd.Series]:
    key = "dispatch_id" if traced["dispatch_id"].notna().all() else "correlation_id"
    kernel_ids = positions(measured[key], traced[key])
    untraced = kernel_ids.isna()
    traced = _filled(traced, measured[~untraced].set_axis(kernel_ids[~untraced].astype("int64")))
    if untraced.any():
        kernel_ids[untraced] = np.arange(len(traced), len(traced) + untraced.sum())
        traced = pd.concat([traced, measured[untraced]], ignore_index=True)
    return traced, kernel_ids.astype("int64")


def _with_operations(kernels: pd.DataFrame, operations: pd.DataFrame) -> pd.DataFrame:
    """The HIP trace adds the launch call, and launches that a counter filter left out."""
    same_start = positions(operations["start"], kernels["start"])
    found = same_start if same_start.count() == len(kernels) else counterparts(operations, kernels, False)
    if found.isna().all():
        return kernels
    known = operations[found.notna()].set_axis(found.dropna().astype("int64"))
    kernels = _filled(kernels, known[["correlation_id", "start", "end"]])
    # The two lists can spell one name differently, so only a surplus proves that launches are missing.
    if found.count() == len(kernels) < len(operations):
        return pd.concat([kernels, operations[found.isna()]], ignore_index=True)
    return kernels


def _filled(rows: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
    others = others[~others.index.duplicated()].reindex(rows.index)
    numbers = [name for name in others if name in rows and rows[name].dtype == "Int64"]
    return rows.assign(**{name: rows[name].fillna(others[name]) for name in numbers if rows[name].hasnans})
