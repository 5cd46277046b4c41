"""Counters on the stand-in, whose value for the n-th metric is a kernel's number of blocks plus n."""

import itertools
from collections import Counter

import pytest

READ, FLOPS = "dram__bytes_read.sum", "smsp__sass_thread_inst_executed_op_ffma_pred_on.sum"
LONGEST_WAIT_SECONDS = 10  # after which the collector gives up on a GPU that another thread holds


def measured(profile, metric=READ):
    """The kernel and the value, in launch order."""
    rows = profile.counters[profile.counters["name"] == metric].drop(columns="name")
    joined = profile.kernels.merge(rows, on=["process", "kernel_id"]).sort_values("kernel_id")
    return list(zip(joined["name"], joined["value"], strict=True))


def messages(remarks):
    return " ".join(getattr(remark, "message", remark) for remark in remarks)


def test_each_value_meets_its_own_launch_whatever_the_threads_do(machine):
    profile = machine.record(
        """
        import threading
        def work(number):
            use(number % 2)
            for size in range(100):
                launch(f"thread{number}", ns=1000 * number + size + 1)
        use(0), use(1)
        threads = [threading.Thread(target=work, args=(number,)) for number in range(4)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        """,
        *("--metrics", f"{READ},active_cycles", "--device", "0"),
    )
    asked = profile.counters[profile.counters["name"] != "gpu__time_duration.sum"]
    joined = asked.merge(profile.kernels, on=["process", "kernel_id"], suffixes=("", "_kernel"))
    assert len(joined) == 2 * 200
    assert (joined["value"] - joined["grid_x"] == (joined["name"] != READ)).all()
    assert set(zip(joined["name"], joined["unit"], strict=True)) == {(READ, "byte"), ("sm__cycles_active.avg", "cycle")}
    assert set(profile.kernels["name"]) <= {f"thread{number}" for number in range(4)}
    assert not profile.losses
    assert "one at a time, starting with an empty L2 cache" in machine.done.stderr


def test_threads_that_launch_without_a_pause_take_turns(machine):
    profile = machine.record(
        """
        import threading
        together = threading.Barrier(3)
        def work(number):
            use(), together.wait(), launch(f"thread{number}", ns=2_000_000, count=100)
        threads = [threading.Thread(target=work, args=(number,)) for number in range(3)]
        [thread.start() for thread in threads], [thread.join() for thread in threads]
        """,
        *("--metrics", READ),
    )
    names = profile.kernels.sort_values("start_ns")["name"].tolist()
    assert len(names) == 300 and sum(one != other for one, other in itertools.pairwise(names)) > 200


def test_batches_keep_values_in_place_and_a_stray_kernel_voids_only_its_own(machine):
    profile = machine.record(
        """
        use()
        for size in range(1, 301):
            launch(ns=size)
        launch("left_out"), launch("launches_another"), launch("left_out")
        launch(ns=301), launch(ns=302)
        """,
        *("--metrics", READ, "--kernel", "kernel|another"),
    )
    assert measured(profile) == [("kernel", size) for size in range(1, 303)]
    assert [loss.count for loss in profile.losses] == [1]
    assert len(profile.kernels) == 305


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--kernel", r"^void ns::gemm<\d+>", "--launches", "1:3"], [2, 4]),
        (["--kernel", "(?i)COPY|_ZN2ns", "--launches", "4:"], [2, 2]),
        (["--first-launches", "1", "--warm-caches"], [1, 2, 3, 4]),
    ],
)
def test_filters_leave_other_launches_traced(machine, options, expected):
    program = """
        use()
        gemm = "_ZN2ns4gemmILi64EEEvv"
        for name, size in (gemm, 1), (gemm, 2), ("copy", 3), (gemm, 4), (gemm, 2), (gemm, 2):
            launch(name, ns=size)
    """
    profile = machine.record(program, "--metrics", READ, *options)
    assert [value for _, value in measured(profile)] == expected
    assert len(profile.kernels) == 6


