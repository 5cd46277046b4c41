"""The stretches of time that a delay, a duty cycle and signals leave open. Times count from the plan's origin."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from heapq import merge
from pathlib import Path

SIGNALS_FILE = "signalled"
"""In the pass's spool: a line `FROM UNTIL` for each window that a signal opened, written before it opens. A later
line with the same FROM replaces the earlier."""
NEVER = 2**62

Stretch = tuple[int, int]
"""From one instant up to another, which may be NEVER."""


@dataclass(frozen=True)
class Timer:
    """Every process works the stretches out for itself, so all agree with no word between them."""

    delay_ns: int = 0
    duration_ns: int | None = None
    every_ns: int | None = None
    signal: str | None = None
    """Such as `USR1`."""

    @property
    def first(self) -> Stretch | None:
        """The first stretch that opens by the clock alone."""
        if self.signal and not self.every_ns:
            return None
        return self.delay_ns, self.delay_ns + self.duration_ns if self.duration_ns else NEVER

    @property
    def starts_shut(self) -> bool:
        return self.first is None or self.delay_ns > 0

    @property
    def repeats(self) -> bool:
        return bool(self.every_ns or self.signal)

    def stretches(self, after_ns: int, signalled: list[Stretch]) -> Iterator[Stretch]:
        """Those that end after an instant, in the order of their starts. They may overlap, and may never run out."""
        return merge(self._by_clock(after_ns), (each for each in signalled if each[1] > after_ns))

    def _by_clock(self, after_ns: int) -> Iterator[Stretch]:
        if (first := self.first) and self.every_ns:
            shift = max((after_ns - first[1]) // self.every_ns + 1, 0) * self.every_ns
            while True:
                yield first[0] + shift, first[1] + shift
                shift += self.every_ns
        elif first and first[1] > after_ns:
            yield first


def signalled(spool: Path) -> list[Stretch]:
    """The windows that signals have opened so far."""
    found = {}
    with suppress(OSError, ValueError):
        for line in (spool / SIGNALS_FILE).read_bytes().split(b"\n")[:-1]:
            since, until = map(int, line.split())
            found[since] = until
    return sorted(each for each in found.items() if each[0] < each[1])
