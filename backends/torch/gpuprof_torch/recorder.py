"""One process's recording, as a series of traces. One thread of its own begins and ends them all.

The stream `LOG` has these events, whose times are the system clock's:

    begun   time                                   a trace began
    piece   file, until, devices, threads          it was written. `file` is null if it was empty, and `threads`
                                                   are the Python threads that were not held
    gap     since, until, cause                    nothing was traced, though it was wanted
    loss    kind, message
"""

import os
import signal
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from queue import Empty, SimpleQueue
from types import ModuleType

from gpuprof.plugins import Error, Plan, SpoolLimits, SpoolWriter
from gpuprof.plugins.windows import NEVER, Windows, signalled
from gpuprof_torch import allocator
from gpuprof_torch.holding import main_thread_held
from gpuprof_torch.kineto import Kineto
from gpuprof_torch.pace import Pace

LOG = "kineto"
GAVE_UP = "cut_short"
"""The kind of loss after which nothing more is recorded."""
WRITING, OWN_PROFILER, LATE = "writing", "own profiler", "late"

_TICK_SECONDS = 0.05
# Tracing comes on this long before a timed window, and stays on this long after any, in case the next is near.
_LEAD_NS = _LINGER_NS = 500_000_000
_PATIENCE_SECONDS = 5
_EMPTY_BYTES = 256 << 10


