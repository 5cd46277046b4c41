"""H100 against MI300X on real recordings. The expected figures were worked out apart from gpuprof, in µs."""

import pytest

import gpuprof

STEPS = {"bert-small": (4426, 4007), "qwen-0.5b": (35183, 33755), "timesformer": (382536, 390680)}
LAUNCHED = {"bert-small": (307.2, 388.3), "qwen-0.5b": (31760, 29743), "timesformer": (154856, 118759)}
LEADING = {
    "bert-small": [("scaled_dot_product_attention", 76.2), ("linear", -15.7)],
    "qwen-0.5b": [("scaled_dot_product_attention", 1294), ("linear", 1293), ("contiguous", -1020)],
    "timesformer": [("softmax", -26966), ("matmul", 12737)],
}
TIMES = ["baseline_ns", "candidate_ns"]


@pytest.mark.parametrize("model", STEPS)
def test_the_reference_answers(sample_pair, model):
    rows, gap = sample_pair(model).rows, sample_pair(model).gap
    assert (gap[TIMES].sum() / 1000).tolist() == pytest.approx(STEPS[model], abs=0.6)
    by_operator = rows[(rows["matched_by"] == "op") & rows["shapes"].notna()]
    assert (by_operator[TIMES].sum() / 1000).tolist() == pytest.approx(LAUNCHED[model], abs=0.6)
    for row, (name, delta) in zip(rows.itertuples(), LEADING[model], strict=False):
        assert (row.name, row.delta_ns / 1000) == (f"aten::{name}", pytest.approx(delta, abs=0.6))


@pytest.mark.parametrize("model", ["bert-small", "timesformer"])
def test_opposite_directions_and_the_host_lead(sample_pair, model):
    headline, second = sample_pair(model).findings[:2]
    assert "the host's and not the GPU's" in headline
    assert "opposite" in second
    assert ("faster on MI300X" in headline) == ("slower on MI300X" in second)


def test_the_previous_steps_backlog_is_left_out(sample_pair, pair_paths):
    result, own_work, periods = sample_pair("qwen-0.5b"), [], []
    for profile in map(gpuprof.load, pair_paths("qwen-0.5b")):
        kernels = profile.kernels.assign(end=lambda rows: rows["start_ns"] + rows["duration_ns"])
        is_own = kernels["correlation_id"].isin(profile.calls["correlation_id"])
        own_work.append(kernels["duration_ns"][is_own].sum())
        periods.append(kernels["end"].max() - kernels["end"][~is_own].max())
    assert result.rows[TIMES].sum().tolist() == own_work
    assert result.gap[TIMES].sum().tolist() == pytest.approx(periods, rel=0.005)
    assert "host's" not in result.headline


@pytest.mark.parametrize(
    "case",
    [
        "traces/ddp-resnet-mi300x/trace.json.gz",
        "traces/hipgraph-decode-mi300x/trace.json.gz",
        "traces/two-ranks-nccl/ranks",
        "traces/nsys-stats-kernel-summary/cuda_gpu_kern_sum.csv.gz",
        "traces/proton-cuda/proton.hatchet.gz",
        "ncu_h100/ncu_raw.csv.gz",
    ],
)
def test_a_profile_does_not_differ_from_itself(samples, case):
    profile = gpuprof.load(samples / case)
    result = gpuprof.compare(profile, profile)
    assert len(result.rows) and not result.rows["delta_ns"].any() and not result.gap["delta_ns"].any()
    assert set(result.rows.loc[result.rows["matched_by"] == "unmatched", "verdict"]) <= {"not comparable"}


def test_counters_bound_work_that_has_no_shapes(samples):
    result = gpuprof.compare(samples / "amd/omniperf2_mi200_vcopy", samples / "amd/omniperf2_mi300x_vcopy")
    assert result.rows["bound"].tolist() == ["memory"]
    assert "(within noise)" in result.headline
    assert "dram_read_bytes" in str(result)


def test_ruined_timestamps_leave_the_counters_to_compare(samples, tmp_path):
    result = gpuprof.compare(samples / "amd/omniperf2_mi300a_lost_timestamps", samples / "amd/omniperf2_mi300x_vcopy")
    assert result.headline.startswith("Times cannot be compared")
    assert result.rows["baseline_ns"].isna().all() and result.gap.empty
    result.report(tmp_path / "report.html")
    assert "dram_read_bytes" in (tmp_path / "report.html").read_text()


def test_a_chip_that_may_be_any_of_many_is_no_label(cli, samples):
    text = cli("compare", samples / "ncu_outputs/raw.csv.gz", samples / "ncu_outputs/details.txt.gz").out
    assert "Total GPU time on raw and details is the same" in text
