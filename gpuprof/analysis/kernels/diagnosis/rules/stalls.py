"""What a kernel's waves mostly wait for."""

from collections.abc import Iterator

from gpuprof.analysis.kernels.diagnosis.model import Kernel, Rank, Verdict
from gpuprof.analysis.kernels.diagnosis.remedies import if_own
from gpuprof.analysis.kernels.diagnosis.units import DRAM, MATRIX, SHARED
from gpuprof.analysis.wording import percent

_DOMINANT = 0.35
_MOSTLY_READY = 0.5
_MIN_SAMPLES = 10
_BARRIER_STEP = "Share the work between barriers evenly among a block's waves, synchronize less, or use smaller blocks."
_MEMORY_LATENCY_STEP = "Keep more loads in flight: wider loads, unrolled loops, or more resident waves."
_SHARED_STEP = "Keep more in registers, and give each wave independent accesses."
_MEMORY_QUESTION = "`--collect counters` tells whether bandwidth, waste or latency is the limit."
_SHARED_QUESTION = "`--collect counters` tells whether bank conflicts or special functions are behind that."
_COMPUTE_QUESTION = "`--collect counters` tells how much of that work is useful."
_MATRIX_QUESTION = "Matrix kernels keep waves waiting by design: `--collect counters` shows if the matrix units idle."
_OTHER_WAITS = {
    "dependency": ("wait for earlier results", "Interleave independent chains of arithmetic, or add resident waves."),
    "instruction_fetch": ("wait for instructions", "Unroll and inline less, and branch less in the hot loop."),
    "sleep": ("sleep", "It sleeps at its own request: shorten the back-off, or remove what it waits for."),
}


def verdicts(kernel: Kernel) -> Iterator[Verdict]:
    is_sampled = kernel["samples"] > 0 and not kernel.has("active_lanes")
    if is_sampled and kernel["samples"] < _MIN_SAMPLES:
        return

    def waiting(title: str, words: str, share: float, wanted: str, rank: Rank, more: str = "") -> Iterator[Verdict]:
        wanted = _MATRIX_QUESTION if kernel.is_matrix and not kernel.has(MATRIX) else wanted
        is_fault = wanted not in (_MEMORY_QUESTION, _SHARED_QUESTION, _COMPUTE_QUESTION, _MATRIX_QUESTION)
        step = if_own(kernel, wanted) if is_fault else wanted
        if share >= _DOMINANT:
            evidence = f"waves {words} {percent(share, 1)} of the time{more}"
            yield Verdict(
                title, evidence, step, rank, share, blamed=("samples",), is_fault=is_fault, is_sampled=is_sampled
            )

    barriers, shared = kernel["stall_barrier"], kernel["stall_shared_memory"]
    memory = kernel.total("stall_memory", "stall_memory_throttle")
    yield from waiting("barriers", "wait at barriers or fences", barriers, _BARRIER_STEP, Rank.CONTENTION)
    if kernel.has(SHARED):
        yield from waiting("latency", "wait for shared memory or special functions", shared, _SHARED_STEP, Rank.LATENCY)
    else:
        yield from waiting("shared memory", "wait for it", shared, _SHARED_QUESTION, Rank.CONTENTION)
    if kernel.has(DRAM):
        rate = f", with DRAM at {percent(kernel[DRAM], 1)} of its peak"
        yield from waiting("latency", "wait for memory", memory, _MEMORY_LATENCY_STEP, Rank.LATENCY, rate)
    else:
        yield from waiting("memory", "wait for memory", memory, _MEMORY_QUESTION, Rank.LATENCY)
    for reason, (words, step) in _OTHER_WAITS.items():
        yield from waiting("latency", words, kernel[f"stall_{reason}"], step, Rank.LATENCY)
    ready = kernel.total("stall_issued", "stall_not_selected", "stall_pipe_busy")
    if ready >= _MOSTLY_READY and not kernel.has("active_lanes"):
        yield from waiting("compute", "issue, or queue for a busy unit,", ready, _COMPUTE_QUESTION, Rank.CONTENTION)
