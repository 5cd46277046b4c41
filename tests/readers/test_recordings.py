"""Real recordings against their known answers."""

import gzip
import json
from decimal import Decimal
from functools import cache

import pandas as pd
import pytest

import gpuprof

PAIRS = [f"{model}-{gpu}" for model in ("bert-small", "qwen-0.5b", "timesformer") for gpu in ("h100", "mi300x")]
CASES = [
    *PAIRS,
    "compile-mi300x",
    "counters-only-a100",
    "ddp-a100",
    "ddp-resnet-mi300x",
    "hipgraph-decode-mi300x",
    "jax-xplane-mi300x",
    "legacy-v100",
    "proton-cuda",
    "toy-mi250-rocm62",
    "two-ranks-nccl",
]


@pytest.fixture(scope="module")
def case(samples):
    @cache
    def load(name):
        folder = samples / "traces" / name
        return gpuprof.load(folder / json.loads((folder / "expected.json").read_text())["input"])

    return load


@pytest.mark.parametrize("name", CASES)
def test_totals_match_to_the_nanosecond(samples, case, name):
    expected = json.loads((samples / "traces" / name / "expected.json").read_text())
    profile = case(name)
    rows = profile.kernel_totals
    if rows.empty:
        rows = profile.kernels.assign(calls=1, total_ns=profile.kernels.duration_ns)
    by_name = rows.groupby("raw_name", observed=True).total_ns.sum()
    assert rows.calls.sum() == expected["kernel_count"]
    assert by_name.sum() == expected["kernel_total_ns"]
    if expected["top_kernel"]:
        assert (by_name.idxmax(), by_name.max()) == (expected["top_kernel"], expected["top_kernel_total_ns"])
    assert (profile.transfers.kind == "copy").sum() == expected["memcpy_count"]
    lacking = ["126 of 128 ranks are missing: 2 to 127."] * (profile.info.label == "ranks")
    assert [loss.message for loss in profile.losses] == lacking
    assert len(rows.merge(profile.devices, on=["process", "device"])) == len(rows)


def test_starts_are_exact_where_floats_are_not(samples, case):
    with gzip.open(samples / "traces/ddp-a100/trace.json.gz") as file:
        document = json.load(file, parse_float=Decimal)
    starts = [int(event["ts"] * 1000) for event in document["traceEvents"] if event.get("cat") == "kernel"]
    profile = case("ddp-a100")
    shift = profile.processes.origin_ns[0] - document["baseTimeNanoseconds"]
    assert list(profile.kernels.start_ns + shift) == starts


def by_outermost_operator(profile):
    ranges = {row.range_id: row for row in profile.ranges.itertuples()}
    totals = {}
    for kernel in profile.kernels.dropna(subset="range_id").itertuples():
        around, outermost = ranges[kernel.range_id], None
        while around:
            outermost = around if around.kind == "op" else outermost
            around = ranges.get(around.parent_id)
        key = (outermost.name, outermost.shapes)
        totals[key] = totals.get(key, 0) + kernel.duration_ns
    return pd.Series(totals) / 1000


@pytest.mark.parametrize(
    ("model", "launched", "extremes"),
    [
        ("bert-small", (307, 388), [("aten::scaled_dot_product_attention", 76), ("aten::linear", -16)]),
        (
            "qwen-0.5b",
            (31760, 29743),
            [("aten::scaled_dot_product_attention", 1294), ("aten::contiguous", -1020)],
        ),
        ("timesformer", (154856, 118759), [("aten::matmul", 12737), ("aten::softmax", -26966)]),
    ],
)
def test_kernels_belong_to_the_operators_that_launched_them(case, model, launched, extremes):
    h100, mi300x = (by_outermost_operator(case(f"{model}-{gpu}")) for gpu in ("h100", "mi300x"))
    assert (round(h100.sum()), round(mi300x.sum())) == launched
    assert set(h100.index) == set(mi300x.index)
    change = mi300x - h100
    assert [(change.idxmax()[0], round(change.max())), (change.idxmin()[0], round(change.min()))] == extremes


def test_work_from_before_the_recording_has_no_range(case):
    assert [case(f"qwen-0.5b-{gpu}").kernels.range_id.isna().sum() for gpu in ("h100", "mi300x")] == [
        436,
        463,
    ]


