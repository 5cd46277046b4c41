import runpy
from pathlib import Path

import pandas as pd
import pytest

import gpuprof
from gpuprof.plugins import Batch
from gpuprof.schema import TABLES
from gpuprof.schema.names import readable_name, short_name
from gpuprof.store.assembly import assemble


def test_the_reference_page_is_current():
    reference = runpy.run_path(str(Path(__file__).with_name("schema_reference.py")))
    assert reference["PAGE"].read_text() == reference["current_page"](), "run tests/schema/schema_reference.py"


def test_an_empty_profile_has_every_table_and_column():
    profile = gpuprof.Profile(assemble([], "a test"))
    for name, table in TABLES.items():
        assert list(getattr(profile, name).columns) == [column.name for column in table.columns]
    assert profile.summary().empty


def test_times_stay_exact_beside_nulls():
    rows = {"raw_name": "k", "start_ns": [2**62 + 1, None], "duration_ns": [3, None]}
    profile = gpuprof.Profile(assemble([Batch("kernels", rows)], "a test"))
    assert profile.kernels["start_ns"].tolist() == [2**62 + 1, pd.NA]
    assert [(loss.kind, loss.count) for loss in profile.losses] == [("unusable_times", 1)]


@pytest.mark.parametrize(
    ("table", "rows", "column"),
    [
        ("kernels", {"name": ["k"], "start_ns": [1.0]}, "start_ns"),
        ("kernels", {"name": ["k"], "duration_ns": [-1]}, "duration_ns"),
        ("kernels", {"name": ["k", "k"], "duration_ns": [2**62, 2**62]}, "duration_ns"),
        ("kernels", {"name": ["k"], "block_x": [2**40]}, "block_x"),
        ("kernels", {"name": ["a", "b"], "kernel_id": [1, 1]}, "kernel_id"),
        ("kernels", {"duration_ns": [1]}, "name"),
        ("calls", {"name": [7]}, "name"),
        ("transfers", {"kind": ["move"]}, "kind"),
    ],
)
def test_rows_that_break_the_schema_are_refused_by_column_and_source(table, rows, column):
    with pytest.raises(gpuprof.Error, match=f"the toy backend.*{table}.*'{column}'"):
        assemble([Batch(table, rows)], "the toy backend")


@pytest.mark.parametrize(
    ("raw", "readable", "short"),
    [
        ("f", "f", "f"),
        ("_Z4copyIDF16_EvPT_.kd", "void copy<_Float16>(_Float16*)", "copy<_Float16>"),
        ("_Znot_mangled", "_Znot_mangled", "_Znot_mangled"),
        ("_Z5relaxB2v1B4cw51i", "relax[abi:v1][abi:cw51](int)", "relax"),
        ("apply(void (*)(int)) [clone .kd]", "apply(void (*)(int))", "apply"),
    ],
)
def test_names(raw, readable, short):
    assert readable_name(raw) == readable
    assert short_name(readable) == short
