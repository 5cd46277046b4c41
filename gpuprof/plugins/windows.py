"""When and what a capture records, as the options of every capture say it."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, field

from gpuprof.errors import Error
from gpuprof.plugins.timer import Timer

WINDOW_STREAM = "window"
"""Where a collector that opens the window by itself logs events: `switch` (with `switch`, `time` and `is_on`), and
for explaining a window that stayed shut, `step` (with `count`) and `other_range` (with `name`). One that
switches tracing on too late for a timed window logs `late` (with `since` and `until`)."""

_PROFILER_CALLS = "cuda-profiler"
_STEP_RANGE = "step"
_LEAST_COUNTS = {"skip": 0, "warmup": 0, "record": 1, "repeat": 0}
_MOST_COUNT = 10**12
_MOST_SECONDS = 10**9
_SHORTEST_CYCLE_NS = 100_000_000
_SIGNALS = ("USR1", "USR2", "RTMIN")


@dataclass(frozen=True)
class Schedule:
    """A cycle of steps: some unrecorded, some traced and thrown away, some kept. A `repeat` of 0 never ends."""

    skip: int = 0
    warmup: int = 0
    record: int = 1
    repeat: int = 1


@dataclass(frozen=True)
class Windows:
    follows_api: bool = False
    """Whether the program's own calls, such as cudaProfilerStart, open and close the window."""
    range_name: str | None = None
    """The range whose occurrences are the schedule's steps. A number at the end of its name is ignored."""
    schedule: Schedule = Schedule(repeat=0)
    timer: Timer = field(default_factory=Timer)
    records_host: bool = True
    records_gpu: bool = True

    @classmethod
    def of(cls, options: Mapping[str, object]) -> Windows:
        """Raises `Error` for options that make no sense."""
        kind, colon, name = str(options.get("window", "")).partition(":")
        if (kind, colon) not in (("", ""), (_PROFILER_CALLS, "")) and not (kind == "range" and name):
            raise Error(f"the window must be `{_PROFILER_CALLS}` or `range:NAME`, not {options['window']!r}.")
        schedule = _schedule(str(options["schedule"])) if "schedule" in options else None
        if schedule and kind == _PROFILER_CALLS:
            raise Error(f"a schedule counts ranges, so it cannot follow the window `{kind}`. Use one of the two.")
        return cls(
            follows_api=kind == _PROFILER_CALLS,
            range_name=name or (_STEP_RANGE if schedule else None),
            schedule=schedule or cls.schedule,
            timer=_timer(options),
            records_host=options.get("record") != "gpu",
            records_gpu=options.get("record") != "host",
        )

    @property
    def starts_shut(self) -> bool:
        return self.follows_api or self.range_name is not None


def _timer(options: Mapping[str, object]) -> Timer:
    delay, duration, every = (_nanoseconds(options, name) for name in ("delay", "duration", "every"))
    signal = str(options["on_signal"]).upper().removeprefix("SIG") if "on_signal" in options else None
    if duration == 0:
        raise Error("a duration of 0 would record nothing. Leave it out to record until the end.")
    if signal not in (None, *_SIGNALS):
        raise Error(f"the signal must be one of {', '.join(_SIGNALS)}, not {options['on_signal']!r}.")
    if every is not None and every < _SHORTEST_CYCLE_NS:
        raise Error(f"`every` must be at least {_SHORTEST_CYCLE_NS / 1e9:g} seconds, not {options['every']!r}.")
    if every and not (duration and duration < every):
        raise Error("`every` needs a shorter duration, the length of each window: --every 60 --duration 1.")
    if signal and delay and not every:
        raise Error("a delay puts off the windows that open by the clock, and here only a signal opens one.")
    return Timer(delay or 0, duration, every, signal)


def _schedule(text: str) -> Schedule:
    counts = {}
    for piece in text.split(","):
        name, _, value = (word.strip() for word in piece.partition("="))
        if name not in _LEAST_COUNTS or name in counts or not (value.isascii() and value.isdigit()):
            raise Error(f"cannot read {piece!r} in the schedule. Write it as skip=5,warmup=1,record=3,repeat=2.")
        if not _LEAST_COUNTS[name] <= float(value) <= _MOST_COUNT:
            raise Error(f"the schedule's {name} must be from {_LEAST_COUNTS[name]} to {_MOST_COUNT:,}, not {value}.")
        counts[name] = int(value)
    return Schedule(**counts)


def _nanoseconds(options: Mapping[str, object], name: str) -> int | None:
    if (seconds := options.get(name)) is None:
        return None
    if not isinstance(seconds, int | float) or not 0 <= seconds <= _MOST_SECONDS:
        raise Error(f"`{name}` must be from 0 to {_MOST_SECONDS:,} seconds, not {seconds!r}.")
    return math.ceil(seconds * 1e9)