@pytest.mark.parametrize("name", ["toy-mi250-rocm62", "two-ranks-nccl", "legacy-v100", "ddp-a100"])
def test_a_kernels_range_holds_its_launch_whatever_its_external_id_says(case, name):
    profile = case(name)
    links = profile.kernels[["process", "correlation_id", "range_id"]].merge(profile.calls)
    links = links.merge(profile.ranges, on=["process", "range_id"], suffixes=("", "_range"))
    assert len(links) == len(profile.kernels)
    assert (links.thread == links.thread_range).all()
    assert links.start_ns.between(links.start_ns_range, links.start_ns_range + links.duration_ns_range).all()


def test_rocm_grids_count_blocks_and_devices_join(case):
    profile = case("bert-small-mi300x")
    gemm = profile.kernels[profile.kernels.name.str.startswith("Cijk")].iloc[0]
    assert (gemm.grid_x, gemm.block_x, gemm.stream) == (73728 // 256, 256, 0)
    assert profile.devices[["device", "vendor", "target", "soc"]].values.tolist() == [[2, "amd", "gfx942", "mi300x"]]
    assert set(profile.allocations.device.dropna()) == {2}
    assert case("toy-mi250-rocm62").kernels.grid_x.notna().all()


def test_ranks_and_collectives(case):
    assert list(case("two-ranks-nccl").processes["rank"]) == [0, 1]
    collectives = case("ddp-a100").kernels.dropna(subset="collective")
    assert ["allreduce", 6637568 * 4, 2] in collectives[["collective", "message_bytes", "group_size"]].values.tolist()


def test_backward_operators_refer_to_forward_ones(case):
    ops = case("ddp-a100").ranges.dropna(subset="sequence")
    backward = ops[ops.is_backward]
    assert backward.name.str.contains("Backward").all()
    assert set(backward.sequence) <= set(ops[~ops.is_backward].sequence)
    assert len(backward) > 500


def test_2021_annotations_are_told_from_operators(case):
    kinds = dict(case("legacy-v100").ranges[["name", "kind"]].values)
    names = ("ProfilerStep#2", "Optimizer.step#SGD.step", "aten::mm", "MmBackward")
    assert [kinds[name] for name in names] == ["step", "user", "op", "op"]


def test_counter_mode(case):
    profile = case("counters-only-a100")
    assert (profile.ranges.category == "counters").sum() == 77
    first = profile.counters[profile.counters.range_id == profile.counters.range_id.min()].set_index("name")
    assert first.value["smsp__sass_thread_inst_executed_op_ffma_pred_on.sum"] == 38731776


def test_proton_scopes(case, scopes_of):
    profile = case("proton-cuda")
    triton = profile.kernel_totals[profile.kernel_totals.name == "softmax_kernel"]
    assert scopes_of(profile, triton)[0] == [
        "tritonbench_run_op_softmax",
        "x_val_[4096, 256]",
        "triton_softmax",
    ]
    assert profile.devices[["target", "compute_units", "clock_mhz"]].values.tolist() == [["sm_90", 132, 1980]]


def test_jax_kernels_lie_under_their_operation_and_module(case, scopes_of):
    profile = case("jax-xplane-mi300x")
    assert scopes_of(profile, profile.kernels.tail(1)) == [["jit_forward_3d_conv", "input_transpose_fusion"]]
    assert list(profile.devices.soc) == ["mi300x"] * 8


def test_a_jax_folder_is_not_counted_twice(samples, tmp_path):
    run = tmp_path / "plugins/profile/2026_01_01_00_00_00"
    run.mkdir(parents=True)
    recorded = samples / "traces/jax-xplane-mi300x/trace.xplane.pb.gz"
    (run / "host.xplane.pb").write_bytes(gzip.decompress(recorded.read_bytes()))
    view = {"displayTimeUnit": "ns", "traceEvents": [{"ph": "X", "name": "fusion", "ts": 1, "dur": 1}]}
    for name in ("host.trace.json.gz", "perfetto_trace.json.gz"):
        (run / name).write_bytes(gzip.compress(json.dumps(view).encode()))
    profile = gpuprof.load(tmp_path)
    assert (len(profile.kernels), list(profile.losses)) == (235, [])
