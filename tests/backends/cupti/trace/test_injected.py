"""`gpuprof run` on the stand-in: the collector is injected into a program that knows nothing of it."""

import signal
import subprocess
import sys
import time

import pandas as pd
import pytest

import gpuprof


def loss_kinds(profile):
    return sorted(loss.kind for loss in profile.losses)


def test_every_field_of_a_launch_reaches_the_profile(machine):
    profile = machine.record("""
        use()
        launch("_Z5scaleIfEvPT_i", ns=2500, stream=13, block=(32, 4, 2), shared=4096)
        driver.standin_runtime_launch(b"clustered")
        driver.cuMemsetD32_v2(0, 0, 100)
        driver.cuMemcpyDtoH_v2(None, 0, 4096)
        driver.standin_graph_launch(3, False)
        print("hello")
    """)
    first, clustered, *replayed = profile.kernels.to_dict("records")
    expected = {
        "name": "void scale<float>(float*, int)",
        "raw_name": "_Z5scaleIfEvPT_i",
        "duration_ns": 2500,
        "device": 0,
        "stream": 13,
        "grid_x": 2500,
        "grid_y": 1,
        "block_x": 32,
        "block_y": 4,
        "block_z": 2,
        "registers": 32,
        "static_shared_bytes": 1024,
        "dynamic_shared_bytes": 4096,
        "local_bytes": 16,
        "cache_config_requested": "l1",
        "cache_config_executed": "shared",
        "graph_id": None,
        "cluster_x": None,
    }
    assert {name: first[name] for name in expected} == expected
    assert clustered["cluster_x"] == 2
    assert [(node["graph_id"], node["graph_node_id"]) for node in replayed] == [(5, (5 << 32) + n) for n in range(3)]
    launches = profile.kernels.merge(profile.calls, on="correlation_id", suffixes=("", "_call"))
    assert list(launches["name_call"]) == ["cuLaunchKernel", "cuLaunchKernelEx", *["cuGraphLaunch"] * 3]
    assert (launches["start_ns"] >= launches["start_ns_call"]).all()
    fill, copy = profile.transfers.to_dict("records")
    assert (fill["kind"], fill["size_bytes"], fill["destination_memory"]) == ("fill", 400, "device")
    assert (copy["direction"], copy["size_bytes"], copy["destination_memory"]) == ("DtoH", 4096, "pageable")
    assert profile.devices[["device", "soc", "compute_units"]].to_numpy().tolist() == [[0, "h100-sxm", 132]]
    assert not profile.losses
    assert machine.done.stdout == "hello\n"
    assert "scale<float>" in machine.done.stderr
    assert not (machine.output / "spool").exists()


def test_with_every_call_a_runtime_launch_is_one_row_under_its_own_name(machine):
    profile = machine.record("use(); driver.standin_runtime_launch(b'kernel')", "--collect", "calls")
    assert list(profile.calls["name"]) == ["cudaLaunchKernelExC"]


@pytest.mark.parametrize("old", [False, True], ids=["cuda-13", "cuda-12.4"])
@pytest.mark.parametrize("collect", ["trace", "calls"])
def test_other_calls_are_recorded_only_when_asked_for(machine, old, collect):
    library = ["--cupti-library", machine.libraries / "old/libcupti.so.12"] if old else []
    program = "use(); driver.cuDeviceGetAttribute(b'1234', 1, 0); driver.cuMemAlloc_v2(b'12345678', 8); launch()"
    profile = machine.record(f"{program}; synchronize()", "--collect", collect, *library)
    wanted = ["cuDeviceGetAttribute"] * (collect == "calls") + ["cuMemAlloc_v2", "cuLaunchKernel", "cuCtxSynchronize"]
    assert list(profile.calls["name"]) == wanted


