"""PC sampling on a real GPU, which has one sampler: run these one at a time, with permission to use it."""

import os
import shutil
import subprocess
import sys
import tempfile
import textwrap
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import gpuprof

pytestmark = pytest.mark.gpu

PROGRAMS = Path(__file__).with_name("programs")
SOURCE = PROGRAMS / "stalling.cu"
SERIALIZED = ("--sampling-mode", "serialized")


def execute(*command, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=120, **options)
    print(done.stdout, done.stderr)
    assert done.returncode == 0
    return done


@pytest.fixture(scope="module")
def built():
    """A folder that any user can read, with the kernels as `app` and as `k.cubin`."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        flags = ["nvcc", "-arch=native", "-lineinfo", SOURCE, "-o"]
        builds = [subprocess.Popen([*flags, folder / "app"]), subprocess.Popen([*flags, folder / "k.cubin", "-cubin"])]
        assert [build.wait() for build in builds] == [0, 0]
        yield folder


@pytest.fixture
def python(built, tmp_path):
    def command(program):
        shutil.copy(PROGRAMS / "stalling.py", tmp_path)
        prelude = f"import gpuprof\nfrom stalling import *\nCUBIN = {str(built / 'k.cubin')!r}\n"
        (tmp_path / "program.py").write_text(prelude + textwrap.dedent(program))
        return sys.executable, tmp_path / "program.py"

    return command


def record(folder, *arguments, **options):
    output = folder / "out.gpuprof"
    done = execute(sys.executable, "-m", "gpuprof", "run", "-o", output, "--collect", "stalls", *arguments, **options)
    return gpuprof.load(output), done.stderr


def top(samples, column):
    return samples.groupby(column)["samples"].sum().idxmax()


def marked_line(mark):
    return next(number for number, text in enumerate(SOURCE.read_text().split("\n"), 1) if f"stalls: {mark}" in text)


@pytest.mark.parametrize("ending", [(), ("reset",)])
def test_continuous_samples_find_each_kernels_stall_and_line(built, tmp_path, ending):
    profile, _ = record(tmp_path, *(("--collect", "stalls,calls") if ending else ()), "--", built / "app", *ending)
    samples = profile.pc_samples
    chase, meet, call = (samples[samples["function"] == name] for name in ("chase", "meet", "call"))
    assert not profile.losses
    assert profile.kernels["duration_ns"].count() == 4
    assert (
        profile.kernels["correlation_id"]
        .isin(profile.calls.query("name.str.contains('Launch')")["correlation_id"])
        .all()
    )
    assert samples["instruction"].notna().all()
    assert (samples["latency_samples"] <= samples["samples"]).all()
    assert top(chase, "reason") in ("memory", "memory_throttle")
    assert top(chase, "source_line") == marked_line("memory")
    assert top(meet, "reason") == "barrier"
    assert top(call, "source_line") == marked_line("callee")
    assert top(call, "instruction").startswith("DFMA")


def test_serialized_samples_follow_each_chosen_launchs_time(built, tmp_path):
    profile, errors = record(tmp_path, *SERIALIZED, "--kernel", "chase", "--print-kernels", "--", built / "app", "x")
    counts = profile.pc_samples.groupby("kernel_id")["samples"].sum()
    times = profile.kernels.set_index("kernel_id")["duration_ns"]
    assert (list(counts.index), len(times)) == ([0, 1], 4)
    assert counts[1] / counts[0] == pytest.approx(times[1] / times[0], rel=0.1)
    assert f"chase  {counts[0]} samples: " in errors


def test_streams_overlap_and_graphs_and_unloaded_code_are_sampled(python, tmp_path):
    program = """
    module = load(CUBIN)
    replay_as_graph(lambda stream: launch(module, "chase", 200, stream=stream), 2)
    launch(module, "meet", 1), launch(module, "call", 1), synchronize()
    first, second = new_stream(), new_stream()
    launch(module, "meet", 5000, 32, first), launch(module, "call", 20000, 32, second), synchronize()
    call("cuModuleUnload", module)
    """
    profile, _ = record(tmp_path, "--", *python(program))
    first, second = profile.kernels.iloc[-2], profile.kernels.iloc[-1]
    assert not profile.losses
    assert second["start_ns"] < first["start_ns"] + first["duration_ns"]
    assert set(profile.pc_samples["function"]) == {"chase", "meet", "call"}
    assert profile.pc_samples["instruction"].notna().all()


def test_serialized_graphs_are_sampled_and_no_sample_names_unloaded_code(python, tmp_path):
    program = """
    module = load(CUBIN)
    replay_as_graph(lambda stream: [launch(module, name, 200, stream=stream) for name in ("chase", "meet")], 2)
    launch(module, "call", 2000), synchronize()
    call("cuModuleUnload", module)
    launch(load(CUBIN), "meet", 2000), synchronize()
    """
    profile, _ = record(tmp_path, *SERIALIZED, "--", *python(program))
    placed = profile.pc_samples.dropna(subset="function").merge(profile.kernels, on="kernel_id")
    missed = set(range(6)) - set(profile.pc_samples["kernel_id"])
    assert missed <= {0}
    assert any("gave no samples" in loss.message for loss in profile.losses) == bool(missed)
    assert (placed["function"] == placed["raw_name"]).all()


def test_a_second_context_on_one_gpu_keeps_its_times(python, tmp_path):
    program = """
    launch(load(CUBIN), "meet", 2000), synchronize()
    call("cuCtxCreate_v2", byref(c_void_p()), 0, 0)
    launch(load(CUBIN), "meet", 2000), synchronize()
    """
    profile, _ = record(tmp_path, "--", *python(program))
    assert profile.kernels["duration_ns"].count() == 2 and len(profile.pc_samples)
    assert ["one CUDA context at a time" in loss.message for loss in profile.losses] == [True]


def test_a_late_capture_has_earlier_code_and_can_be_read_cleared_and_paused(python):
    program = """
    def sampled(capture):
        assert not capture.result.losses, capture.result.losses
        assert "too early" not in " ".join(capture.result.notes)
        assert capture.result.pc_samples["source_line"].notna().all()
        return set(capture.result.pc_samples["function"])

    module = load(CUBIN)
    launch(module, "chase", 1), launch(module, "meet", 1)
    with gpuprof.profile("cupti", "stalls") as outer:
        launch(module, "call", 2000)
        outer.reset()
        launch(module, "chase", 400)
        gpuprof.pause()
        launch(module, "call", 2000)
        gpuprof.resume()
        with gpuprof.profile() as inner:
            launch(module, "meet", 2000)
        assert sampled(inner) == {"meet"}
    assert sampled(outer) == {"chase", "meet"}
    """
    execute(*python(program))


@pytest.mark.parametrize("kernel", [None, "overlapping"])
def test_a_serialized_capture_beside_threads_that_never_pause_samples_each_of_its_launches(gpu, kernel):
    gpu.python(f"""
        cuda.use(); cuda.launch_overlapping(1)
        cuda.start_threads(4, 0)
        for _ in range(2):
            with gpuprof.profile(collect="stalls", sampling_mode="serialized", kernel={kernel!r}) as capture:
                cuda.launch_overlapping(10)
            profile = capture.result
            own = profile.kernels.query("name == 'overlapping'")
            assert len(own) == 10 and own["kernel_id"].isin(profile.pc_samples["kernel_id"]).all(), said(profile)
        cuda.join_threads()
    """)


@pytest.mark.parametrize("chore", ["launch", "replay", "fill", "copy", "upload", "allocate", "load", "wait"])
def test_the_sampler_starts_and_stops_beside_threads_that_never_leave_the_driver(gpu, chore):
    gpu.python(f"""
        import faulthandler
        faulthandler.dump_traceback_later(20, exit=True)
        cuda.use(); cuda.launch_overlapping(1)
        cuda.start_chores(3, b"{chore}")
        time.sleep(0.2)
        with gpuprof.profile(collect="stalls") as capture:
            for _ in range(10):
                gpuprof.pause(); cuda.launch(1); gpuprof.resume(); cuda.launch(1)
            cuda.launch_overlapping(10)
            time.sleep(1.5)  # samples are read once a second
        cuda.join_threads()
        profile = capture.result
        sampled = set(profile.pc_samples["function"])
        assert "overlapping" in sampled, said(profile)
        assert ("such as spinning" in said(profile)) == ("spinning" in set(profile.kernels["name"]) - sampled)
    """)


def test_a_capture_starts_while_another_thread_launches(python):
    program = """
    import threading
    module, done = load(CUBIN), threading.Event()
    launch(module, "chase", 1), launch(module, "meet", 1)

    def keep_launching():
        call("cuCtxSetCurrent", context)
        while not done.is_set():
            launch(module, "meet", 1, blocks=1), synchronize()

    (other := threading.Thread(target=keep_launching, daemon=True)).start()
    for _ in range(5):
        with gpuprof.profile("cupti", "stalls") as capture:
            launch(module, "chase", 400)
        print(capture.result.losses)
        assert capture.result.kernels.query("name == 'chase'")["duration_ns"].count() == 1
        assert "chase" in set(capture.result.pc_samples["function"])
    done.set(), other.join()
    """
    execute(*python(program))


def test_triton_kernels_have_their_python_lines(tmp_path):
    (tmp_path / "program.py").write_text(
        textwrap.dedent("""
        import torch, triton, triton.language as tl

        @triton.jit
        def normalize(values, N: tl.constexpr):
            at = values + tl.program_id(0) * N + tl.arange(0, N)
            row = tl.load(at)
            tl.store(at, row / tl.sum(row))

        values = torch.ones(1 << 26, device="cuda")
        for _ in range(20):
            normalize[(1 << 16,)](values, 1024)
        """)
    )
    profile, _ = record(tmp_path, "--kernel", "^normalize$", "--", sys.executable, tmp_path / "program.py")
    assert not profile.losses
    own = profile.pc_samples[profile.pc_samples["source_file"] == str(tmp_path / "program.py")]
    assert "tl." in top(own.merge(profile.source_lines, on=["source_file", "source_line"]), "text")


REQUESTS = {
    "continuous": ("--collect", "stalls"),
    "serialized": ("--collect", "stalls", *SERIALIZED),
    "counters": ("--collect", "counters"),
    "raw": ("--backend", "pma_raw"),
}


def side_by_side(folder, requests, *program):
    """Each request's profile, and how often it gave the remedy for taken hardware."""

    def run(number):
        output = folder / f"{number}.gpuprof"
        errors = execute(sys.executable, "-m", "gpuprof", "run", "-o", output, *requests[number], "--", *program).stderr
        return gpuprof.load(output), " ".join(errors.split()).count("dcgmi profile --pause")

    with ThreadPoolExecutor(len(requests)) as pool:
        return list(pool.map(run, range(len(requests))))


