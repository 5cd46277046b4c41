"""The launches with which an autotuner times its candidates. They are start-up, and not the kernel.

Triton and Inductor run each candidate many times over, after a fill that empties the cache. Then one runs for real.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from gpuprof.analysis.operators.categories import matches, pattern
from gpuprof.store.arrays import Flags, Integers, integers
from gpuprof.store.recording import Part

_BUILD = ["block_x", "registers", "static_shared_bytes", "dynamic_shared_bytes"]
_MIN_TIMED = 5


class _Run(NamedTuple):
    """Launches of one configuration with nothing but fills between them. Positions count such launches."""

    name: int
    configuration: int
    first: int
    past: int


def is_tuning(part: Part, kernels: pd.DataFrame) -> Flags:
    """For the rows of `Launches.kernels`: candidates' timed launches, the fills between them, and XLA's checks."""
    found = matches(kernels["name"], pattern("traits", "tuning"))
    is_fill = matches(kernels["name"], pattern("kernels", "cache_fills"))
    if is_fill.sum() < 2 * _MIN_TIMED:
        return found
    builds = part.frame("kernels", _BUILD)
    order = np.argsort(kernels["start"].to_numpy()[: len(builds)], kind="stable")
    others = np.flatnonzero(~is_fill[order])
    rows, is_timed = order[others], np.diff(others, prepend=-1) > 1
    name = kernels["name"].cat.codes.to_numpy(np.int64)[rows]
    traits = pd.DataFrame({each: integers(builds[each])[rows] for each in _BUILD})
    traits = traits.assign(name=name, grid=kernels["grid"].to_numpy()[rows])
    configuration = pd.util.hash_pandas_object(traits, index=False).to_numpy().view(np.int64)
    for first, past in _sessions(name, configuration, is_timed):
        found[order[others[first] : others[past - 1] + 1]] = True
    return found


def _sessions(name: Integers, configuration: Integers, is_timed: Flags) -> Iterator[tuple[int, int]]:
    """Where two or more candidates were timed in a row, and one of them was then used."""
    starts = np.flatnonzero(np.diff(configuration, prepend=configuration[:1] + 1))
    ends, timed = np.append(starts[1:], len(name)), np.append(0, np.cumsum(is_timed))
    trials: list[_Run] = []
    for at in np.flatnonzero(timed[ends] - timed[starts] >= _MIN_TIMED) if len(starts) else ():
        run = _Run(name[starts[at]], configuration[starts[at]], starts[at], ends[at])
        if trials and (trials[-1].past != run.first or trials[-1].name != run.name):
            trials = []
        trials.append(run)
        after = configuration[run.past : run.past + 1]
        last_timed = run.first + np.flatnonzero(is_timed[run.first : run.past])[-1]
        if len(trials) > 1 and (last_timed + 1 < run.past or any(each.configuration in after for each in trials)):
            yield trials[0].first, last_timed + 1
            trials = []