@pytest.mark.parametrize("collect", ["trace", "calls"])
def test_waits_name_their_stream_and_event(machine, collect):
    program = (
        "driver.standin_record_event(500, 13); driver.cuStreamWaitEvent(0, 500, 0); driver.cuStreamSynchronize(13)"
    )
    profile = machine.record(f"use(); launch(stream=13); {program}", "--collect", collect)
    assert [tuple(row.values()) for row in profile.calls[["name", "stream", "event"]].to_dict("records")] == [
        ("cuLaunchKernel", None, None),
        ("cudaEventRecord", 13, 500),
        ("cuStreamWaitEvent", 7, 500),
        ("cuStreamSynchronize", 13, None),
    ]


def test_a_library_loaded_by_a_launch_is_a_compilation_and_not_the_launch(machine):
    profile = machine.record("use(); driver.standin_first_launch(b'kernel'); time.sleep(0.1)")
    assert list(profile.calls["name"]) == ["cuLibraryLoadData", "cuLaunchKernel"]
    assert list(profile.calls.merge(profile.kernels, on="correlation_id")["name_x"]) == ["cuLaunchKernel"]
    (load,) = profile.table("host_events").query("kind == 'compilation'").itertuples()
    assert (load.name, load.start_ns) == ("module loading", profile.calls["start_ns"][0])
    assert load.thread in set(profile.table("stack_samples")["thread"])


def test_threads_children_and_ranges_each_count_once(machine):
    profile = machine.record("""
        import subprocess, threading

        def work(name):
            use()
            with gpuprof.range(name):
                launch(name, ns=1, count=3000)

        if child := os.fork():
            os.waitpid(child, 0)
        else:
            work("forked")
            sys.exit()
        subprocess.run([sys.executable, "-c", "from pretend_cuda import *; use(); launch('spawned')"], check=True)
        use()
        threads = [threading.Thread(target=work, args=(f"thread{n}",)) for n in range(6)]
        for thread in threads: thread.start()
        for thread in threads: thread.join()
    """)
    counts = dict(profile.summary()[["name", "calls"]].to_numpy())
    assert counts == {"forked": 3000, "spawned": 1, **{f"thread{n}": 3000 for n in range(6)}}
    assert len(profile.processes) == 3
    owned = profile.kernels.merge(profile.ranges, on=["process", "range_id"], suffixes=("", "_range"))
    assert len(owned) == 21000
    assert (owned["name"] == owned["name_range"]).all()
    assert not profile.losses


def test_a_child_forked_after_cuda_started_exits_and_writes_nothing_twice(machine):
    profile = machine.record("""
        use(); launch(count=5)
        if not (child := os.fork()):
            sys.exit(0)
        assert os.waitpid(child, 0)[1] == 0
    """)
    assert len(profile.kernels) == 5
    assert not profile.losses


def test_exit_waits_for_running_kernels_but_not_for_ever(machine):
    profile = machine.record("use(); launch('short', ns=50_000_000); launch('endless', ns=2_000_000_000, count=99)")
    durations = profile.kernels.groupby("name")["duration_ns"]
    assert durations.max()["short"] == 50_000_000
    assert durations.size()["endless"] == 99
    assert loss_kinds(profile) == ["unusable_times"]


def test_losses_are_counted_and_shown(machine):
    profile = machine.record("""
        use()
        launch("good", ns=700); launch("untimed", count=2); launch("reversed"); launch("from_another_clock")
        driver.standin_strange_record()
        driver.standin_graph_launch(4, True)
    """)
    counts = sorted((loss.kind, loss.count) for loss in profile.losses)
    assert counts == [("unattributed", 4), ("unknown_records", 1), ("unusable_times", 4)]
    assert any("1 kernels had times outside the capture" in note for note in profile.notes)
    untimed = profile.summary().set_index("name").loc["untimed"]
    assert untimed["calls"] == 2
    assert pd.isna(untimed["total_ns"])
    assert profile.kernels.query("name == 'graph_node'")["correlation_id"].isna().all()
    assert machine.done.stderr.count("Incomplete:") == 3


