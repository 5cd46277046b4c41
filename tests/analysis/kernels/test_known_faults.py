"""Verdicts on recordings of tests/gpu/programs/kernels, whose faults, lines and fixed twins are known."""

import json
import re
from pathlib import Path

import pytest

import gpuprof
from gpuprof.analysis.findings.overview import overview
from gpuprof.analysis.kernels.diagnosis import diagnose

DATA = Path(__file__).with_name("data")
PROGRAMS = Path(__file__).parents[2] / "gpu/programs/kernels"
LIBRARIES = DATA / "h100_libraries.gpuprof.zip"
FAULTS = {
    "uncoalesced access": ["one_field", "three_inputs", "spread_out", "transpose", "row_sums"],
    "local memory": ["spills", "indexed_array"],
    "divergence": ["one_lane", "four_ways", "uneven_loop"],
    "atomics": ["one_total", "histogram", "block_total"],
    "double precision": ["literals", "sigmoids"],
    "shared memory": ["same_bank"],
    "load imbalance": ["long_block"],
    "too few blocks": ["small_grid"],
}
VERDICT_OF = {name: verdict for verdict, names in FAULTS.items() for name in names}
MAX_ERROR = 1.5
PLANTED = {
    "good_copy": "memory bandwidth",
    "aos_read": "uncoalesced access",
    "naive_transpose": "uncoalesced access",
    "spills": "local memory",
    "divergent": "divergence",
    "hot_atomic": "atomics",
    "double_literal": "double precision",
    "one_slow_block": "load imbalance",
}


def summary(cli, path, *options):
    return json.loads(cli("summary", path, "--format", "json", *options).out)


def by_name(rows):
    return {row["name"].partition("(")[0]: row for row in rows}


def marked_line(program, name):
    lines = (PROGRAMS / program).read_text().splitlines()
    return f"{program}:{next(at for at, line in enumerate(lines, 1) if line.endswith(f'<- {name}'))}"


def is_near(predicted, measured):
    return measured / MAX_ERROR <= predicted <= measured * MAX_ERROR


@pytest.fixture(scope="module")
def libraries():
    """The verdict and time of the longest kernel in each of the program's ranges."""
    profile = gpuprof.load(LIBRARIES)
    kernels = profile.kernels.merge(profile.ranges[["range_id", "name"]], on="range_id", suffixes=("", "_of_range"))
    last = kernels[kernels["range_id"] == kernels.groupby("name_of_range", observed=True)["range_id"].transform("max")]
    longest = last.sort_values("duration_ns").drop_duplicates("name_of_range", keep="last")
    found = diagnose(profile._recording).drop_duplicates("name")
    return longest[["name_of_range", "name"]].astype(str).merge(found, on="name").set_index("name_of_range")


@pytest.fixture(scope="module")
def planted():
    return diagnose(gpuprof.load(DATA / "h200_faults.gpuprof.zip")._recording).set_index("name")


@pytest.mark.parametrize("name", VERDICT_OF)
def test_a_fault_has_its_verdict_its_line_and_its_twins_gain(planted, name):
    found = planted.loc[name]
    assert found["verdict"] == VERDICT_OF[name] and found["is_fault"]
    assert found["location"] == (None if name in ("long_block", "small_grid") else marked_line("faults.cu", name))
    assert is_near(found["speedup"], found["mean_ns"] / planted["mean_ns"][f"{name}_fixed"])


def test_twins_and_healthy_kernels_are_told_to_fix_nothing(planted):
    healthy = planted.drop(list(VERDICT_OF))
    assert len(healthy) == 28 and not healthy["is_fault"].any() and healthy["speedup"].isna().all()
    assert healthy["next_step"][healthy["verdict"] != "too short"].str.startswith("Nothing to fix").all()


def test_healthy_library_kernels_are_told_that_they_are_done(libraries):
    faulty = {
        "fp32_product": "matrix units idle",
        **dict.fromkeys(["scale_column", "strided_copy"], "uncoalesced access"),
    }
    assert libraries["verdict"][libraries["is_fault"]].to_dict() == faulty
    healthy = libraries.drop(list(faulty))
    assert len(healthy) == 23
    assert healthy["next_step"].str.startswith("Nothing to fix").all() and healthy["speedup"].isna().all()
    products = ["cublas", "cublas_fp64", "convolution", "flash_attention", "cudnn_attention", "tuned_product"]
    assert set(healthy["verdict"][products]) == {"compute"}
    assert set(healthy["verdict"][["fill", "cast", "sum", "matrix_vector", "graph"]]) == {"memory bandwidth"}


@pytest.mark.parametrize("name", ["fp32_product", "scale_column"])
def test_a_library_or_triton_kernels_gain_is_its_twins(libraries, name):
    assert is_near(libraries["speedup"][name], libraries["mean_ns"][name] / libraries["mean_ns"][f"{name}_fixed"])


def test_tritons_line_is_that_of_the_strided_load_and_not_of_the_other(libraries):
    assert libraries["location"]["scale_column"] == marked_line("libraries.py", "scale_column")


def test_the_steps_new_time_is_that_which_whatif_gives(cli):
    row = by_name(summary(cli, LIBRARIES)["diagnosis"])["scale_column"]
    predicted = gpuprof.load(LIBRARIES).what_if(faster={"^scale_column$": row["speedup"]})
    assert row["predicted_ns"] == predicted.predicted_ns < predicted.measured_ns


