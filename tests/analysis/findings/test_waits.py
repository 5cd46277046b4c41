"""Causes, lines and gains of idle time, on programs whose stacks are exact."""

import pytest

import gpuprof
from gpuprof.analysis.findings.overview import overview

US, MS = 1000, 1_000_000


def loop(program, before=lambda job, number: None, after=lambda job, number: None, kernels=(10 * MS,), steps=12):
    job = program()
    for number in range(steps):
        with job.step():
            before(job, number)
            with job.line("train.py:30"):
                for time in kernels:
                    job.kernel("gemm", time)
            after(job, number)
    return job


def spend(job, time, *frames):
    with job.line(*frames[0]):
        if frames[1:]:
            spend(job, time, *frames[1:])
        else:
            job.now += time


def ranked(job):
    return [each for each in overview(job.recording()).findings if each.gain_ns]


def read_loss(job, _):
    with job.line("train.py:31"):
        job.synchronize()


LOADER = (("train.py:28",), ("torch/utils/data/dataloader.py:700", "__next__"))


def test_a_slow_dataset(program):
    job = loop(program, lambda job, _: spend(job, 30 * MS, *LOADER, ("train.py:18", "__getitem__")))
    (found,) = ranked(job)
    assert found.text == (
        "Data loading keeps the GPU waiting for 20.0 ms a step: train.py:18, in __getitem__. "
        "Without it a step would take 10.0 ms (3.0x). Give the DataLoader workers, or make that line cheaper."
    )
    row = job.profile().summary("idle").iloc[0]
    assert row[["state", "cause", "location"]].tolist() == ["steady", "data loading", "train.py:18"]
    assert row[["idle_ns", "gain_ns"]].tolist() == pytest.approx([20 * MS, 20 * MS], rel=0.001)
    lines = job.profile().summary("line").set_index("location")
    assert lines.loc["train.py:18", ["host_ns", "idle_ns"]].tolist() == pytest.approx([30 * MS, 20 * MS], rel=0.001)
    assert lines.loc["train.py:30", "gpu_ns"] == 10 * MS


def test_the_line_in_a_worker_is_named_and_no_other_fix_gains_while_it_sets_the_pace(program):
    job = loop(program, lambda job, _: spend(job, 30 * MS, *LOADER, ("threading.py:1", "wait")), read_loss)
    fetch = job.frame("torch/utils/data/_utils/fetch.py:50", "fetch", job.frame("train.py:28", "<module>"))
    for thread, frame in enumerate((job.frame("data.py:9", "decode", fetch), job.frame("queue.py:1", "get", fetch)), 7):
        sample = {"thread": thread, "worker_pid": thread, "frame_id": frame, "start_ns": 0, "duration_ns": job.now}
        job.tables["stack_samples"].append(sample)
    (found,) = ranked(job)
    assert found.sentence.endswith("data.py:9, in decode.") and "more workers" in found.evidence
    assert job.profile().what_if(faster={"gemm": 2}).speedup == 1


def test_the_line_that_synchronized_is_told_from_the_code_that_then_ran(program):
    job = loop(
        program, after=lambda job, _: (read_loss(job, _), spend(job, 3 * MS, ("train.py:32",), ("log.py:5", "show")))
    )
    (found,) = ranked(job)
    assert found.sentence == "Synchronization keeps the GPU waiting for 3.00 ms a step: train.py:31."
    assert "would take 10.0 ms" in found.evidence and "other code runs: log.py:5, in show." in found.evidence


def test_a_loader_that_a_wait_exposes_is_the_fault(program):
    job = loop(program, lambda job, _: spend(job, 4 * MS, *LOADER, ("train.py:18", "__getitem__")), read_loss)
    assert [each.kind for each in ranked(job)] == ["data loading"]


def test_code_that_outlasts_the_gpu_is_the_fault_and_its_library_function_is_named(program):
    frames = ("train.py:32",), ("PIL/Image.py:5", "resize"), ("PIL/Image.py:9", "wrapper")
    (found,) = ranked(loop(program, after=lambda job, _: (read_loss(job, _), spend(job, 40 * MS, *frames))))
    assert found.sentence == "Host code keeps the GPU waiting for 40.0 ms a step: train.py:32."
    assert found.evidence.startswith(
        "40.0 ms of that is in resize (PIL/Image.py). Without it a step would take 10.0 ms"
    )


