"""Starting, stopping, forking and exiting at bad moments."""

import sys

import pytest

pytestmark = pytest.mark.gpu


def test_stopping_while_other_threads_launch_leaves_their_results_right(gpu):
    gpu.python("""
        cuda.use()
        cuda.start_threads(4, 0)
        captures = []
        for _ in range(20):
            with gpuprof.profile() as capture:
                cuda.launch(5); time.sleep(0.01)
            captures.append(capture)
        time.sleep(0.2)
        assert cuda.join_threads() + 100 == cuda.kernels_executed()
        print([(len(capture.result.kernels), said(capture.result)) for capture in captures])
        for capture in captures:
            profile = capture.result
            assert calls_by_name(profile)["plain"] == 5 and profile.kernels["correlation_id"].is_unique
            assert {loss.kind for loss in profile.losses} <= {"unusable_times"}, "only kernels that outlast the stop"
    """)


def test_a_thread_that_is_inside_a_wait_at_every_start_and_stop_keeps_its_launches(gpu):
    gpu.python("""
        import threading
        cuda.use()
        done = threading.Event()

        def keep_waiting():
            while not done.is_set():
                cuda.launch_overlapping(1); cuda.synchronize()

        waiting = threading.Thread(target=keep_waiting)
        waiting.start()
        captures = []
        for _ in range(12):
            with gpuprof.profile() as capture:
                time.sleep(0.1)
            captures.append(capture)
        done.set(); waiting.join()
        profiles = [capture.result for capture in captures]
        print([(len(profile.kernels), said(profile)) for profile in profiles])
        assert all(len(profile.kernels) and not profile.losses for profile in profiles)
    """)


def test_restarting_at_once_loses_nothing_and_the_last_stop_leaves_nothing_behind(gpu):
    gpu.python("""
        library = cupti()
        cuda.use()
        captures, sizes = [], []
        for number in range(200):
            with gpuprof.profile() as capture:
                cuda.launch(number % 3)
            captures.append(capture)
            sizes.append((resident_mib(), len(os.listdir("/proc/self/fd")), len(os.listdir("/proc/self/task"))))
        print(sizes[20], sizes[-1])
        assert sizes[-1][0] - sizes[20][0] < 32 and sizes[-1][1:] <= sizes[20][1:]
        assert not [path for path in Path("/proc/self/task").glob("*/comm") if "gpuprof-" in path.read_text()]
        subscriber = ctypes.c_void_p()
        assert library.cuptiSubscribe(ctypes.byref(subscriber), ctypes.CDLL(None).getpid, None) == 0
        for number in range(0, 200, 7):
            profile = captures[number].result
            assert len(profile.kernels) == number % 3 and not profile.losses, profile
    """)


@pytest.mark.parametrize("ending", ["sys.exit(7)", "ctypes.CDLL(None).exit(7)"])
def test_the_exit_status_survives_an_exit_with_records_on_their_way(gpu, ending):
    profile = gpu.record(f"cuda.use(); cuda.replay(cuda.make_graph(500), 400); {ending}", status=7)
    assert len(profile.kernels) == 200_000


def test_a_program_that_exits_as_soon_as_it_has_a_context_has_its_gpu_described(gpu):
    program = """
        driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
        assert driver.cuInit(0) == driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == 0
        ctypes.CDLL(None).exit(7)
    """
    for _ in range(3):
        assert gpu.record(program, status=7).devices["name"].str.contains("NVIDIA").any()


def test_the_exit_status_survives_an_exit_inside_a_capture_or_its_conversion(gpu):
    work = "cuda.use(); capture = gpuprof.profile(output='out', force=True).start(); cuda.launch(50_000)\n"
    gpu.python(work + "sys.exit(7)", status=7)
    converting = "import threading; threading.Thread(target=capture.stop, daemon=True).start()\n"
    gpu.python("import pandas, pyarrow\n" + work + converting + "time.sleep(0.1); sys.exit(7)", status=7)


def test_a_program_that_never_touches_the_gpu_is_explained(gpu):
    gpu.record("sys.exit(3)", status=3)
    assert "No process started CUDA" in gpu.done.stderr
    gpu.python("""
        with gpuprof.profile() as capture:
            pass
        assert "no GPU work" in str(capture.result)
    """)


def test_a_capture_does_not_start_cuda_so_a_child_forked_in_it_still_can(gpu):
    gpu.python("""
        with gpuprof.profile():
            if not (child := os.fork()):
                cuda.use(); cuda.launch(3)
                os._exit(cuda.kernels_executed())
            assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3
    """)


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_workers_that_start_cuda_themselves_are_traced_to_their_last_kernel(gpu, method):
    profile = gpu.record(f"""
        import multiprocessing

        def work(count):
            cuda.use(); cuda.launch(count); cuda.synchronize()

        if __name__ == "__main__":
            workers = [multiprocessing.get_context("{method}").Process(target=work, args=(n,)) for n in (10, 20)]
            for worker in workers: worker.start()
            for worker in workers: worker.join()
            assert [worker.exitcode for worker in workers] == [0, 0]
    """)
    assert sorted(profile.kernels.groupby("process", observed=True).size()) == [10, 20]
    assert not profile.losses


LOADING = """
import torch
total = torch.zeros((), device="cuda")
for epoch in range(2):
    for batch in torch.utils.data.DataLoader(range(40), batch_size=4, num_workers=3, pin_memory=True):
        total += batch.cuda(non_blocking=True).sum()
assert total.item() == 1560
"""


def test_forked_loaders_run_normally_inside_a_capture(gpu):
    gpu.python(f"""
        with gpuprof.profile() as capture:
            exec({LOADING!r})
        assert len(capture.result.kernels) == 41 and not capture.result.losses, capture.result
    """)


def test_every_rank_of_torchrun_is_traced(gpu):
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--no-python"]
    launcher += ["--master-addr=127.0.0.1", "--master-port=29731"]
    profile = gpu.record("cuda.use(); cuda.launch(10 + int(os.environ['RANK']))", under=launcher)
    counts = profile.kernels.merge(profile.processes, on="process").groupby("rank").size()
    assert counts.to_dict() == {0: 10, 1: 11} and not profile.losses


@pytest.mark.parametrize(("window", "words"), [("cuda-profiler", "cudaProfilerStart"), ("range:stpe", "step")])
def test_a_window_that_never_opens_is_explained(gpu, window, words):
    profile = gpu.record("cuda.use(); cuda.push(b'step'); cuda.launch(5); cuda.pop()", "--window", window)
    assert profile.kernels.empty and words in gpu.done.stderr
