"""Stalls through the stand-in sampler, which replays what a real H100 reported."""

import json
import shutil

import pandas as pd
import pyarrow as pa
import pytest

IMPORTS = "from pretend_samples import *\n"
STALLS = ("--collect", "stalls")
SERIALIZED = (*STALLS, "--sampling-mode", "serialized")


@pytest.fixture
def recorded(samples):
    return samples / "pma/gh100_multi_serialized"


@pytest.fixture
def cubin(samples):
    return samples / "pma/gh100_program/kernels.cubin"


@pytest.fixture
def replay(recorded, cubin):
    return IMPORTS + f"use(); load({str(cubin)!r}); replay({str(recorded / 'cupti.csv')!r})"


def totals(profile, by):
    return profile.pc_samples.groupby(by)["samples"].sum().to_dict()


def messages(remarks):
    return " ".join(remark.message for remark in remarks)


def test_continuous_samples_keep_their_counts_code_and_source(machine, cli, replay, recorded, cubin):
    (machine.folder / "demo").mkdir()
    shutil.copy(cubin.with_suffix(".cu"), machine.folder / "demo")
    profile = machine.record(replay, *STALLS)
    expected, samples = json.loads((recorded / "expected.json").read_text()), profile.pc_samples

    assert not profile.losses
    assert totals(profile, "native_reason") == expected["stall_histogram"]
    assert samples["latency_samples"].sum() == expected["latency_samples"]
    assert samples["kernel_id"].isna().all()
    assert len(profile.kernels) == 4
    hottest = samples.loc[samples["samples"].idxmax()]
    assert (hottest["function"], hottest["reason"], hottest["source_line"]) == ("stream_copy", "memory", 3)
    assert hottest["instruction"].startswith("STG.E.128")
    assert samples[["instruction", "source_file"]].notna().all(axis=None)

    sizes = {function["name"]: function["size_bytes"] // 16 for function in expected["functions"]}
    assert profile.instructions.groupby("function").size().to_dict() == sizes
    assert "out[i] = in[i]" in profile.source_lines.set_index("source_line")["text"][3]
    assert [path.read_bytes() for path in machine.output.rglob("*.cubin")] == [cubin.read_bytes()]
    assert "memory 9" in cli("summary", machine.output).out


@pytest.mark.parametrize("version", [130001, 22])
def test_serialized_samples_belong_to_their_launches(machine, replay, recorded, version):
    profile = machine.record(replay, *SERIALIZED, STANDIN_CUPTI=str(version))
    rows = pd.read_csv(recorded / "cupti.csv")
    expected = rows[~rows["reason"].str.endswith("_not_issued")].groupby("correlation_id")["samples"].sum()
    assert totals(profile, "kernel_id") == dict(enumerate(expected))


def test_the_shorter_records_of_cuda_12_3_are_read_too(machine, replay, recorded):
    profile = machine.record(replay, *SERIALIZED, STANDIN_CUPTI="21")
    assert totals(profile, "native_reason") == json.loads((recorded / "expected.json").read_text())["stall_histogram"]
    assert profile.pc_samples["kernel_id"].isna().all()


def test_filters_keep_only_some_samples_and_every_kernel(machine):
    program = (
        IMPORTS + "use()\nfor n, name in enumerate(['_Z4gemmv', 'copy'] * 3, 1): sampled_launch(name, [(0, 'wait', n)])"
    )
    profile = machine.record(program, *STALLS, "--kernel", r"^gemm\(")
    assert (totals(profile, "function"), len(profile.kernels)) == ({"_Z4gemmv": 1 + 3 + 5}, 6)
    assert "leave out 12 of 21 PC samples" in " ".join(profile.notes)
    profile = machine.record(program, *STALLS, "--kernel", "copy", "--launches", "1:", "--force")
    assert totals(profile, "kernel_id") == {3: 4, 5: 6}


def test_every_loss_is_told_and_large_reads_are_whole(machine):
    program = """
use()
sampled_launch("wide", [(16 * n, "wait", 1) for n in range(10_000)])
sampler().standin_lose_samples(ctypes.c_uint64(500), ctypes.c_uint64(37), False)
assert sampler().standin_sampling_period() == 12
"""
    profile = machine.record(IMPORTS + program, *STALLS, "--sampling-period", "4096")
    assert len(profile.pc_samples) == 10_000
    assert "dropped 500 of 10,537 PC samples" in messages(profile.losses)
    assert "1 sampled function has no instructions" in messages(profile.losses)
    assert "37 of 10,537 PC samples fell outside" in " ".join(profile.notes)


def test_an_overflow_is_not_taken_for_an_idle_gpu(machine):
    profile = machine.record(IMPORTS + "use(); launch(); sampler().standin_lose_samples(0, 0, True)", *STALLS)
    assert ["overflowed" in loss.message for loss in profile.losses] == [True]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (("--sampling-period", "5000"), "such as 4096"),
        (("--sampling-period", "0"), "such as 32"),
        (("--sampling-mode", "continuous", "--launches", "3"), "needs --sampling-mode serialized"),
    ],
)
def test_impossible_settings_are_refused_before_the_program_starts(machine, options, cause):
    done = machine.gpuprof("run", *STALLS, *options, "--", "echo", "ran")
    assert (done.returncode, done.stdout) == (2, "")
    assert cause in " ".join(done.stderr.split())