def test_the_diagnosis_replays_each_first_launch_and_a_few_more_of_the_hot_ones(machine):
    program = """
        use()
        for step in range(40):
            launch("hot", ns=500_000), launch("hot", ns=1_000_000), launch("short", ns=900)
            launch("short", ns=800), launch("growing", ns=100_000 + step)
        launch("late", ns=20_000), launch("late", ns=20_000)
    """
    profile = machine.record(program, "--collect", "counters")
    launches = Counter(measured(profile, "gpu__time_duration.sum"))
    growing = [launches.pop(key) for key in list(launches) if key[0] == "growing"]
    assert launches == {("hot", 500_000): 2, ("hot", 1_000_000): 2, ("short", 900): 1, ("late", 20_000): 1}
    assert 1 < len(growing) <= 24
    assert len(profile.kernels) == 202 and profile.kernels["duration_ns"].notna().all() and not profile.losses
    assert f"Counters are from {6 + len(growing)} of 202 launches" in messages(profile.notes)


@pytest.mark.parametrize(
    ("options", "launches", "passes"),
    [(["--first-launches", "3"], 3, 1), (["--launches", "1:5"], 4, 1), (["--rerun"], 2, 2)],
)
def test_the_diagnosis_takes_the_launches_that_it_is_told_to(machine, options, launches, passes):
    profile = machine.record("use(); launch(ns=50_000, count=6)", "--collect", "counters", *options)
    assert (len(measured(profile)), profile.info.passes) == (launches, passes)


def test_a_graphs_kernels_lack_counters_only_if_none_like_them_ran_outside(machine):
    program = "use(); launch('graph_node', ns=1, block=(1, 1, 1)); driver.standin_graph_launch(3, False)"
    assert not machine.record(program, "--collect", "counters").losses


def test_a_graphs_upload_spoils_no_batch(machine):
    profile = machine.record("use(); launch(count=3); driver.cuGraphUpload(1, None); launch()", "--metrics", READ)
    assert len(measured(profile)) == 4 and not profile.losses


def test_what_cannot_be_measured_safely_runs_untouched_and_is_reported(machine):
    profile = machine.record(
        """
        use()
        launch("before", ns=1)
        launch("ncclDevKernel_AllReduce_Sum_f32_RING_LL", count=2)
        launch("launches_another")
        driver.cuStreamBeginCapture_v2(ctypes.c_void_p(9), 0)
        launch("beside_capture")
        driver.cuStreamEndCapture(ctypes.c_void_p(9), None)
        driver.standin_graph_launch(3, False)
        launch("after", ns=2)
        """,
        *("--metrics", f"{READ},{FLOPS}"),
    )
    assert measured(profile) == [("before", 1), ("after", 2)]
    assert len(profile.kernels) == 9
    said = messages(profile.losses)
    for words in ("2 collectives", "graph was being captured", "counted other kernels", "3 kernels that CUDA graphs"):
        assert words in said
    assert profile.kernels[::8].dropna(subset="start_ns")["duration_ns"].tolist() == [1, 2]
    assert "took 2 passes" in messages(profile.notes)


def test_a_rerun_takes_the_place_of_replay_and_gives_clean_times(machine):
    profile = machine.record("use(); launch(ns=7)", "--metrics", f"{READ},{FLOPS}", "--collect", "stalls", "--rerun")
    assert dict(profile.counters[["name", "pass_index"]].to_numpy()) == {READ: 1, FLOPS: 2}
    assert measured(profile) == measured(profile, FLOPS) == [("kernel", 7)]
    assert profile.info.passes == 4
    assert "replayed" not in messages(profile.notes) and "one at a time" not in messages(profile.notes)


def test_launches_outside_the_window_are_neither_measured_nor_counted(machine):
    program = """
        use()
        for size in range(1, 5):
            launch(ns=10)
            with gpuprof.range("step"):
                launch(ns=size)
    """
    profile = machine.record(program, "--metrics", READ, "--schedule", "skip=1,warmup=1,record=2", "--launches", ":1")
    assert measured(profile) == [("kernel", 3)]


def test_captures_inside_the_process_measure_only_their_own_launches(machine):
    machine.python(
        f"""
        use()
        for size in 5, 6:
            launch(ns=1)
            with gpuprof.profile(metrics=["{READ}"]) as capture:
                launch(ns=size)
            assert capture.result.counters["value"].tolist() == [size, size]
            assert capture.result.calls["name"].tolist() == ["cuLaunchKernel"]
        """
    )


