"""Whole columns between Arrow, numpy and pandas. In a plain integer array, NONE stands for null."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

Integers = NDArray[np.int64]
Flags = NDArray[np.bool_]

NONE = -1
EARLIEST, LATEST = np.iinfo(np.int64).min, np.iinfo(np.int64).max
"""In a column of times: before the capture began, and after it ended."""
_SLOTS_PER_KEY = 16
_SLICE_ROWS = 1 << 16


def integers(column: pd.Series, null: int = NONE) -> Integers:
    """A column's values, with `null` for those that are missing."""
    return np.asarray(pd.array(column, "Int64", copy=False).to_numpy(np.int64, na_value=null))


def take(values: Integers, positions: Integers) -> Integers:
    """`values[positions]`, where NONE gives NONE."""
    if 4 * len(positions) < len(values) and values.dtype == np.int64:  # not worth copying them all
        return np.where(positions == NONE, NONE, values[positions])
    return np.append(values, NONE)[positions]


def positions_in(keys: pd.Series, wanted: pd.Series) -> Integers:
    """Where each wanted id first occurs among the keys, or NONE. A null finds nothing."""
    return find(pa.array(wanted, pa.int64()), pa.array(keys, pa.int64()))


def arrow_integers(column: pa.ChunkedArray, null: int = NONE) -> Integers:
    """`integers`, for an Arrow column."""
    column = column.cast(pa.int64())
    return np.asarray((column.fill_null(null) if column.null_count else column).to_numpy(), np.int64)


def find(wanted: pa.Array | pa.ChunkedArray, keys: pa.Array | pa.ChunkedArray) -> Integers:
    """Where each wanted id first occurs among the keys, or NONE. A null finds nothing."""
    if wanted.null_count == len(wanted) or keys.null_count == len(keys):
        return np.full(len(wanted), NONE)
    low, high = pc.min_max(keys).as_py().values()
    if low < 0 or high - low > _SLOTS_PER_KEY * len(keys):
        return np.asarray(pc.index_in(wanted, keys, skip_nulls=True).fill_null(NONE), np.int64)
    # Ids are mostly counters, which a plain table finds several times as fast as a hash does.
    own, sought = (arrow_integers(each) - (low - 1) for each in (keys, wanted))
    slots = np.full(high - low + 3, NONE, np.int32)
    slots.put(own[::-1], np.arange(len(own) - 1, -1, -1, dtype=np.int32), "clip")
    slots[0] = NONE  # for nulls and lower ids, as the last is for higher ones
    return np.asarray(slots.take(sought, mode="clip"), np.int64)


def slices(count: int) -> list[slice]:
    """At least one, which cover so many rows. Work on a slice keeps its temporary arrays in the CPU's cache."""
    return [slice(first, first + _SLICE_ROWS) for first in range(0, max(count, 1), _SLICE_ROWS)]


def is_sorted(values: Integers) -> bool:
    """Whether none is less than the one before it."""
    return bool((values[:-1] <= values[1:]).all())


def sorting(values: Integers) -> Integers | slice:
    """The index that puts them in a stable order. Times mostly are in order, and then it copies nothing."""
    return slice(None) if is_sorted(values) else np.argsort(values, kind="stable")


def distinct(values: Integers) -> Integers:
    """Each value once, in order. For many different ones `np.unique` takes twenty times as long."""
    ordered = np.sort(values)
    return np.asarray(ordered[np.append(True, ordered[1:] != ordered[:-1])[: len(ordered)]])


_NULLABLE = {pa.bool_(): pd.BooleanDtype(), pa.uint64(): pd.UInt64Dtype()}


def to_frame(table: pa.Table) -> pd.DataFrame:
    """Text stays categorical, which is what grouping millions of rows needs."""
    columns = dict(zip(table.column_names, map(_to_array, table.columns), strict=True))
    return pd.DataFrame(columns, pd.RangeIndex(len(table)), copy=False)


def _to_array(column: pa.ChunkedArray) -> object:
    """Arrow's own way to nullable integers copies them thrice. 32 bits are widened, lest products overflow."""
    if column.type not in (pa.int64(), pa.int32()):
        return column.to_pandas(types_mapper=_NULLABLE.get)
    size = len(column)
    if column.null_count == size:
        return pd.arrays.IntegerArray(np.zeros(size, np.int64), np.ones(size, bool))
    is_null = np.array(column.is_null()) if column.null_count else np.zeros(size, bool)
    pieces = (column.fill_null(0) if column.null_count else column).chunks
    return pd.arrays.IntegerArray(np.concatenate([piece.to_numpy() for piece in pieces], dtype=np.int64), is_null)


def with_plain_text(frame: pd.DataFrame) -> pd.DataFrame:
    """Turn categoricals into ordinary string columns, whose rows share one object per distinct text."""
    columns = {}
    for name, column in frame.items():
        if isinstance(column.dtype, pd.CategoricalDtype):
            # Code -1, a null, picks the last entry.
            texts = np.append(column.cat.categories.to_numpy(object), pd.NA)
            columns[name] = pd.array(texts[column.cat.codes.to_numpy()], pd.StringDtype("python"))
    return frame.assign(**columns)
