"""The tree of host ranges, and the operator that each range works for."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from gpuprof.analysis.operators.categories import matches, pattern
from gpuprof.store.arrays import NONE, Flags, Integers, distinct, integers, positions_in, take
from gpuprof.store.recording import Part

_TEXT = ("kind", "name", "shapes", "dtypes", "scalars", "category", "attributes")
_NUMBERS = ("range_id", "parent_id", "captured_id", "sequence", "is_backward", "thread", "start_ns", "duration_ns")
_XLA = re.compile(r"Thunk:#(?:name=(?:p?jit\([^()]*\)/?)?(.*?),)?hlo_op=([^,#]+)|XlaModule:#.*?hlo_module=([^,#]+)")
_XLA_CONTROL = re.compile(r"command_buffer|while|cond|call\b")
# Each round doubles the reach, so this ends only a search through parents that form a loop.
_ROUNDS = 40

XLA_CATEGORY = "hlo"
"""Of the ranges that have the inputs of one of XLA's instructions."""


@dataclass(frozen=True, eq=False)
class RangeTree:
    """One process's ranges. Arrays run over the ranges and hold positions among them, or NONE."""

    ranges: pd.DataFrame
    parent: Integers

    @classmethod
    def of(cls, part: Part) -> RangeTree:
        ranges = part.frame("ranges", (*_NUMBERS, *_TEXT)).astype(dict.fromkeys(_TEXT, "category"))
        ranges = _with_xla_names(ranges)
        return cls(ranges, positions_in(ranges["range_id"], ranges["parent_id"]))

    def is_kind(self, kind: str) -> Flags:
        return np.asarray(self.ranges["kind"] == kind)

    def innermost(self, chosen: Flags) -> Integers:
        """The nearest chosen range at or above each range."""
        return innermost(chosen, self.parent)

    def outermost(self, chosen: Flags) -> Integers:
        """The farthest chosen range at or above each range."""
        nearest = self.innermost(chosen)
        above = take(nearest, self.parent)
        return _follow(np.where(chosen & (above != NONE), above, nearest))

    def at_or_above(self, positions: Integers) -> Flags:
        """Whether each range is one of these, or lies around one."""
        found = np.zeros(len(self.parent) + 1, bool)
        found[NONE] = True
        while len(positions := distinct(positions[~found[positions]])):
            found[positions] = True
            positions = self.parent[positions]
        return found[:-1]

    def origin_of(self, work: pd.DataFrame) -> Integers:
        """The range that asked for each piece of work, given its `range` and `is_replayed`.

        What was open around a graph's launch says nothing about the work in the graph. Only its capture does.
        """
        at = work["range"].to_numpy()
        return np.where(work["is_replayed"].to_numpy() & (take(self._captured, at) == NONE), NONE, at)

    @cached_property
    def _captured(self) -> Integers:
        """For a range in a graph's replay, the one that it repeats."""
        if self.ranges["captured_id"].isna().all():
            return np.full(len(self.parent), NONE)
        return positions_in(self.ranges["range_id"], self.ranges["captured_id"])

    @cached_property
    def is_step(self) -> Flags:
        """The source's own steps, or else the program's ranges that are named like steps."""
        marked, is_user = self.is_kind("step"), self.is_kind("user")
        # A serving engine's steps are its own, however seldom the profiler is stepped.
        served = is_user & matches(self.ranges["name"], pattern("ranges", "engine_steps"))
        if marked.any():
            return served if served.any() and len(np.unique(self.outermost(served)[served])) > marked.sum() else marked
        return served if served.any() else is_user & matches(self.ranges["name"], pattern("ranges", "steps"))

    @cached_property
    def locations(self) -> pd.Series:
        """`file:line` of the operators that were recorded with `--source-lines`, and null for other ranges."""
        attributes = self.ranges["attributes"].cat
        lines = pd.array([_source_line(text) for text in attributes.categories], "string")
        return pd.Series(lines.take(attributes.codes.to_numpy(), allow_fill=True))

    @cached_property
    def is_label(self) -> Flags:
        """The program's own ranges, other than steps."""
        return self.is_kind("user") & ~self.is_step

    @cached_property
    def operator(self) -> Integers:
        """The outermost operator below autograd and compile wrappers."""
        is_op, names = self.is_kind("op"), self.ranges["name"]
        found = self.outermost(is_op & ~matches(names, pattern("operators", "wrappers")))
        # A custom backward function may launch its kernels itself, with no operator in between.
        is_node, is_stand_in = (matches(names, pattern("operators", each)) for each in ("backward_nodes", "stand_ins"))
        node = self.innermost(is_op & (is_node | is_stand_in))
        return np.where(found == NONE, node, found)

    @cached_property
    def _is_backward(self) -> Flags:
        flagged = self.ranges["is_backward"].astype("boolean").to_numpy(bool, na_value=False)
        return np.asarray(flagged & self.ranges["sequence"].notna().to_numpy())

    @cached_property
    def backward_node(self) -> Integers:
        """The autograd node that each range runs in. The engine's wrapper and its node count as one."""
        sequence = integers(self.ranges["sequence"])
        above = take(self.innermost(self._is_backward), self.parent)
        return self.innermost(self._is_backward & ((above == NONE) | (take(sequence, above) != sequence)))

    @cached_property
    def forward_operator(self) -> Integers:
        """For a range in the backward pass, the operator whose gradient it computes."""
        if not self._is_backward.any():
            return np.full(len(self.parent), NONE)
        node, start = self.backward_node, integers(self.ranges["start_ns"])
        is_repeated = self._captured != NONE
        numbered = pd.DataFrame(
            {
                "sequence": integers(self.ranges["sequence"]),
                "start": np.where(is_repeated, start[self._captured], start),
                "position": np.arange(len(node)),
            }
        )
        forward = numbered[(numbered["sequence"] != NONE) & (node == NONE) & ~is_repeated]
        is_untied = matches(self.ranges["name"], pattern("operators", "untied_nodes"))
        backward = numbered[(node == numbered["position"]) & ~is_untied]
        # Operators that need no gradient repeat the next number: the last to bear it made the node.
        tied = pd.merge_asof(
            backward.sort_values("start"),
            forward.sort_values("start", kind="stable"),
            on="start",
            by="sequence",
            suffixes=("", "_forward"),
        )
        origin = np.full(len(node), NONE)
        origin[tied["position"].to_numpy()] = take(self.operator, integers(tied["position_forward"]))
        return np.where(self._is_recomputed, NONE, take(origin, node))

    @cached_property
    def backward_call(self) -> Integers:
        """One node to stand for all those that an operator's call left, such as its casts', in each backward pass."""
        node, forward = self.backward_node, self.forward_operator
        own = np.flatnonzero((node == np.arange(len(node))) & (forward != NONE))
        passes = pd.Series(own).groupby([forward[own], integers(self.ranges["sequence"])[own]]).cumcount()
        call = np.arange(len(node))
        call[own] = pd.Series(own).groupby([forward[own], passes]).transform("min")
        return take(call, node)

    @property
    def _is_recomputed(self) -> Flags:
        """Forward operators that a checkpoint runs again inside a backward node. Their numbers advance."""
        node = self.backward_node
        sequence = take(integers(self.ranges["sequence"]), self.operator)
        inside = np.flatnonzero(
            (node != NONE) & (sequence != NONE) & ~np.append(self._is_backward, True)[self.operator]
        )
        found = np.zeros(len(node), bool)
        found[inside] = pd.Series(sequence[inside]).groupby(node[inside]).transform("nunique") > 1
        return found


