"""Decides what one sweep over a grid computes, and what must be cut out and computed before it."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

import numpy as np

from ...formats.base import Region, Shape, Sink
from ..graph.links import links, loop_shape, whole_axes
from ..graph.node import LEAF_KINDS, SLICE, VIEW, Axes, Node
from ..graph.ops import BROADCAST
from ..graph.reducers import DOT, REDUCERS
from .blocks import (
    BLOCK_COST,
    KEEP_COST,
    Choice,
    Footprint,
    Sizes,
    choose_block,
    touched_chunks,
)
from .passes import part_shape

Term = tuple[Node, Axes]
"""A node as a sweep sees it: with the label of each axis."""


class Goal(NamedTuple):
    """A node to write to a sink or, without one, to keep."""

    node: Node
    sink: Sink | None = None


class Root(NamedTuple):
    """A goal in a sweep. `labels` are those of its loop, which for a fold is its operand's."""

    goal: Goal
    labels: Axes
    folds: bool


class Sweep(NamedTuple):
    extents: Shape
    roots: tuple[Root, ...]
    leaves: tuple[Term, ...]
    footprints: tuple[Footprint, ...]
    choice: Choice
    inputs: dict[Node, Any]  # the array or source behind each leaf


class Blocked(Exception):
    """These nodes must be computed first. `later` holds the data that the sweep will then read."""

    def __init__(self, cuts: Iterable[Node], later: Iterable[Node] = ()) -> None:
        self.cuts = list(dict.fromkeys(cuts))
        self.later = set(later)


def leaf_of(node: Node) -> tuple[Node, Region] | None:
    """If a sweep reads the node rather than computing it: what it reads, and which window."""
    base = node.args[0] if node.op is SLICE else node
    if base.op.kind not in LEAF_KINDS:
        return None
    return base, node.attrs if node.op is SLICE else tuple(map(range, node.shape))


def in_memory(value: Any) -> bool:
    """Whether a value is an array, or the stand-in for one, rather than a source."""
    return value is not None and not hasattr(value, "reader")


def relabel(labels: Axes, mapping: dict[int, int]) -> Axes:
    return tuple([None if label is None else mapping.get(label) for label in labels])


def arg_terms(node: Node, labels: Axes) -> list[Term]:
    """The terms that a loop with these labels needs."""
    return [
        (arg, tuple([None if axis is None else labels[axis] for axis in axes]))
        for arg, axes in zip(node.args, links(node, loop_shape(node)))
    ]


def root_terms(root: Root) -> list[Term]:
    node = root.goal.node
    return arg_terms(node, root.labels) if root.folds else [(node, root.labels)]


def state_labels(node: Node, labels: Axes) -> Axes:
    return tuple(None if axis in node.attrs else label for axis, label in enumerate(labels))


