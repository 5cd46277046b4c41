"""Kernels that other threads launched while a capture was starting: tracing was on, and measuring not yet."""

from collections.abc import Iterator

import pyarrow.compute as pc

from gpuprof.plugins import Note
from gpuprof_cupti.trace import Trace


def early_notes(trace: Trace, collection: str) -> Iterator[Note]:
    if not (trace.kernels and trace.log["measuring"]):
        return
    since_ns = trace.log["measuring"][0]["time"] - trace.spool.origin_ns
    if count := pc.sum(pc.less(trace.launch_times(), since_ns)).as_py():
        yield Note(
            f"Other threads launched {count:,} kernels while the capture was starting, too early for {collection}.",
            trace.process.process,
        )