@pytest.mark.parametrize(
    "held_with", ["collect='stalls'", "collect='stalls', sampling_mode='serialized'", "collect='counters'"]
)
def test_hardware_that_another_process_holds_leaves_times_and_one_remedy(python, built, tmp_path, held_with):
    holder = f"""
    module = load(CUBIN)
    with gpuprof.profile("cupti", {held_with}):
        launch(module, "meet", 1), synchronize()
        print(flush=True), input()
    """
    with subprocess.Popen(python(holder), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holding:
        holding.stdout.readline()
        results = side_by_side(tmp_path, list(REQUESTS.values()), built / "app", "reset")
        holding.communicate(b"\n")
    assert holding.returncode == 0
    for profile, remedies in results:
        assert profile.kernels["duration_ns"].count() == 4
        # Counters let go of the hardware between their batches.
        assert remedies == len(profile.losses) == (profile.pc_samples.empty and profile.counters.empty)
        assert remedies or "counters" in held_with


def test_processes_that_start_together_all_keep_their_times(built, tmp_path):
    results = side_by_side(tmp_path, 2 * list(REQUESTS.values()), built / "app", "reset")
    assert [profile.kernels["duration_ns"].count() for profile, _ in results] == [4] * 8
    assert [len(profile.losses) for profile, _ in results] == [remedies for _, remedies in results]
    assert not all(remedies for _, remedies in results)


def test_an_unprivileged_user_gets_samples_and_counters_or_else_times_and_one_remedy(built):
    is_restricted = "RmProfilingAdminOnly: 1" in Path("/proc/driver/nvidia/params").read_text()
    (folder := built / "unprivileged").mkdir()
    folder.chmod(0o777)
    nobody = {} if os.getuid() else {"user": 65534, "group": 65534, "extra_groups": []}
    options = ("--backend", "pma_raw", "--metrics", "instructions", "--rerun")
    profile, errors = record(folder, *options, "--", built / "app", cwd=built, **nobody)
    assert (folder / "out.gpuprof").stat().st_uid != 0
    assert profile.kernels["duration_ns"].count() == 4
    assert profile.pc_samples.empty == profile.unit_samples.empty == profile.counters.empty == is_restricted
    assert errors.count("NVreg_RestrictProfilingToAdminUsers=0") == is_restricted
