"""PyTorch's operators, graphs and allocator, on a real GPU."""

import json
import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

import gpuprof

pytestmark = pytest.mark.gpu

MODELS = Path(__file__).with_name("programs") / "pytorch_models.py"


def run(*arguments, under=(), **environment):
    command = [*under, sys.executable, MODELS, *arguments]
    done = subprocess.run(list(map(str, command)), env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def record(folder, collect, *arguments):
    output = folder / "run.gpuprof"
    run(*arguments, under=[sys.executable, "-m", "gpuprof", "run", "-o", output, "--collect", collect, "--"])
    return gpuprof.load(output)


def paths(profile, kernels):
    """For each kernel, the names of the ranges around it, outermost first."""
    ranges = profile.ranges.set_index("range_id")
    names, parents = ranges["name"].to_dict(), ranges["parent_id"].to_dict()

    def path(at):
        return () if pd.isna(at) else (*path(parents[at]), names[at])

    return [path(at) for at in kernels["range_id"]]


def share_matched(baseline, candidate, rules=("op",)):
    rows = gpuprof.compare(baseline, candidate).rows
    matched = rows[rows["matched_by"].isin(rules)]
    share = min(matched[side].sum() / rows[side].sum() for side in ("baseline_ns", "candidate_ns"))
    print(f"{share:.2%} matched by {rules}; the rest:\n{rows.drop(matched.index).iloc[:, :9].to_string()}")
    return share


@pytest.mark.parametrize("kind", ["eager", "compiled"])
def test_a_recording_matches_torch_profilers(kind, tmp_path):
    run("both_profilers", kind, tmp_path)
    live = gpuprof.load(tmp_path / "live.gpuprof")
    assert not live.losses
    assert share_matched(live, gpuprof.load(tmp_path / "trace.json.gz")) >= 0.99
    assert live.ranges["name"].str.startswith("triton_").any() == (kind == "compiled")
    launching = live.kernels.merge(live.ranges, on="range_id")
    assert launching["attributes"].notna().mean() > 0.9


def test_bert_matches_its_trace_from_an_mi300x(samples, tmp_path):
    pytest.importorskip("transformers")
    run("both_profilers", "bert", tmp_path)
    amd = gpuprof.load(samples / "traces/bert-small-mi300x/trace.json.gz")
    live = gpuprof.load(tmp_path / "live.gpuprof")
    assert share_matched(live, amd, ("op", "op_name", "range")) >= 0.99
    # The trace is from an older transformers, whose BERT has `add_` and `eq` where today's has `add` and `to`.
    rows = gpuprof.compare(live, amd).rows
    rewritten = {f"the rest of nn.Module: {module}_0" for module in ("BertEmbeddings", "BertModel")}
    assert set(rows["name"][rows["matched_by"] != "op"]) == rewritten
    # Of the trace's 388 µs, these two and the `add` beside `add_`, which cannot be told from today's second one.
    assert rows["candidate_ns"][rows["matched_by"] != "op"].sum() == 2565 + 4048 + 2324


def test_a_replayed_training_step_has_the_operators_of_an_eager_one(tmp_path):
    profile = record(tmp_path, "trace,ops", "replayed")
    assert not profile.losses
    replayed = profile.kernels.dropna(subset="graph_id")
    found = paths(profile, replayed)
    assert {path[0] for path in found} == {"step"}
    assert ("step", "captured", "nn.Module: Sequential_0", "nn.Module: GELU_0", "aten::gelu") in found
    assert any(path[-2:] == ("GeluBackward0", "aten::gelu_backward") for path in found)
    eager = Counter(path[-1] for path in paths(profile, profile.kernels) if path[:1] == ("eager",))
    forward = Counter(path[-1] for path in found if path[1] == "captured")
    assert forward == {name: 5 * count for name, count in eager.items()}


def test_a_graph_captured_in_a_pause_keeps_its_operators(tmp_path):
    profile = record(tmp_path, "trace,ops", "captured_in_a_pause")
    (path,) = paths(profile, profile.kernels)
    assert (path[0], path[-1]) == ("decode", "aten::sin_")


def test_torch_compiles_own_graphs_keep_their_operators(tmp_path):
    profile = record(tmp_path, "trace,ops", "compiled_graphs")
    found = paths(profile, profile.kernels.dropna(subset="graph_id"))
    assert found and not profile.losses
    assert all(path[0] == "step" and path.count("step") == 1 for path in found)
    assert {path[-1].partition("_")[0] for path in found} >= {"triton"}
    assert all(path[-1].startswith(("triton_", "aten::")) for path in found)


def test_later_captures_join_replays_to_the_right_launch(tmp_path):
    run("three_captures", tmp_path)
    for number in range(3):
        profile = gpuprof.load(tmp_path / f"{number}.gpuprof")
        replayed = profile.kernels.dropna(subset="graph_id").sort_values("start_ns")
        once = [("replay sin", "captured", "aten::sin_"), ("replay tanh", "captured", "aten::tanh_"), ("replay cos",)]
        assert paths(profile, replayed) == once * 3
        assert [(loss.kind, loss.count) for loss in profile.losses] == [("unattributed", 3)]


def memory_figures(profile, folder):
    rows = profile.allocations.query("allocator == 'torch' and place == 'device'")
    found = {}
    for name, blocks in (("allocated", rows[~rows["is_reserve"]]), ("reserved", rows[rows["is_reserve"]])):
        gains = blocks.groupby(blocks["allocated_ns"].fillna(-1))["size_bytes"].sum()
        level = gains.sub(blocks.groupby("freed_ns")["size_bytes"].sum(), fill_value=0).sort_index().cumsum()
        found[f"max_memory_{name}"], found[f"memory_{name}"] = level.max(), level.iloc[-1]
    return found, json.loads((folder / "memory.json").read_text())


@pytest.mark.parametrize("settings", ["expandable_segments:False", "expandable_segments:True"])
def test_memory_equals_pytorchs_own_count(settings, tmp_path):
    run("memory", tmp_path, PYTORCH_CUDA_ALLOC_CONF=settings)
    ours, theirs = memory_figures(gpuprof.load(tmp_path / "memory.gpuprof"), tmp_path)
    assert ours == theirs


def test_an_unmodified_script_gets_steps_and_its_peak(tmp_path):
    profile = record(tmp_path, "trace,ops,memory", "unmodified", tmp_path)
    assert not profile.losses
    assert (profile.ranges["kind"] == "step").sum() == 5
    ours, theirs = memory_figures(profile, tmp_path)
    assert ours["max_memory_allocated"] == theirs["max_memory_allocated"]
    assert ours["max_memory_reserved"] == theirs["max_memory_reserved"]