def test_a_capture_that_starts_while_another_thread_launches_spoils_no_batch(machine):
    machine.python(
        f"""
        use()
        with launching_beside("other", ns=5), gpuprof.profile(metrics=["{READ}"], warm_caches=True) as capture:
            launch(ns=6)
        assert not [loss for loss in capture.result.losses if "counted other kernels" in loss.message]
        assert set(capture.result.counters["value"]) - {{5}} == {{6}}
        """,
        STANDIN_SLOW_LOAD_MS="100",
    )


def test_counters_are_never_switched_under_another_threads_fill(machine):
    machine.python(
        f"""
        use(), keep_filling()
        with gpuprof.profile(metrics=["{READ}"], kernel="chosen") as capture:
            time.sleep(0.2)  # for the fill that began before the capture
            launch("chosen"), launch("left_out"), launch("chosen"), time.sleep(0.4), launch("chosen")
        assert (capture.result.counters["name"] == "{READ}").sum() == 3
        """,
        STANDIN_SLOW_LAUNCH_MS="5",
    )


def test_a_measured_launch_lets_the_fill_through_that_an_earlier_kernel_waits_for(machine):
    machine.python(f"""
        import threading
        use()
        with gpuprof.profile(metrics=["{READ}"], kernel="chosen") as capture:
            launch("waiter"), threading.Timer(0.3, lambda: (use(), driver.cuMemsetD32_v2(0, 0, 1))).start()
            since = time.monotonic()
            launch("chosen")
            assert time.monotonic() - since < {LONGEST_WAIT_SECONDS}
        assert len(capture.result.counters)
    """)


def test_launches_that_wait_their_turn_at_the_stop_spoil_no_batch(machine):
    machine.python(
        f"""
        use()
        with contextlib.ExitStack() as others:
            for _ in range(4):
                others.enter_context(launching_beside("other", ns=200_000))
            for _ in range(40):
                with gpuprof.profile(metrics=["{READ}"]) as capture:
                    launch()
                assert len(capture.result.counters)
                assert not [loss for loss in capture.result.losses if "counted other kernels" in loss.message]
        """,
        STANDIN_SLOW_FLUSH_MS="20",
    )


def test_launches_during_the_start_are_stated_and_no_filter_counts_them(machine):
    machine.python(f"""
        use(), launch_during_next_start("early", count=2)
        with gpuprof.profile(metrics=["{READ}"], launches="0:1") as capture:
            launch(ns=6), launch(ns=7)
        assert capture.result.counters.query("name == '{READ}'")["value"].tolist() == [6]
        assert "2 kernels while recording was starting, too early for counters" in " ".join(capture.result.notes)
        with gpuprof.profile(metrics=["{READ}"]) as capture:
            launch()
        assert "too early" not in " ".join(capture.result.notes)
        launch_during_next_start("before the window")
        with gpuprof.profile(metrics=["{READ}"], delay=1000) as capture:
            pass
        assert "too early" not in " ".join(capture.result.notes)
    """)


def test_launches_during_the_stop_are_stated(machine):
    machine.python(
        f"""
        use()
        with launching_beside("other"):
            with gpuprof.profile(metrics=["{READ}"]) as capture:
                launch()
        profile = capture.result
        unmeasured = profile.kernels[~profile.kernels["kernel_id"].isin(profile.counters["kernel_id"])]
        late = (unmeasured["start_ns"] > profile.kernels.query("name == 'kernel'")["start_ns"].iloc[0]).sum()
        assert late and [loss.count for loss in profile.losses if "too late for counters" in loss.message] == [late]
        """,
        STANDIN_SLOW_DISABLE_MS="50",
    )


