"""Ranks that share one real GPU. NCCL refuses that, so several ranks talk through Gloo, and NCCL runs alone."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import gpuprof

pytestmark = pytest.mark.gpu

PROGRAM = Path(__file__).with_name("programs") / "ranks.py"
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}


def run(*command):
    done = subprocess.run(list(map(str, command)), env=os.environ | LOOPBACK, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stderr


def recorder(output, *options):
    return sys.executable, "-m", "gpuprof", "run", "-o", output, *options, "--"


def torchrun():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    return (
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=3",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    )


@pytest.mark.parametrize("launcher", ["inside", "outside"])
def test_the_rank_that_multiplies_more_is_the_straggler(tmp_path, launcher):
    record = recorder(tmp_path / "job", "--collect", "ops")
    if launcher == "inside":
        said = run(*record, *torchrun(), PROGRAM, "gloo")
    else:
        said = run(*torchrun(), "--no-python", *record, sys.executable, PROGRAM, "gloo")
    assert said.count("Next: gpuprof") == 1
    profile = gpuprof.load(tmp_path / "job")
    ranked = profile.processes.dropna(subset="rank")
    assert (set(ranked["rank"]), set(ranked["world_size"])) == ({0, 1, 2}, {3})
    ranks = profile.summary(by="rank").set_index("rank")
    assert ranks["straggler"].dropna().to_dict() == {1: "persistent"}
    assert ranks["late_ns"][1] == pytest.approx(ranks["busy_ns"][1] - ranks["busy_ns"][0], rel=0.25)
    assert 1 << 20 in set(profile.summary(by="collective")["size_bytes"].dropna())


def test_nccl_calls_are_described_as_torch_profiler_describes_them(tmp_path):
    with subprocess.Popen([sys.executable, PROGRAM, "nccl", tmp_path / "theirs.json"], env=os.environ | LOOPBACK):
        run(*recorder(tmp_path / "ours", "--collect", "ops"), sys.executable, PROGRAM, "nccl")
    ours, theirs = gpuprof.load(tmp_path / "ours"), gpuprof.load(tmp_path / "theirs.json")
    columns = ["operation", "dtype", "input_bytes", "output_bytes", "process_group", "group_size", "peer"]

    def described(profile):
        calls = profile.collectives.merge(profile.ranges[["range_id", "start_ns"]]).sort_values("start_ns")
        return calls[columns].to_dict("records")

    assert described(ours) == described(theirs)
    reductions = ours.collectives[ours.collectives["operation"] == "allreduce"]
    assert reductions[["process_group", "sequence", "input_bytes"]].to_numpy().tolist() == [
        ["0", 1, 2000],
        ["1", 1, 2000],
        ["0", 2, 2000],
    ]
    table = ["name", "group_size", "size_bytes", "calls"]
    first, second = (
        each.summary(by="collective")[table].sort_values(table).to_dict("records") for each in (ours, theirs)
    )
    assert first == second
    assert {"name": "all-reduce", "group_size": 1, "size_bytes": 2000, "calls": 3} in first
    assert {"name": "send/recv", "group_size": 1, "size_bytes": 4000, "calls": 1} in first
    assert ours.ranges["duration_ns"].notna().all()
