"""Resources that run near their peak, and what follows when none does."""

from collections.abc import Iterator

from gpuprof.analysis.kernels.diagnosis.model import Kernel, Rank, Verdict
from gpuprof.analysis.kernels.diagnosis.remedies import if_own
from gpuprof.analysis.kernels.diagnosis.units import (
    DRAM,
    FLOPS,
    FP64,
    INTEGER,
    ISSUE,
    L1,
    L2,
    MATRIX,
    NEAR_PEAK,
    PIPE,
    SHARED,
    SPECIAL,
    VECTOR,
    WAY_TO_DRAM,
    busiest,
)
from gpuprof.analysis.operators.roofline import LATENCY_NS, MIN_FLOOR_NS
from gpuprof.analysis.wording import percent

# The L2 counters that fit in one pass reach only 59% on an H100 that does nothing but read the cache.
_L2_NEAR_PEAK = 0.5
# Attention has its softmax to do between the products, so its best kernels stay far below a product's share.
_MATRIX_NEAR_PEAK = 0.4
# Of a peak, and of the best rate that is known to be reached.
_AT_CEILING, _AT_ACHIEVABLE = 0.75, 0.85

_DONE_STEP = "Nothing to fix: it is at the chip's ceiling."
_UNCHECKED_STEP = "How much of that work is useful is not in this recording. `--collect counters` tells."
_L2_STEP = "Reuse data on chip: larger tiles, in registers or shared memory."
_L1_STEP = "Make fewer and wider accesses, and keep reused values in registers."
_LATENCY_STEP = "Give each wave more independent work, or launch more waves."
_COMPUTE_SIGNS = {
    MATRIX: "matrix units busy {} of the time",
    FLOPS: "FLOPs at {} of peak",
    VECTOR: "vector units busy {} of the time",
    INTEGER: "the integer unit is busy {} of the time",
    FP64: "the FP64 unit is busy {} of the time",
    SPECIAL: "the unit for special functions is busy {} of the time",
    ISSUE: "instructions issue at {} of peak",
    PIPE: "one arithmetic unit is busy {} of the time",
}


def verdicts(kernel: Kernel) -> Iterator[Verdict]:
    memory = kernel[DRAM]
    # The matrix units share a pipe with others, and the caches feed them, so they are the better name for all that.
    is_matrix_bound = kernel[MATRIX] >= _MATRIX_NEAR_PEAK
    signs = [MATRIX] if is_matrix_bound else [unit for unit in _COMPUTE_SIGNS if kernel.has(unit)]
    unit = max(signs, key=kernel.__getitem__, default=MATRIX)
    compute = kernel[unit]
    if memory >= NEAR_PEAK:
        rate = f"{kernel['dram_bytes_per_second'] / 1e9:,.0f} GB/s, " if kernel.has("dram_bytes_per_second") else ""
        is_checked = kernel.has("load_efficiency") or (kernel.code and kernel.code.sectors("load")[0] >= 0)
        evidence = f"{rate}{percent(memory, 1)} of the DRAM peak"
        yield _done("memory bandwidth", evidence, memory, is_checked or kernel.is_library)
    # DRAM's traffic passes through both caches.
    elif not is_matrix_bound or (compute < NEAR_PEAK and not kernel.is_library):
        yield from _on_chip(kernel, compute)
    if compute >= NEAR_PEAK or is_matrix_bound:
        is_checked = kernel.has("active_lanes") and (kernel.has(FP64) or kernel.has("fp64_operations"))
        is_checked = is_checked or is_matrix_bound or kernel.is_library
        yield _done("compute", _COMPUTE_SIGNS[unit].format(percent(compute, 1)), compute, is_checked)
    # Idle matrix units, or no FLOPs of the types that were counted, say nothing of other arithmetic.
    if memory < NEAR_PEAK and (any(map(kernel.has, (ISSUE, VECTOR, PIPE))) or kernel[FLOPS] > 0):
        evidence = f"nothing measured is near its peak: DRAM {percent(memory, 1)}, compute {percent(compute, 1)}"
        yield Verdict("latency", evidence, if_own(kernel, _LATENCY_STEP), Rank.LATENCY, blamed=("samples",))
    if not busiest(kernel) > 0 and kernel["mean_ns"] >= LATENCY_NS:
        yield from _by_shapes(kernel)


def _done(title: str, evidence: str, share: float, is_checked: bool = True) -> Verdict:
    """`is_checked`: whether waste on that unit would have shown."""
    step = _DONE_STEP if share >= _AT_CEILING else "Nothing to fix: no waste shows."
    return Verdict(title, evidence, step if is_checked else _UNCHECKED_STEP, Rank.AT_PEAK, share, is_fault=False)


def _on_chip(kernel: Kernel, compute: float) -> Iterator[Verdict]:
    l2, l1, shared = kernel[L2], kernel[L1], kernel[SHARED]
    found = []
    if l2 >= _L2_NEAR_PEAK and not kernel[DRAM] >= WAY_TO_DRAM * l2:
        found.append(("L2 bandwidth", f"the L2 cache is at {percent(l2, 1)} of its peak", _L2_STEP, l2))
    if shared >= NEAR_PEAK:
        found.append(("shared memory", f"busy {percent(shared, 1)} of the time", _L1_STEP, shared))
    elif l1 >= NEAR_PEAK:
        found.append(("L1 bandwidth", f"the L1 cache is at {percent(l1, 1)} of its peak", _L1_STEP, l1))
    for title, evidence, step, share in found:
        yield Verdict(title, evidence, if_own(kernel, step), Rank.AT_PEAK, share)


def _by_shapes(kernel: Kernel) -> Iterator[Verdict]:
    """With no counters, what the operators' table says of the work that it belongs to."""
    share, bound = kernel["estimated_share"], kernel["estimated_bound"]
    if not share > 0:
        return
    evidence = f"by its operator's shapes, {percent(share, 1)} of the {bound} peak"
    if share * kernel["mean_ns"] < MIN_FLOOR_NS:
        yield Verdict("latency", evidence, "It has too little work for the GPU: batch its calls.", Rank.UNEXPLAINED)
    elif share >= (_MATRIX_NEAR_PEAK if bound == "compute" and kernel.is_matrix else NEAR_PEAK):
        step = _DONE_STEP if kernel["estimated_ceiling_share"] >= _AT_ACHIEVABLE else "Nothing to fix, by its shapes."
        title = "compute" if bound == "compute" else "memory bandwidth"
        yield Verdict(title, evidence, step, Rank.AT_PEAK, is_fault=False)
    else:
        step = if_own(kernel, "`--collect counters` finds where the rest goes.")
        yield Verdict(f"below the {bound} peak", evidence, step, Rank.UNEXPLAINED, is_fault=False)
