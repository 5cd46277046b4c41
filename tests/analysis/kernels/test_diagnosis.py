import json
from dataclasses import replace

import pandas as pd
import pytest

import gpuprof
from gpuprof.analysis.findings.overview import overview
from gpuprof.analysis.kernels.diagnosis import diagnose
from gpuprof.analysis.kernels.diagnosis.figures import kernel_figures
from gpuprof.plugins import Batch, portable_reason
from gpuprof.report.formats.render import render
from gpuprof.report.html.panels import profile_panel
from gpuprof.report.view import View
from gpuprof.report.views._kernel_details import detail_tables, kernel_roofline
from gpuprof.store.assembly import assemble

BUILT_TO_BE = {
    "stream_copy": "memory bandwidth",
    "fma_chain": "compute",
    "barrier_wait": "barriers",
    "bank_conflict": "shared memory",
}
LAUNCH = {"raw_name": "k", "device": 0, "duration_ns": 100_000, "grid_x": 5280, "block_x": 256, "registers": 32}


def recorded(*launches, counters=(), soc="h100-sxm", **tables):
    kernels = [{**LAUNCH, "static_shared_bytes": 0, "kernel_id": id, **own} for id, own in enumerate(launches)]
    tables |= {
        "devices": [{"device": 0, "soc": soc}],
        "kernels": kernels,
        "counters": [dict(zip(("kernel_id", "name", "value"), row, strict=True)) for row in counters],
    }
    return assemble([Batch(name, rows) for name, rows in tables.items() if rows], "test")


def verdicts(recording):
    return diagnose(recording).set_index("name")


def ncu(samples):
    return gpuprof.load(samples / "ncu_h100/ncu_raw.csv.gz")._recording


def test_kernels_get_the_verdict_that_they_were_built_to_have(samples):
    found = verdicts(ncu(samples))
    assert found["verdict"][list(BUILT_TO_BE)].to_dict() == BUILT_TO_BE
    assert "84% of the DRAM peak" in found["evidence"]["stream_copy"]
    assert "bank conflicts take 97%" in found["evidence"]["bank_conflict"]


@pytest.mark.parametrize(("name", "verdict"), (BUILT_TO_BE | {"stream_copy": "memory"}).items())
def test_samples_alone_give_it_too_but_cannot_tell_bandwidth_from_latency(samples, name, verdict):
    rows = pd.read_csv(samples / f"pma/gh100_{name}/cupti.csv")
    rows = rows[~rows["reason"].str.endswith("_not_issued")].drop(columns="correlation_id")
    found = verdicts(assemble([Batch("pc_samples", rows.assign(reason=rows["reason"].map(portable_reason)))], "test"))
    assert found["verdict"].to_dict() == {name: verdict}


def test_dram_counters_do_not_clear_shared_memory():
    samples = [{"kernel_id": 0, "function": "k", "pc": 0, "reason": "shared_memory", "samples": 1000}]
    dram = [(0, "dram__bytes_read.sum", 1e5), (0, "dram__bytes_write.sum", 1e5)]
    assert verdicts(recorded({}, counters=dram, pc_samples=samples))["verdict"].item() == "shared memory"


def test_integer_work_on_amd_is_bound_by_compute_though_it_has_no_flops(samples):
    found = verdicts(gpuprof.load(samples / "amd/omniperf1_mi200_mixbench")._recording)
    hot = found[found["share"] >= 0.01]
    assert any("<int," in name for name in hot.index)
    assert set(hot["verdict"]) == {"compute"}
    assert found["speedup"].isna().all()


@pytest.mark.parametrize(
    ("launch", "verdict", "evidence"),
    [
        ({"grid_x": 8}, "too few blocks", "8 blocks for 132 compute units"),
        ({"grid_x": 8, "duration_ns": 2000}, "too short", "2.00 µs a launch"),
        ({"registers": 128}, "low occupancy", "at most 25%, limited by 128 registers per thread"),
        ({"dynamic_shared_bytes": 200 * 1024}, "low occupancy", "at most 12%, limited by 200 KiB of shared memory"),
        ({"grid_x": 132}, "low occupancy", "at most 12%, limited by a grid of 132 blocks"),
        ({"local_bytes": 592}, "local memory", "592 bytes a thread"),
        ({"raw_name": "ncclDevKernel_Generic", "grid_x": 8}, "communication", "waiting for peers"),
    ],
)
def test_a_trace_gives_what_launch_data_supports_with_the_next_step_under_its_kernel(launch, verdict, evidence):
    (table,) = detail_tables(recorded(launch))
    (row,) = table.frame.itertuples()
    assert row.verdict == verdict and evidence in row.evidence
    *_, own, below = render(View("", tables=[table]), "text").splitlines()
    assert own.endswith(row.name) and below.endswith(row.next_step)