def test_a_writer_that_falls_behind_drops_and_counts(machine):
    program = "use(); driver.standin_graph_launch(200_000, False); os.environ['STANDIN_SLOW_READER_MS'] = '0'"
    profile = machine.record(program, STANDIN_SLOW_READER_MS="1000")
    dropped = sum(loss.count for loss in profile.losses if loss.kind == "dropped")
    assert dropped > 0
    assert len(profile.kernels) + len(profile.calls) + dropped == 200_001


def test_a_flush_of_many_threads_buffers_is_not_taken_for_a_writer_that_is_behind(machine):
    program = """
        import threading
        together = threading.Barrier(40)
        threads = [threading.Thread(target=lambda: (use(), together.wait(), launch())) for _ in range(40)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        time.sleep(0.6), use(), launch()
        os.environ["STANDIN_SLOW_READER_MS"] = "0"
    """
    profile = machine.record(program, STANDIN_SLOW_READER_MS="1000")
    assert len(profile.kernels) == 41 and not profile.losses


@pytest.mark.parametrize("limit", ["--spool-limit-mib", "file size"])
def test_the_program_goes_on_when_the_spool_is_full(machine, limit):
    full_disk = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20))\n"
    program = """
def await_profile(is_ready):
    while not is_ready(gpuprof.load("out.gpuprof")): pass
# Names and shapes are records too. These are written before the spool is full, and the end of tracing after.
use(); driver.standin_graph_launch(1, False)
await_profile(lambda so_far: [*so_far.kernels["name"], *so_far.calls["name"]] == ["graph_node", "cuGraphLaunch"])
driver.standin_graph_launch(60_000, False)
await_profile(lambda so_far: any(loss.kind == "dropped" for loss in so_far.losses))
print("done")
"""
    arguments = [full_disk + program] if limit == "file size" else [program, limit, 1]
    profile = machine.record(*arguments, "--no-stacks")  # their number varies
    lost = sum(loss.count for loss in profile.losses if loss.kind == "dropped")
    assert 0 < len(profile.kernels) < 60_000
    kernels, calls, ends_of_tracing = 60_001, 2, 1
    assert len(profile.kernels) + len(profile.calls) + lost == kernels + calls + ends_of_tracing
    assert machine.done.stdout == "done\n"


def test_awkward_names_survive(machine):
    profile = machine.record(r"""use(); launch(b'a"b\\c\nd\xff\x1b[2J')""")
    assert list(profile.kernels["name"]) == ['a"b\\c\nd\ufffd\x1b[2J']
    assert "\x1b" not in machine.done.stderr


@pytest.mark.parametrize(
    ("ending", "status"), [("os._exit(3)", 3), ("os.kill(os.getpid(), 9)", 137), ("os.abort()", 134)]
)
def test_a_program_that_dies_leaves_what_was_delivered(machine, ending, status):
    program = f"""
        use(); launch(count=40)
        while len(gpuprof.load("out.gpuprof").kernels) < 40: time.sleep(0.01)
        {ending}
    """
    profile = machine.record(program, status=status)
    assert len(profile.kernels) == 40
    assert "cut_short" in loss_kinds(profile)


