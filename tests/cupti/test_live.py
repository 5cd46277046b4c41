"""Reading a profile while it is being recorded, and while its capture saves it."""

import subprocess
import sys

import gpuprof

PROGRAM = """
    use()
    steps = 0
    while not os.path.exists("enough"):
        for name in "ab":
            with gpuprof.range(name):
                launch(name, count=5)
        steps += 1
        if steps == 1:
            print("begun", flush=True)
        time.sleep(0.002)
    print(steps)
"""


def test_every_command_reads_a_growing_profile(machine, cli):
    command = [sys.executable, "-m", "gpuprof", "run", "-q", "-o", machine.output, "--", *machine.script(PROGRAM)]
    options = {"env": machine.environment(), "cwd": machine.folder, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, **options) as run:
        try:
            run.stdout.readline()
            first = gpuprof.load(machine.output)
            assert "it is still running, and this is what" in cli("summary", machine.output).out
            copy = machine.folder / "copy.gpuprof"
            assert cli("export", machine.output, "--to", "gpuprof", "-o", copy).status == 0
            assert cli("compare", copy, machine.output).status == 0
            assert cli("report", machine.output, "-o", machine.folder / "report.html").status == 0
        finally:
            (machine.folder / "enough").touch()
        seen = [first, gpuprof.load(copy)]
        while run.poll() is None:  # through the program's end, the saving, and the deleting of the spool
            seen.append(gpuprof.load(machine.output))
        steps = int(run.stdout.read())
    seen.append(gpuprof.load(machine.output))
    counts = [len(profile.kernels) for profile in seen]
    assert 10 <= counts[0] < counts[-1] == 10 * steps
    assert counts == sorted(counts)
    assert seen[-1].losses == []
    for profile in seen:
        assert all("it is still running, and" in loss.message for loss in profile.losses)
        names = profile.ranges.set_index("range_id")["name"]
        assert list(names[profile.kernels["range_id"]]) == list(profile.kernels["name"])


def test_half_a_record_is_damage_only_once_its_writer_has_ended(tmp_path):
    with gpuprof.profile("host", output=tmp_path / "out") as capture:
        gpuprof.mark("whole")
        capture.drain()
        (segment,) = tmp_path.glob("out/spool/*/*/*/host.begins.*")
        with segment.open("ab") as file:
            file.write(bytes(7))
        live = gpuprof.load(tmp_path / "out")
    assert list(live.marks["name"]) == ["whole"]
    assert ["still running" in loss.message for loss in live.losses] == [True]
    assert [loss.message for loss in capture.result.losses] == ["1 records were only partly written."]
