"""A short run of the fuzzer, and what longer ones have found."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import gpuprof
from gpuprof.capture.plan.options import parse_options
from gpuprof.plugins import Soc

from . import seeding
from .bombs import with_columns, with_keys
from .fuzzing import fault_in
from .targets import Target


def test_a_case_of_every_target():
    command = [sys.executable, "-m", "tests.inputs", "--cases", "1"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("raised", "is_fault"),
    [(KeyError("x"), True), (gpuprof.Error("it failed: TypeError: x"), True), (gpuprof.Error("line 3 is bad"), False)],
)
def test_the_fuzzer_tells_a_fault_from_a_refusal(tmp_path, monkeypatch, raised, is_fault):
    def use(*_):
        raise raised

    monkeypatch.chdir(tmp_path)
    assert bool(fault_in(Target({"text": b"seed"}, use), "any:0")) == is_fault


def changed(folder, seed, ending, change):
    files = seeding.released_seeds()[seed]
    name = next(name for name in files if Path(name).match(ending))
    return seeding.write(files | {name: change(files[name])}, folder)


@pytest.mark.parametrize(
    ("ending", "change", "says"),
    [
        ("manifest.json", lambda data: with_keys(data, info={"backend": 1.5}), "$.info.backend"),
        ("plan.json", lambda data: data.replace(b'"devices"', b'"devicez"'), "'devicez' is not one of its keys"),
        ("plan.json", lambda data: with_keys(data, backends=7), "backends: Expected `array`"),
        ("plan.json", lambda data: with_keys(data, info={}), "'arguments' is missing"),
        ("end.json", lambda data: with_keys(data, status="x"), "status: Expected"),
        ("process.json", lambda data: with_keys(data, rank=[]), "$.rank"),
        ("cupti.kernels.*", lambda data: data.replace(b'"<', b'1, "', 1), "$.fields"),
        ("pma.log.*", lambda data: data + b"7\n", "records that its backend cannot convert"),
    ],
)
def test_a_damaged_spool_is_named(tmp_path, cli, ending, change, says):
    outcome = cli("summary", changed(tmp_path, "spool-1-pma_raw", ending, change))
    assert outcome.status == 2 and says in outcome.err


def test_a_missing_package_is_not_taken_for_a_damaged_spool(tmp_path, cli, monkeypatch):
    monkeypatch.setitem(sys.modules, "gpuprof_cupti.trace.items", None)
    outcome = cli("summary", changed(tmp_path, "spool-1-pma_raw", "plan.json", lambda data: data))
    assert outcome.status == 2 and "gpuprof_cupti.trace.items" in outcome.err and "Remove" not in outcome.err


@pytest.mark.parametrize(
    ("column", "value", "says"),
    [("duration_ns", -1, "negative"), ("name", None, "required"), ("kernel_id", 3, "unique"), ("grid_x", "x", "int64")],
)
def test_a_saved_table_is_checked_like_a_readers_rows(tmp_path, column, value, says):
    path = changed(tmp_path, "version-1", "kernels/*", lambda data: with_columns(data, **{column: [value] * 15}))
    with pytest.raises(gpuprof.Error, match=f"{column}.*{says}"):
        gpuprof.load(path).table("kernels")


def test_a_missing_attachment_costs_only_itself(tmp_path):
    path = changed(tmp_path, "version-1", "parts/*", lambda data: with_keys(data, attachments=["gone.cubin"]))
    profile = gpuprof.load(path)
    assert len(profile.kernels) == 15 and "gone.cubin" in profile.losses[0].message


@pytest.mark.parametrize("pattern", ["a{99999999999999999999}", "(" * 5000], ids=["count", "depth"])
def test_a_pattern_that_is_too_much_for_the_compiler(cli, pattern):
    with pytest.raises(gpuprof.Error, match="not a regular expression"):
        parse_options({"kernel": pattern}, True)
    assert "not a regular expression" in cli("summary", seeding.RELEASED / "version-1.zip", "--kernel", pattern).err


@pytest.mark.parametrize(
    "line", ["collects.cupti = [1]", "aliases = [1]", "counter_slots.SQ = 'x'", "l2_mib = inf", "sources.x = 1"]
)
def test_a_chip_files_types_are_checked_at_every_depth(tmp_path, line):
    (tmp_path / "chip.toml").write_text(f"key = 'k'\nname = 'K'\nvendor = 'v'\n{line}\n")
    with pytest.raises(gpuprof.Error, match="cannot read the SoC file"):
        Soc.from_file(tmp_path / "chip.toml")


@pytest.mark.parametrize("size", ["9223372036854775808", "-1e300"])
def test_a_size_past_64_bits_is_named(tmp_path, cli, size):
    text = (Path(__file__).parent / "seeds/nsys-trace/gpu_trace.csv").read_text()
    (tmp_path / "trace.csv").write_text(text.replace("8.389", size))
    outcome = cli("summary", tmp_path / "trace.csv")
    assert outcome.status == 2 and f"line 2: Bytes (MB) '{size}' is too large" in outcome.err


def totals(path, *calls):
    rows = "".join(f"50.0,1000,{count},kernel_{number}\n" for number, count in enumerate(calls))
    path.write_text(f"Time (%),Total Time (ns),Instances,Name\n{rows}")
    return path


def test_calls_that_add_up_past_64_bits_are_refused(tmp_path, cli):
    outcome = cli("summary", totals(tmp_path / "sum.csv", 2**62, 2**62))
    assert outcome.status == 2 and "'calls': its values add up to more than" in outcome.err


@pytest.mark.parametrize("order", [1, -1])
def test_any_ratio_of_calls_compares(tmp_path, cli, order):
    many, one, none = (totals(tmp_path / f"{calls}.csv", calls) for calls in (4_000_000, 1, 0))
    assert "makes 4000000.0x as many calls" in " ".join(cli("compare", *[many, one][::order]).out.split())
    outcome = cli("compare", *[many, none][::order])
    assert outcome.status == 0 and "inf" not in outcome.out


@pytest.mark.parametrize(("category", "lost"), [("ac2g", 0), ("cuda_profiler_range", 1)])
def test_counters_are_read_beside_an_event_with_odd_arguments(tmp_path, category, lost):
    span = {"ph": "X", "name": "gemm", "pid": 0, "tid": 0, "ts": 1, "dur": 2}
    events = [span | {"cat": category, "args": 7}, span | {"cat": "cuda_profiler_range", "args": {"a__b.sum": 5}}]
    (tmp_path / "trace.json").write_text(json.dumps({"traceEvents": events}))
    profile = gpuprof.load(tmp_path / "trace.json")
    assert list(profile.counters["value"]) == [5]
    assert sum(loss.count for loss in profile.losses if loss.kind == "skipped") == lost


def test_readings_belong_to_the_part_that_holds_them(tmp_path, cli):
    path = changed(
        tmp_path, "version-1-every-table", "telemetry/*", lambda data: with_columns(data, process=["A"] * 90)
    )
    assert cli("report", path, "-o", tmp_path / "report.html").status == 0
    assert "Core clock" in (tmp_path / "report.html").read_text()


def test_times_that_no_timeline_holds_are_refused(tmp_path, cli):
    gpuprof.load(seeding.RELEASED / "version-1.zip").save(path := tmp_path / "checked")
    (table,) = path.glob("kernels/*")
    table.write_bytes(with_columns(table.read_bytes(), start_ns=[-(2**63)] * 15))
    outcome = cli("export", path, "--to", "perfetto", "-o", tmp_path / "trace.pftrace")
    assert outcome.status == 2 and "centuries apart" in outcome.err


@pytest.mark.parametrize(("row", "start"), [("\n0,800", -(2**62)), ("\n1000,50", 2**62 - 1)])
def test_a_start_that_is_decades_away_is_a_loss(tmp_path, cli, row, start):
    text = (Path(__file__).parent / "seeds/nsys-trace/gpu_trace.csv").read_text()
    (tmp_path / "trace.csv").write_text(text.replace(row, f"\n{start},{row.partition(',')[2]}"))
    outcome = cli("summary", tmp_path / "trace.csv")
    assert outcome.status == 0 and "over 70 years from the recording's own (1)" in outcome.out


@pytest.mark.parametrize("case", [252, 814, 837, 916], ids=["span", "region's end", "nested attributes", "chart"])
def test_odd_values_that_once_broke_the_analysis(case):
    command = [sys.executable, "-m", "tests.inputs", "--only", "analysis", "--first", str(case), "--cases", "1"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