def test_the_profile_opens_while_running_and_after_gpuprof_is_killed(machine):
    script = machine.script("use(); launch(count=7); print(flush=True); sys.stdin.read()")
    command = [sys.executable, "-m", "gpuprof", "run", "-o", machine.output, "--", *script]
    with subprocess.Popen(command, env=machine.environment(), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as run:
        run.stdout.readline()
        deadline = time.monotonic() + 30
        while len(gpuprof.load(machine.output).kernels) < 7 and time.monotonic() < deadline:
            time.sleep(0.05)
        run.send_signal(signal.SIGKILL)
    profile = gpuprof.load(machine.output)
    assert len(profile.kernels) == 7
    assert "cut_short" in loss_kinds(profile)


def test_a_program_that_never_uses_the_gpu_is_explained(machine):
    machine.record("pass")
    assert "No process started CUDA" in machine.done.stderr


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ({"STANDIN_SUBSCRIBE_RESULT": "39"}, ["another tool holds CUPTI (Nsight Systems)"]),
        ({"STANDIN_SUBSCRIBE_RESULT": "15"}, ["CUPTI_ERROR_NOT_INITIALIZED (15)", "libcupti.so.13, version 13"]),
        ({"STANDIN_CUPTI": "17"}, ["libcupti.so.13 is CUPTI version 17"]),
        ({"STANDIN_CUDA": "12080"}, ["no libcupti was found for a CUDA 12 driver", "nvidia-cuda-cupti-cu12"]),
    ],
)
def test_a_cupti_that_cannot_be_used_is_named_and_the_program_goes_on(machine, setting, words):
    profile = machine.record("use(); launch(); sys.exit(4)", status=4, **setting)
    (loss,) = profile.losses
    assert loss.kind == "not_collected"
    assert all(word in loss.message for word in words)


def test_another_profiler_taking_the_buffers_is_reported(machine):
    profile = machine.record("""
        import ctypes
        use(); launch(ns=2_000_000_000, count=99)  # unfinished work keeps its buffer with CUPTI
        ctypes.CDLL("libcupti.so.13").standin_take_over()
    """)
    assert any("took it over" in loss.message for loss in profile.losses)


@pytest.mark.parametrize("is_announced", [True, False])
def test_a_cupti_that_was_shut_down_is_left_alone(machine, is_announced):
    profile = machine.record(f"""
        import ctypes
        use(); launch("before"); synchronize(); time.sleep(0.6)
        ctypes.CDLL("libcupti.so.13").standin_shut_down({is_announced})
        launch("after"); synchronize()
    """)
    said = " ".join(loss.message for loss in profile.losses)
    assert list(profile.kernels["name"]) == ["before"]
    assert "CUPTI was shut down" in said and ("the sampler was refused" in said) == is_announced


def test_the_copy_of_cupti_that_the_program_loaded_wins(machine):
    old = machine.libraries / "old/libcupti.so.12"
    machine.record(f"""
        import ctypes
        ctypes.CDLL("{old}")
        use(); launch()
        assert "libcupti.so.13" not in open("/proc/self/maps").read()
    """)
    assert len(gpuprof.load(machine.output).kernels) == 1


def test_profile_inside_run_joins_the_capture(machine):
    whole = machine.record("""
        use(); launch("before")
        with gpuprof.profile() as capture:
            with gpuprof.range("step"):
                launch("inside", ns=5_000_000, count=2)
        launch("after")
        inner = capture.result
        assert list(inner.kernels["name"]) == ["inside"] * 2 and inner.kernels["range_id"].notna().all()
        assert not inner.losses, inner.losses
    """)
    assert list(whole.kernels["name"]) == ["before", "inside", "inside", "after"]
    assert set(whole.calls["name"]) == {"cuLaunchKernel"}


def test_another_injected_tool_is_refused_before_the_program_starts(machine):
    done = machine.gpuprof("run", "--strict", "--", "touch", "ran", CUDA_INJECTION64_PATH="/opt/libToolsInjection64.so")
    assert done.returncode == 2
    assert "libToolsInjection64.so" in done.stderr
    assert not (machine.folder / "ran").exists()


def test_a_program_that_closes_every_descriptor_keeps_its_files_and_its_kernels(machine):
    profile = machine.record("""
        use()
        launch(count=3)
        while len(gpuprof.load("out.gpuprof").kernels) < 3: time.sleep(0.01)
        os.closerange(3, 200)
        files = [os.open(f"own-{number}", os.O_WRONLY | os.O_CREAT) for number in range(30)]
        launch(count=4)
    """)
    assert not any(file.stat().st_size for file in machine.folder.glob("own-*"))
    assert (len(profile.kernels), profile.losses) == (7, [])
