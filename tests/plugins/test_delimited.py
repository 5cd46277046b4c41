import contextlib
import csv
import gzip
import io
import subprocess
import sys
from decimal import ROUND_HALF_UP, Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpuprof import Error
from gpuprof.plugins import Source
from gpuprof.plugins.delimited import find_header, read_sheet

REQUIRED = [("Kernel Name", "Name"), "Calls"]
CLEAN = 'Name,Calls,Share\n"f<1, ""x"">(int)",12000000000000001,0.5\ng,2,1250.25\n'


@pytest.fixture
def source(tmp_path):
    def write(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return Source(path)

    return write


@pytest.fixture
def column(source):
    def sheet(*values, separator=","):
        rows = "".join(f'k{separator}"{value}"\n' for value in values)
        return read_sheet(source(f"Name{separator}Calls\n{rows}"), REQUIRED)

    return sheet


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        gzip.compress(CLEAN.encode(), mtime=0),
        'Calls by "name\n\n' + CLEAN.replace("\n", "\n\n,,\n  \n"),
        CLEAN.replace("\ng,", "\nName,Calls,Share\ng,"),
        CLEAN.replace("Name,Calls", "KERNEL_NAME, calls "),
        'Name;Calls;Share\n"f<1, ""x"">(int)";12.000.000.000.000.001;0,5\ng;2;1.250,25\n',
        'Name\tCalls\tShare\n"f<1, ""x"">(int)"\t12,000,000,000,000,001\t.5\ng\t2.0\t1\u202f250.25\n',
        'Share, Name, Calls\n0.5, "f<1, ""x"">(int)", 12000000000000001,,\n1.25025e3, g, +2\n',
    ],
)
def test_every_way_of_saving_gives_the_same_table(source, content):
    assert find_header(source(content), REQUIRED)
    sheet = read_sheet(source(content), REQUIRED)
    assert sheet.text(REQUIRED[0]).to_pylist() == ['f<1, "x">(int)', "g"]
    assert sheet.integers("calls").to_pylist() == [12000000000000001, 2]
    assert sheet.numbers("share").to_pylist() == [0.5, 1250.25]
    assert not sheet.losses


def test_a_file_without_the_columns(source):
    assert find_header(source("Name\nCalls\n"), REQUIRED) is None
    with pytest.raises(Error, match="no header line with the columns Kernel Name, Calls"):
        read_sheet(source("a,b\n"), REQUIRED)


def test_missing_and_repeated_columns(source):
    sheet = read_sheet(source("Name,Calls,Calls\nk,1,2\n"), REQUIRED)
    assert [sheet.integers(name)[0].as_py() for name in ("Calls", 2, "Absent")] == [1, 2, None]
    assert "Absent" not in sheet


def test_a_header_alone_is_an_empty_sheet(source):
    sheet = read_sheet(source("Name,Calls"), REQUIRED)
    assert len(sheet) == len(sheet.integers("Calls", scale=3)) == len(sheet.numbers("Calls")) == 0


def test_fractions_round_and_ruined_values_are_counted(column):
    sheet = column("12345678901234386.5", "1.62068E+14", "0.00000000e+00", "1.2E+3", "n/a", "", "-1.5")
    assert sheet.integers("Calls").to_pylist() == [12345678901234387, None, 0, 1200, None, None, -2]
    assert [(loss.kind, loss.count) for loss in sheet.losses] == [("unusable_values", 1)]


def test_unsigned_masks(column):
    assert column(2**64 - 1).integers("Calls", unsigned=True).to_pylist() == [2**64 - 1]
    with pytest.raises(Error, match=r"line 3: Calls '18446744073709551615' is out of range"):
        column(1, 2**64 - 1).integers("Calls")


def test_other_values_settle_what_a_separator_means(column):
    assert column("5,120").numbers("Calls").to_pylist() == [5120]
    assert column("5.120").numbers("Calls").to_pylist() == [5.12]
    assert column("5.120", "88,90").numbers("Calls").to_pylist() == [5120, 88.9]
    with pytest.raises(Error, match=r"line 2: Calls '5,120' could have a decimal mark"):
        column("5,120", separator=";").numbers("Calls")