@pytest.mark.parametrize(
    "launch",
    [
        {},
        {"grid_x": None, "block_x": None},
        {"raw_name": "sgemm", "registers": 128},
        {"registers": 168, "dynamic_shared_bytes": 1 << 17},
        {"local_bytes": 32},
        {"raw_name": "pytorch_flash::flash_fwd_kernel", "local_bytes": 136},
    ],
)
def test_a_trace_that_supports_no_verdict_prints_no_table(launch):
    assert render(View("", tables=detail_tables(recorded(launch))), "text").strip() == ""


def test_each_configuration_has_a_row_and_rare_grids_share_one():
    small, large = {"grid_x": 1, "duration_ns": 20_000}, {"registers": 128, "duration_ns": 1_000_000}
    found = verdicts(recorded(*[small] * 10, large))
    assert found[["configuration", "verdict"]].to_numpy().tolist() == [
        ["5,280 × 256", "low occupancy"],
        ["1 × 256", "too few blocks"],
    ]
    (row,) = verdicts(recorded(*({"grid_x": 2000 + size, "registers": 128} for size in range(300)))).itertuples()
    assert (row.share, row.verdict) == (pytest.approx(1), "low occupancy")


def idle_counters(occupancy):
    values = {
        "dram__bytes.sum": 1e6,
        "smsp__inst_executed.sum": 1e6,
        "sm__cycles_elapsed.avg": 2e5,
        "sm__warps_active.avg.pct_of_peak_sustained_active": occupancy,
    }
    return [(0, name, value) for name, value in values.items()]


def test_with_nothing_near_a_peak_it_is_latency_or_the_occupancy_behind_it():
    assert verdicts(recorded({}, counters=idle_counters(90)))["verdict"]["k"] == "latency"
    found = verdicts(recorded({}, counters=idle_counters(10))).loc["k"]
    assert (found["verdict"], found["evidence"]) == ("low occupancy", "10% achieved, of a possible 100%")
    assert found["also"].startswith("latency")


@pytest.mark.parametrize(
    ("percents", "verdict"),
    [
        ({"lts__t_sectors": 59, "lts__t_tag_requests": 44}, "L2 bandwidth"),
        ({"l1tex__throughput": 95, "lts__throughput": 3}, "L1 bandwidth"),
        ({"sm__pipe_shared_cycles_active_realtime": 93}, "compute"),
        ({"l1tex__throughput": 50, "lts__t_sectors": 33, "sm__pipe_alu_cycles_active": 48}, "latency"),
    ],
)
def test_a_saturated_cache_or_unit_is_not_taken_for_latency(percents, verdict):
    busy = [(0, f"{name}.avg.pct_of_peak_sustained_elapsed", value) for name, value in percents.items()]
    assert verdicts(recorded({}, counters=idle_counters(90) + busy))["verdict"]["k"] == verdict


def test_gaps_in_a_measured_run_are_not_blamed_on_the_host():
    launches = [{"start_ns": start, "correlation_id": start} for start in (10**6, 10**8)]
    calls = [{"name": "cuLaunchKernel", "duration_ns": 1, **launch} for launch in launches]
    traced = recorded(*launches, calls=calls)
    measured = overview(replace(traced, info=replace(traced.info, collect=("trace", "counters"))))
    assert "while it was being measured" in measured.headline.sentence
    assert "while it was being measured" not in overview(traced).headline.sentence
    assert measured.findings[0].kind == "caveat"


def test_few_bank_conflicts_in_absolute_terms_are_no_verdict():
    shared = [
        (0, "l1tex__data_bank_conflicts_pipe_lsu_mem_shared.sum", 900),
        (0, "l1tex__data_pipe_lsu_wavefronts_mem_shared.sum", 1000),
    ]
    assert verdicts(recorded({}, counters=idle_counters(90) + shared))["verdict"]["k"] == "latency"


def test_a_counter_in_two_passes_is_not_doubled_and_a_measured_launch_stands_for_its_configuration():
    counters = [(0, "dram__bytes.sum", 3e8), (0, "dram__bytes.sum", 3e8), (3, "dram__bytes.sum", 1e8)]
    recording = recorded({}, {}, {}, {"grid_x": 1000}, counters=counters)
    figures = kernel_figures(recording).table[["calls", "measured", "dram_bytes_per_second"]]
    assert figures.to_numpy().tolist() == [[3, 1, pytest.approx(3e12)], [1, 1, pytest.approx(1e12)]]
    assert overview(recording).operators["bytes"].tolist() == [pytest.approx(1e9)]


def test_a_verdict_says_when_it_rests_on_little():
    def sampled(count):
        rows = [{"function": "k", "pc_offset": 0, "reason": "barrier", "samples": count}]
        return verdicts(recorded({}, pc_samples=rows))["evidence"].tolist()

    assert sampled(3) == []
    assert sampled(40) == ["waves wait at barriers or fences 100% of the time; this rests on only 40 samples"]
    assert sampled(4000) == ["waves wait at barriers or fences 100% of the time"]
    found = verdicts(recorded({}, *[{"duration_ns": 10**6}] * 9, counters=idle_counters(90)))
    assert found["evidence"]["k"].endswith("this rests on 1 launch of 100 µs, unlike the others")