def test_a_host_that_is_slow_everywhere_is_launch_overhead(program):
    def layers(job, _):
        with job.line("train.py:29"):
            for layer in range(100):
                spend(job, 40 * US, (f"model.py:{layer % 10}", "forward"))
                job.kernel("gemm", 20 * US)

    (found,) = ranked(loop(program, layers, kernels=()))
    assert found.sentence == "Launch overhead keeps the GPU waiting for 2.10 ms a step, over 100 launches: train.py:29."
    assert "As a graph, a step would take 2.02 ms" in found.evidence


@pytest.mark.parametrize(
    ("frame", "cause"),
    [
        (("torch/_inductor/compile_fx.py:9", "cudagraphify.<locals>.run"), "host code"),
        (("torch/_inductor/codecache.py:9", "CompiledFxGraph.__call__"), "host code"),
        (("triton/compiler/compiler.py:9", "runner"), "host code"),
        (("transformers/models/clip/modeling_clip.py:9", "get_image_features"), "host code"),
        (("torch/_inductor/compile_fx.py:9", "compile_fx_inner"), "compilation"),
        (("triton/compiler/compiler.py:9", "compile"), "compilation"),
        (("data.py:9", "get_images"), "data loading"),
        (("data.py:9", "load_images_parallel"), "data loading"),
        (("data.py:9", "read_data_catalog"), "data loading"),
    ],
)
def test_a_function_that_only_runs_the_model_is_no_cause(program, frame, cause):
    job = loop(program, lambda job, _: spend(job, 30 * MS, ("train.py:29",), frame))
    assert ranked(job)[0].kind == cause


def test_a_graph_is_advised_with_the_waits_that_it_could_not_hold(program):
    def layers(job, _):
        with job.line("train.py:29"):
            for layer in range(100):
                job.now += 40 * US
                job.kernel("gemm", 20 * US)
                if layer % 25 == 24:
                    job.synchronize()

    first = ranked(loop(program, layers, kernels=()))[0]
    assert first.evidence.endswith("No graph can hold a wait for the GPU, and a step has 4.")


def test_what_only_the_first_step_meets_is_no_finding(program):
    def load(job, number):
        with job.line("train.py:29"):
            job.call("cuModuleLoadData", 11 * MS if number == 0 else US)

    job = loop(program, load, read_loss, kernels=(100 * MS,), steps=4)
    assert job.profile().summary("step")["state"].tolist() == ["steady"] * 4 and not ranked(job)


def test_a_wait_that_makes_no_driver_call_is_found(program):
    def block(job, _):
        spend(job, job.gpu_free - job.now + 100 * US, ("train.py:31",))
        spend(job, 4 * MS, ("train.py:32",))
        spend(job, US, ("train.py:33",), ("jax/_src/pjit.py:1", "cache_miss"))

    (found,) = ranked(loop(program, after=block))
    assert (found.kind, found.gain_ns) == ("synchronization", pytest.approx(4.1 * MS, rel=0.01))
    assert found.sentence.endswith("train.py:31.")


def test_allocation_calls(program):
    def empty_cache(job, _):
        with job.line("train.py:33"):
            job.call("cudaFree", job.gpu_free - job.now + 2 * MS)
            job.call("cudaMalloc", 3 * MS)

    (found,) = ranked(loop(program, after=empty_cache))
    assert found.text.startswith(
        "Allocation keeps the GPU waiting for 5.00 ms a step: train.py:33. Without it a step would take 10.0"
    )


@pytest.mark.parametrize("kind", ["garbage collection", "compilation"])
def test_an_outlier_gets_its_own_cause(program, kind):
    def pause(job, number):
        read_loss(job, number)
        if number == 7:
            job.tables["host_events"].append({"kind": kind, "name": "x", "start_ns": job.now, "duration_ns": 200 * MS})
            spend(job, 200 * MS, ("train.py:47",))

    job = loop(program, after=pause)
    assert [each.sentence for each in ranked(job)] == [f"{kind.capitalize()} adds 200 ms to step 7: train.py:47."]
    assert job.profile().summary("step").dropna(subset="cause")[["step", "cause", "location"]].to_numpy().tolist() == [
        [7, kind, "train.py:47"]
    ]
    (row,) = job.profile().summary("idle").query("state == 'outlier' and gain_ns > 1e6").itertuples()
    assert (row.cause, row.idle_ns) == (kind, 200 * MS)


def test_hidden_host_work_and_small_gains_are_no_findings(program):
    assert not ranked(loop(program, lambda job, _: spend(job, 8 * MS, *LOADER)))
    assert not ranked(loop(program, after=lambda job, _: (read_loss(job, _), spend(job, 150 * US, ("train.py:32",)))))