def _with_xla_names(ranges: pd.DataFrame) -> pd.DataFrame:
    """XLA's NVTX ranges read `Thunk:#name=jit(f)/layer/dot_general,hlo_op=custom-call.1,...#`. They are operators."""
    names = ranges["name"].cat
    found = [_XLA.match(name) for name in names.categories.tolist()]
    if not any(found):
        return ranges

    def readable(source: str | None, own: str | None, module: str | None) -> str:
        return f"{source} ({own})" if source else str(own or module)

    texts = [readable(*each.groups()) if each else name for each, name in zip(found, names.categories, strict=True)]
    is_op = np.array([*(bool(each and each[2] and not _XLA_CONTROL.match(each[2])) for each in found), False])
    codes, (new, different) = names.codes.to_numpy(np.int64), pd.factorize(np.array(texts, object))
    kinds = ranges["kind"].cat.set_categories(["user", "op", "step"]).mask(is_op[codes], "op")
    return ranges.assign(name=pd.Categorical.from_codes(take(new, codes), different), kind=kinds)


def innermost(chosen: Flags, parent: Integers) -> Integers:
    """The nearest chosen node at or above each node of a tree, or NONE."""
    return _follow(np.where(chosen, np.arange(len(chosen)), parent))


def _follow(pointers: Integers) -> Integers:
    """Follow each pointer until it points at itself, or at NONE."""
    pointers = np.append(pointers, NONE)
    for _ in range(_ROUNDS):
        further = pointers.take(pointers)
        if np.array_equal(further, pointers):
            break
        pointers = further
    return pointers[:-1]


def _source_line(attributes: str) -> str | None:
    try:
        values = json.loads(attributes)
        path = PurePosixPath(values["file"])
        return f"{path.name if path.is_absolute() else path}:{int(values['line'])}"
    except (ValueError, KeyError, TypeError, OverflowError, RecursionError):
        return None
