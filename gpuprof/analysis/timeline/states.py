"""Telling steady steps from warm-up and outliers, by their durations."""

import numpy as np
from numpy.typing import NDArray

from gpuprof.store.arrays import NONE, Flags, Integers

WARM_UP, STEADY, OUTLIER = "warm-up", "steady", "outlier"

_WARM_UP_RATIO, _OUTLIER_RATIO = 1.2, 2
# Graph capture and the rebuilding of gradient buckets come a few steps in, after some of ordinary length.
_EARLY_STEPS = 5
_RARE_SHARE = 0.1
_MIN_JUDGED = 4
# A long step that comes this often, and at even distances, is part of the rhythm: a loader's workers take turns.
_MAX_RHYTHM, _RHYTHMIC_SHARE = 100, 0.6


def sized_states(
    duration: Integers, work_ns: Integers, tokens: Integers, is_first: Flags, is_prefill: bool
) -> NDArray[np.object_]:
    """`states_of`, where a long prompt or a large batch is no outlier among small ones.

    Steps are judged among those of like size. One with too few of those is judged among all, and a prefill's work
    varies even so. These stand out only if they are long, and also long for the GPU's work in them.
    """
    size = np.frexp(tokens)[1]
    if (is_known := tokens != NONE).any():
        size[~is_known] = np.bincount(size[is_known]).argmax()
    state = _all_steady(len(duration))
    for alike in np.unique(size):
        own = size == alike
        is_alone = own.sum() < _MIN_JUDGED and not own.all()
        among = np.ones_like(own) if is_alone else own
        found = states_of(duration[among], is_first[among])
        if is_alone or is_prefill:
            stretch = (1000 * duration[among] / np.maximum(work_ns[among], 1)).astype(np.int64)
            is_slow = states_of(stretch, np.zeros(len(stretch), bool)) != STEADY
            found[~(is_slow & (duration[among] > np.median(duration[among])))] = STEADY
        elif len(usual := work_ns[own & ~is_first]) > 1:
            # A first step that was found from repeats may have lost its beginning to the optimizer's set-up.
            found[is_first[own] & (work_ns[own] * _WARM_UP_RATIO < usual.min())] = WARM_UP
        state[own] = found[own[among]]
    return state


def states_of(duration: Integers, is_first: Flags) -> NDArray[np.object_]:
    """For the steps of one phase, in order. `is_first` marks those before which nothing was recorded."""
    state = _all_steady(len(duration))
    state[: _warm_up_count(duration)] = WARM_UP
    # A first step lacks the time between steps, and meets an empty queue.
    if len(usual := duration[(state == STEADY) & ~is_first]) > 1:
        low, high = _usual_range(usual)
        state[is_first & ((duration * 1.1 < low) | (duration > _WARM_UP_RATIO * high))] = WARM_UP
    settled = np.flatnonzero(state == STEADY)
    state[settled[_is_outlier(duration[settled])]] = OUTLIER
    return state


def _all_steady(count: int) -> NDArray[np.object_]:
    """`np.full` would make a new string for each step."""
    return np.array([STEADY], object).repeat(count)


def _usual_range(duration: Integers) -> tuple[int, int]:
    """The shortest and the longest, apart from rare ones."""
    ordered = np.sort(duration)
    rare = max(int(_RARE_SHARE * len(ordered)), int(len(ordered) >= 4))
    return int(ordered[rare]), int(ordered[-1 - rare])


def _warm_up_count(duration: Integers) -> int:
    count = len(duration)
    if count < 2:
        return 0
    later = duration[count // 2 :]
    low, high = _usual_range(later)
    is_slow = duration > (_WARM_UP_RATIO if count > 3 else 1.5) * high
    early = np.flatnonzero(is_slow[: max(min(_EARLY_STEPS, count // 3), 1)])
    done = int(early[-1]) + 1 if len(early) else 0
    done += int(np.argmin(np.append(is_slow[done : count // 2], False)))
    # Steps are short for as long as they live on what was fetched or queued ahead.
    # Where short and long steps alternate, that shows as a longer run of short ones than any that comes later.
    is_short = duration[done:] * _WARM_UP_RATIO < np.clip(later, low, high).mean()
    run, *later_runs = np.diff(np.flatnonzero(np.concatenate([[True], ~is_short, [True]]))) - 1
    is_passing = count > 3 and max(later_runs, default=0) < run <= max(count // 3, 1)
    return done + int(run) * bool(is_passing)


def _is_outlier(duration: Integers) -> Flags:
    if len(duration) < _MIN_JUDGED:
        return np.zeros(len(duration), bool)
    is_long = duration > _OUTLIER_RATIO * _usual_range(duration)[1]
    if _has_rhythm(np.flatnonzero(is_long), len(duration)):
        return np.asarray(duration > _OUTLIER_RATIO * np.median(duration[is_long]))
    return np.asarray(is_long)


def _has_rhythm(places: Integers, count: int) -> bool:
    if len(places) < 3:
        return False
    distances = np.diff(places)
    beat = np.median(distances)
    is_even = (np.abs(distances - beat) <= max(1, beat // 10)).mean() >= _RHYTHMIC_SHARE
    return bool(is_even and 1 < beat < _MAX_RHYTHM and 2 * len(places) * beat >= count)
