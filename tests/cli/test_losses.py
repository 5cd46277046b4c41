import json

import gpuprof
from gpuprof.plugins import Batch, Loss
from gpuprof.store.assembly import assemble


def test_a_large_jobs_losses_stay_readable_and_are_all_in_json(cli, tmp_path):
    losses = [Loss("dropped", f"{1000 + rank:,} records were dropped.", 1000 + rank) for rank in range(50)]
    items = [Batch("kernels", {"name": ["k"], "duration_ns": [5]}), *losses, Loss("cut_short", "It was cut short.")]
    gpuprof.Profile(assemble(items, "a test")).save(tmp_path / "job")
    lines = [line for line in cli("summary", tmp_path / "job").out.splitlines() if line.startswith("Incomplete")]
    assert len(lines) == 10 and "42 more" in lines[8] and "cut short" in lines[9]
    assert len(json.loads(cli("summary", tmp_path / "job", "--format", "json").out)["losses"]) == 51
