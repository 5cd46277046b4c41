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


@pytest.mark.parametrize("built", ["inside", "before"])
@pytest.mark.parametrize(
    ("make", "name", "runs"),
    [
        ("make_conditional_graph(0, 1)", "body", 3),
        ("make_conditional_graph(1, 10)", "body", 30),
        ("make_relaunching_graph(4)", "node", 12),
    ],
    ids=["if", "while", "device-launch"],
)
def test_work_that_the_gpu_itself_starts_is_recorded_or_disclosed(gpu, built, make, name, runs):
    gpu.python(f"""
        cuda.use()
        graph = cuda.{make} if "{built}" == "before" else None
        with gpuprof.profile() as capture:
            cuda.replay(cuda.{make} if graph is None else graph, 3)
        profile = capture.result
        columns = ["name", "correlation_id", "graph_id", "graph_node_id", "stream", "start_ns", "duration_ns"]
        print(profile.kernels[columns].to_string(), said(profile))
        assert cuda.kernels_executed() == {runs}
        assert calls_by_name(profile).get("{name}") == {runs} or "on the GPU" in said(profile)
        assert not lost(profile, "unattributed")
    """)
