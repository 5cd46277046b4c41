"""The torch backend on a stand-in PyTorch with GPUs."""

import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
from gpuprof_torch import pace

import gpuprof
from gpuprof.conformance.runner import CHECKS
from gpuprof.plugins import Plan
from gpuprof.plugins.programs import package_folders
from tests.support.pytorch import install_pytorch

# The host runs ahead of the GPU, so work is in flight at any moment.
STEPS = """
    import torch
    for step in range({steps}):
        with gpuprof.range("step"):
            for name in ("gemm", "softmax", "gemm"):
                torch.launch(name, 1_500_000)
                time.sleep(0.001)
"""


def said(profile):
    return " ".join([*(loss.message for loss in profile.losses), *profile.notes])


def test_it_is_chosen_with_a_notice_and_pieces_lose_nothing(gpu_host):
    profile = gpu_host.record(STEPS.format(steps=200) + "    assert torch.state.traces > 3", "--piece-seconds=0.1")
    assert "recording with the torch backend, since no other can record this GPU. It sees" in gpu_host.done.stderr
    assert profile.info.backend == "torch" and not profile.losses
    kernels = profile.kernels.sort_values("start_ns")
    assert list(kernels["name"]) == ["gemm", "softmax", "gemm"] * 200
    whole_steps = kernels["range_id"].value_counts()
    assert set(whole_steps) == {3} and 100 < len(whole_steps) < 200
    assert set(profile.calls["name"]) == {"hipLaunchKernel"}, "the recorder's own waits are not the program's"
    assert set(kernels["device"]) == {0} and list(profile.devices["soc"]) == ["mi300x"]
    assert "was held now and then" in said(profile)


def test_the_time_spent_writing_is_in_no_step(gpu_host):
    program = """
        import torch
        quick = torch.autograd._prepare_profiler
        torch.launch()
        torch.autograd._prepare_profiler = lambda *arguments: (time.sleep(1), quick(*arguments))
        for step in range(100):
            with gpuprof.range("step"):
                torch.launch(ns=5_000_000); torch.cuda.synchronize()
    """
    profile = gpu_host.record(program, "--piece-seconds=0.25")
    steps = profile.ranges
    assert len(profile.kernels) == 101 and not profile.table("switches").empty
    assert len(steps) > 50 and steps["duration_ns"].max() < 900_000_000


def test_a_kill_loses_only_the_last_piece_and_says_so(gpu_host):
    program = """
        import torch
        while torch.state.traces < 4:
            torch.launch(); time.sleep(0.002)
        time.sleep(0.02)
        os.kill(os.getpid(), 9)
    """
    profile = gpu_host.record(program, "--piece-seconds=0.2", status=137)
    assert len(profile.kernels) > 10
    assert "s on was lost, since the process did not end normally" in said(profile)


def test_it_imports_no_pytorch_and_starts_no_driver(gpu_host):
    program = """
        assert "torch" not in sys.modules
        import torch
        time.sleep(0.2)
        assert not torch.state.has_driver
        if (child := os.fork()) == 0:
            torch.launch("in the child")
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        torch.launch("in the parent")
        if (child := os.fork()) == 0:
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
    """
    profile = gpu_host.record(program)
    assert sorted(profile.kernels["name"]) == ["in the child", "in the parent"] and not profile.losses
    assert profile.kernels["process"].nunique() == 2


def test_a_program_that_starts_no_gpu_is_told_why_nothing_is_there(gpu_host):
    assert "only processes in which PyTorch starts a GPU" in said(gpu_host.record("pass"))


def test_captures_in_a_process_hold_their_own_work_and_leave_pytorch_as_it_was(gpu_host):
    gpu_host.python("""
        import torch
        before = vars(torch._C._CUDAGraph).copy(), vars(torch.autograd.profiler).copy(), dict(os.environ)
        torch.launch("before", 50_000_000)
        with gpuprof.profile() as outer:
            assert not {"numpy", "pyarrow"} & set(sys.modules)
            torch.launch("first", 50_000_000, device=1)
            assert list(outer.drain().kernels["name"]) == ["first"]
            with gpuprof.profile() as inner:
                torch.launch("second", 50_000_000)
            assert list(inner.result.kernels["name"]) == ["second"]
            torch.launch("third")
        assert outer.result.kernels[["name", "device"]].values.tolist() == [["second", 0], ["third", 0]]
        assert not outer.result.losses and torch.state.trace is None
        assert before == (vars(torch._C._CUDAGraph), vars(torch.autograd.profiler), dict(os.environ))
    """)


