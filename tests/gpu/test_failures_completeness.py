"""Every kernel is in the profile once, or the profile says how many are not."""

import numpy as np
import pytest

pytestmark = pytest.mark.gpu


def test_a_hundred_captures_with_idle_gaps_each_hold_their_fifty_kernels(gpu):
    gpu.python("""
        cuda.use()
        captures = []
        for number in range(100):
            with gpuprof.profile() as capture:
                cuda.launch(50)
            captures.append(capture)
            cuda.launch(3)
            time.sleep(0.3 if number % 25 == 0 else 0.01)
        for capture in captures:
            assert len(with_launches(capture.result)) == 50 and not capture.result.losses, capture.result
    """)


def test_kernels_on_another_clock_are_kept_and_counted(gpu):
    """The program does what torch.profiler does: it gives CUPTI a clock of its own."""
    gpu.python("""
        library = cupti()
        cuda.use()
        with gpuprof.profile() as capture:
            cuda.launch(5); cuda.synchronize(); time.sleep(0.6)
            assert library.cuptiActivityRegisterTimestampCallback(ctypes.CDLL(None).clock) == 0
            cuda.launch(20)
        profile = capture.result
        print(profile.kernels[["start_ns", "duration_ns"]].to_string(), said(profile))
        start = profile.kernels["start_ns"]
        is_misplaced = ~start.between(0, 60e9).fillna(False)
        assert len(start) == 25 and lost(profile, "unusable_times") == is_misplaced.sum()
        with gpuprof.profile() as capture:
            cuda.launch(20)
        print(capture.result.kernels[["start_ns", "duration_ns"]].to_string(), said(capture.result))
        assert capture.result.losses or len(with_launches(capture.result)) == 20
    """)


@pytest.mark.parametrize("then", ["cuda.synchronize()", "pass"], ids=["awaited", "never-awaited"])
def test_past_a_million_replayed_kernels_with_a_small_device_pool(gpu, then):
    gpu.python(f"""
        size, limit = ctypes.c_size_t(8), ctypes.c_size_t(8)
        assert cupti().cuptiActivitySetAttribute(2, ctypes.byref(size), ctypes.byref(limit)) == 0
        with gpuprof.profile() as capture:
            cuda.use()
            graph = cuda.make_graph(500)
            for _ in range(260):
                cuda.replay(graph, 10); {then}
        profile = capture.result
        durations, row = profile.kernels["duration_ns"], profile.summary().iloc[0]
        print(len(durations), "kernels,", durations.isna().sum(), "untimed, longest", durations.max(), said(profile))
        assert len(durations) + lost(profile, "dropped") == cuda.kernels_executed() == 1_300_000
        assert lost(profile, "unusable_times") == durations.isna().sum()
        assert 0 < durations.min() == row["min_ns"] and durations.max() < 1e9 and row["total_ns"] == durations.sum()
    """)


def test_more_buffers_than_the_cap_are_refused_and_the_loss_is_counted(gpu):
    gpu.python("""
        cuda.use()
        before = resident_mib()
        with gpuprof.profile() as capture:
            cuda.hold_buffers(1200)
            grown = resident_mib() - before
            cuda.launch(10)
        profile = capture.result
        print(grown, "MiB", calls_by_name(profile), said(profile))
        assert lost(profile, "dropped") > 0 and len(profile.kernels) + lost(profile, "dropped") == 1212
        assert cuda.kernels_executed() == 1211 and grown < 256
    """)


@pytest.mark.parametrize("collect", ["trace", "calls"])
def test_each_kernel_of_many_threads_appears_once(gpu, collect):
    profile = gpu.record("cuda.use(); cuda.start_threads(32, 6000); cuda.join_threads()", "--collect", collect)
    launches = profile.kernels.merge(profile.calls, on="correlation_id")
    assert launches["correlation_id"].is_unique
    assert launches.groupby(["grid_x", "thread"]).size().tolist() == [6000] * 32
    assert len(profile.kernels) == len(launches) and not profile.losses


@pytest.mark.parametrize("collect", ["trace", "calls"])
def test_every_way_of_launching_has_a_named_call(gpu, collect):
    profile = gpu.record("cuda.use(); cuda.launch_every_way(); assert cuda.launch_badly()", "--collect", collect)
    launches = profile.kernels.merge(profile.calls, on="correlation_id", suffixes=("", "_call"))
    calls = dict(launches[["name", "name_call"]].to_numpy())
    print(calls)
    assert "LaunchKernel" in calls.pop("plain") and "LaunchKernelEx" in calls.pop("by_runtime_ex")
    assert calls == {
        "by_runtime_cooperative": "cudaLaunchCooperativeKernel",
        "by_driver": "cuLaunchKernel",
        "by_driver_ex": "cuLaunchKernelEx",
        "by_driver_cooperative": "cuLaunchCooperativeKernel",
        "by_driver_per_thread": "cuLaunchKernel_ptsz",
    }
    assert not profile.losses, "a launch that the driver refused is not a lost kernel"


def test_kernels_that_overlap_on_one_stream_count_once_in_busy_time(gpu, cli):
    profile = gpu.record("cuda.use(); cuda.launch_overlapping(20)")
    kernels = profile.kernels.sort_values("start_ns")
    start, duration = (kernels[name].to_numpy(np.int64) for name in ("start_ns", "duration_ns"))
    reached = np.maximum.accumulate(start + duration)
    union = (reached - np.maximum(start, np.r_[start[0], reached[:-1]])).sum()
    assert len(kernels) == 20 and kernels["stream"].nunique() == 1 and union < 0.9 * duration.sum()
    assert f'"busy_ns": {union}' in cli("summary", gpu.output, "--format", "json").out