def test_samples_are_read_and_cleared_mid_run_with_code_loaded_earlier(machine, cubin):
    machine.python(
        IMPORTS
        + f"""
def counts(capture):
    samples = capture.result.pc_samples
    assert samples["instruction"].notna().all()
    return samples.groupby("function")["samples"].sum().to_dict()

use(); load({str(cubin)!r})
with gpuprof.profile("cupti", "stalls") as outer:
    sampled_launch("mixed", [(0, "wait", 1)])
    outer.reset()
    sampled_launch("fma_chain", [(0, "wait", 2)])
    with gpuprof.profile() as inner:
        sampled_launch("fma_chain", [(0, "wait", 4)])
    assert counts(inner) == dict(fma_chain=4)
    sampled_launch("stream_copy", [(0, "wait", 8)])
assert counts(outer) == dict(fma_chain=6, stream_copy=8)
with gpuprof.profile("cupti", "stalls") as again:
    sampled_launch("mixed", [(0, "wait", 16)])
assert counts(again) == dict(mixed=16)
"""
    )


def test_a_capture_starts_while_another_thread_launches(machine):
    program = """
use()
with launching_beside("other"), gpuprof.profile("cupti", "stalls") as capture:
    sampled_launch("mixed", [(0, "wait", 3)])
assert capture.result.pc_samples["samples"].tolist() == [3]
"""
    machine.python(IMPORTS + program, STANDIN_SLOW_ENABLE_MS="30")


@pytest.mark.parametrize("mode", ["continuous", "serialized"])
def test_the_sampler_is_never_switched_under_another_threads_launch_or_fill(machine, mode):
    program = f"""
use(), keep_filling()
with launching_beside("other"):
    with gpuprof.profile("cupti", "stalls", sampling_mode="{mode}") as capture:
        time.sleep(0.2)  # for the calls that began before the capture
        for _ in range(5):
            gpuprof.pause(), launch(), gpuprof.resume(), launch()
        capture.drain()
        sampled_launch("mixed", [(0, "wait", 3)])
assert (capture.result.kernels["name"] == "mixed").sum() == 1
"""
    machine.python(IMPORTS + program, STANDIN_SLOW_LAUNCH_MS="5")


@pytest.mark.parametrize(("device", "most_waits"), [(1, 0), (0, 1)], ids=["not sampled", "sampled"])
def test_a_launch_is_not_kept_from_a_copy_that_waits_for_it(machine, device, most_waits):
    machine.python(f"""
        import threading
        use()
        with gpuprof.profile("cupti", "stalls", sampling_mode="serialized", devices=[{device}]):
            launch("waiter"), threading.Thread(target=lambda: (use(), driver.cuMemcpyDtoH_v2(0, 0, 1))).start()
            time.sleep(0.3)
            since = time.monotonic()
            launch("setter")
            assert (time.monotonic() - since) // 10 <= {most_waits}
    """)


def test_a_kernel_that_ran_long_and_got_no_continuous_sample_is_a_loss(machine):
    program = """
use(), sampled_launch("mixed", [(0, "wait", 3)])
launch("overlooked", ns=10_000, count=2000), launch("brief", ns=10_000, count=100), launch("empty", count=20_000)
gpuprof.pause(), launch("paused", ns=20_000_000)
"""
    profile = machine.record(IMPORTS + program, *STALLS)
    [loss] = [loss for loss in profile.losses if loss.kind == "dropped"]
    assert loss.count == 1 and "such as overlooked" in loss.message


def test_another_threads_filtered_launches_do_not_stop_the_sampler_under_a_chosen_one(machine):
    program = """
use()
options = {"sampling_mode": "serialized", "kernel": "mixed"}
with launching_beside("other"), gpuprof.profile("cupti", "stalls", **options) as capture:
    for _ in range(20):
        sampled_launch("mixed", [(0, "wait", 3)])
assert capture.result.pc_samples["samples"].tolist() == [3] * 20
"""
    machine.python(IMPORTS + program, STANDIN_SLOW_LAUNCH_MS="5")


def test_launches_during_the_start_are_stated_and_no_filter_counts_them(machine):
    program = """
use(), launch_during_next_start("early", count=2)
with gpuprof.profile("cupti", "stalls", sampling_mode="serialized", launches="0:1") as capture:
    sampled_launch("mixed", [(0, "wait", 3)])
assert capture.result.pc_samples["samples"].tolist() == [3]
assert "2 kernels while recording was starting, too early for stalls" in " ".join(capture.result.notes)
"""
    machine.python(IMPORTS + program, STANDIN_SLOW_WATCH_MS="3")


