"""When the threads that flush take the GIL from the program."""

import itertools
import threading
import time
from types import SimpleNamespace

import pytest

from gpuprof.capture.runtime import streams
from gpuprof.capture.runtime.watching import watchers


def flush_times(monkeypatch, began, flush_seconds):
    """Of the first three, on a clock that only waiting and flushing move."""
    now, times, done = [began], [], threading.Event()

    def wait(seconds):
        now[0] += seconds
        if len(times) == 3:
            done.set()
        return len(times) == 3

    def flush():
        times.append(now[0])
        now[0] += flush_seconds

    monkeypatch.setattr(streams, "time", SimpleNamespace(monotonic=lambda: now[0]))
    streams.flush_periodically("test", flush, SimpleNamespace(wait=wait))
    assert done.wait(30)
    return times


@pytest.mark.parametrize("began", [99.9, 100, 100.11])
@pytest.mark.parametrize("flush_seconds", [0, 0.003, 0.1])
def test_flushes_share_their_ticks_whenever_they_began(monkeypatch, began, flush_seconds):
    assert flush_times(monkeypatch, began, flush_seconds) == pytest.approx([100.25, 100.5, 100.75])


def test_a_slow_flush_is_followed_by_a_rest(monkeypatch):
    assert flush_times(monkeypatch, 100, 0.24) == pytest.approx([100.25, 100.75, 101.25])


def test_a_watching_backend_gets_whole_periods(monkeypatch, tmp_path):
    """NVML gives no reading of its SMs for a shorter one."""
    times, done = [], threading.Event()

    class Watching:
        name = "watching"

        def watch(self, plan, pid):
            for turn in itertools.count():
                times.append(time.monotonic())
                if turn == 2:
                    done.set()
                yield {}

    monkeypatch.setattr(streams, "time", SimpleNamespace(monotonic=lambda: 100.12))  # the next tick is 0.13 s away
    (watcher,) = watchers([Watching()])
    with watcher.beside(SimpleNamespace(spool=tmp_path), 1):
        assert done.wait(30)
    assert min(times[1] - times[0], times[2] - times[1]) >= 0.24