class Recorder:
    """Begins once the program has started its GPU. A failure after that is a loss, and the program goes on."""

    def __init__(self, torch: ModuleType, plan: Plan, is_tracing: bool | None) -> None:
        self._torch, self._plan, self._pid = torch, plan, os.getpid()
        self._kineto, self._windows = Kineto(torch), Windows.of(plan.options)
        self._is_switched_on = not self._windows.starts_shut if is_tracing is None else is_tracing
        self._tasks: SimpleQueue[tuple[Callable[[], object], threading.Event]] = SimpleQueue()
        self.has_begun = self._is_open = self._is_over = self._has_left = False
        self._aside_since: int | None = None
        self._history: allocator.History | None = None
        self._events: list[dict[str, object]] = []
        self._blocks: list[object] = []
        self._pieces = self._written_bytes = self._wanted_ns = 0
        self._pace = Pace(plan)
        if self._kineto.is_taken():
            raise Error("the program's own torch.profiler is running, and PyTorch serves only one at a time.")
        self._undo = ExitStack()
        self._kineto.watch_graph_captures(self._undo)
        self._kineto.watch_own_profiler(self._step_aside, self._come_back, self._undo)
        self._kineto.when_ready(self._begin)

    def set_tracing(self, on: bool) -> None:
        """Switching off is left to the thread, so that a window which opens at every step costs no restarts."""
        self._is_switched_on = on
        if on and not self._is_open:
            self._ask(self._open_if_wanted)

    def flush(self) -> bool:
        """False while a graph is being captured."""
        return self._write_now(self._cut)

    def stop(self) -> None:
        """Write the last piece, and leave PyTorch as it was."""
        if self._pid != os.getpid():
            return
        if not self._write_now(self._finish):
            self._ask(lambda: self._finish(time.time_ns()))
        self._is_over = True
        self._undo.close()

    # On the program's threads.

    @property
    def _is_going(self) -> bool:
        return self.has_begun and not self._is_over and self._pid == os.getpid()

    def _begin(self) -> None:
        """PyTorch would raise whatever goes wrong here in the program."""
        if self._is_over or self._pid != os.getpid():
            return
        self._writer = SpoolWriter(self._plan.spool)
        self._folder = self._writer.folder
        try:
            if not self._kineto.is_this_thread_capturing():
                self._kineto.synchronize()
            # It starts with the signals that this thread blocks, and must take none of the program's.
            before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
            try:
                threading.Thread(target=self._serve, name="gpuprof-kineto", daemon=True).start()
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, before)
            if self._aside_since is None:
                self._kineto.prepare()
        except Exception as error:
            self._give_up(error)
            self._spool()
        else:
            self.has_begun = True
            self._ask(self._open_first)

    def _ask(self, task: Callable[[], object]) -> None:
        if self._is_going:
            self._tasks.put((task, done := threading.Event()))
            while not done.wait(_TICK_SECONDS) and not self._has_left:
                pass

    def _write_now(self, write: Callable[[int], object]) -> bool:
        if not self._is_going:
            return True
        self._ask(lambda: None)  # it may be writing already
        since = time.time_ns()
        # A GPU that has failed is for the program to find.
        with self._kineto.between_graph_captures() as is_free, suppress(RuntimeError):
            is_safe = is_free
            if is_safe := is_safe and not self._kineto.is_this_thread_capturing():
                self._kineto.synchronize()
        if is_safe:
            self._ask(lambda: write(since))
        return is_safe

    def _step_aside(self) -> None:
        def close(since: int) -> None:
            self._aside_since = self._aside_since or since
            self._close(since)

        if not self._write_now(close):
            self._ask(lambda: close(time.time_ns()))
        self._aside_since = self._aside_since or time.time_ns()

    def _come_back(self) -> None:
        def reopen() -> None:
            if since := self._aside_since:
                self._aside_since = None
                self._open_if_wanted()
                self._log_gap(since, OWN_PROFILER)

        self._ask(reopen)
        self._aside_since = None

    # On the recorder's own thread.

    def _serve(self) -> None:
        while not self._is_over:
            done = None
            try:
                task, done = self._tasks.get(timeout=_TICK_SECONDS if self._wanted_ns else 1)
            except Empty:
                task = self._tick if self._wanted_ns else lambda: None
            try:
                task()
            except Exception as error:
                self._give_up(error)
            self._spool()
            if done:
                done.set()
        self._has_left = True

    def _open_first(self) -> None:
        """Wanted or not, since it has been prepared."""
        self._wanted_ns = time.time_ns()
        if self._aside_since is None:
            self._open(is_prepared=True)
        if self._kineto.gpus is None:
            self._log_loss("not_collected", "No GPU work was recorded: this PyTorch is built for CPUs alone.")
        elif "memory" in self._plan.collect:
            try:
                is_in_use = getattr(self._torch._C, "_cuda_isHistoryEnabled", bool)()
                self._history = allocator.History(self._kineto.gpus, is_in_use, time.time_ns() // 1000)
            except Exception as error:
                self._log_loss("not_collected", f"PyTorch's GPU tensors are missing: {str(error).rstrip('.')}.")

    def _tick(self) -> None:
        now, since = time.time_ns(), self._wanted_since()
        if since is not None:
            self._wanted_ns = now
        if since is not None and not self._is_open and self._aside_since is None:
            self._open()
            if self._plan.origin_ns < since < time.time_ns():
                self._log_gap(since, LATE)
        elif self._pace.is_due() and (self._is_open or self._history):
            self._cut_between_launches()
        elif self._is_open and now - self._wanted_ns > _LINGER_NS:
            self._wanted_ns = now  # should this attempt fail
            self._cut_between_launches()

    def _wanted_since(self) -> int | None:
        """When the timer's stretch opens, or opened. None while nothing is to be traced."""
        timer, origin = self._windows.timer, self._plan.origin_ns
        now = time.time_ns() - origin
        since, _ = next(timer.stretches(now, signalled(self._plan.spool) if timer.signal else []), (NEVER, NEVER))
        return origin + since if self._is_switched_on and since - _LEAD_NS <= now else None

    def _cut_between_launches(self) -> None:
        """Held there, the main thread may owe the GPU something, as a peer's receive: so no wait is for ever."""
        with main_thread_held() as arrival:
            deadline = time.monotonic() + _PATIENCE_SECONDS
            while arrival.empty() and time.monotonic() < deadline:
                if not self._tasks.empty():
                    return
                with suppress(Empty):
                    arrival.put(arrival.get(timeout=_TICK_SECONDS))
            since = time.time_ns()
            with self._kineto.between_graph_captures() as is_safe:
                if is_safe and self._has_drained():
                    self._cut(since)
                elif is_safe:
                    self._log_gap(since, WRITING)
        self._pace.restart()

    def _has_drained(self) -> bool:
        if not (devices := self._kineto.used_devices()):
            return True

        def wait() -> None:
            with suppress(RuntimeError):
                self._kineto.gpus.set_device(devices[0])
                self._kineto.synchronize()

        waiter = threading.Thread(target=wait, name="gpuprof-wait", daemon=True)
        try:
            waiter.start()
        except RuntimeError:  # Python is exiting
            return False
        waiter.join(_PATIENCE_SECONDS)
        return not waiter.is_alive()

    def _cut(self, since: int) -> None:
        was_open = self._is_open
        self._close(since)
        self._open_if_wanted()
        if was_open and self._is_open:
            self._log_gap(since, WRITING)

    def _finish(self, since: int) -> None:
        self._close(since, is_last=True)
        if self._aside_since:
            self._log_gap(self._aside_since, OWN_PROFILER)
        if self._history:
            self._history.stop()
            if self._history.is_incomplete:
                self._log_loss("dropped", "Some of PyTorch's GPU tensors are missing. Lower --piece-seconds.")
        self._is_over = True

    def _open_if_wanted(self) -> None:
        if not self._is_open and self._aside_since is None and self._wanted_since() is not None:
            self._open()

    def _open(self, is_prepared: bool = False) -> None:
        if self._written_bytes > SpoolLimits.of(self._plan.options).most_bytes:
            raise Error("the spool reached its limit; raise --spool-limit-mib")
        if not is_prepared:
            self._kineto.prepare()
        self._kineto.begin()
        self._is_open, self._wanted_ns = True, time.time_ns()
        self._events.append({"event": "begun", "time": self._wanted_ns})
        self._pace.restart()

    def _close(self, until: int, is_last: bool = False) -> None:
        if self._is_open:
            self._is_open, self._pieces = False, self._pieces + 1
            path, devices = self._folder / f"kineto-{self._pieces}.json", self._kineto.used_devices()
            if devices:  # on ROCm, Kineto waits for this thread's GPU
                with suppress(RuntimeError):
                    self._kineto.gpus.set_device(devices[0])
            threads = threading.enumerate()  # one may end while the piece is written
            self._kineto.end(path, is_last)
            size = path.stat().st_size
            if is_empty := size < _EMPTY_BYTES and b'"correlation"' not in path.read_bytes():
                path.unlink()
            self._written_bytes += 0 if is_empty else size
            free = [each.native_id for each in {*threads, *threading.enumerate()} - {threading.main_thread()}]
            piece = {"file": None if is_empty else path.name, "until": until, "devices": devices, "threads": free}
            self._events.append({"event": "piece", **piece})
            self._pace.written(size)
        if self._history:
            self._blocks += self._history.take()

    def _give_up(self, error: Exception) -> None:
        cause = str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
        self._log_loss(GAVE_UP, f"Recording through torch.profiler stopped early: {cause.rstrip('.')}.")
        self._is_over = True
        if self._is_open:
            with suppress(Exception):
                self._torch.autograd._disable_profiler()

    def _log_gap(self, since: int, cause: str) -> None:
        self._events.append({"event": "gap", "since": since, "until": time.time_ns(), "cause": cause})

    def _log_loss(self, kind: str, message: str) -> None:
        self._events.append({"event": "loss", "kind": kind, "message": message})

    def _spool(self) -> None:
        """Never while the main thread is held, which may be inside the writer."""
        for stream, events in ((allocator.STREAM, self._blocks), (LOG, self._events)):
            if events:
                self._writer.append(stream, events)
                events.clear()