@pytest.mark.parametrize("path", ["ncu_outputs/raw.csv.gz", "planted/kernels.gpuprof.zip"])
def test_an_ncu_report_and_an_older_recording_give_the_same_verdicts(cli, samples, path):
    found = by_name(summary(cli, samples / path)["diagnosis"])
    assert {name: row["verdict"] for name, row in found.items()} == PLANTED
    assert found["good_copy"]["next_step"].startswith("Nothing to fix")
    assert 6 < found["aos_read"]["speedup"] < 9


def test_the_first_lines_name_the_kernel_its_line_and_the_gain(cli, samples):
    _, first, *_ = summary(cli, samples / "planted/kernels.gpuprof.zip")["findings"]
    assert re.match(
        r"1\. spills takes 35% of kernel time: local memory at k\.cu:21\. It could be up to \d+x as fast", first
    )


@pytest.mark.parametrize("path", ["planted/kernels.gpuprof.zip", "ncu_outputs/source.csv.gz"])
def test_the_branch_that_pads_a_function_is_never_hot(cli, samples, path):
    content = summary(cli, samples / path)
    assert not [row for row in content["stall_instructions"] if row["instruction"].startswith("BRA")]
    assert "k.cu:13" not in [row["place"] for row in content.get("stall_lines", ())]
    assert sum(row["samples"] for row in content["stalls"]) == gpuprof.load(samples / path).pc_samples["samples"].sum()


def test_autotunings_losers_are_neither_the_kernel_nor_steps(cli, samples):
    content = summary(cli, samples / "planted/tensor-cores.gpuprof.zip")
    (chosen,) = (row for row in content["diagnosis"] if row["name"] == "tri_matmul")
    assert (chosen["verdict"], chosen["configuration"]) == ("compute", "512 × 256")
    assert chosen["share"] == pytest.approx(by_name(content["rows"])["tri_matmul"]["share"]) and chosen["share"] < 0.1
    assert content["step_ns"] is None
    assert not any(row["is_fault"] or "Fill" in row["name"] for row in content["diagnosis"])


def test_xlas_autotuner_gets_no_advice(program):
    job = program()
    for name in ("stream_executor::gpu::(anonymous namespace)::DelayKernel", "gemm_fusion_dot"):
        job.kernel(name, 10**6, grid_x=1, block_x=32, registers=16)
    assert diagnose(job.recording())["name"].tolist() == ["gemm_fusion_dot"]


def test_operators_and_the_roofline_agree_with_the_diagnosis(cli, samples):
    path = samples / "planted/kernels.gpuprof.zip"
    operators = by_name(summary(cli, path, "--by", "op")["rows"])
    assert {name: row["verdict"] for name, row in operators.items()} == PLANTED
    assert [operators[name]["bound"] for name in ("good_copy", "divergent", "hot_atomic")] == [
        "memory",
        "compute",
        "latency",
    ]
    points = by_name(overview(gpuprof.load(path)._recording).roofline.to_dict("records"))
    assert "divergent" not in points
    reached = points["good_copy"]["bytes_per_second"] / points["good_copy"]["peak_bytes_per_second"]
    assert reached == pytest.approx(operators["good_copy"]["share_of_peak"]) and reached > 0.85


def test_with_shapes_the_diagnosis_has_the_operators_answer_and_asks_for_no_counters(cli, samples):
    path = samples / "planted/train-clean-ops.gpuprof.zip"
    rows = summary(cli, path)["diagnosis"]
    assert len(rows) == 5 and not any("--collect" in row["next_step"] or row["is_fault"] for row in rows)
    found = overview(gpuprof.load(path)._recording)
    bounds = found.kernels[["row", "name"]].merge(found.operators[["row", "bound"]]).groupby("name")["bound"].agg(set)
    assert all({re.search(r"(\w+) peak", row["evidence"])[1]} == bounds[row["name"]] for row in rows)
    assert {row["verdict"] for row in rows if row["name"].startswith("nvjet")} == {"compute"}


@pytest.mark.parametrize(
    ("page", "unseen"), [("details.txt.gz", {"hot_atomic", "double_literal"}), ("details-all.csv.gz", set())]
)
def test_ncus_other_pages_give_the_verdicts_that_they_can_and_call_no_fault_done(cli, samples, page, unseen):
    found = by_name(summary(cli, samples / "ncu_outputs" / page)["diagnosis"])
    assert {name for name, verdict in PLANTED.items() if found[name]["verdict"] != verdict} <= unseen
    for name in unseen:
        assert re.search("may be a symptom|not in this recording", found[name]["evidence"] + found[name]["next_step"])


def test_waste_whose_gain_is_not_known_still_leads(cli, samples):
    first = cli("summary", samples / "ncu_outputs/details.txt.gz").out.splitlines()[2]
    assert first.startswith("spills takes 34% of kernel time: local memory. This recording does not tell the gain.")


def test_ncus_default_sections_give_a_verdict(cli, samples):
    path = samples / "traces/ncu-details-sections"
    (row,) = summary(cli, path)["diagnosis"]
    assert (row["verdict"], row["is_fault"]) == ("latency", False) and "DRAM 0.7%, compute 24%" in row["evidence"]
    assert "Of DRAM peak" in cli("summary", path).out


def test_counters_that_give_no_verdict_say_why(cli, samples):
    text = cli("summary", samples / "traces/ncu-details-separators").out
    assert "no verdict for 1 hot kernel. Name the chip with --soc." in text


def test_operators_keep_autotuning_apart(cli, samples):
    content = summary(cli, samples / "planted/tensor-cores.gpuprof.zip", "--by", "op")
    rows = {row["name"]: row for row in content["rows"]}
    assert (rows["tri_matmul"]["calls"], rows["(autotuning)"]["share"]) == (6, 0)
