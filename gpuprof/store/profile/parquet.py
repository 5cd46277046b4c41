"""One table of one process as a Parquet file. What is read is trusted no more than what a reader delivers."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from gpuprof.schema.arrow import SchemaError, conform, declared_columns, validate
from gpuprof.store.arrays import EARLIEST, LATEST
from gpuprof.store.limits import ALWAYS_ALLOWED_VALUES, MAX_VALUES_PER_BYTE, TOO_EXPANDED, max_expanded_bytes

# Columns that mostly rise shrink to a byte or two as differences; the rest repeat, which dictionaries suit.
_RISING_COLUMNS = ("kernel_id", "correlation_id", "dispatch_id", "start_ns", "time_ns", "allocated_ns")
# A column's headers alone take over 40 bytes in each group of rows, which keeps these within the limit on values.
_LOOSE_GROUP_ROWS = 1 << 15


def write_table(table: str, pieces: Callable[[], Iterable[pa.Table]], path: Path) -> int:
    """Write a file that `read_table` accepts, however well its rows pack, and return how many they are."""
    # Rows that are all alike would pack so well that the file would be refused.
    for compression, group_rows in (("zstd", None), ("none", _LOOSE_GROUP_ROWS)):
        footers: list[pq.FileMetaData] = []
        with pa.OSFile(os.fsencode(path), "wb") as file, ExitStack() as stack:  # as bytes: a path need not be UTF-8
            writer = None
            for rows in filter(len, pieces()):
                writer = writer or stack.enter_context(_writer(file, rows.schema, compression, footers))
                writer.write_table(rows.unify_dictionaries(), group_rows)
            if writer is None:
                _writer(file, next(iter(pieces())).schema, compression, footers).close()
        if not _excess(table, footers[0], path.stat().st_size):
            break
    return int(footers[0].num_rows)


def _writer(
    file: pa.NativeFile, types: pa.Schema, compression: str, footers: list[pq.FileMetaData]
) -> pq.ParquetWriter:
    rising = [field.name for field in types if field.name in _RISING_COLUMNS and field.type == pa.int64()]
    return pq.ParquetWriter(
        file,
        types,
        use_dictionary=[name for name in types.names if name not in rising],
        column_encoding=dict.fromkeys(rising, "DELTA_BINARY_PACKED"),
        write_statistics=rising,
        write_page_checksum=True,
        metadata_collector=footers,
        compression=compression,
    )


def read_table(
    table: str, stream: pa.NativeFile, columns: Sequence[str] | None, groups: Sequence[int] | None = None
) -> pa.Table:
    """These columns and groups or all, conformed and validated. Raises `SchemaError` for a file past a limit."""
    file = pq.ParquetFile(stream, page_checksum_verification=True)
    if excess := _excess(table, file.metadata, stream.size()):
        raise SchemaError(excess)
    schema = file.schema_arrow
    if len(set(schema.names)) < len(schema):
        raise SchemaError("two of its columns have one name")
    # Another program's file does not say that text is to stay encoded, and one long text may fill every row.
    if texts := [field.name for field in schema if field.type in (pa.string(), pa.large_string())]:
        file = pq.ParquetFile(stream, page_checksum_verification=True, read_dictionary=texts)
    rows = file.read_row_groups(range(file.num_row_groups) if groups is None else groups, columns)
    rows.validate(full=True)
    rows = conform(table, rows, columns)
    validate(table, rows)
    return rows


class RowGroup(NamedTuple):
    """What a file's footer says of some of its rows, and of their `start_ns`."""

    number: int
    rows: int
    has_untimed: bool = True
    first_ns: int = LATEST
    last_ns: int = EARLIEST

    @property
    def is_timed(self) -> bool:
        return self.first_ns <= self.last_ns


def row_groups(stream: pa.NativeFile) -> list[RowGroup]:
    footer, found = pq.read_metadata(stream), []
    column = footer.schema.names.index("start_ns")
    for number in range(footer.num_row_groups):
        group = footer.row_group(number)
        starts = group.column(column).statistics
        times = (starts.null_count > 0, starts.min, starts.max) if starts and starts.has_min_max else ()
        found.append(RowGroup(number, group.num_rows, *times))
    return found


def _excess(table: str, footer: pq.FileMetaData, size_bytes: int) -> str | None:
    groups = [footer.row_group(number) for number in range(footer.num_row_groups)]
    if sum(group.total_byte_size for group in groups) > max_expanded_bytes(size_bytes):
        return f"it {TOO_EXPANDED}"
    rows = max(footer.num_rows, sum(abs(group.num_rows) for group in groups))
    values = rows * max(footer.num_columns, len(declared_columns(table)))
    if footer.num_columns > len(declared_columns(table)):  # a plugin's own columns may hold lists
        values = max(values, sum(g.column(at).num_values for g in groups for at in range(footer.num_columns)))
    if values > max(ALWAYS_ALLOWED_VALUES, MAX_VALUES_PER_BYTE * size_bytes):
        return f"it declares {rows:,} rows, which is past the limit of {MAX_VALUES_PER_BYTE:,} values for each byte"
    return None