AMD_COPY = {
    "GRBM_GUI_ACTIVE": 8 * 2e5,
    "SQ_INSTS": 4e6,
    "SQ_ACTIVE_INST_VALU": 2e6,
    "SQ_THREAD_CYCLES_VALU": 64 * 2e6,
    "FETCH_SIZE": 2e5,
    "WRITE_SIZE": 2e5,
    "SQ_INSTS_VMEM_RD": 2e5,
    "SQ_INSTS_VMEM_WR": 2e5,
    "TCC_ATOMIC_sum": 0,
    "TCP_TCC_READ_REQ_sum": 16e5,
    "TCP_TCC_WRITE_REQ_sum": 32e5,
    "TCP_TOTAL_READ_sum": 128e5,
    "TCP_TOTAL_WRITE_sum": 128e5,
}
LITTLE_MEMORY = {"FETCH_SIZE": 1e3, "WRITE_SIZE": 1e3}
BUSY = {**LITTLE_MEMORY, "SQ_INSTS": 6e7, "SQ_ACTIVE_INST_VALU": 55e6, "SQ_THREAD_CYCLES_VALU": 64 * 55e6}
DOUBLES = {**BUSY, "SQ_INSTS_VALU_ADD_F64": 0, "SQ_INSTS_VALU_MUL_F64": 0, "SQ_INSTS_VALU_FMA_F64": 18e6}
LINE_FOR_EACH_LANE = {"TCP_TCC_READ_REQ_sum": 32e5, "TCP_TOTAL_READ_sum": 32e5, "SQ_INSTS_VMEM_RD": 5e4}
MOSTLY_READS = {"FETCH_SIZE": 4e5, "WRITE_SIZE": 1e4, "TCP_TCC_WRITE_REQ_sum": 16e4}


@pytest.mark.parametrize(
    ("launch", "changes", "verdict"),
    [
        ({}, {}, "memory bandwidth"),
        ({"local_bytes": 592}, {}, "local memory"),
        ({}, MOSTLY_READS | LINE_FOR_EACH_LANE, "uncoalesced access"),
        ({}, {**BUSY, "SQ_THREAD_CYCLES_VALU": 55e6}, "divergence"),
        ({}, {**DOUBLES, "SQ_INSTS_VALU_CVT": 36e6}, "double precision"),
        ({}, {**DOUBLES, "SQ_INSTS_VALU_CVT": 0}, "compute"),
        ({}, {**LITTLE_MEMORY, "TCC_ATOMIC_sum": 1e7, "TA_FLAT_ATOMIC_WAVEFRONTS_sum": 2e5}, "atomics"),
        ({}, {**LITTLE_MEMORY, "SQ_LDS_IDX_ACTIVE": 55e6, "SQ_LDS_BANK_CONFLICT": 5e7}, "shared memory"),
    ],
)
def test_amds_counters_give_the_same_verdicts(launch, changes, verdict):
    counters = [(0, name, value) for name, value in (AMD_COPY | changes).items()]
    assert verdicts(recorded(launch, counters=counters, soc="mi300x"))["verdict"]["k"] == verdict


def test_measured_ceilings_replace_the_datasheet_in_verdict_and_roofline():
    counters = [(0, "dram__bytes.sum", 1.5e8), (0, "sm__ops_path_tensor_src_bf16_dst_fp32.sum", 3e9)]
    ceilings = [{"device": 0, "name": "memory_bandwidth", "value": 2e12}]
    assert verdicts(recorded({}, counters=counters))["verdict"]["k"] == "latency"
    recording = recorded({}, counters=counters, ceilings=ceilings)
    assert verdicts(recording)["evidence"]["k"] == "1,500 GB/s, 75% of the DRAM peak"
    (point,) = kernel_roofline(kernel_figures(recording)).itertuples()
    assert (point.intensity, point.precision, point.peak_bytes_per_second) == (pytest.approx(20), "bf16_matrix", 2e12)


@pytest.mark.parametrize("recording", [recorded(), recorded({}, soc=None, counters=idle_counters(50))])
def test_an_empty_profile_and_an_unknown_chip_claim_nothing(recording):
    content = json.loads(render(View("", tables=detail_tables(recording)), "json"))
    assert content["diagnosis"] == []


def test_the_page_has_verdicts_and_a_roofline_of_kernels_beside_that_of_operators():
    from gpuprof.analysis.findings.overview import overview

    counters = [(0, "dram__bytes.sum", 3e8), (0, "sm__ops_path_tensor_src_bf16_dst_fp32.sum", 3e9)]
    ranges = [{"range_id": 0, "kind": "op", "name": "aten::mm", "start_ns": 0, "duration_ns": 10}]
    panel = profile_panel(overview(recorded({"range_id": 0, "start_ns": 5}, counters=counters, ranges=ranges)))
    sections = {section.key: section.content for section in panel.sections}
    assert sections["diagnosis"].findings[0].sentence.startswith("k (100% of kernel time): memory bandwidth.")
    assert [point["tip"][:5] for point in sections["kernel_roofline"].context["points"]] == ["k on "]
