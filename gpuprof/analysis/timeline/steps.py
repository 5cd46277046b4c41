"""One GPU's steps: which work belongs to each, how long it took, and of which phase and state it is.

Steps come from the program's own marks, else a framework's, else the repeats in its launches. A step's duration is
its period, from the end of the step before it to its own end: the later of the host's and that of its last GPU work.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from gpuprof.analysis.operators.categories import MATRIX_CATEGORIES, category, matches, names_of, pattern
from gpuprof.analysis.operators.requests import SIZES, step_sizes
from gpuprof.analysis.timeline.intervals import Intervals, union
from gpuprof.analysis.timeline.launches import Launches
from gpuprof.analysis.timeline.loops import LaunchSequence, Loop, Trait, find_loop, is_generation
from gpuprof.analysis.timeline.range_tree import RangeTree
from gpuprof.analysis.timeline.states import STEADY, sized_states
from gpuprof.analysis.timeline.waits.causes import Cause
from gpuprof.schema.names import short_name
from gpuprof.store.arrays import EARLIEST, LATEST, NONE, Flags, Integers, integers, sorting, take

TRAINING, EVALUATION, PREFILL, DECODE, MAIN = "training", "evaluation", "prefill", "decode", "main"
SERVING = (PREFILL, DECODE)

Texts = NDArray[np.object_]

_MAX_LOOPS = 4
# A second loop's step must have this share of the kernel time of a main one. Shorter repeats are parts of an interlude.
_MIN_SECOND_STEP = 0.05
# Work that sits in the queue for this long, on a GPU that seems idle, is behind work from before the recording.
_MIN_BACKLOG_NS, _MAX_SHARE_BEFORE_BACKLOG = 1_000_000, 0.02
# A shorter pause before a prefill is the scheduler's work.
_MIN_REQUEST_WAIT_NS = 2_000_000
_MIN_DECODE_RUN, _ALIKE_SHARE = 4, 0.03
_NAMED_TRAITS = (Trait.INITIALISER, Trait.TUNING, Trait.OPTIMIZER, Trait.NEURAL, Trait.EMBEDDING, Trait.SAMPLING)
_COPY_TRAITS = {"copy HtoD": Trait.UPLOAD, "copy DtoH": Trait.READBACK}


@dataclass(frozen=True, eq=False)
class Steps:
    """In order. The arrays run over the steps."""

    launched: Intervals
    """When each step's work was launched."""
    periods: Intervals
    number: Integers
    """From 0, among all steps of all phases."""
    phase: Texts
    state: Texts
    """None for a step that lacks some of its work, where others do not."""
    sizes: Integers
    """A line for each step: see `size`."""
    waited_ns: Integers
    """Before a prefill, for its request. This is in no step."""
    is_marked: bool = True
    may_be_layers: bool = False
    """See `Loop`."""

    def __len__(self) -> int:
        return len(self.number)

    def __getitem__(self, chosen: Flags | slice) -> Steps:
        sizes = self.sizes.take(np.arange(len(self))[chosen], axis=0)  # four times as fast as a mask
        arrays = (self.number[chosen], self.phase[chosen], self.state[chosen], sizes)
        flags = self.is_marked, self.may_be_layers
        return Steps(self.launched[chosen], self.periods[chosen], *arrays, self.waited_ns[chosen], *flags)

    def size(self, name: str) -> Integers:
        """Each step's `batch_size`, `tokens` or `decoding`, or NONE. See `SIZES`."""
        return self.sizes[:, SIZES.index(name)]

    def index_of(self, work: pd.DataFrame) -> Integers:
        """The step that launched each kernel or transfer, or NONE."""
        return self.launched.index_of(work["launched"].to_numpy())

    def steady(self, phase: str | None = None) -> Steps:
        """Those of one phase, or of all."""
        return self[(self.state == STEADY) & (phase is None or self.phase == phase)]

    @cached_property
    def phases(self) -> list[str]:
        """The one whose steady steps take most time first."""
        is_steady = self.state == STEADY
        which, names = pd.factorize(self.phase[is_steady], sort=True)
        totals = pd.Series(np.bincount(which, self.periods.lengths[is_steady], len(names)), names)
        return list(totals.sort_values(ascending=False, kind="stable").index)

    @property
    def total_ns(self) -> int:
        return int(self.periods.lengths.sum())

    @property
    def mean_ns(self) -> int:
        """Of at least one step."""
        return (self.total_ns + len(self) // 2) // len(self)


class _Found(NamedTuple):
    """Steps of one loop, on the host."""

    launched: Intervals
    end: Integers
    phase: Texts
    may_be_layers: bool = False


@dataclass(frozen=True, eq=False)
class _Order:
    """A `LaunchSequence`, with when the host began and ended each of its calls."""

    sequence: LaunchSequence
    start: Integers
    end: Integers

    def only(self, positions: Integers) -> _Order:
        return _Order(self.sequence.only(positions), self.start[positions], self.end[positions])

    def steps(self, loop: Loop, phase: str | Texts) -> _Found:
        launched = Intervals(self.start[loop.first], self.start[loop.last] + 1)
        # A wait that comes long after the work has ended, and in some steps only, would move time between steps.
        is_work = self.sequence.traits != Trait.WAIT
        last = np.maximum.accumulate(np.arange(len(is_work)) * is_work)[loop.last]
        phases = np.broadcast_to(np.asarray(phase, object), len(launched))
        return _Found(launched, self.end[last], phases, loop.may_be_layers)

    def kernel_times(self, launched: Intervals) -> Integers:
        first, past = np.searchsorted(self.start, [launched.start, launched.end])
        return np.asarray(self.sequence.elapsed[past] - self.sequence.elapsed[first])


def steps_of(launches: Launches, work: pd.DataFrame, missing: Integers) -> Steps:
    """`work` is the GPU's timed kernels and transfers, and `missing` when work that lacks times was launched."""
    tree, asked = launches.tree, np.append(work["launched"].to_numpy(np.int64), missing)
    is_derived = np.asarray(tree.ranges["category"] == "optimizer")
    marks = _used(marked_intervals(tree, tree.is_step & ~is_derived), asked)
    # Filters leave holes in the order of launches.
    order = None if launches.is_partial or work.empty else _launch_order(launches)
    found = [] if len(marks) or order is None else _loops(order, tree)
    # The optimizer's steps stand where its kernels do not show in the loop, as when it runs on the CPU.
    if found and is_derived.any() and not (found[0].phase == TRAINING).any():
        found = []
    is_marked = not found
    if not found:
        for chosen in (tree.is_step, _longest_jitted_calls(launches)):
            marks = marks if len(marks) else _used(marked_intervals(tree, chosen), asked)
        found = [_Found(marks, marks.end, _marked_phases(marks, tree, order))]
        found += _between(found[0], order) if order and len(marks) else ()
    return _timed(found, work, missing, Intervals(*launches.gaps), is_marked, tree, order)


def marked_intervals(tree: RangeTree, chosen: Flags) -> Intervals:
    """Some ranges as steps. One inside another is left out, and one that runs into the next is cut."""
    ranges = tree.ranges.loc[chosen, ["start_ns", "duration_ns"]].dropna()
    start, length = integers(ranges["start_ns"]), integers(ranges["duration_ns"])
    order = np.lexsort((-length, start))
    order = order[length[order] > 0]
    start, end = start[order], (start + length)[order]
    is_new = np.diff(np.maximum.accumulate(end), prepend=start[:1]) > 0
    start, end = start[is_new], end[is_new]
    return Intervals(start, np.minimum(end, np.append(start[1:], end[-1:])))


def _used(marks: Intervals, launch_times: Integers) -> Intervals:
    """Profilers often leave an empty step at the end. With no GPU work at all, every step counts."""
    return marks[np.isin(np.arange(len(marks)), marks.index_of(launch_times))] if len(launch_times) else marks


def _longest_jitted_calls(launches: Launches) -> Flags:
    """The calls of the jitted function that has most kernel time, if it has several."""
    tree, kernels = launches.tree, launches.kernels
    is_call = matches(tree.ranges["name"], pattern("ranges", "jitted_calls"))
    if not is_call.any():
        return is_call
    name = tree.ranges["name"].cat.codes.to_numpy(np.int64)
    call = take(tree.outermost(is_call), kernels["range"].to_numpy())
    calls = kernels["duration"][call != NONE].groupby(call[call != NONE]).sum()
    by_name = calls.groupby(name[calls.index]).agg(["size", "sum"]).query("size > 1")["sum"]
    return np.asarray(is_call & (name == (by_name.idxmax() if len(by_name) else NONE)))


def _launch_order(launches: Launches) -> _Order:
    kernels, transfers, calls, tree = launches.kernels, launches.transfers, launches.calls, launches.tree
    names, kinds = kernels["name"].cat, transfers["name"].cat
    traits = take(np.array([_traits(name) for name in names.categories], np.int64), names.codes.to_numpy())
    in_optimizer = tree.innermost(matches(tree.ranges["name"], pattern("ranges", "optimizers"))) != NONE
    traits[np.append(in_optimizer, False)[kernels["range"].to_numpy()]] |= Trait.OPTIMIZER
    traits[kernels["is_replayed"].to_numpy()] |= Trait.REPLAY
    traits[kernels["is_tuning"].to_numpy()] |= Trait.TUNING
    copy_traits = np.array([_COPY_TRAITS.get(kind, 0) for kind in kinds.categories], np.int64)
    thread = integers(calls["thread"])
    launches_too = np.isin(thread, np.unique(thread[matches(calls["name"], pattern("calls", "launches"))]))
    waits = calls[matches(calls["name"], pattern("calls", "waits")) & launches_too]
    wait_start = integers(waits["start_ns"])
    work = (kernels, transfers)
    launched = [each["launched"].to_numpy(np.int64) for each in work]
    start = np.concatenate([*launched, wait_start])
    is_placed = np.concatenate([*(each["has_launch"] | each["is_timed"] for each in work), np.ones(len(waits), bool)])
    is_placed &= start != EARLIEST
    is_placed &= ~_is_compilers(launches, start, [*(each["thread"] for each in work), integers(waits["thread"])])
    order = np.flatnonzero(is_placed)
    order = order[sorting(start[order])]
    start = start[order]
    # What one call launched is one entry: a graph's nodes can run in any order.
    first = np.flatnonzero(np.diff(start, prepend=EARLIEST) != 0)

    def ordered(*pieces: ArrayLike) -> Integers:
        return np.concatenate([np.asarray(each, np.int64) for each in pieces])[order]

    count = len(names.categories)
    name = ordered(names.codes, count + 1 + kinds.codes.to_numpy(np.int64), np.full(len(waits), count))
    token = np.add.reduceat(pd.util.hash_array(name), first)
    del name
    traits = ordered(traits, take(copy_traits, kinds.codes.to_numpy()), np.full(len(waits), Trait.WAIT))
    traits = np.bitwise_or.reduceat(traits, first)
    kernel_ns = ordered(kernels["duration"] * ~kernels["is_tuning"], np.zeros(len(transfers) + len(waits)))
    kernel_ns = np.add.reduceat(kernel_ns, first)
    ends = (np.where(each["has_launch"], each["launch_end"], own) for each, own in zip(work, launched, strict=True))
    end = ordered(*ends, wait_start + integers(waits["duration_ns"], 0))[first]
    return _Order(LaunchSequence(pd.factorize(token)[0], traits, kernel_ns), start[first], end)


def _is_compilers(launches: Launches, start: Integers, threads: Sequence[ArrayLike]) -> Flags:
    """The calls that a compiler made. It times its candidates in loops, which are not the program's."""
    events = launches.part.frame("host_events", ["kind", "thread", "start_ns", "duration_ns"]).dropna()
    found = np.zeros(len(start), bool)
    for number, own in events[events["kind"] == Cause.COMPILATION.label].groupby("thread"):
        began = integers(own["start_ns"])
        during = Intervals(*union(began, began + integers(own["duration_ns"])))
        is_own = np.concatenate([np.equal(each, number) for each in threads])
        found[is_own] = during.index_of(start[is_own]) != NONE
    return found


@lru_cache(maxsize=65536)
def _traits(kernel_name: str) -> Trait:
    kind, name = category(kernel_name), short_name(kernel_name)
    named = sum(trait for trait in _NAMED_TRAITS if pattern("traits", str(trait.name).lower()).search(name))
    by_kind = Trait.MATRIX * (kind in MATRIX_CATEGORIES) | Trait.NEURAL * (kind in ("norm", "attention", "convolution"))
    return Trait.KERNEL | named | by_kind


def _loops(order: _Order, tree: RangeTree) -> list[_Found]:
    """The main loop, and any others between its steps or beside it."""
    loop = find_loop(order.sequence)
    if loop is None or len(loop.last) < 2:
        return []
    main = order.steps(loop, TRAINING if loop.traits & Trait.OPTIMIZER else MAIN)
    if _is_one_call(main.launched, tree) or _are_named_layers(main.launched, tree):
        return []
    if loop.generates and (is_prefill := _is_prefill(order.sequence, loop.first, loop.last[-1] + 1)).any():
        return [order.steps(loop, np.where(is_prefill, PREFILL, DECODE))]
    return [main, *_between(main, order, may_precede=True)]


def _is_one_call(steps: Intervals, tree: RangeTree) -> bool:
    """Repeats inside one call of a module or operator are its layers."""
    is_call = tree.is_kind("op") | matches(tree.ranges["name"], pattern("ranges", "modules"))
    start = integers(tree.ranges["start_ns"][is_call])
    first, past = np.searchsorted(steps.start, [start, start + integers(tree.ranges["duration_ns"][is_call], 0)])
    return bool(((past - first) >= max(0.75 * len(steps), 2)).any())


def _are_named_layers(steps: Intervals, tree: RangeTree) -> bool:
    """A step runs every layer, so repeats that each have other layers' ranges are no steps."""
    named = tree.ranges[matches(tree.ranges["name"], pattern("ranges", "layers"))].dropna(subset="start_ns")
    step = pd.Series(steps.index_of(integers(named["start_ns"])), named.index)
    step = step[step != NONE]
    spread = step.groupby(named["name"], observed=True).nunique()
    return bool(step.nunique() >= 0.75 * len(steps) and 4 * spread.max() <= len(steps))


def _is_prefill(sequence: LaunchSequence, first: Integers, past: int) -> Flags:
    """A prompt's step has far more kernel time than a token's, or spends most of it in other kernels."""
    starts, token, time = first - first[0], sequence.token[first[0] : past], sequence.kernel_ns[first[0] : past]
    is_common = np.bincount(token)[token] >= len(starts) / 4
    total, rare = np.add.reduceat(time, starts), np.add.reduceat(time * ~is_common, starts)
    is_prefill = (total > 3 * np.median(total)) | ((2 * rare > total) & (_run_lengths(total) < _MIN_DECODE_RUN))
    return np.asarray(is_prefill & (2 * is_prefill.sum() <= len(starts)))


def _run_lengths(time: Integers) -> Integers:
    """How many steps in a row take about as long as each. Another batch size has other kernels too, but lasts."""
    run = np.cumsum(np.abs(np.diff(time, prepend=0)) > _ALIKE_SHARE * time)
    return np.asarray(np.bincount(run)[run])


def _between(main: _Found, order: _Order, may_precede: bool = False) -> list[_Found]:
    """Loops in the interludes between steps, such as evaluation. What follows every step is part of the next."""
    is_outside = main.launched.index_of(order.start) == NONE
    stretch = np.searchsorted(main.launched.start, order.start, "right")
    sizes = np.bincount(stretch[is_outside], minlength=len(main.launched) + 1)
    is_interlude = sizes > 2 * np.median(sizes[1:])
    trains = (main.phase == TRAINING).any()
    is_interlude[0] &= may_precede
    is_interlude[-1] &= may_precede or trains
    step_ns = np.median(order.kernel_times(main.launched))
    found: list[_Found] = []
    for is_early in (False, True):
        left = np.flatnonzero(is_outside & is_interlude[stretch] & ((stretch == 0) == is_early))
        while len(found) < _MAX_LOOPS and (loop := find_loop((rest := order.only(left)).sequence)):
            evaluates = trains and loop.traits & Trait.MATRIX and not loop.traits & Trait.OPTIMIZER
            steps = rest.steps(loop, EVALUATION if evaluates else f"loop {len(found) + 2}")
            # The interludes were put end to end, less the loops found so far, so a step may reach back over those.
            ends = np.sort(np.concatenate([each.launched.end for each in (main, *found)]))
            since = np.append(EARLIEST, ends)[np.searchsorted(ends, steps.launched.end)]
            steps = steps._replace(launched=Intervals(np.maximum(steps.launched.start, since), steps.launched.end))
            times = rest.kernel_times(steps.launched)
            # A few runs before the loop proper are its warm-up.
            is_weighty = not is_early or (len(times) >= 10 and 4 * times.sum() >= order.sequence.elapsed[-1])
            if not (len(times) and loop.is_rich and is_weighty and np.median(times) >= _MIN_SECOND_STEP * step_ns):
                break
            found.append(steps)
            left = left[(rest.start < steps.launched.start[0]) | (rest.start >= steps.launched.end[-1])]
    return found


def _marked_phases(marks: Intervals, tree: RangeTree, order: _Order | None) -> Texts:
    """By the names of the ranges in a step. A step that has both kinds is a prefill."""
    updates = order.start[order.sequence.positions(Trait.OPTIMIZER)] if order else np.zeros(0, np.int64)
    phase = np.full(len(marks), TRAINING if (marks.index_of(updates) != NONE).any() else MAIN, object)
    start = integers(tree.ranges["start_ns"])
    for name in names_of("phases"):
        step = marks.index_of(start[matches(tree.ranges["name"], pattern("phases", name)) & ~tree.is_kind("op")])
        phase[step[step != NONE]] = name
    if order is None or len(marks) < 3 or (phase != MAIN).any():
        return phase
    # A generation loop that marks each token, and does not name the phases.
    first, past = np.searchsorted(order.start, [marks.start, marks.end])
    if (first < past).all() and is_generation(np.bitwise_or.reduce(order.sequence.traits[first[1] : first[2]])):
        is_prefill = _is_prefill(order.sequence, first, past[-1])
        return np.where(is_prefill, PREFILL, DECODE).astype(object) if is_prefill.any() else phase
    return phase


def _timed(
    found: Sequence[_Found],
    work: pd.DataFrame,
    missing: Integers,
    gaps: Intervals,
    is_marked: bool,
    tree: RangeTree,
    launch_order: _Order | None,
) -> Steps:
    start, end, host_end, phase = (
        np.concatenate(pieces)
        for pieces in zip(
            *((each.launched.start, each.launched.end, each.end, each.phase) for each in found), strict=True
        )
    )
    order = np.argsort(start, kind="stable")
    start, end, host_end, phase = start[order], end[order], host_end[order], phase[order]
    if not is_marked:  # the launches on both sides of a gap only look like one step
        is_whole = gaps.overlaps(start, end) == 0
        start, end, host_end, phase = start[is_whole], end[is_whole], host_end[is_whole], phase[is_whole]
    previous = np.append(start[:1], end[:-1])
    is_first = (gaps.overlaps(previous, start) > 0) | (np.arange(len(start)) == 0)
    sizes = step_sizes(tree, Intervals(np.where(is_first, start, previous), end))
    if launch_order and is_generation(np.bitwise_or.reduce(launch_order.sequence.traits, initial=0)):
        phase = _sized_phases(phase, sizes)

    by_launch = sorting(work["launched"].to_numpy())
    asked, done = work["launched"].to_numpy()[by_launch], work["end"].to_numpy()[by_launch]
    done_by = np.append(EARLIEST, np.maximum.accumulate(done))
    # Work with no launch record counts as launched when it began.
    ends = np.maximum.accumulate(np.maximum(host_end, done_by[np.searchsorted(asked, end)]))
    before = np.append(EARLIEST, ends[:-1])[: len(ends)]
    free = np.maximum(done_by[np.searchsorted(asked, start)], before)
    waited = _request_waits(np.where(is_first, start, free), start, ends, phase, sizes)
    is_fresh = is_first | (waited > 0)
    launched = Intervals(np.where(is_fresh, start, previous), end)
    starts = np.where(is_fresh, np.maximum(start, free), before)
    # Work on another stream need not wait for older work, and its step must not be cut short by that.
    own_start = np.full(len(starts) + 1, LATEST)
    step = launched.index_of(work["launched"].to_numpy())
    np.minimum.at(own_start, step, work["start"].to_numpy())
    starts = np.where(is_first & (starts >= ends), np.maximum(before, np.minimum(own_start[:-1], ends)), starts)
    starts[:1] = np.maximum(starts[:1], _unseen_backlog_end(work, step == 0))
    periods = Intervals(starts, ends)

    is_whole = ~np.isin(np.arange(len(periods)), launched.index_of(missing))
    state = np.full(len(periods), None, object)
    work_ns = np.bincount(step + 1, work["duration"].to_numpy(), len(periods) + 1)[1:]
    for name in set(phase.tolist()):
        own = phase == name
        # A first step has nothing missing if that was launched just before it begins.
        own = own & is_whole if (own & is_whole & ~is_first).any() or (own & is_whole & is_marked).any() else own
        tokens = sizes[own, SIZES.index("tokens")]
        state[own] = sized_states(periods.lengths[own], work_ns[own], tokens, is_first[own], name == PREFILL)
    return Steps(
        launched, periods, np.arange(len(periods)), phase, state, sizes, waited, is_marked, found[0].may_be_layers
    )


def _sized_phases(phase: Texts, sizes: Integers) -> Texts:
    """Where no engine names them, the model's input is the surest sign: decoding gives it one token a sequence."""
    sequences, tokens, decoding = sizes.T
    is_told = np.isin(phase, [MAIN, *SERVING]) & (tokens != NONE) & (decoding == NONE)
    if 2 * (is_told & (tokens == sequences)).sum() <= len(phase):
        return phase
    return np.where(is_told, np.where(tokens == sequences, DECODE, PREFILL), phase).astype(object)


def _request_waits(free: Integers, start: Integers, end: Integers, phase: Texts, sizes: Integers) -> Integers:
    """How long nothing was asked of the GPU before each prefill, where that is too long to be part of it.

    An engine says whether other sequences were held up meanwhile. Without one, the pause must outlast the prefill.
    """
    decoding, pause = sizes[:, SIZES.index("decoding")], start - free
    least = np.maximum(_MIN_REQUEST_WAIT_NS, (end - start) * (decoding == NONE))
    return np.where((phase == PREFILL) & (decoding <= 0) & (pause > least), pause, 0)


def _unseen_backlog_end(work: pd.DataFrame, is_own: Flags) -> int:
    """When the GPU got to the first step's work, if the source leaves out what it still had to do; else EARLIEST."""
    past = int(np.flatnonzero(is_own).max(initial=NONE)) + 1
    work, is_own = work.iloc[:past], is_own[:past]
    start, end = work["start"].to_numpy(), work["end"].to_numpy()
    free = np.maximum(np.append(EARLIEST, np.maximum.accumulate(end))[:-1], work["launch_end"].to_numpy())
    time = (end - start) * is_own
    is_early = np.cumsum(time) - time <= _MAX_SHARE_BEFORE_BACKLOG * time.sum()
    is_held = is_own & work["has_launch"].to_numpy(bool) & (start - _MIN_BACKLOG_NS > free) & is_early
    return int(start[is_held].max(initial=EARLIEST))
