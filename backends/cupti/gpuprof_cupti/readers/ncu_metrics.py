"""Either page of Nsight Compute as one list of readings: launch, metric, value and unit."""

import re
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gpuprof.plugins import Error, Loss
from gpuprof_cupti.readers.units import unscaled

if TYPE_CHECKING:
    from gpuprof.plugins.delimited import Sheet

DURATIONS = ("gpu__time_duration.sum", "Duration", "gpu__time_duration.avg")

# The details page shows labels. These are also given under the metric's name, which analysis looks for.
_METRIC_OF_LABEL = {
    "Achieved Occupancy": "sm__warps_active.avg.pct_of_peak_sustained_active",
    "Achieved Active Warps Per SM": "sm__warps_active.avg.per_cycle_active",
    "SM Active Cycles": "sm__cycles_active.avg",
    "Executed Instructions": "smsp__inst_executed.sum",
    "L1/TEX Hit Rate": "l1tex__t_sector_hit_rate.pct",
    "L2 Hit Rate": "lts__t_sector_hit_rate.pct",
}
_LISTS = ("launch__tpc_enabled", "Enabled TPC IDs", "launch__function_pcs")
_UNIT_IN_NAME = re.compile(r"(.*?) \[([^\[]*)\]")
_VALUE = "Metric Value"


def from_details(sheet: "Sheet", launch: NDArray[Any]) -> pd.DataFrame:
    """One row for each metric. Rows that hold a rule's advice name no metric."""
    is_metric = sheet.text("Metric Name").is_valid()
    rows = sheet.filter(is_metric)
    names, units = (_categories(rows.text(column)) for column in ("Metric Name", "Metric Unit"))
    return _readings(rows, launch[np.asarray(is_metric)], names, units)


def from_raw(sheet: "Sheet", unit_rows: "Sheet", launch: NDArray[Any]) -> pd.DataFrame:
    """One column for each metric. Units stand in a row of their own, or in brackets after the name."""
    positions, names, units = [], [], []
    for position, title in enumerate(sheet.names):
        bracketed = _UNIT_IN_NAME.fullmatch(title)
        name = bracketed[1] if bracketed else title
        if name in DURATIONS or ("_" in name and " " not in name and name == name.strip("_")):
            positions.append(position)
            names.append(name)
            units.append(bracketed[2] if bracketed else None)
    if not any("__" in name or name in DURATIONS for name in names):
        raise Error(f"{sheet.path} has no column named as a metric, such as {DURATIONS[0]}. Export it again.")
    if not any(name.islower() for name in names if "__" in name):
        names = [name.lower() if "__" in name else name for name in names]
    if len(unit_rows):
        stated = np.asarray(unit_rows.stack(positions, "unit").text("unit")).reshape(-1, len(unit_rows))
        if (stated != stated[:, :1]).any():
            raise Error(f"{sheet.path} holds several raw pages in different units. Give each a file to itself.")
        units = list(stated[:, 0])
    column = np.repeat(np.arange(len(positions)), len(sheet))
    return _readings(
        sheet.stack(positions, _VALUE),
        np.tile(launch, len(positions)),
        pd.Categorical(names).take(column),
        pd.Categorical(units).take(column),
    )


def as_counters(readings: pd.DataFrame) -> pd.DataFrame:
    """The measured numbers, with each name once for a launch."""
    counters = readings.loc[readings["value"].notna(), ["kernel_id", "name", "value", "unit"]]
    counters = counters[~counters["name"].str.startswith("device__attribute_").astype(bool)]
    counters = counters.drop_duplicates(["kernel_id", "name", "unit"])
    # Two sections each have a "Memory Throughput": one in percent, one in bytes per second.
    clashes = counters.duplicated(["kernel_id", "name"])
    renamed = counters[clashes].astype({"name": object})
    renamed["name"] = renamed["name"] + " (" + renamed["unit"].astype(object).fillna("no unit") + ")"
    labelled = counters[counters["name"].isin(list(_METRIC_OF_LABEL))].astype({"name": object})
    labelled["name"] = labelled["name"].map(_METRIC_OF_LABEL)
    if len(renamed) or len(labelled):
        counters = pd.concat([counters[~clashes], renamed, labelled]).drop_duplicates(["kernel_id", "name"])
    return counters


def _readings(rows: "Sheet", launch: NDArray[Any], names: Any, units: Any) -> pd.DataFrame:
    texts = rows.text(_VALUE)
    values = np.asarray(rows.numbers(_VALUE, strict=False), np.float64)
    # The last entry serves the code of a missing unit, which is -1.
    bare = [*(unscaled(unit) for unit in units.categories), (None, 0)]
    exponent = np.array([exponent for _, exponent in bare])[units.codes]
    frame = pd.DataFrame(
        {
            "kernel_id": launch,
            "name": names,
            "value": _scaled(values, exponent),
            "unit": pd.Categorical([unit for unit, _ in bare]).take(units.codes),
            "exponent": exponent,
            "text": pd.arrays.ArrowExtensionArray(texts),
        }
    )
    is_duration = frame["name"].isin(DURATIONS).to_numpy()
    rows.filter(is_duration).numbers(_VALUE)
    if (unitless := is_duration & ~np.isnan(values) & (frame["unit"] != "ns").to_numpy()).any():
        raise rows.refuse(int(unitless.argmax()), _VALUE, "is a duration in no known unit. Export it again")
    looks_numeric = np.asarray(pc.match_substring_regex(texts, r"^\d").fill_null(False))
    if count := int((looks_numeric & np.isnan(values) & ~frame["name"].isin(_LISTS)).sum()):
        message = f"{count:,} metric values in {rows.path.name} are not single numbers and were left out."
        rows.losses.append(Loss("skipped", message, count))
    return frame


def _scaled(values: NDArray[np.float64], exponent: NDArray[Any]) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        scaled = np.where(exponent < 0, values / 10.0**-exponent, values * 10.0**exponent)
        # 2.33 Mbyte is 2,330,000 bytes, whatever the product's last bit says.
        whole = np.round(scaled)
        is_whole = np.abs(scaled - whole) <= 2 * np.spacing(np.abs(scaled))
        return np.asarray(np.where(is_whole, whole, scaled), np.float64)


def _categories(texts: pa.ChunkedArray) -> Any:
    return texts.dictionary_encode().to_pandas().array