def test_no_piece_ends_while_a_graph_is_captured(gpu_host):
    gpu_host.python("""
        import torch
        with gpuprof.profile(piece_seconds=0.05) as capture:
            torch.launch()
            (graph := torch.cuda.CUDAGraph()).capture_begin()
            for _ in range(100):
                time.sleep(0.003)
            graph.capture_end()
            torch.launch()
        assert len(capture.result.kernels) == 2 and not capture.result.losses
    """)


def test_the_programs_own_profiler_gets_its_trace(gpu_host):
    gpu_host.python("""
        import torch
        with gpuprof.profile() as capture:
            torch.launch("before")
            with torch.profile() as theirs:
                torch.launch("theirs"); time.sleep(0.2)
            torch.launch("after")
        assert [event["name"] for event in theirs.kineto_results.events if event["cat"] == "kernel"] == ["theirs"]
        assert list(capture.result.kernels["name"]) == ["before", "after"]
        assert "the program ran its own torch.profiler" in capture.result.losses[0].message

        with torch.profile() as theirs, gpuprof.profile() as capture:
            torch.launch("theirs")
        assert len(theirs.kineto_results.events) == 3
        assert "own torch.profiler is running" in capture.result.losses[0].message
    """)


def test_what_other_threads_launch_meanwhile_is_a_stated_loss(gpu_host):
    program = """
        import threading, torch
        def work():
            while torch.state.traces < 4:
                torch.launch(ns=1000)
        torch.launch()
        (thread := threading.Thread(target=work)).start()
        while thread.is_alive():
            time.sleep(0.001)
    """
    profile = gpu_host.record(program, "--piece-seconds=0.05")
    assert "threads other than the main one were launching" in said(profile)


def test_a_thread_that_ends_while_a_piece_is_written_still_counts(gpu_host):
    program = """
        import json, threading, types, torch
        def work():
            torch.launch()
            is_writing.wait()
            torch.launch()
        def dump(*arguments):
            is_writing.set()
            thread.join()
            json.dump(*arguments)
        torch.launch()
        is_writing = threading.Event()
        (thread := threading.Thread(target=work)).start()
        torch.json = types.SimpleNamespace(dump=dump)
        while thread.is_alive() or not (torch.state.trace and torch.state.trace.thread):
            time.sleep(0.001)
    """
    profile = gpu_host.record(program, "--piece-seconds=1")
    assert len(profile.kernels) == 2 and "threads other than the main one were launching" in said(profile)


def test_a_schedule_traces_only_its_steps(gpu_host):
    program = STEPS.format(steps=10) + "    time.sleep(1.5); assert torch.state.trace is None, 'it is still tracing'"
    profile = gpu_host.record(program, "--schedule=skip=3,record=2")
    assert list(profile.kernels["name"]) == ["gemm", "softmax", "gemm"] * 2 and not profile.losses


def test_a_timer_switches_tracing_on_and_off(gpu_host):
    gpu_host.python("""
        import torch
        torch.launch()
        with gpuprof.profile(delay=2, duration=0.5) as capture:
            began, states = time.time(), []
            while time.time() < began + 3.8:
                torch.launch(); time.sleep(0.01)
                states += [torch.state.trace is not None]
        changes = [now for was, now in zip([None, *states], states) if was != now]
        assert changes[-3:] == [False, True, False], changes
        launched = capture.result.calls["start_ns"]
        assert len(launched) > 5 and launched.between(2e9, 2.5e9).all()
    """)


def test_gpu_tensors_are_paired_across_pieces_and_tied_to_ranges(gpu_host):
    gpu_host.python("""
        import torch
        torch.allocate(4096)
        with gpuprof.profile(collect="memory") as capture:
            with gpuprof.range("forward"):
                time.sleep(0.001); block = torch.allocate(1000); time.sleep(0.001)
            with gpuprof.profile():
                pass
            torch.free(block)
        rows = capture.result.allocations.query("place == 'device'")
        mine, held = rows[~rows["is_reserve"].fillna(False)].sort_values("size_bytes").itertuples()
        assert (held.size_bytes, mine.size_bytes) == (4096, 1024) and 0 < mine.allocated_ns < mine.freed_ns
        assert mine.range_id == capture.result.ranges["range_id"][0]
        assert rows[rows["is_reserve"].fillna(False)]["size_bytes"].sum() == 4 << 20
        assert "GPU tensors are missing" not in str(capture.result.losses) and torch.state.history is None
    """)