@pytest.mark.parametrize(("options", "scope"), [(SERIALIZED, ""), (STALLS, " over its recent launches")])
def test_each_printed_kernel_has_its_top_five_reasons(machine, options, scope):
    program = """
use()
counts = dict(barrier=500, barrier_not_issued=400, wait=300, selected=150, drain=47, misc=2, membar=1)
sampled_launch("meet", [(0, reason, count) for reason, count in counts.items()])
synchronize()
"""
    machine.record(IMPORTS + program, *options, "--print-kernels")
    assert (
        f"meet  1000 samples{scope}: barrier 50%, wait 30%, selected 15%, drain 5%, misc <1%\n" in machine.done.stderr
    )


@pytest.mark.parametrize("options", [STALLS, (*STALLS, "--launches", ":2")])
def test_windows_and_pauses_divide_samples_and_their_launches_alone_are_counted(machine, options):
    program = """
use()
for step in range(4):
    with gpuprof.range("step"):
        sampled_launch("kernel", [(0, "wait", 10**step)])
        gpuprof.pause()
        sampled_launch("kernel", [(0, "wait", 10**5)]), launch("long", 10**6)
        gpuprof.resume()
"""
    profile = machine.record(IMPORTS + program, *options, "--schedule", "skip=1,warmup=1,record=2")
    assert profile.pc_samples["samples"].sum() == 1100
    assert [loss.kind for loss in profile.losses] == ["no_code"]
    assert "outside the window" not in " ".join(profile.notes)


def test_a_long_launch_without_samples_is_a_loss(machine):
    program = IMPORTS + "use(); sampled_launch('seen', [(0, 'wait', 1)]); launch('short'); launch('long', 10**6)"
    assert "no samples for 1 of the launches" in messages(machine.record(program, *SERIALIZED).losses)


def test_samples_that_name_unloaded_code_keep_their_launch_and_lose_their_place(machine, cubin):
    program = f"""
use(); load({str(cubin)!r})
sampled_launch("mixed", [(0, "wait", 1)])
sampler().standin_unload_cubin()
sampled_launch("fma_chain", [(0, "wait", 20)])
"""
    profile = machine.record(IMPORTS + program, *SERIALIZED)
    assert totals(profile, "kernel_id") == {0: 1, 1: 20}
    assert profile.pc_samples.set_index("kernel_id")["instruction"].notna().to_dict() == {0: True, 1: False}
    assert [loss.count for loss in profile.losses] == [20]


def test_only_the_chosen_gpus_sampler_is_taken(machine):
    """The stand-in has one sampler, and refuses a second context."""
    program = "use(0); launch('long', 10**6); use(1); sampled_launch('seen', [(0, 'wait', 3)])"
    profile = machine.record(IMPORTS + program, *SERIALIZED, "--device", "1")
    assert totals(profile, "function") == {"seen": 3}
    assert [loss.kind for loss in profile.losses] == ["no_code"]


def test_only_sampled_cubins_are_kept_and_large_ones_are_compressed(machine, cubin):
    large = machine.folder / "large.cubin"
    large.write_bytes(cubin.read_bytes() + bytes(2 << 20))
    program = f"use(); load({str(cubin)!r}); load({str(large)!r}); sampled_launch('mixed', [(0, 'wait', 1)])"
    profile = machine.record(IMPORTS + program, *STALLS)
    [kept] = machine.output.rglob("*.cubin*")
    assert kept.name == f"{profile.pc_samples['module'].item()}.zst" and kept.stat().st_size < 100_000
    assert pa.input_stream(kept).read() == large.read_bytes()
    assert profile.pc_samples["instruction"].notna().all()


def test_a_summarys_filters_hide_the_continuous_samples_of_hidden_kernels(machine, cli):
    program = """
use()
sampled_launch("early", [(0, "wait", 1)]), sampled_launch("both", [(0, "wait", 2)])
sampled_launch("both", [(0, "wait", 4)])
"""
    kernels = machine.record(IMPORTS + program, *STALLS).kernels
    start = f"{kernels['start_ns'][2] - kernels['start_ns'][0] - 1000}ns"
    shown = cli("summary", machine.output, "--start", start).out
    assert "both" in shown and "early" not in shown
    assert "also cover its launches that the filters hid" in " ".join(shown.split())


@pytest.mark.parametrize("options", [STALLS, SERIALIZED])
def test_samples_in_the_collectors_own_kernel_are_left_out(machine, cubin, options):
    program = f"""use(); load({str(cubin)!r})
sampled_launch("gpuprof_empty", [(0, "imc_miss", 3)]); sampled_launch("stream_copy", [(0, "wait", 5)])"""
    assert totals(machine.record(IMPORTS + program, *options), "function") == {"stream_copy": 5}
