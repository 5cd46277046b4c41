"""CUPTI releases that are older or newer than the driver, or than the GPU."""

import shutil
import sys

import pytest

LAUNCHING = "use(); launch(count=3); synchronize()"


def install(machine, soname, version=None):
    """Puts a stand-in where a wheel would, ahead of all other copies."""
    wheel = machine.folder / ("nvidia/cuda_cupti" if soname.endswith("12") else "nvidia/cu13")
    (wheel / "lib").mkdir(parents=True)
    shutil.copy(next(machine.libraries.rglob(soname)), wheel / "lib")
    if version:
        (wheel / "include").mkdir()
        (wheel / "include/cupti_version.h").write_text(f"#define CUPTI_API_VERSION {version}\n")
    return wheel / "lib" / soname


@pytest.mark.parametrize("collect", ["trace", "calls", "memory", "counters", "stalls"])
def test_calls_that_the_driver_lacks_are_passed_over(machine, collect):
    profile = machine.record(LAUNCHING, "--collect", collect, "--print-kernels", STANDIN_DRIVER_CALLS="700")
    assert len(profile.kernels) == 3
    assert not [loss for loss in profile.losses if "CUPTI" in loss.message]


def test_a_cupti_that_refuses_to_report_launches_is_named(machine):
    (loss,) = machine.record(LAUNCHING, STANDIN_DRIVER_CALLS="300").losses
    assert "cannot watch the driver" in loss.message


@pytest.mark.parametrize("old", [{"STANDIN_TARGET": "70"}, {"STANDIN_CUDA": "12040"}], ids=["v100", "old-driver"])
def test_cuda_12_is_asked_for_before_the_start_and_then_chosen(machine, old):
    machine.record("print('started', file=sys.stderr)\n" + LAUNCHING, **old)
    assert "pip install nvidia-cuda-cupti-cu12" in machine.done.stderr.partition("started")[0]
    assert machine.gpuprof("doctor", **old).returncode == 1
    install(machine, "libcupti.so.12")
    shutil.rmtree(machine.output)
    profile = machine.record(LAUNCHING, **old)
    assert (len(profile.kernels), profile.losses, "warning" in machine.done.stderr) == (3, [], False)


def test_counters_choose_a_copy_that_has_them(machine):
    old = install(machine, "libcupti.so.12")
    profile = machine.record(f"ctypes.CDLL('{old}')\n{LAUNCHING}", "--metrics", "default")
    assert profile.counters["kernel_id"].nunique() == 3


def test_a_named_copy_without_counters_says_so_before_the_start(machine):
    options = "--collect", "counters", "--cupti-library", install(machine, "libcupti.so.12")
    profile = machine.record("print('started', file=sys.stderr)\n" + LAUNCHING, *options)
    assert "has no Range Profiler" in machine.done.stderr.partition("started")[0]
    assert len(profile.kernels) == 3 and [loss.kind for loss in profile.losses] == ["not_collected"]
    assert machine.gpuprof("run", "--strict", *options, "--", sys.executable, "-V").returncode == 2


def test_a_release_that_can_hang_is_avoided_or_else_named(machine):
    faulty = install(machine, "libcupti.so.13", version=130000)
    machine.record(f"{LAUNCHING}\nassert '{faulty}' not in open('/proc/self/maps').read()")
    done = machine.gpuprof("run", "--cupti-library", faulty, "--", sys.executable, "-V")
    assert "13.0.48, which can hang" in done.stderr


@pytest.mark.parametrize(("version", "is_named", "is_said"), [(26, True, True), (27, True, False), (26, False, False)])
def test_a_profile_says_that_batched_copies_may_be_missing(machine, version, is_named, is_said):
    old = install(machine, "libcupti.so.12")  # with no header to tell its release by
    program, options = (LAUNCHING, ["--cupti-library", old]) if is_named else (f"ctypes.CDLL('{old}')\n{LAUNCHING}", [])
    profile = machine.record(program, *options, STANDIN_CUPTI=str(version))
    assert profile.info.versions["cupti"] == str(version)
    assert ("batched copies" in " ".join(profile.notes)) == is_said


def test_of_two_loaded_copies_the_newer_records(machine):
    loads = f"ctypes.CDLL('{install(machine, 'libcupti.so.12')}'), ctypes.CDLL('libcupti.so.13')"
    assert machine.record(f"{loads}\n{LAUNCHING}").info.versions["cupti"].startswith("13")


@pytest.mark.parametrize(("version", "copies"), [(130001, 16), (26, 16), (24, 2)])
def test_a_batch_counts_as_its_copies_where_the_release_gives_their_number(machine, cli, version, copies):
    program = "use(); driver.cuMemcpyDtoH_v2(None, 0, 4096); driver.cuMemcpyDtoH_v2(None, 0, 4096)"
    profile = machine.record(program, STANDIN_COPY_BATCH="8", STANDIN_CUPTI=str(version))
    assert profile.transfers["batch_size"].fillna(1).sum() == copies
    assert f'"calls": {copies}' in cli("summary", machine.output, "--format", "json").out


@pytest.mark.parametrize("collect", ["trace", "counters"])
def test_launches_in_a_recapture_are_not_missed(machine, collect):
    program = """
        use(), launch()
        driver.standin_begin_recapture(ctypes.c_void_p(9))
        launch("recaptured", stream=9, count=2), launch("beside")
        driver.cuStreamEndCapture(ctypes.c_void_p(9), None)
        launch()
    """
    profile = machine.record(program, "--collect", collect, STANDIN_DRIVER_CALLS="900")
    said = [loss.message.partition(": ")[2] for loss in profile.losses]
    assert said == ["a CUDA graph was being captured, which measuring would have ruined."] * (collect == "counters")


def test_doctor_records_a_program(machine):
    done = machine.gpuprof("doctor")
    assert (done.returncode, "recorded all 12 kernels" in done.stdout) == (0, True), done.stdout


@pytest.mark.parametrize(("command", "status"), [("doctor", 1), ("demo", 2)])
def test_a_gpu_that_cannot_be_recorded_fails_loudly(machine, command, status):
    done = machine.gpuprof(command, STANDIN_SUBSCRIBE_RESULT="15")
    assert done.returncode == status
    assert "CUPTI_ERROR_NOT_INITIALIZED" in done.stdout + done.stderr


@pytest.mark.parametrize("version", ["28", "130001", "130200"])
def test_metrics_that_rewrite_the_kernel_count_beside_tracing(machine, version):
    flops = "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum"
    profile = machine.record("use(); launch(ns=7, count=2)", "--metrics", flops, STANDIN_CUPTI=version)
    assert profile.counters.query("name == @flops")["value"].tolist() == [7, 7]
    assert (len(profile.kernels), profile.losses) == (2, [])


def test_a_range_profiler_that_measures_nothing_is_blamed(machine):
    (loss,) = machine.record(LAUNCHING, "--metrics", "default", STANDIN_COUNTS_NOTHING="1").losses
    assert (loss.count, "CUPTI measured nothing" in loss.message) == (3, True)


def test_an_early_cuda_12_is_kept_from_stalls_on_a_newer_driver(machine):
    old = install(machine, "libcupti.so.12", version=22)
    done = machine.gpuprof("run", "--collect", "stalls", "--cupti-library", old, "--", sys.executable, "-V")
    assert "loses its samples on a CUDA 13 driver" in done.stderr and "batched copies" in done.stderr
    profile = machine.record(f"ctypes.CDLL('{old}')\n{LAUNCHING}", "--collect", "stalls")
    assert profile.info.versions["cupti"].startswith("13")
