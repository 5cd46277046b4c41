"""Replayed graphs, on the stand-ins. The stand-in replays graph 5."""

import textwrap

import pandas as pd
import pytest

import gpuprof

CAPTURE = """
def capture():
    with gpuprof.range("model"):
        with gpuprof.range("attention"):
            driver.standin_capture_node(1, 0)
            driver.standin_capture_node(1, 1)
        with gpuprof.range("no work"):
            pass
        driver.standin_capture_node(1, 2)
    driver.standin_capture_node(1, 3)
    with gpuprof.range("instantiate"):
        driver.standin_copy_graph(1, 2, 4)
        driver.standin_copy_graph(2, 5, 4)

def replay(with_stale_id=False):
    driver.standin_graph_launch(4, with_stale_id)
"""
INSIDE = [("model", "attention"), ("model", "attention"), ("model",), ()]


def program(text):
    return CAPTURE + textwrap.dedent(text)


def paths(profile):
    ranges = profile.ranges.set_index("range_id")

    def path(at):
        return () if pd.isna(at) else (*path(ranges["parent_id"][at]), ranges["name"][at])

    return [path(at) for at in profile.kernels["range_id"]]


def test_a_replay_is_in_the_ranges_of_its_capture_and_in_its_own(machine):
    profile = machine.record(
        program("""
        use()
        with gpuprof.range("main"):
            with gpuprof.range("step"):
                capture()
            for name in ("step", "step", "validation"):
                with gpuprof.range(name):
                    replay()
        """)
    )
    assert paths(profile) == [("main", name, *inside) for name in ("step", "step", "validation") for inside in INSIDE]
    assert not profile.losses
    repeated = profile.ranges.dropna(subset="captured_id")
    assert sorted(repeated["name"]) == ["attention"] * 3 + ["model"] * 3
    assert repeated["start_ns"].isna().all() and repeated["duration_ns"].isna().all()
    assert list(profile.ranges.set_index("range_id")["name"][repeated["captured_id"]]) == list(repeated["name"])
    rows = gpuprof.compare(profile, profile).rows
    assert {"attention", "the rest of model"} <= set(rows["name"][rows["matched_by"] == "range"])
    for view in (["export", "--to", "perfetto"], ["export", "--to", "pprof"], ["report"]):
        done = machine.gpuprof(*view, machine.output, "-o", machine.folder / f"{view[-1]}.html")
        assert done.returncode == 0, done.stderr


def test_a_range_that_both_capture_and_replay_are_in_is_not_repeated(machine):
    profile = machine.record(
        program("""
        use()
        with gpuprof.range("first call"), gpuprof.range("forward"):
            capture()
        with gpuprof.range("forward"):
            replay()
        """)
    )
    assert paths(profile) == [("forward", *inside) for inside in INSIDE]


def test_a_replay_with_no_known_launch_keeps_the_ranges_of_its_capture(machine):
    profile = machine.record(program("use(); capture(); launch(); replay(True); launch(); replay(True)"))
    replayed = [path for path, graph in zip(paths(profile), profile.kernels["graph_id"].notna(), strict=True) if graph]
    assert replayed == INSIDE * 2
    assert profile.ranges["captured_id"].count() == 4


def test_a_graph_from_before_the_capture_is_unattributed(machine):
    machine.python(
        program("""
        use()
        with gpuprof.profile():
            capture()
        with gpuprof.profile(output="out.gpuprof"), gpuprof.range("decode"):
            driver.standin_copy_graph(2, 5, 4)
            replay()
        """)
    )
    profile = gpuprof.load(machine.output)
    assert paths(profile) == [("decode",)] * 4
    assert [(loss.kind, loss.count) for loss in profile.losses] == [("unattributed", 4)]


def test_a_graph_from_before_a_delay_is_no_loss(machine):
    text = """
        load_as_pytorch(), use(), capture()
        while not gpuprof.is_recording():
            time.sleep(0.01)
        with gpuprof.range("decode"):
            replay(), synchronize()
    """
    profile = machine.record(program(text), "--delay", "2")
    assert paths(profile) == [("decode",)] * 4
    assert not profile.losses and "their graph's capture was not seen" in " ".join(profile.notes)


