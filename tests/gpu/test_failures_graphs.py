"""CUDA graphs that were built earlier, replayed in later captures, or that decide on the GPU what to run."""

import pytest

pytestmark = pytest.mark.gpu


def test_a_graph_from_before_the_capture_replays_whole_in_flat_memory(gpu):
    gpu.python("""
        cuda.use()
        graph = cuda.make_graph(20)
        cuda.replay(graph, 1)
        sizes = []
        with gpuprof.profile() as capture:
            for _ in range(5):
                cuda.replay(graph, 5000); cuda.synchronize(); time.sleep(0.3)
                sizes.append(resident_mib())
        profile = capture.result
        print(sizes, said(profile))
        assert with_launches(profile).groupby("graph_node_id").size().tolist() == [25_000] * 20
        assert sizes[-1] - sizes[1] < 16 and not profile.losses
    """)


@pytest.mark.parametrize("collect", ["trace", "calls"])
def test_replays_in_later_captures_never_join_the_wrong_launch(gpu, collect):
    gpu.python(f"""
        cuda.use()
        old = cuda.make_graph(3)
        for turn in range(4):
            with gpuprof.profile(collect="{collect}") as capture:
                new = cuda.make_graph(2)
                for graph in (old, old, new, old, new, new):
                    cuda.launch(turn); cuda.replay(graph, 1)
            cuda.replay(old, 2)
            profile = capture.result
            launches = profile.calls[profile.calls["name"].str.contains("GraphLaunch")].sort_values("start_ns")
            right = launches["correlation_id"].repeat([3, 3, 2, 3, 2, 2]).to_numpy()
            found = profile.kernels.query("name == 'node'").sort_values("start_ns")["correlation_id"]
            print(list(right), list(found), said(profile))
            assert len(found) == 15 and (found == right).fillna(True).all()
            assert lost(profile, "unattributed") == found.isna().sum()
    """)


@pytest.mark.parametrize(("is_loop", "runs"), [(0, 3), (1, 30)], ids=["if", "while"])
def test_conditional_nodes_are_recorded_in_full_or_disclosed(gpu, is_loop, runs):
    gpu.python(f"""
        cuda.use()
        earlier = cuda.make_conditional_graph({is_loop}, 10)
        with gpuprof.profile() as unseen:
            cuda.replay(earlier, 3)
        with gpuprof.profile() as seen:
            cuda.replay(cuda.make_conditional_graph({is_loop}, 10), 3)
        print(unseen.result, seen.result)
        assert cuda.kernels_executed() == 2 * {runs}
        assert "only one iteration" in said(unseen.result)
        assert calls_by_name(seen.result)["body"] == {runs} and "only one iteration" not in said(seen.result)
        assert lost(seen.result, "unattributed") == seen.result.kernels["correlation_id"].isna().sum()
    """)


def test_a_graph_launched_on_the_gpu_is_disclosed(gpu):
    profile = gpu.record("cuda.use(); cuda.replay(cuda.make_relaunching_graph(4), 3); print(cuda.kernels_executed())")
    assert gpu.done.stdout == "12\n" and list(profile.kernels["name"]) == ["relaunching"] * 3
    assert "launched on the GPU" in profile.losses[0].message


def test_the_fault_of_such_a_graph_from_before_the_capture_is_explained(gpu):
    gpu.python("""
        cuda.use()
        graph = cuda.make_relaunching_graph(4)
        with gpuprof.profile() as capture:
            cuda.replay(graph, 3)
        assert "tracing it causes this fault" in said(capture.result) or cuda.kernels_executed() == 12
    """)


@pytest.mark.parametrize("collect", ["trace", "ops"])
@pytest.mark.parametrize("graph", ["make_graph(4)", "make_conditional_graph(1, 4)", "make_relaunching_graph(4)"])
def test_a_graph_from_before_a_delay_still_runs(gpu, graph, collect):
    program = f"""
        cuda.use()
        graph, replays = cuda.{graph}, 3
        while not gpuprof.is_recording():
            cuda.replay(graph, 1); cuda.synchronize()
        time.sleep(0.1)
        before = cuda.kernels_executed()
        cuda.replay(graph, replays); cuda.synchronize()
        print(cuda.kernels_executed() - before)
    """
    profile = gpu.record(program, "--delay=3", "--collect", collect)
    assert gpu.done.stdout == "12\n" and len(profile.kernels) >= 3


def test_cupti_starts_late_beside_threads_that_replay_pytorchs_graphs(gpu):
    program = """
        import threading, torch
        counts, graphs = torch.zeros(3, device="cuda"), [torch.cuda.CUDAGraph() for _ in range(3)]
        for count, graph in zip(counts, graphs):
            with torch.cuda.graph(graph):
                count.add_(1)
        replays, is_over = [0] * 3, threading.Event()
        def serve(number):
            with torch.cuda.stream(torch.cuda.Stream()):
                while not is_over.is_set():
                    graphs[number].replay()
                    replays[number] += 1
        threads = [threading.Thread(target=serve, args=(number,)) for number in range(3)]
        [thread.start() for thread in threads]
        os.kill(os.getppid(), 10)
        time.sleep(1.5); is_over.set()
        [thread.join() for thread in threads]
        torch.cuda.synchronize()
        assert counts.tolist() == replays
    """
    profile = gpu.record(program, "--on-signal=USR1")
    assert profile.kernels["graph_id"].nunique() == 3
    assert "their graph's capture was not seen" in " ".join(profile.notes)


@pytest.mark.parametrize("collect", ["trace", "calls"])
@pytest.mark.parametrize("pause", [0.02, 0.3])
def test_a_graphs_first_run_after_a_copy_neither_faults_nor_spoils_the_copys_time(gpu, collect, pause):
    program = f"""
        cuda.use()
        for uploader in ("launch", "upload", "instantiation") * 2:
            graph = cuda.make_graph(4)
            cuda.copy_within_gpu(); time.sleep({pause})
            if uploader == "upload":
                cuda.upload(graph)
            elif uploader == "instantiation":
                graph = cuda.make_uploaded_graph(4)
            cuda.replay(graph, 2); cuda.synchronize()
    """
    profile = gpu.record(program, "--collect", collect)
    copies = profile.transfers.query("direction == 'DtoD'")
    assert len(copies) == 6 and (copies["duration_ns"] < 10_000_000).all()
    assert (profile.kernels["name"] == "node").tolist() == [True] * 48 and not profile.losses
    launches = profile.calls.query("name == 'cudaGraphLaunch'")
    assert profile.kernels["correlation_id"].isin(launches["correlation_id"]).all()