def test_a_bad_value_is_named_with_its_line_even_after_a_filter(source):
    sheet = read_sheet(source('title\nName,Calls\n\n"two\nlines",1\nk,many\n'), REQUIRED).filter([False, True])
    with pytest.raises(Error, match=r"line 6: Calls 'many' is not a number"):
        sheet.numbers("Calls")
    assert sheet.numbers("Calls", strict=False).to_pylist() == [None]


def test_rows_may_stop_after_the_required_columns_only(source):
    sheet = read_sheet(source("Name,Calls,Rule\nk,1,r\nk,2\nk,3"), REQUIRED)
    assert sheet.text("Rule").to_pylist() == ["r", None, None]
    for row in ("k", "f<1,2>,3,r"):
        with pytest.raises(Error, match="line 2: the header has 3 columns"):
            read_sheet(source(f"Name,Calls,Rule\n{row}\nk,2,r\n"), REQUIRED)


@pytest.mark.parametrize("tail", ["h,3", "h", 'h,3,"0.', '"h<1,'])
def test_a_last_row_cut_short_is_counted(source, tail):
    sheet = read_sheet(source(CLEAN + tail), REQUIRED)
    assert len(sheet) == 2
    assert [(loss.kind, loss.count) for loss in sheet.losses] == [("cut_short", 1)]


def test_a_tools_own_lines(source):
    content = "Name,Calls\nk,1\n==LOG== a, b, c\nk,2\nNext report\nx,y,z\n"
    sheet = read_sheet(source(content), REQUIRED, ignore="==LOG==", until="Next")
    assert sheet.integers("Calls").to_pylist() == [1, 2]


def test_scoring_does_not_load_arrow():
    check = "import sys, gpuprof.plugins.delimited; sys.exit('pyarrow' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


names = st.text(st.characters(codec="utf-8", exclude_characters="\r\0"), max_size=12).map("k{}k".format)


@given(st.lists(st.tuples(names, st.integers(-(2**63), 2**63 - 1))), st.sampled_from(",;\t"))
def test_what_the_csv_module_writes_comes_back(source, rows, separator):
    text = io.StringIO()
    csv.writer(text, delimiter=separator).writerows([("Name", "Calls"), *rows])
    sheet = read_sheet(source(text.getvalue()), REQUIRED)
    assert list(zip(sheet.text("Name").to_pylist(), sheet.integers("Calls").to_pylist(), strict=True)) == rows


@given(st.decimals(-(10**9), 10**9, places=7), st.sampled_from([0, 3, 6, 9]), st.booleans())
def test_scaling_is_exact(column, value, scale, european):
    spelled = f"{value:,f}".translate(str.maketrans(",.", ".,") if european else {})
    exact = int(value.scaleb(scale).quantize(Decimal(1), ROUND_HALF_UP))
    assert column(spelled).integers("Calls", scale=scale).to_pylist() == [exact]


@given(st.text('k1,.;"\n e-\0', max_size=30))
def test_any_body_is_read_or_refused(source, body):
    with contextlib.suppress(Error):
        sheet = read_sheet(source("Name,Calls\n" + body), REQUIRED)
        assert len(sheet.integers("Calls")) == len(sheet.numbers("Calls")) == len(sheet)


@pytest.mark.parametrize(
    ("last", "names"),
    [
        ("Total,3,30.5", ["f", "g"]),
        ("GRAND TOTAL:,3,30.5\n,,", ["f", "g"]),
        ("sum,3,7", ["f", "g", "sum"]),
        ("h,3,30.5", ["f", "g", "h"]),
    ],
)
def test_a_last_row_of_totals_is_no_kernel(source, last, names):
    sheet = read_sheet(source(f"Name,Calls,Time\nf,1,10\ng,2,20.5\n{last}\n"), REQUIRED)
    assert sheet.text("Name").to_pylist() == names
