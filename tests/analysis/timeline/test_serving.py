"""Prefill and decode: from engines' annotations and from plain loops, in summaries and in the gate."""

import json
from pathlib import Path

import pytest

import gpuprof

US, MS = 1000, 1_000_000
RECORDED = Path(__file__).parents[1] / "operators/recorded"
WIDTH = 8192
ENGINES = {
    "vllm": lambda prompts, tokens, decoding: f"execute_context_{prompts}({tokens})_generation_{decoding}({decoding})",
    "sglang": lambda prompts, tokens, decoding: (
        f"step[EXTEND bs={prompts} toks={tokens}]" if prompts else f"step[DECODE bs={decoding}]"
    ),
    "tensorrt": lambda prompts, tokens, decoding: (
        f"[Executor] _forward_step 7: {prompts} ctx reqs, {tokens} ctx tokens, {decoding} gen reqs"
    ),
}


def serve(job, time_ns, prompts=0, tokens=0, decoding=0, engine="vllm"):
    with job.range(ENGINES[engine](prompts, tokens, decoding)):
        job.run("aten::linear", [[tokens + decoding, WIDTH], [WIDTH, WIDTH]], "gemm", time_ns)
        job.synchronize()


def generate(job, prompt_ns, tokens, gemm="gemv", replayed=False):
    """One request with no annotations."""
    names = ["indexSelectSmallIndex", *["rms_norm", gemm, "flash_fwd", gemm] * 4]
    for name in names:
        job.kernel(name.replace(gemm, "gemm_large"), prompt_ns // 8 if name == gemm else 5 * US)
    for token in range(tokens):
        launch = {"correlation_id": job.call("cudaGraphLaunch")} if replayed and token else {}
        for name in names if token else ():
            job.kernel(name, 100 * US if name == gemm else 5 * US, **launch)
        job.kernel("reduce_kernel<ArgMaxOps>", 5 * US)
        job.synchronize()


def phases(job):
    return job.profile().summary("phase").set_index("phase")


def saved(job, path):
    job.profile().save(path)
    return path


@pytest.mark.parametrize("engine", ENGINES)
def test_an_engines_steps_have_phases_sizes_and_shares_of_the_peaks(program, cli, tmp_path, engine):
    job = program()
    serve(job, 2 * MS, prompts=2, tokens=4096, engine=engine)
    for batch, time in [(2, 100 * US)] * 30 + [(8, 150 * US)] * 10:
        serve(job, time, decoding=batch, engine=engine)
    content = json.loads(cli("summary", saved(job, tmp_path / "a.gpuprof"), "--by", "phase", "--format", "json").out)
    decode, prefill = content["rows"]
    assert (decode["phase"], decode["steps"], decode["batch_size"]) == ("decode", 40, 3.5)
    assert [decode[name] for name in ("step_ns", "p50_ns", "p90_ns")] == pytest.approx([113500, 101000, 151000], abs=9)
    assert decode["bandwidth_share"] == pytest.approx(2 * WIDTH**2 / 113.5e-6 / 3.35e12, rel=0.005)
    assert prefill["compute_share"] == pytest.approx(2 * 4096 * WIDTH**2 / 2.001e-3 / 989.4e12, rel=0.002)
    assert prefill["tokens_per_second"] == pytest.approx(4096 / 2.001e-3, rel=0.001)
    by_size = [(row["phase"], row["batch_size"], row["step_ns"] // US) for row in content["batch_sizes"]]
    assert by_size == [("decode", 2, 101), ("decode", 8, 151), ("prefill", 2, 2001)]


@pytest.mark.parametrize(("idle_ms", "state"), [(50, "warm-up"), (0, "steady")])
def test_a_first_step_with_a_size_of_its_own_is_warm_up_unless_its_work_explains_it(program, idle_ms, state):
    job = program()
    with job.range(ENGINES["vllm"](0, 0, 64)):
        job.now += idle_ms * MS
        job.run("aten::linear", [[64, WIDTH], [WIDTH, WIDTH]], "gemm", 8 * MS)
        job.synchronize()
    for _ in range(10):
        serve(job, MS, decoding=4)
    assert job.profile().summary("step")["state"].tolist() == [state, *["steady"] * 10]


def test_a_stall_is_in_the_percentiles_and_not_in_the_mean(program):
    job = program()
    for step in range(50):
        serve(job, 9 * MS if step == 30 else MS, decoding=4)
    row = phases(job).loc["decode"]
    assert (row["outliers"], row["step_ns"] // MS, row["p90_ns"] // MS, row["p99_ns"] // MS) == (1, 1, 1, 9)


def test_waiting_for_a_request_is_no_part_of_its_prefill(program, cli, tmp_path):
    job = program()
    for _ in range(4):
        serve(job, 20 * MS, prompts=1, tokens=1000)
        for _ in range(30):
            serve(job, MS, decoding=1)
        job.now += 500 * MS
    assert phases(job)["step_ns"].to_dict() == pytest.approx({"decode": MS, "prefill": 20 * MS}, rel=0.002)
    assert "1.50 s between requests" in cli("summary", saved(job, tmp_path / "a.gpuprof")).out


def test_a_pause_that_holds_up_running_sequences_counts(program, cli, tmp_path):
    job = program()
    for _ in range(30):
        serve(job, MS, decoding=3)
    job.now += 5 * MS
    serve(job, 20 * MS, prompts=1, tokens=1000, decoding=3)
    text = cli("summary", saved(job, tmp_path / "a.gpuprof")).out
    assert "Prefill takes 25.0 ms for 1,003 tokens" in text and "waited 25.0 ms for their token in 1 prefill" in text


@pytest.mark.parametrize("replayed", [False, True])
@pytest.mark.parametrize("prompt_ms", [4, 400])
def test_a_single_request_has_its_prefill(program, prompt_ms, replayed):
    job = program()
    for _ in range(20):
        job.kernel("distribution_elementwise_grid_stride_kernel", 10 * US)
    job.synchronize()
    generate(job, prompt_ms * MS, 12, replayed=replayed)
    rows = phases(job)
    assert rows["steps"].to_dict() == {"decode": 11, "prefill": 1}
    assert rows["step_ns"].to_dict() == pytest.approx({"decode": 850 * US, "prefill": prompt_ms * MS}, rel=0.02)


def test_long_prompts_are_no_warm_up_and_other_batch_sizes_no_prefills(program):
    job = program()
    for number, prompt_ms in enumerate([80, 40, 8, 8, 8, 8, 90, 8]):
        generate(job, prompt_ms * MS, 10, f"gemv_{max(number, 4)}")
    rows = phases(job)
    assert rows["steps"].to_dict() == {"decode": 72, "prefill": 8}
    assert rows["step_ns"]["prefill"] == pytest.approx(250 / 8 * MS, rel=0.01)


def test_a_recorded_loop_with_two_batch_sizes():
    """Four requests of eight tokens, with prompts of 512: `generation` in benchmarks/ceilings/programs.py."""
    steps = gpuprof.load(RECORDED / "generation.gpuprof.zip").summary("step")
    assert steps["phase"].tolist() == ["prefill", *["decode"] * 7] * 4
    assert steps["tokens"].tolist() == [512, *[1] * 7] * 2 + [4096, *[8] * 7] * 2
    # The weights of four layers and the head, and each sequence's keys and values: copied once, and read once.
    weights, cache = 2 * 4096 * (4 * 12 * 4096 + 32000), 4 * 2 * 516 * 4096 * 2
    moved = steps["bytes_per_second"] * steps["duration_ns"] / 1e9
    assert moved[[4, 28]].tolist() == pytest.approx([weights + 3 * cache, weights + 24 * cache], rel=0.01)


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("sglang-decode", "At batch size 32 that is 3,062 tokens/s."),
        ("sglang-prefill", "A prefill step as a whole reaches 34% of the compute peak and 8% of the bandwidth peak."),
        ("vllm-moe-b200", "Prefill takes 87.4 ms for 888 tokens"),
        ("vllm-moe-decode", "Time per token is 10.7 ms."),
    ],
)
def test_the_first_lines_of_real_engines(cli, samples, case, expected):
    text = cli("summary", samples / "serving" / case).out
    assert expected in text and "Queued work" not in text


def test_with_no_shapes_there_are_times_and_no_shares(cli, samples):
    profile = samples / "planted/llm-eager.gpuprof.zip"
    assert gpuprof.load(profile).summary("phase")[["compute_share", "bandwidth_share"]].isna().all(axis=None)
    text = cli("summary", profile, "--by", "phase").out
    assert "Time per token is 6.92 ms at p50" in text and "Prefill takes 12.1 ms" in text and "--collect ops" in text


@pytest.mark.parametrize(
    ("batches", "factor", "prefill_ms", "status", "said"),
    [
        ([1] * 10 + [8] * 10, 1, 10, 0, "Passed"),
        ([1] * 10 + [8] * 10, 1, 12, 1, "in the prefill phase is 20.00% longer"),
        ([1] * 4 + [8] * 16, 1, 10, 0, "batch size is 4.5 on H100 (old) and 6.6 on H100 (new)"),
        ([1] * 16 + [8] * 4, 1.1, 10, 1, "decode phase, at the sizes that both ran, is 10.00% longer"),
        ([32] * 20, 1, 10, 2, "cannot judge"),
        ([32] * 20, 0.1, 10, 0, "Passed"),
        ([32] * 20, 1, 12, 1, "in the prefill phase"),
        ([2] * 20, 1, 10, 2, "Its steps are smaller"),
        ([2] * 20, 2, 10, 1, "in the decode phase"),
    ],
)
def test_the_gate_compares_like_with_like(program, cli, tmp_path, batches, factor, prefill_ms, status, said):
    def run(name, batches, factor, prefill_ms):
        job = program()
        serve(job, prefill_ms * MS, prompts=1, tokens=100)
        for batch in batches:
            serve(job, round((4 + batch) * factor * MS), decoding=batch)
        return saved(job, tmp_path / name)

    old, new = run("old", [1] * 10 + [8] * 10, 1, 10), run("new", batches, factor, prefill_ms)
    outcome = cli("compare", old, new, "--fail-above", "5")
    assert outcome.status == status and said in outcome.out + outcome.err


def test_a_servers_first_wait_is_not_called_start_up(samples):
    assert "463 ms before the first step" in str(gpuprof.load(samples / "serving/sglang-decode"))
