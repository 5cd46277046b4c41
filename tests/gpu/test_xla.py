"""JAX's operations get their shapes, FLOPs and bytes, on a real GPU."""

from pathlib import Path

import pytest

pytestmark = pytest.mark.gpu


def test_nearly_all_of_a_step_has_a_model(gpu):
    profile = gpu.record(
        Path(__file__).with_name("programs").joinpath("xla_operations.py").read_text(), "--collect", "ops"
    )
    rows = profile.summary("op")
    assert not profile.losses and rows.dropna(subset="share_of_peak")["share"].sum() > 0.9
    assert rows.query("bound == 'compute'")["share_of_peak"].max() < 1


@pytest.mark.parametrize("collect", ["trace", "calls"])
def test_a_graph_that_follows_autotuning_does_not_fault(gpu, collect):
    pytest.importorskip("flax")
    program = Path(__file__).with_name("programs").joinpath("xla_autotuned.py").read_text()
    profile = gpu.record(program, "--collect", collect)
    assert not profile.losses and len(profile.summary("step")) == 12
    replayed = profile.kernels.dropna(subset="graph_id")["correlation_id"]
    assert set(profile.calls.loc[profile.calls["correlation_id"].isin(replayed), "name"]) == {"cuGraphLaunch"}
