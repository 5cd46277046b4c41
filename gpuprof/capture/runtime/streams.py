"""The streams that the host's side writes to the spool, and their formats."""

import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from struct import Struct

from gpuprof.store.threads import start_quiet_thread

BEGINS, ENDS, TURNS, LABELS, LOG = "host.begins", "host.ends", "host.turns", "host.labels", "host.log"
FIELDS = {
    BEGINS: ("id", "parent", "label", "thread", "time"),
    ENDS: ("id", "time"),
    TURNS: ("id", "thread", "time"),
}
MARK = -1
"""In place of the id of a row in BEGINS."""
UNLINKED = -2
"""In place of the parent of a range that is outside any task."""
# The machine's own size type packs twice as fast as `q`.
_INT64 = "n" if sys.maxsize > 2**32 else "q"
pack_begin, pack_end, pack_turn = (Struct(_INT64 * len(fields)).pack for fields in FIELDS.values())
SWITCH, NOTE, THREAD, STEP, OTHER_RANGE = "switch", "note", "thread", "step", "other_range"
"""The events in LOG."""
MARKED = "marked"
"""Also there: the program turned out to mark its steps, so the window that optimizers opened is void."""
LATE = "late"
"""Also there: a time that should have been recorded, and was not."""
MAX_LABELS_KEPT = 65536

REGIONS, FAILURES, ALLOCATIONS = "host.regions", "host.faults", "host.allocations"
ALLOCATE, FREE, RESERVE, RELEASE = range(4)
"""What an allocator did, in ALLOCATIONS and in PyTorch's streams."""
BEFORE = -(2**63)
"""The time of an allocation or reservation that was already there when the capture began."""

_FLUSH_SECONDS = 0.25


def flush_periodically(
    thread_name: str,
    flush: Callable[[], object],
    closed: threading.Event,
    seconds: float = _FLUSH_SECONDS,
    *,
    on_ticks: bool = True,
) -> None:
    """Call `flush` off the program's own threads, until `closed` is set.

    A thread of the program that waits for the GIL meanwhile goes to sleep and then runs slowly, which can cost it 3 ms
    however little is flushed. So calls share their ticks of the clock, which may leave only half of `seconds` between
    two. Without `on_ticks`, all of it is left.
    """

    def loop() -> None:
        while not closed.wait(_until_tick(seconds) if on_ticks else seconds):
            flush()

    with suppress(RuntimeError):  # the interpreter is shutting down, and will flush
        start_quiet_thread(thread_name, loop)


def _until_tick(period: float) -> float:
    """The wait for the clock's next multiple of `period` that is at least half of one away."""
    earliest = time.monotonic() + period / 2
    return period / 2 + -earliest % period
