"""The rows under a CSV header, held as columns of text."""

from __future__ import annotations

import csv
import io
import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gpuprof.errors import Error
from gpuprof.plugins._numerals import BadCell, Mark, decimal_mark, plain, to_integers
from gpuprof.plugins.delimited import Header, Name, fold, spellings
from gpuprof.store.items import Loss

_BLOCK_BYTES = 1 << 24
_BLOCK_CELLS = 200_000
_WIDE_COLUMNS = 1000
# Arrow's reader takes 8 KiB for each column before it looks at a row.
_MOST_ARROW_COLUMNS = 20_000
_MOST_FILLED_CELLS = 2_000_000
_TOTALS = ("total", "totals", "grandtotal", "sum")


@dataclass
class Sheet:
    """A table of text. Ask for a column by name, alternative names or position; a missing one is null."""

    path: Path
    names: list[str]
    """As written. Where a name repeats, it means the first such column."""
    losses: list[Loss]
    """A last row cut short, and numbers that lost their digits. Yield these once the columns are read."""
    _cells: pa.Table
    _records: np.ndarray[Any, Any]
    _line_of: Callable[[int], int]
    _usual_mark: Callable[[], Mark | None]
    _positions: dict[str, int] = field(init=False)

    def __post_init__(self) -> None:
        self._positions = {fold(name): position for position, name in reversed(list(enumerate(self.names)))}

    def __len__(self) -> int:
        return len(self._records)

    def __contains__(self, name: Name) -> bool:
        return self.position(name) is not None

    def position(self, name: Name | int) -> int | None:
        if isinstance(name, int):
            return name
        return next((self._positions[key] for key in spellings(name) if key in self._positions), None)

    def filter(self, keep: Any) -> Sheet:
        """The rows where `keep` is true. The result shares `losses` with this sheet."""
        keep = keep if isinstance(keep, pa.Array | pa.ChunkedArray) else pa.array(keep, pa.bool_())
        keep = keep.fill_null(False)
        return replace(self, _cells=self._cells.filter(keep), _records=self._records[np.asarray(keep)])

    def stack(self, positions: Sequence[int], name: str) -> Sheet:
        """Those columns end to end as one column, far quicker to parse than thousands of short ones."""
        chunks = [chunk for position in positions for chunk in self._cells[position].chunks]
        cells = pa.table([pa.chunked_array(chunks, pa.string())], [name]).combine_chunks()
        return replace(self, names=[name], _cells=cells, _records=np.tile(self._records, len(positions)))

    def text(self, name: Name | int) -> pa.ChunkedArray:
        """Without the spaces around it. An empty cell is null."""
        cells = pc.utf8_trim_whitespace(self._column(name))
        empty = pc.equal(cells, "")
        return pc.if_else(empty, None, cells) if pc.any(empty).as_py() else cells

    def integers(self, name: Name | int, *, scale: int = 0, unsigned: bool = False) -> pa.ChunkedArray:
        """Exact 64-bit integers: each value times 10**scale, with a remaining half rounded away from zero.

        Empty cells and `n/a` are null. So is a value such as `1.62068E+14`, which is counted in `losses`.
        """
        type = pa.uint64() if unsigned else pa.int64()
        if not scale:
            with suppress(pa.ArrowInvalid):
                return self.text(name).cast(type)
        with self._naming_the_cell(name):
            numerals = plain(self._column(name), self._usual_mark, strict=True)
            values = to_integers(numerals, scale, type)
        if ruined := values.null_count - numerals.null_count:
            message = (
                f"{ruined:,} values of {self._title(name)} in {self.path.name} were rounded to a few digits, "
                "as a spreadsheet does, and count as unknown."
            )
            if (loss := Loss("unusable_values", message, ruined)) not in self.losses:
                self.losses.append(loss)
        return values

    def numbers(self, name: Name | int, *, strict: bool = True) -> pa.ChunkedArray:
        """Floats. Empty cells and `n/a` are null; other text is an error, or null without `strict`."""
        cells = self._column(name)
        with suppress(pa.ArrowInvalid):
            values = cells.cast(pa.float64())
            if self._usual_mark() == "." and pc.all(pc.is_finite(values)).as_py():
                return values
        with self._naming_the_cell(name):
            return plain(cells, self._usual_mark, strict).cast(pa.float64())

    def refuse(self, row: int, name: Name | int, complaint: str) -> Error:
        """An error that names a cell's line and value. `complaint` goes on from there: "is not a size"."""
        value = str(self._column(name)[row].as_py() or "")[:60]
        line = self._line_of(int(self._records[row]))
        return Error(f"{self.path}, line {line}: {self._title(name)} {value!r} {complaint}.")

    def require(self, name: Name | int, values: pa.ChunkedArray) -> pa.ChunkedArray:
        """`values`, which came from that column, if none is null."""
        if values.null_count:
            row = pc.index(values.is_null(), True).as_py()
            raise self.refuse(row, name, "must have a value. Fill it in, or remove the row")
        return values

    def _column(self, name: Name | int) -> pa.ChunkedArray:
        position = self.position(name)
        return pa.chunked_array([pa.nulls(len(self), pa.string())]) if position is None else self._cells[position]

    def _title(self, name: Name | int) -> str:
        position = self.position(name)
        return str(name) if position is None else self.names[position]

    @contextmanager
    def _naming_the_cell(self, name: Name | int) -> Iterator[None]:
        try:
            yield
        except BadCell as fault:
            raise self.refuse(fault.row, name, fault.complaint) from None