def test_whole_graphs_have_one_record_each_in_the_range_that_replayed_them(machine):
    text = """
        use(), capture()
        for _ in range(3):
            with gpuprof.range("step"):
                replay(), launch("beside")
        synchronize()
    """
    profile = machine.record(program(text), "--whole-graphs")
    assert not profile.losses
    assert list(profile.kernels["name"]) == ["beside"] * 3
    assert profile.graph_replays[["graph_id", "duration_ns"]].values.tolist() == [[5, 4]] * 3
    assert list(profile.graph_replays["range_id"]) == list(profile.kernels["range_id"])
    assert "recorded whole, as asked" in machine.done.stderr
    refused = machine.gpuprof("run", "--whole-graphs", "--collect", "stalls", "--", "true")
    assert refused.returncode == 2 and "--whole-graphs hides" in refused.stderr


def test_whole_graphs_are_traced_from_the_start_whatever_the_window(machine):
    text = """
        use(), capture(), driver.standin_instantiate_graph(), replay()
        while not gpuprof.is_recording():
            time.sleep(0.01)
        gpuprof.pause(), driver.standin_instantiate_graph(), replay(), gpuprof.resume()
        replay(), launch(), replay(with_stale_id=True), synchronize()
    """
    profile = machine.record(program(text), "--whole-graphs", "--delay", "2")
    assert profile.graph_replays["correlation_id"].isna().tolist() == [False, True]
    assert "could not be tied to their launch" in profile.losses[0].message


def test_whole_graphs_are_refused_inside_a_process(machine):
    done = machine.execute(machine.script("gpuprof.profile(whole_graphs=True).start()"))
    assert "whole_graphs is for `gpuprof run`" in done.stderr


def test_nodes_that_nobody_announces_are_no_loss_where_all_was_recorded(machine):
    text = """
        use(), capture()
        with gpuprof.range("step"):
            driver.standin_graph_launch(6, False)
    """
    profile = machine.record(program(text))
    assert not profile.losses and "2 replayed graph nodes were made where" in " ".join(profile.notes)


@pytest.mark.parametrize("options", [(), ("--collect", "calls"), ("--collect", "stalls"), ("--whole-graphs",)])
def test_a_graph_first_runs_safely_after_a_copy_and_only_the_programs_work_shows(machine, options):
    text = """
        use(), launch()
        for graph in (1, 1, 2):
            driver.standin_copy_within_gpu(), driver.cuGraphLaunch(graph, None)
        driver.standin_copy_within_gpu(), driver.cuGraphUpload(3, None)
        driver.cuGraphExecDestroy(1)  # the next graph takes its address
        driver.standin_copy_within_gpu(), driver.cuGraphLaunch(1, None), synchronize()
    """
    profile = machine.record(text, *options)
    names = profile.calls.set_index("correlation_id")["name"]
    replayed = profile.graph_replays if "--whole-graphs" in options else profile.kernels.dropna(subset="graph_id")
    assert names[replayed["correlation_id"]].tolist() == ["cuGraphLaunch"] * 4
    assert (names == "cuLaunchKernel").sum() == profile.kernels["graph_id"].isna().sum() == 1


def test_a_graph_first_runs_safely_after_a_copy_in_an_earlier_window(machine):
    machine.python("""
        use()
        with gpuprof.profile() as capture:
            driver.standin_copy_within_gpu()
            gpuprof.pause(), driver.cuGraphLaunch(1, None), gpuprof.resume()
            driver.cuGraphLaunch(2, None)
        assert capture.result.kernels["name"].tolist() == ["graph_node"] and not capture.result.losses
    """)


def test_graphs_first_run_safely_while_a_window_opens(machine):
    text = """
        use()
        graph = 0
        while not gpuprof.is_recording():
            driver.standin_copy_within_gpu(), driver.cuGraphLaunch(graph := graph + 1, None)
            time.sleep(0.001)
        launch("inside"), synchronize()
    """
    assert "inside" in set(machine.record(text, "--delay=0.7", STANDIN_SLOW_ENABLE_MS="20").kernels["name"])


def test_a_first_launch_that_fails_misses_no_work(machine):
    text = "use(), launch(), driver.cuGraphLaunch(1, None), launch(), synchronize()"
    profile = machine.record(text, "--collect", "calls", STANDIN_BAD_GRAPH="1")
    assert "cuGraphLaunch" in set(profile.calls["name"]) and not profile.losses
