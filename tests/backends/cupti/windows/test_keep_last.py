"""`--keep-last`: the disk stays flat, and what is kept means what it would have meant in a whole recording."""

import subprocess
import sys
import time

import pytest

import gpuprof
from gpuprof.store.spool.processes import is_alive, process_name
from gpuprof.store.spool.segments import size_of

SERVING = """
    import glob
    def step():
        with gpuprof.range("step"):
            for name in "ab":
                with gpuprof.range(name):
                    launch(name, ns=1, count=5)
            synchronize()
        launch("between", ns=1)
    def seconds_for_steps(count):
        began = time.monotonic()
        for _ in range(count): step()
        return time.monotonic() - began
    def steps_until(is_done):
        with gpuprof.range("serving"):
            while not is_done(): step()
            # What is kept must hold steps, and not only a time in which this process had no processor.
            while seconds_for_steps(10) > 0.2: pass
    def is_swept(spool):
        return glob.glob(f"{spool}/{os.getpid()}-*/host.ends.*.kept") and not glob.glob(
            f"{spool}/{os.getpid()}-*/cupti.kernels.000000.*"
        )
"""


def check_attribution(profile, is_live=False):
    kernels = profile.kernels.merge(profile.ranges, "left", ["process", "range_id"], suffixes=("", "_range"))
    # Those of a range that had just ended at the cut go to the one around it.
    pairs = kernels[kernels.groupby("process", observed=True).cumcount() >= 11][["name", "name_range"]]
    found = set((pairs.dropna() if is_live else pairs).itertuples(index=False, name=None))
    assert found <= {("a", "a"), ("b", "b"), ("between", "serving")}
    assert is_live or len(found) == 3


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_all_streams_are_cut_at_one_moment(machine):
    program = """
    pool = gpuprof.allocator("mine")
    pool.allocate(1, 100), pool.allocate(2, 200), pool.free(2), pool.allocate(3, 300)
    use()
    with gpuprof.range("early"):
        launch("a"), launch("early"), gpuprof.mark("early")
    spool = os.environ["GPUPROF_SPOOL"]
    def is_done():
        pool.allocate(9, 1), pool.free(9)
        return is_swept(spool) and glob.glob(f"{spool}/*/host.allocations.*.kept")
    steps_until(is_done)
    pool.free(3)
    """
    profile = machine.record(SERVING + program, "--keep-last", "0.5s", "--collect", "memory")
    assert profile.losses == []
    assert any("Only the last 0.5s is kept, as asked" in note for note in profile.notes)
    check_attribution(profile)
    kernels, ranges = profile.kernels, profile.ranges
    (cut,) = ranges["start_ns"][ranges["name"] == "serving"]
    assert "early" not in {*kernels["name"], *ranges["name"], *profile.marks["name"]}
    assert ranges["start_ns"].min() == cut <= (kernels["start_ns"] + kernels["duration_ns"]).min()
    assert kernels["start_ns"].max() - cut <= 0.5e9
    # No kernel is missing from then on, and no step is a part of one.
    steps = ranges[ranges["name"] == "step"]
    assert (kernels["start_ns"] >= steps["start_ns"].min()).sum() == 11 * len(steps)
    blocks = profile.allocations.query("allocator == 'mine' and address < 9")
    assert blocks["allocated_ns"].isna().all()
    assert dict(zip(blocks["size_bytes"], blocks["freed_ns"].notna(), strict=True)) == {100: False, 300: True}


def test_it_goes_on_without_gpuprof_and_over_several_processes(machine):
    program = """
    if os.fork() == 0:
        use(); launch("short-lived"); sys.exit()
    os.wait()
    other = os.fork()
    use()
    sys.stdout.write(f"{os.getpid()}\\n"); sys.stdout.flush()
    def have_both_had_enough():
        time.sleep(0.0002)  # ranges are written four times a second, so their segments grow with the machine's speed
        if not os.path.exists("enough"):
            return False
        # Or the one that goes on longer could push out all of the other's records.
        open(f"enough-{os.getpid()}", "w").close()
        while len(glob.glob("enough-*")) < 2: time.sleep(0.01)
        return True
    steps_until(have_both_had_enough)
    other and os.wait()
    """
    command = [sys.executable, "-m", "gpuprof", "run", "-o", machine.output, "--keep-last", "1MB", "--"]
    options = {"env": machine.environment(), "cwd": machine.folder, "stdout": subprocess.PIPE}
    with subprocess.Popen([*command, *machine.script(SERVING + program)], **options) as run:
        try:
            workers = [process_name(int(run.stdout.readline())) for _ in range(2)]
            run.kill()
            run.wait()
            (spool,) = machine.output.glob("spool/*/pass-0000")
            wait_for(
                lambda: all(max(map(number, spool.glob(f"{each}/cupti.calls.*")), default=0) > 6 for each in workers)
            )
            wait_for(lambda: len(list(spool.glob("*/process.json"))) == 2)
            live = gpuprof.load(machine.output)
        finally:
            (machine.folder / "enough").touch()
        run.stdout.read()
    assert "gpuprof was killed, but the program is still running" in live.losses[0].message
    check_attribution(live, is_live=True)
    wait_for(lambda: not any(map(is_alive, workers)) and not keepers_of(spool))
    assert size_of(spool) < 4e6
    profile = gpuprof.load(machine.output)
    assert [loss.message for loss in profile.losses] == [
        "The capture has not ended, and never will: gpuprof was killed."
    ]
    assert profile.ranges.query("name == 'serving'")["start_ns"].nunique() == 1
    assert profile.kernels["process"].nunique() == 2
    assert 5_000 < len(profile.kernels) < 1e6 / 60
    check_attribution(profile)