class Planner:
    """`can_keep` says whether memory has room for a node. `open_leaf` gives the array or source
    behind a leaf, and may raise `Blocked`.
    """

    def __init__(
        self, sizes: Sizes, can_keep: Callable[[Node], bool], open_leaf: Callable[[Node], Any]
    ) -> None:
        self.sizes = sizes
        self.can_keep = can_keep
        self.open_leaf = open_leaf
        self._opened: dict[Node, Any] = {}
        self._depth = 0

    def _open(self, base: Node) -> Any:
        """Opening a move plans its arguments, so each is opened once for a plan and those in it."""
        if base not in self._opened:
            try:
                self._opened[base] = self.open_leaf(base)
            except Blocked as blocked:
                self._opened[base] = blocked
        if isinstance(found := self._opened[base], Blocked):
            raise Blocked(found.cuts)
        return found

    def plan(self, goal: Goal, streamed: bool = False) -> Sweep:
        """The sweep for one goal. Raises `Blocked` if something must be computed before it.

        A `streamed` goal yields finished blocks, and so cannot be a fold.
        """
        self._depth += 1
        try:
            return self._inlined_or_folded(goal, streamed)
        finally:
            self._depth -= 1
            if not self._depth:
                self._opened.clear()

    def _inlined_or_folded(self, goal: Goal, streamed: bool) -> Sweep:
        node = goal.node
        if goal.sink is None and node.op.kind == "reduce" and not streamed:
            if node.nbytes > self.sizes.stretch_bytes:
                try:
                    return self._plan(goal, folds=False)
                except Blocked as blocked:
                    if node not in blocked.cuts:
                        raise
            return self._plan(goal, folds=True)
        return self._plan(goal, folds=False)

    def _plan(self, goal: Goal, folds: bool) -> Sweep:
        node = goal.node
        extents = loop_shape(node) if folds else node.shape
        root = Root(goal, tuple(axis if n > 1 else None for axis, n in enumerate(extents)), folds)
        axes = {label for label in root.labels if label is not None}
        terms: dict[Term, Footprint] = {}
        cuts: list[Node] = []
        barriers = self._explore(root_terms(root), terms, cuts)
        target = self._target_footprint(root)

        def choose(terms: dict[Term, Footprint], axes: set[int]) -> Choice:
            footprints = _restrict([target, *terms.values()], {axis: axis for axis in axes})
            return choose_block(extents, footprints, self.sizes)

        small = all(term.nbytes <= self.sizes.target_bytes for term, _ in terms)
        while barriers:
            barrier, labels = barriers.pop(0)
            whole = whole_axes(barrier)
            kept = axes & {label for axis, label in enumerate(labels) if axis not in whole}
            forced = barrier is node and barrier.op.kind != "reduce"
            if not forced and self._better_alone(barrier, kept, small):
                cuts.append(barrier)
                continue
            wider, more_cuts = dict(terms), []
            deeper = self._explore(
                arg_terms(barrier, labels), wider, more_cuts, None if small else kept
            )
            if barrier.op.kind == "call":
                _discount_tables(arg_terms(barrier, labels)[: barrier.attrs.tables], wider)
            if forced or self._worth_inlining(barrier, choose(terms, axes), choose(wider, kept)):
                terms, axes = wider, kept
                small = small and all(term.nbytes <= self.sizes.target_bytes for term, _ in terms)
                barriers += deeper
                cuts += more_cuts
            else:
                cuts.append(barrier)

        choice = choose(terms, axes)
        split = {axis for axis in axes if choice.block[axis] < extents[axis]}
        cuts += self._repeated(root, terms, split)
        cuts = cuts or self._ill_chunked(node, terms, split, choice.block)
        leaves = tuple(term for term in terms if leaf_of(term[0]))
        if cuts:
            raise Blocked(cuts, [leaf[0] for node, _ in leaves if (leaf := leaf_of(node))])
        same = {axis: axis for axis in axes}
        return Sweep(
            extents,
            (root._replace(labels=relabel(root.labels, same)),),
            tuple((leaf, relabel(labels, same)) for leaf, labels in leaves),
            _restrict([target, *terms.values()], same),
            choice,
            {_base(leaf): self._open(_base(leaf)) for leaf, _ in leaves},
        )

    def _explore(
        self,
        stack: list[Term],
        terms: dict[Term, Footprint],
        cuts: list[Node],
        moving: set[int] | None = None,
    ) -> list[Term]:
        """Add terms down to the leaves, or to the barriers: the ops that need whole axes.

        A small term that none of the `moving` axes cuts is the same in every block, and is cut out.
        """
        barriers = []
        while stack:
            term = stack.pop()
            if term in terms:
                continue
            node, labels = term
            terms[term] = Footprint("value", node.shape, labels, 1)
            if leaf := leaf_of(node):
                try:
                    terms[term] = leaf_footprint(
                        self._open(leaf[0]), leaf[1], labels, self._name(leaf[0])
                    )
                except Blocked as blocked:
                    cuts += blocked.cuts
            elif (
                moving
                and moving.isdisjoint(labels)
                and _computes(node)
                and node.nbytes <= self.sizes.target_bytes
            ):
                cuts.append(node)
            elif node.op.kind in ("elementwise", "view"):
                stack += arg_terms(node, labels)
            else:
                barriers.append(term)
        return barriers

    def _name(self, base: Node) -> int:
        """Tells large arrays apart. Small ones change in loops, and would defeat the cache."""
        return hash(base.digest) if base.nbytes > self.sizes.target_bytes else 0

    def _better_alone(self, barrier: Node, kept: set[int], small: bool) -> bool:
        """A large op needs its own pass if all that uses it is small. So does any op that would
        leave a large sweep with a single block.
        """
        large = max(arg.nbytes for arg in barrier.args) > self.sizes.target_bytes
        return large if small else not kept

    def _worth_inlining(self, barrier: Node, before: Choice, after: Choice) -> bool:
        if after.size_bytes > max(self.sizes.cap_bytes, before.size_bytes):
            return False
        if after.cost <= before.cost + 4 * BLOCK_COST:
            return True
        # In doubt, a small result gets its own pass, and a large one is not kept.
        own_cost = (
            self._own_cost(barrier) * (0.9 if barrier.gathers else 1.5) + KEEP_COST * barrier.nbytes
        )
        if barrier.op.name == DOT.name:  # beside the arithmetic, reading twice is little
            own_cost += math.prod(loop_shape(barrier)) / 4
        return after.cost <= before.cost + own_cost

    def _own_cost(self, barrier: Node) -> float:
        """Of a pass for the barrier alone, short of the other barriers behind it."""
        loop, whole = (
            loop_shape(barrier),
            () if barrier.op.kind == "reduce" else whole_axes(barrier),
        )
        labels = tuple(None if n == 1 or axis in whole else axis for axis, n in enumerate(loop))
        terms: dict[Term, Footprint] = {}
        self._explore(arg_terms(barrier, labels), terms, [])
        cost = choose_block(loop, tuple(dict.fromkeys(terms.values())), self.sizes).cost
        return max(cost, *[arg.nbytes for arg in barrier.args])

    def _repeated(self, root: Root, terms: dict[Term, Footprint], split: set[int]) -> list[Node]:
        """The outermost terms that every block along some axis would compute or read again."""
        found: list[Node] = []
        stack, seen = root_terms(root), set()
        while stack:
            term = stack.pop()
            node, labels = term
            if term in seen or term not in terms or in_memory(node.value):
                continue
            seen.add(term)
            leaf = leaf_of(node)
            if leaf and in_memory(leaf[0].value):
                continue
            repeated = not split <= set(labels) and self.can_keep(node)
            if repeated and _computes(node):
                found.append(node)
            elif not leaf:
                stack += arg_terms(node, labels)
        return found

    def _ill_chunked(
        self, goal: Node, terms: dict[Term, Footprint], split: set[int], block: Shape
    ) -> list[Node]:
        """The inputs whose chunks cut across the blocks, so that each would be decoded many times.
        Copying one out of its chunks first takes a single decoding.
        """
        found = []
        for (node, labels), footprint in terms.items():
            if footprint.encoded and footprint.chunks and node is not goal:
                part = part_shape(
                    node.shape, relabel(labels, {axis: axis for axis in split}), block
                )
                chunk_bytes = math.prod(footprint.chunks) * footprint.itemsize
                touched = touched_chunks(footprint, part)
                turns = (
                    touched * node.size / math.prod(part) / touched_chunks(footprint, node.shape)
                )
                if turns > 2.5 and touched * chunk_bytes > max(
                    2 * self.sizes.cap_bytes, 4 * chunk_bytes
                ):
                    found.append(node)
        return found

    def _target_footprint(self, root: Root) -> Footprint:
        node, sink = root.goal
        if root.folds:
            parts = REDUCERS[node.op.name].start(node.args[0].dtype, node.dtype)
            itemsize = sum(part.itemsize for part in parts)
            sparse = REDUCERS[node.op.name].keyed
            return Footprint(
                "state", node.shape, state_labels(node, root.labels), itemsize, sparse=sparse
            )
        if sink is None and self.can_keep(node):
            return Footprint("value", node.shape, root.labels, 1)
        chunks = sink.chunks if sink else None
        steps = (1,) * node.ndim
        return Footprint(
            "output", node.shape, root.labels, node.dtype.itemsize, node.shape, steps, chunks
        )

    def merge(self, first: Sweep, second: Sweep) -> Sweep | None:
        """One sweep for both, if they read the same data and sharing it pays."""
        pairs = [
            (node.size, labels, other_labels)
            for node, labels in first.leaves
            for other, other_labels in second.leaves
            if node.shape == other.shape and _base(node) is _base(other)
        ]
        size, labels, other_labels = max(pairs, key=lambda pair: pair[0], default=(0, (), ()))
        if size <= 1:
            return None
        theirs = {b: a for a, b in zip(labels, other_labels) if a is not None and b is not None}
        ours = {axis: axis for axis in theirs.values()}
        footprints = _restrict(
            [*_restrict(first.footprints, ours), *_restrict(second.footprints, theirs)], ours
        )
        choice = choose_block(first.extents, footprints, self.sizes)
        largest_bytes = max(self.sizes.cap_bytes, first.choice.size_bytes, second.choice.size_bytes)
        if choice.size_bytes > largest_bytes or choice.cost > 1.05 * (
            first.choice.cost + second.choice.cost
        ):
            return None
        sides = ((first, ours), (second, theirs))
        return Sweep(
            first.extents,
            tuple(
                r._replace(labels=relabel(r.labels, to)) for sweep, to in sides for r in sweep.roots
            ),
            tuple({(n, relabel(ls, to)): None for sweep, to in sides for n, ls in sweep.leaves}),
            footprints,
            choice,
            first.inputs | second.inputs,
        )


