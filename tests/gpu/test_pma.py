"""The raw-PMA backend on a real GPU: its decode against CUPTI's result for the same bytes."""

import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import gpuprof

pytestmark = pytest.mark.gpu

PROGRAMS = Path(__file__).with_name("programs")
MODES = ("serialized", "continuous")
INSIDE = """
import sys, gpuprof, {program} as program
launch_all = program.prepare(*sys.argv[2:])
for mode in {modes}:
    with gpuprof.profile(backend="pma_raw", sampling_mode=mode, sampling_period=8192, keep_streams=True) as capture:
        launch_all()
        capture.drain()
        launch_all()
    capture.result.save(f"{{sys.argv[1]}}/{{mode}}.gpuprof")
"""


def execute(*arguments):
    command = [sys.executable, *map(str, arguments)]
    done = subprocess.run(command, cwd=PROGRAMS, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@pytest.fixture(scope="module")
def cubin(samples):
    return samples.absolute() / "pma/gh100_program/kernels.cubin"


@pytest.fixture(scope="module")
def launched(cubin, tmp_path_factory):
    path = tmp_path_factory.mktemp("launched") / "run.gpuprof"
    options = ("--backend", "pma_raw", "--sampling-mode", "serialized", "-o", path)
    execute("-m", "gpuprof", "run", *options, "--", sys.executable, "pma_kernels.py", cubin)
    return path


def inside(program, folder, *arguments):
    execute("-c", INSIDE.format(program=program, modes=MODES), folder, *arguments)
    return {mode: gpuprof.load(folder / f"{mode}.gpuprof") for mode in MODES}


def assert_agrees_with_cupti(profile):
    def counts(rows):
        place = ["module", "function", "kernel_id", "pc_offset", "native_reason"]
        return rows.groupby(place, dropna=False)[["samples", "latency_samples"]].sum()

    assert [loss for loss in profile.losses if loss.kind != "no_code"] == []
    # Every key must have its name from the chip's data file, and none from this run.
    assert [note for note in profile.notes if "key" in note] == []
    pd.testing.assert_frame_equal(counts(profile.pc_samples), counts(profile.cupti_pc_samples))
    assert profile.unit_samples["samples"].sum() >= 0.99 * profile.pc_samples["samples"].sum() > 10_000


def reasons(profile, function):
    rows = profile.pc_samples
    return set(rows.loc[rows["function"].str.contains(function), "native_reason"])


def test_a_launched_program(launched):
    profile = gpuprof.load(launched)
    assert_agrees_with_cupti(profile)
    assert profile.pc_samples["function"].nunique() >= 12
    assert "tex_throttle" in reasons(profile, "texture_gather") & reasons(profile, "texture_columns")
    even = profile.unit_samples.query("function == 'even_blocks'")
    assert even["unit"].nunique() == profile.devices["compute_units"].iloc[0]


def test_one_slow_block_is_diagnosed(launched):
    lines = execute("-m", "gpuprof", "summary", launched, "--format", "markdown").stdout.replace("\\", "").splitlines()
    [line] = [line for line in lines if line.startswith("|") and "one slow block" in line]
    assert "one_slow_block" in line


def test_stalls_change_over_a_launch(launched):
    rows = gpuprof.load(launched).phase_samples.query("function == 'load_then_compute'")
    memory = rows["samples"].where(rows["reason"] == "memory", 0).groupby(rows["first_sample"]).sum()
    shares = memory / rows.groupby("first_sample")["samples"].sum()
    assert shares.iloc[0] > 0.5 > 0.1 > shares.iloc[-2]


def test_kernels_inside_the_process(cubin, tmp_path):
    for mode, profile in inside("pma_kernels", tmp_path, cubin).items():
        assert_agrees_with_cupti(profile)
        # What a drain left is a whole stream, with the driver's own few samples besides.
        (stream := tmp_path / f"{mode}.bin").write_bytes(b"".join(profile.pma_buffers["data"]))
        left = gpuprof.load(stream, reader="pma_raw", soc="gh100")
        assert not left.losses
        assert left.pc_samples["samples"].sum() == pytest.approx(profile.pc_samples["samples"].sum(), rel=0.01)


def test_a_cublas_gemm_and_triton_attention(tmp_path):
    for profile in inside("pma_frameworks", tmp_path).values():
        assert_agrees_with_cupti(profile)
        assert reasons(profile, "nvjet|gemm") and reasons(profile, "attention")


def test_the_matrix_units_keys_hold_for_other_kernels(tmp_path):
    options = ("--backend", "pma_raw", "--sampling-period", 4096, "-o", tmp_path / "run.gpuprof")
    execute("-m", "gpuprof", "run", *options, "--", sys.executable, "pma_frameworks.py")
    profile = gpuprof.load(tmp_path / "run.gpuprof")
    assert_agrees_with_cupti(profile)
    assert "warpgroup_arrive" in reasons(profile, "")


def test_the_backend_conforms():
    execute("-m", "gpuprof", "doctor", "--check", "pma_raw")