def number(segment):
    return int(segment.name.split(".")[-2])


def keepers_of(spool):
    found = subprocess.run(
        ["sh", "-c", "grep -lsaF -f - /proc/[0-9]*/cmdline"], input=bytes(spool), capture_output=True
    )
    return [int(line.split(b"/")[2]) for line in found.stdout.splitlines()]


def test_inside_the_process(machine):
    program = """
    with gpuprof.profile(keep_last="0.5s", output="out.gpuprof") as capture:
        use()
        steps_until(lambda: is_swept("out.gpuprof/spool/*/*"))
        assert "numpy" not in sys.modules
    try:
        os.wait()
    except ChildProcessError:
        print("no keeper is left")
    """
    assert machine.python(SERVING + program).stdout == "no keeper is left\n"
    profile = gpuprof.load(machine.output)
    assert profile.losses == []
    check_attribution(profile)


def test_telemetry_does_not_push_out_what_led_up_to_a_hang(machine):
    program = "use(); launch('last'); synchronize(); time.sleep(1.2)"
    profile = machine.record(program, "--keep-last", "0.3s", "--collect", "telemetry")
    assert list(profile.kernels["name"]) == ["last"]
    assert profile.telemetry["time_ns"].max() - profile.kernels["start_ns"].max() > 0.6e9


@pytest.mark.parametrize("window", [["--window", "range:early"], ["--every", "60", "--duration", "0.1"]])
def test_a_window_that_was_discarded_is_not_said_never_to_have_opened(cli, tmp_path, window):
    program = """
import gpuprof, time
with gpuprof.range("early"):
    pool = gpuprof.allocator("mine")
time.sleep(0.6)
pool.allocate(1, 100)
"""
    options = ["--backend", "host", "--collect", "memory", "--keep-last", "0.2s", *window]
    cli("run", *options, "-o", tmp_path / "p", "--", sys.executable, "-c", program)
    (loss,) = gpuprof.load(tmp_path / "p").losses
    assert "no capture window was open in the last 0.2s" in loss.message


def test_workers_that_come_and_go_between_windows_leave_nothing(cli, tmp_path):
    program = """
import glob, gpuprof, os, subprocess, sys
gpuprof.mark("parent")
subprocess.run([sys.executable, "-c", "import gpuprof; gpuprof.mark('spawned')"])
if not os.fork():
    gpuprof.mark("forked")
    os._exit(0)
os.wait()
print(len(glob.glob(os.environ["GPUPROF_SPOOL"] + "/*/")))
"""
    options = ["--backend", "host", "--keep-last", "1s", "--on-signal", "USR1"]
    done = cli("run", *options, "-o", tmp_path / "p", "--", sys.executable, "-c", program)
    assert done.out == "1\n" and "got no SIGUSR1" in done.err


def test_ranks_share_one_note(cli, tmp_path, monkeypatch):
    program = [sys.executable, "-c", "import gpuprof, time; gpuprof.mark('a'); time.sleep(0.2); gpuprof.mark('b')"]
    for rank in "01":
        monkeypatch.setenv("RANK", rank)
        cli("run", "--backend", "host", "--keep-last", "0.1s", "-o", tmp_path / "p", "--", *program)
    assert cli("summary", tmp_path / "p").out.count("Only the last 0.1s") == 1


def test_a_run_that_fits_is_kept_whole(cli, tmp_path):
    program = [sys.executable, "-c", "import gpuprof; gpuprof.mark('first')"]
    cli("run", "--backend", "host", "--keep-last", "1h", "-o", tmp_path / "p", "--", *program)
    profile = gpuprof.load(tmp_path / "p")
    assert (list(profile.marks["name"]), profile.notes) == (["first"], [])


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"keep_last": "60"}, "Give a time"),
        ({"keep_last": "5m"}, "Give a time"),
        ({"keep_last": "-1s"}, "Give a time"),
        ({"keep_last": "0s"}, "The least is"),
        ({"keep_last": "9GiB"}, "Raise --spool-limit-mib"),
        ({"spool_limit_mib": -1}, "must be from 0"),
    ],
)
def test_wishes_that_make_no_sense_are_refused(options, said):
    with pytest.raises(gpuprof.Error, match=said):
        gpuprof.profile("host", **options).start()


def test_what_cannot_be_discarded_is_refused_before_the_program_starts(machine):
    for options in (["--collect", "stalls"], ["--backend", "pma_raw"]):
        done = machine.gpuprof("run", "--keep-last", "5s", *options, "--", "touch", "ran")
        assert done.returncode == 2
        assert "Leave out --keep-last" in done.stderr
    assert not list(machine.folder.glob("ran")) + list(machine.folder.glob("*.gpuprof"))
