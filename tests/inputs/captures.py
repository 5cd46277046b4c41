"""Captures on the stand-ins that use every stream of every backend, with their spools kept."""

import os
import subprocess
import sys

# Copies the profile at the last moment at which gpuprof could be killed and leave its spool behind.
_KEEPING_THE_SPOOL = """
import shutil, sys, gpuprof, gpuprof.cli, gpuprof.plugins

class Keeper:
    @gpuprof.plugins.hookimpl
    def gpuprof_after_capture(self):
        shutil.copytree("out.gpuprof", "left.gpuprof", dirs_exist_ok=True)

gpuprof.register(Keeper())
sys.exit(gpuprof.cli.main(["run", "-o", "out.gpuprof", *sys.argv[1:]]))
"""
_TIMELINE = """
    import asyncio, ctypes, pathlib
    from pretend_samples import load, sampled_launch
    from ctypes import c_uint64
    use()
    with gpuprof.range("capture"):
        driver.standin_capture_node(1, 0), driver.standin_capture_node(1, 1), driver.standin_copy_graph(1, 5, 2)
    pool = gpuprof.allocator("pool")
    for step in range(2):
        with gpuprof.range("step"):
            driver.standin_memory(False, 3, c_uint64(0x1000), c_uint64(256), c_uint64(0))
            pool.reserve(0x1000, 256), pool.allocate(0x1000, 64), driver.cuMemsetD32_v2(0, 0, 4)
            with gpuprof.region("fused", input_bytes=2000, flops=1e6, dtype="bf16"):
                launch("_Z4axpyPf", ns=2000)
            driver.standin_graph_launch(2, False)
            driver.standin_memory(True, 3, c_uint64(0x1000), c_uint64(256), c_uint64(0))
            pool.free(0x1000), pool.release(0x1000), gpuprof.mark("done")
    async def task():
        with gpuprof.range("request"):
            await asyncio.sleep(0)
    async def both():
        await asyncio.gather(task(), task())
    asyncio.run(both())
    if pathlib.Path("scale.cubin").exists():
        load("scale.cubin")
    sampled_launch("scale", [(0x10, "wait", 3), (0x40, "long_scoreboard", 9)])
    synchronize()
    gpuprof.pause(), launch("hidden"), gpuprof.resume()
"""
_COUNTED = "use(); launch('gemm', count=2); synchronize()"
_RAW = """
    from pretend_ring import *
    use()
    loop = [(0x130, "wait")] * 5 + [(0x150, "long_scoreboard")] * 9 + [(0x200, "selected")]
    launch_on(Ring(), "scale", 0x7F0000001000, {1: loop, 2: loop})
"""
ON_NVIDIA = {
    "cupti": (_TIMELINE, "--backend cupti --collect trace,calls,memory,stalls,telemetry"),
    "cupti-counters": (_COUNTED, "--backend cupti --metrics default"),
    "pma_raw": (_RAW, "--backend pma_raw --sampling-mode serialized --keep-streams"),
}
ON_AMD = {
    "rocprof": "--backend rocprof --collect trace,calls,memory",
    "rocprof-counters": "--backend rocprof --metrics SQ_WAVES --rerun",
}


def on_nvidia(machine, name, *arguments):
    program, options = ON_NVIDIA[name]
    return _run(machine.folder, options, [*machine.script(program), *arguments], machine.environment())


def on_amd(machine, name, *arguments):
    program = [sys.executable, "-m", "gpuprof_rocprof.workload", *arguments]
    return _run(machine.root.parent, ON_AMD[name], program, os.environ)


def _run(folder, options, program, environment):
    """The finished profile, and the one with its spool left over."""
    command = [sys.executable, "-c", _KEEPING_THE_SPOOL, *options.split(), "--", *program]
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return folder / "out.gpuprof", folder / "left.gpuprof"