def test_ctrl_c_reaches_a_program_that_is_being_held(gpu_host):
    gpu_host.python("""
        import signal, torch
        with gpuprof.profile(piece_seconds=0.05) as capture:
            torch.launch()
            quick = torch.autograd._prepare_profiler
            def interrupt(*arguments):
                torch.autograd._prepare_profiler = quick
                os.kill(os.getpid(), signal.SIGINT); time.sleep(0.1); quick(*arguments)
            try:
                torch.autograd._prepare_profiler = interrupt
                while True:
                    pass
            except KeyboardInterrupt:
                pass
        assert len(capture.result.kernels) == 1
    """)


def test_a_profiler_that_fails_is_a_loss_and_the_program_goes_on(gpu_host):
    program = """
        import torch
        torch.launch()
        def refuse(*arguments):
            raise RuntimeError("no more")
        torch.autograd._prepare_profiler = refuse
        for _ in range(100):
            time.sleep(0.005)
    """
    profile = gpu_host.record(program, "--piece-seconds=0.05")
    assert len(profile.kernels) == 1 and "stopped early: RuntimeError: no more" in said(profile)


def test_it_passes_the_conformance_kit(gpu_host):
    (gpu_host.folder / "work.py").write_text(
        "import torch\nrun = lambda: [torch.allocate(9), *map(torch.launch, 'abab')]"
    )
    program = """
        import work
        from gpuprof.conformance.runner import verdicts
        from gpuprof.plugins import Workload
        command = sys.executable, "-c", "import work; work.run()"
        for each in verdicts("torch", Workload(tuple("abab"), work.run, command, [8] * 4)):
            print(each.status, each)
    """
    assert [line.split()[0] for line in gpu_host.python(program).stdout.splitlines()] == ["passed"] * len(CHECKS), (
        gpu_host.done.stdout
    )


@pytest.mark.parametrize("variable", ["CUDA_INJECTION64_PATH", "ROCP_TOOL_LIBRARIES"])
def test_it_is_not_chosen_under_another_profiler(gpu_host, variable):
    program = "import torch\nwith gpuprof.profile() as capture: pass\nprint(capture.result.info.backend)"
    assert gpu_host.python(program, **{variable: "tool.so"}).stdout == "host\n"


def test_it_stands_in_where_cupti_is_held(machine):
    done = machine.python(
        """
        import torch
        use()
        with gpuprof.profile() as capture:
            torch.launch()
        assert capture.result.info.backend == "torch" and len(capture.result.kernels) == 1
        """,
        STANDIN_SUBSCRIBE_RESULT="39",
        **install_pytorch(machine.folder, "cuda"),
    )
    assert "recording with the torch backend, since another tool holds CUPTI" in done.stderr


def test_the_python_is_found_behind_launchers_and_scripts(tmp_path):
    install_pytorch(tmp_path)
    for name, line in (("torchrun", sys.executable), ("job.sh", "/bin/sh"), ("tool", "/usr/bin/env python3")):
        (tmp_path / name).write_text(f"#!{line}\n")
        (tmp_path / name).chmod(0o755)
    (tmp_path / "python3").symlink_to(sys.executable)
    environment = {"PATH": f"{tmp_path}:/usr/bin:/bin", "PYTHONPATH": str(tmp_path / "site")}
    for command in (["torchrun"], ["job.sh"], ["tool"], ["env", "A=1", "python3", "x.py"], ["sh", "-c", "x"]):
        assert package_folders(["torch", "absent"], command, environment) == {"torch": tmp_path / "site/torch"}
    assert package_folders(["torch"], ["true"], environment) == {}
    assert package_folders(["gpuprof"], (), {})["gpuprof"] / "__init__.py" == tmp_path / gpuprof.__file__


def test_pieces_shorten_when_large_and_lengthen_with_the_capture(monkeypatch):
    clock = SimpleNamespace(now=0)
    monkeypatch.setattr(pace, "time", SimpleNamespace(time_ns=lambda: clock.now))
    monkeypatch.setattr(pace, "_resident_bytes", lambda: 0)
    own = pace.Pace(Plan("torch", frozenset(), Path()))

    def piece(size):
        began = clock.now
        while not own.is_due():
            clock.now += 10**9 // 4
        own.written(size)
        own.restart()
        return (clock.now - began) / 1e9

    assert [piece(100 << 20) for _ in range(5)] == [4, 2, 1, 0.5, 0.5]
    lengths = [piece(1000) for _ in range(30)]
    assert lengths[-1] == 32 and max(lengths[:7]) <= 6
    monkeypatch.setattr(pace, "_resident_bytes", lambda: 1 << 30)
    assert piece(1000) == 4.25
