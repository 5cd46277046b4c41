"""Kernels that other threads launched while a capture was starting: tracing was on, and measuring not yet."""

from collections.abc import Iterator

import pyarrow.compute as pc

from gpuprof.plugins import Note
from gpuprof_cupti.trace import Trace


def early_notes(trace: Trace, collection: str) -> Iterator[Note]:
    if not (trace.kernels and trace.log["measuring"]):
        return
    since_ns = trace.log["measuring"][0]["time"] - trace.spool.origin_ns
    kernels, calls = trace.kernels, trace.calls
    is_early = pc.less(kernels["start_ns"], since_ns)
    if calls:
        early_calls = calls["correlation_id"].filter(pc.less(calls["start_ns"], since_ns))
        is_early = pc.or_kleene(is_early, pc.is_in(kernels["correlation_id"], early_calls, skip_nulls=True))
    if count := pc.sum(is_early).as_py():
        yield Note(
            f"Other threads launched {count:,} kernels while recording was starting, too early for {collection}.",
            trace.process.process,
        )