def parse_sheet(path: Path, header: Header, body: bytearray, required: Sequence[Name]) -> Sheet:
    folded = [fold(name) for name in header.names]
    anchors = [next(folded.index(key) for key in spellings(name) if key in folded) for name in required]
    text = _Body(path, header, body, max(anchors, default=0) + 1)
    losses = []
    if text.drop_cut_row():
        losses.append(Loss("cut_short", f"{path.name} breaks off in its last row, which was left out.", 1))
    cells = text.cells
    sheet = Sheet(path, header.names, losses, cells, np.arange(len(cells)), text.line_of, lambda: text.mark)
    anchor = anchors[0] if anchors else 0
    first = pc.utf8_trim(cells[anchor], ' \t"\ufeff')
    unwanted = pc.equal(first, header.names[anchor])
    if pc.any(blank := pc.equal(first, "")).as_py():
        for column in cells.columns:
            if not pc.any(blank := pc.and_(blank, pc.equal(pc.utf8_trim_whitespace(column), ""))).as_py():
                break
        unwanted = pc.or_(unwanted, blank)
    sheet = sheet.filter(pc.invert(unwanted)) if pc.any(unwanted).as_py() else sheet
    return sheet.filter(np.arange(len(sheet)) < len(sheet) - 1) if _ends_in_totals(sheet) else sheet


def _ends_in_totals(sheet: Sheet) -> bool:
    """A row that somebody added in a spreadsheet. A kernel may be called `sum` too, so it must also add up."""
    columns = range(len(sheet.names))
    last = (cell for at in columns if (cell := fold(sheet._cells[at][-1].as_py() or "")))
    if len(sheet) < 2 or next(last, "").removesuffix(":") not in _TOTALS:
        return False
    numbers = (sheet.numbers(at, strict=False).fill_null(0).to_numpy() for at in columns)
    return sum(each[-1] != 0 and math.isclose(each[-1], each[:-1].sum()) for each in numbers) >= 2


@dataclass
class _Body:
    path: Path
    header: Header
    data: bytearray
    least_cells: int

    def drop_cut_row(self) -> bool:
        """A row with no line end is cut if it stops inside quotes, or is shorter than the other rows."""
        start = self.data.rfind(b"\n") + 1
        last = self.data[start:].decode()
        if not last.strip():
            return False
        if last.count('"') % 2:
            is_cut = self.data.count(b'"') % 2 == 1
        else:
            rows = [len(row) for line, row in islice(self._rows(self.data[:start]), 200) if any(row)]
            is_cut = len(next(self._rows(self.data[start:]))[1]) < min([len(self.header.names), *rows])
        if is_cut:
            del self.data[start:]
        return is_cut

    @cached_property
    def cells(self) -> pa.Table:
        names = [str(position) for position in range(len(self.header.names))]
        # Arrow is some ten times quicker, but takes neither ragged rows nor a space before a quote.
        if len(names) <= _MOST_ARROW_COLUMNS and f'{self.header.separator} "'.encode() not in self.data[: 1 << 16]:
            with suppress(pa.ArrowInvalid):
                return pyarrow.csv.read_csv(
                    pa.BufferReader(pa.py_buffer(self.data)),
                    pyarrow.csv.ReadOptions(column_names=names, block_size=_BLOCK_BYTES, use_threads=False),
                    pyarrow.csv.ParseOptions(delimiter=self.header.separator, newlines_in_values=True),
                    pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
                )
        if len(names) > _WIDE_COLUMNS:  # filling in so many cells is slow, so any refusal comes first
            deque(self._checked_rows(), 0)
        rows = self._checked_rows()
        blocks = [pa.schema(dict.fromkeys(names, pa.string())).empty_table()]
        while block := list(islice(rows, _BLOCK_CELLS // len(names) + 1)):
            columns = islice(zip_longest(names, *block, fillvalue=""), len(names))
            blocks.append(pa.table({name: pa.array(cells, pa.string()) for name, *cells in columns}))
        return pa.concat_tables(blocks)

    @cached_property
    def mark(self) -> Mark | None:
        """The decimal mark of the file as a whole. Tools put commas between cells and use a point."""
        top = self.cells.slice(0, _BLOCK_CELLS // self.cells.num_columns + 1)
        sample = pa.chunked_array([chunk for column in top.columns for chunk in column.chunks], pa.string())
        sample = pa.chunked_array([sample.unique()])
        return decimal_mark(pc.utf8_trim_whitespace(sample)) or ("." if self.header.separator == "," else None)

    def line_of(self, record: int) -> int:
        return next(islice(self._rows(self.data), record, None), (self.header.line + record + 1, []))[0]

    def _checked_rows(self) -> Iterator[list[str]]:
        width = len(self.header.names)
        allowance = _MOST_FILLED_CELLS + len(self.data)
        for line, row in self._rows(self.data):
            if (allowance := allowance - max(width - len(row), 0)) < 0:
                raise Error(
                    f"{self.path}, line {line}: the header has {width:,} columns, and the rows lack more cells than "
                    "the limit of one for each byte. Export the file again."
                )
            if (len(row) < self.least_cells and "".join(row).strip()) or "".join(row[width:]).strip():
                shown = self.header.separator.join(row)[:60]
                raise Error(
                    f"{self.path}, line {line}: the header has {width} columns and this row has {len(row)} "
                    f"({shown!r}). Remove the line, or put quotes around values that hold a separator."
                )
            yield row

    def _rows(self, data: bytearray) -> Iterator[tuple[int, list[str]]]:
        lines = io.TextIOWrapper(pa.BufferReader(pa.py_buffer(data)), "utf-8")
        reader = csv.reader(lines, delimiter=self.header.separator, skipinitialspace=True)
        try:
            yield from ((self.header.line + reader.line_num, row) for row in reader if row)
        except csv.Error as fault:
            line = self.header.line + reader.line_num
            raise Error(f"{self.path}, line {line}: {fault}. Look for a quote that is not closed.") from None