def test_no_cause_is_claimed_where_work_is_missing(program):
    def lost(job, _):
        job.call("cudaLaunchKernel")
        job.tables["calls"][-1]["is_missing_work"] = True
        spend(job, 30 * MS, ("train.py:31",))

    job = loop(program, after=lost)
    assert not ranked(job)
    assert job.profile().summary("idle")["gain_ns"][:1].isna().all()


@pytest.mark.parametrize(
    ("name", "sentence"),
    [
        ("train-item-ops", "1. Synchronization keeps the GPU waiting for 3.03 ms a step: train.py:21"),
        ("train-pageable", "1. A pageable copy keeps the GPU waiting for 9.99 ms a step, at 7.5 GB/s"),
        ("train-loader-ops", "1. Data loading keeps the GPU waiting for 36.3 ms a step: train.py:38"),
        ("llm-eager", "1. Launch overhead"),
        ("two-ranks-ops", "Host code keeps its GPU waiting for 50.4 ms"),
    ],
)
def test_recordings_with_no_stacks(cli, planted, name, sentence):
    assert sentence in cli("summary", planted(name)).out


@pytest.mark.parametrize("name", ["train-clean", "train-clean-ops"])
def test_a_healthy_program_gets_no_finding(cli, planted, name):
    assert "\n1. " not in cli("summary", planted(name)).out


def test_reading_one_value_into_pageable_memory_is_a_wait_though_its_call_is_async(program):
    def read_and_log(job, _):
        with job.line("train.py:31"):
            start = job.gpu_free
            correlation = job.call("cudaMemcpyAsync", start + 3 * US - job.now)
            readback = {"direction": "DtoH", "size_bytes": 4, "destination_memory": "pageable"}
            job.copy(2 * US, correlation_id=correlation, start_ns=start, **readback)
        spend(job, 3 * MS, ("train.py:32",))

    (found,) = ranked(loop(program, after=read_and_log))
    assert (found.kind, found.location) == ("synchronization", "train.py:31")
    assert found.gain_ns == pytest.approx(3 * MS, rel=0.01)


@pytest.mark.parametrize("name", ["train-item", "train-pageable", "llm-eager"])
def test_idle_time_is_the_same_however_the_launches_are_sliced(samples, monkeypatch, name):
    path = samples / "planted" / f"{name}.gpuprof.zip"
    whole = gpuprof.load(path).summary("idle")
    monkeypatch.setattr("gpuprof.store.arrays._SLICE_ROWS", 37)
    assert whole["cause"].isin(["synchronization", "pageable copy"]).any()
    assert gpuprof.load(path).summary("idle").equals(whole)


@pytest.mark.parametrize(
    ("trace", "ending"),
    [
        ("ddp-resnet-mi300x", "run for 96% of it. For 62% of it they only communicate."),
        ("compile-mi300x", "100% of it."),
    ],
)
def test_collectives_do_not_pass_for_a_gpu_that_computes(samples, trace, ending):
    assert any(line.endswith(ending) for line in str(gpuprof.load(samples / "traces" / trace)).splitlines()[:4])


def test_copies_that_outlast_the_kernels_are_to_be_made_smaller(program):
    def upload(job, _):
        job.copy(40 * MS, size_bytes=10**9, source_memory="pinned")

    (found,) = ranked(loop(program, upload, kernels=(MS,)))
    assert found.sentence.startswith(
        "A copy that no kernel hides keeps the GPU waiting for 40.0 ms a step, at 25.0 GB/s"
    )
    assert found.evidence.startswith("With half the bytes, a step would take 21.0 ms")


@pytest.mark.parametrize(
    ("trace", "words"),
    [
        ("ddp-resnet-mi300x", "(1.16x). The rest outlasts the computing"),
        ("two-ranks-nccl", "(1.41x). That closes other gaps too."),
        ("toy-mi250-rocm62", "(3.4x). This may be start-up"),
        ("nsys-2026-h100-2gpu", "With half the bytes, the run would take 507 ms"),
    ],
)
def test_a_gain_that_would_mislead_is_explained(cli, samples, trace, words):
    assert words in "".join(cli("summary", samples / "traces" / trace).out.splitlines()[:6])


def test_places_that_differ_only_in_brackets_read_differently(cli, samples):
    text = cli("summary", samples / "traces/nsys-2026-h100-2gpu", "--by", "idle").out
    places = [line.partition("FSDP::")[2] for line in text.splitlines() if line.startswith("copy") and "FSDP" in line]
    assert len(set(places)) == len(places) > 5