def _discount_tables(tables: list[Term], terms: dict[Term, Footprint]) -> None:
    """A table in memory adds nothing to a block."""
    for term in tables:
        chain = [term, *arg_terms(*term)] if term[0].op.kind == "view" else [term]
        if terms[chain[-1]].kind == "memory":
            terms.update(dict.fromkeys(chain, Footprint("value", (), (), 1)))


def _computes(node: Node) -> bool:
    return node.op is not VIEW and node.op is not BROADCAST


def _base(node: Node) -> Node:
    return node.args[0] if node.op is SLICE else node


def leaf_footprint(value: Any, window: Region, labels: Axes, name: int = 0) -> Footprint:
    shape, steps = tuple(map(len, window)), tuple(abs(part.step) for part in window)
    itemsize: int = np.dtype(value.dtype).itemsize
    if in_memory(value):
        return Footprint("memory", shape, labels, itemsize, value.shape, steps, name=name)
    shifted = any(part.start % n for part, n in zip(window, value.chunks or ()))
    overlaps = shifted or not hasattr(value, "stamps")  # a derived source reads margins
    return Footprint(
        "file",
        shape,
        labels,
        itemsize,
        value.shape,
        steps,
        value.chunks,
        value.encoded,
        name,
        overlaps=overlaps,
    )


def _restrict(footprints: Iterable[Footprint], mapping: dict[int, int]) -> tuple[Footprint, ...]:
    """Relabel footprints. Those that are not mapped become whole axes."""
    return tuple(
        {f._replace(labels=relabel(f.labels, mapping)): None for f in dict.fromkeys(footprints)}
    )