def test_an_exit_from_a_signal_handler_in_mid_launch_states_the_open_batch(machine):
    program = """
        import signal
        libc = ctypes.CDLL(None)
        use(), libc.signal(signal.SIGUSR1, libc.exit)
        os.environ["STANDIN_SLOW_FLUSH_MS"] = "200"  # so that the batch is not read in between
        launch(count=3), launch("interrupted")
    """
    profile = machine.record(program, "--metrics", READ, status=10)
    lost = sum(loss.count for loss in profile.losses if "ended before they could be read" in loss.message)
    assert lost and lost + len(measured(profile)) == len(profile.kernels) == 3


# Another thread starts a long kernel, and then waits for it inside a measured launch.
BUSY_FIRST_GPU = """
    def keep_first_gpu_busy(name, seconds):
        def work():
            use(), launch(name, seconds=seconds), is_busy.set()
            launch("first"), time.sleep(0.1), launch("first")
        is_busy = threading.Event()
        (thread := threading.Thread(target=work, daemon=True)).start()
        is_busy.wait(), time.sleep(0.2)
        return thread
"""
ONLY_FIRST = "-q", "--metrics", READ, "--kernel", "first"


@pytest.mark.parametrize(("long_kernel", "most_waits"), [("filtered out", 0), ("first, and in a batch", 1)])
def test_a_second_gpu_waits_only_for_an_open_batch_and_only_once(machine, long_kernel, most_waits):
    program = f"""
    keep_first_gpu_busy("{long_kernel}", 100), use(1)
    since = time.monotonic()
    launch("second", count=3)
    print(time.monotonic() - since, flush=True), os._exit(0)
    """
    machine.record(BUSY_FIRST_GPU + program, *ONLY_FIRST)
    assert float(machine.done.stdout) // LONGEST_WAIT_SECONDS <= most_waits


def test_kernels_that_a_second_gpu_loses_after_waiting_in_vain_have_that_cause(machine):
    program = """
    first = keep_first_gpu_busy("first, and in a batch", LONGEST_WAIT_SECONDS + 2)
    with launching_beside("second", device=1) as launches:
        first.join(), time.sleep(0.4)
    print(len(launches))
    """.replace("LONGEST_WAIT_SECONDS", str(LONGEST_WAIT_SECONDS))
    profile = machine.record(BUSY_FIRST_GPU + program, *ONLY_FIRST, STANDIN_SLOW_ENABLE_MS="30")
    (loss,) = profile.losses
    assert "while another's counters were read" in loss.message
    assert loss.count + (profile.kernels["name"] == "second").sum() == int(machine.done.stdout)


def test_a_gpu_opens_no_batch_if_a_second_came_while_it_waited(machine):
    program = """
    first = keep_first_gpu_busy("filtered out", 1)
    with launching_beside("second", device=1) as launches:
        first.join(), time.sleep(0.4)
    print(len(launches))
    """
    profile = machine.record(BUSY_FIRST_GPU + program, *ONLY_FIRST, STANDIN_SLOW_ENABLE_MS="30")
    assert (profile.kernels["name"] == "second").sum() == int(machine.done.stdout)
    assert [name for name, _ in measured(profile)] == ["first", "first"]
    assert not profile.losses


def test_a_second_gpu_loses_no_kernel_to_the_end_of_a_batch_on_the_first(machine):
    program = """
        use(), launch("first")
        with launching_beside("second", device=1) as launches:
            launch("first")
        print(len(launches))
    """
    profile = machine.record(program, "-q", "--metrics", READ, STANDIN_SLOW_ENABLE_MS="30")
    assert profile.kernels["name"].value_counts().to_dict() == {"first": 2, "second": int(machine.done.stdout)}
    assert len(measured(profile)) == len(profile.kernels)
    assert not profile.losses


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--metrics", "dram__bytes_raed.sum"], f"Did you mean {READ}"),
        (["--collect", "counters,stalls"], "Add --rerun"),
        (["--collect", "counters", "--kernel", "(?<=a)b"], "look-behind"),
        (["--collect", "counters", "--first-launches", "0"], "1 or more"),
        (["--ceilings", "roofline.csv"], "`datasheet` or `measured`"),
    ],
)
def test_a_bad_request_is_refused_before_the_program_starts(machine, options, words):
    done = machine.gpuprof("run", *options, "--", *machine.script("print('started')"))
    assert (done.returncode, done.stdout) == (2, "")
    assert words in done.stderr
