"""Resuming a backend's `watch` while the program runs, and spooling what it yields."""

import os
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from gpuprof.capture.runtime.streams import flush_periodically
from gpuprof.plugins import Backend, Instrument, Plan
from gpuprof.plugins.protocols import SupportsWatch
from gpuprof.store.spool.reader import BESIDE_FOLDER
from gpuprof.store.spool.writer import ProcessWriter, event_piece


def watchers(backends: Iterable[Backend]) -> list[Instrument]:
    """To run beside the program: one for each of these backends that can watch."""
    return [_Watcher(each.name, each) for each in backends if isinstance(each, SupportsWatch)]


class _Watcher(Instrument):
    def __init__(self, name: str, backend: SupportsWatch) -> None:
        self.name, self._backend = name, backend

    @contextmanager
    def beside(self, plan: Plan, pid: int) -> Iterator[None]:
        readings, writer = self._backend.watch(plan, pid), ProcessWriter(plan.spool, folder=BESIDE_FOLDER)
        owner, lock, closed, failures = os.getpid(), threading.Lock(), threading.Event(), []

        def read() -> None:
            with lock:
                try:
                    writer.add(event_piece(stream, list(events)) for stream, events in next(readings, {}).items())
                except Exception as error:
                    failures.append(error)

        read()
        flush_periodically(f"gpuprof-{self.name}", read, closed, on_ticks=False)  # NVML's readings need whole periods
        try:
            yield
        finally:
            if os.getpid() == owner:  # not in a forked child
                closed.set()
                read()
                with lock, closing(readings):
                    writer.conclude()
        if failures:
            raise failures[0]
