"""Moves: ops that rearrange elements, so that a region of the result needs other regions of the
arguments than its own. A move is plain data, and asks for what it needs.
"""

from __future__ import annotations

import bisect
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from ...formats.base import Region, Shape
from .build import broadcast, checked, through_checks, view
from .node import Node, Op, constant, make
from .ops import CHECKED

MOVE = Op("move", kind="move")
SLACK_ELEMENTS = 1 << 16  # asking for this many more is cheaper than asking twice

Getter = Callable[[Region], np.ndarray]
"""Gives a region of an argument, which stays valid until the next call."""


class Move(Protocol):
    def fill(self, region: Region, out: np.ndarray, get: Sequence[Getter]) -> None: ...

    def chunks(self, stored: Sequence[Shape | None]) -> Shape | None:
        """The grid in which the result is cheap to read, given those of the arguments."""
        ...

    def most_asked(self, elements: int) -> int:
        """The most elements asked of an argument at once, to fill a region of this size."""
        ...


def move(
    how: Move, args: Sequence[Node], shape: Shape, dtype: np.dtype, carried: int | None = None
) -> Node:
    """The first `carried` arguments (all by default) are moved, and their overflow flags with them."""
    moved, steering = args[:carried], args[len(args[:carried]) :]
    flagged = [arg for arg in moved if arg.op is CHECKED]
    if not flagged:
        return make(MOVE, tuple(args), how, shape, dtype)
    site = flagged[0].args[1].dtype
    pairs = [
        arg.args if arg.op is CHECKED else (arg, broadcast(constant(0, site), arg.shape))
        for arg in moved
    ]
    values, faults = zip(*pairs)
    return checked(
        move(how, [*values, *steering], shape, dtype, carried),
        move(how, [*faults, *steering], shape, site, carried),
    )


def along(axis: int, part: slice | np.ndarray) -> tuple[slice | np.ndarray, ...]:
    return (*[slice(None)] * axis, part)


def replaced(region: Region, axis: int, part: range) -> Region:
    return (*region[:axis], part, *region[axis + 1 :])


def fill_halves(
    how: Move, region: Region, out: np.ndarray, get: Sequence[Getter], axis: int
) -> None:
    middle = len(region[axis]) // 2
    for half in (slice(middle), slice(middle, None)):
        how.fill(replaced(region, axis, region[axis][half]), out[along(axis, half)], get)


class Reshape(NamedTuple):
    """Each group pairs some axes of the argument with those of the result that hold the same."""

    groups: tuple[tuple[Shape, Shape], ...]

    def fill(self, region: Region, out: np.ndarray, get: Sequence[Getter]) -> None:
        box: list[range] = []
        spans: list[tuple[int, int, list[int]]] = []  # for each group: offset, size, strides
        parts = iter(region)
        for before, after in self.groups:
            wanted = [(next(parts), math.prod(after[axis + 1 :])) for axis in range(len(after))]
            if len(before) == len(after) == 1:
                box.append(wanted[0][0])
                spans.append((0, len(box[-1]), [1]))
                continue
            low, high = (sum(part[end] * stride for part, stride in wanted) for end in (0, -1))
            cover, start = _covering_run(before, low, high)
            box += cover
            spans.append(
                (low - start, math.prod(map(len, cover)), [p.step * stride for p, stride in wanted])
            )
        if math.prod(map(len, box)) > self.most_asked(out.size):
            return fill_halves(
                self, region, out, get, next(a for a, n in enumerate(out.shape) if n > 1)
            )
        values = np.ascontiguousarray(get[0](tuple(box))).reshape(-1)
        offset, strides, inner = 0, [], 1
        for start, size, steps in reversed(spans):
            offset += start * inner
            strides[:0] = [step * inner * values.itemsize for step in steps]
            inner *= size
        out[...] = np.lib.stride_tricks.as_strided(values[offset:], out.shape, strides)
        return None

    def chunks(self, stored: Sequence[Shape | None]) -> Shape | None:
        """The runs that hold whole chunks."""
        if stored[0] is None:
            return None
        lengths, grid = iter(stored[0]), []
        for before, after in self.groups:
            chunk = [next(lengths) for _ in before]
            first = next((axis for axis, n in enumerate(chunk) if n > 1), len(chunk) - 1)
            run = chunk[first] * math.prod(before[first + 1 :]) if chunk else 1
            grid += [max(1, min(n, run // math.prod(after[a + 1 :]))) for a, n in enumerate(after)]
        return tuple(grid)

    def most_asked(self, elements: int) -> int:
        return 2 * elements + SLACK_ELEMENTS


def _covering_run(shape: Shape, low: int, high: int) -> tuple[list[range], int]:
    """The least region that is one run and holds the flat indices low to high, and its start."""
    cover: list[range] = []
    start, single = 0, True
    for axis, length in enumerate(shape):
        stride = math.prod(shape[axis + 1 :])
        cover.append(
            range(low // stride % length, high // stride % length + 1) if single else range(length)
        )
        start += cover[-1].start * stride
        single &= len(cover[-1]) == 1
    return cover, start


def reshape(node: Node, shape: Shape) -> Node:
    if node.size == 0:
        return constant(np.empty(shape, node.dtype))
    long = [axis for axis, n in enumerate(node.shape) if n > 1]
    before, after = [node.shape[axis] for axis in long], tuple(n for n in shape if n > 1)
    result = view(node, tuple(long))
    if tuple(before) != after:
        products = [
            list(itertools.accumulate(dims, lambda a, b: a * b)) for dims in (before, after)
        ]
        ends = sorted(set(products[0]) & set(products[1]))
        cuts = [[0, *[sizes.index(end) + 1 for end in ends]] for sizes in products]
        groups = tuple(
            (tuple(before[a:b]), after[c:d])
            for (a, b), (c, d) in zip(*map(itertools.pairwise, cuts))
        )
        result = through_checks(
            lambda part: move(Reshape(groups), [part], after, part.dtype), result
        )
    places = itertools.count()
    return view(result, tuple(next(places) if n > 1 else None for n in shape))


class Concatenate(NamedTuple):
    axis: int
    edges: tuple[int, ...]  # where each argument starts, and where the last ends

    def fill(self, region: Region, out: np.ndarray, get: Sequence[Getter]) -> None:
        wanted, done = region[self.axis], 0
        while done < len(wanted):
            number = bisect.bisect_right(self.edges, wanted[done]) - 1
            start, stop = self.edges[number : number + 2]
            part = range(wanted[done] - start, min(wanted.stop, stop) - start, wanted.step)
            out[along(self.axis, slice(done, done + len(part)))] = get[number](
                replaced(region, self.axis, part)
            )
            done += len(part)

    def chunks(self, stored: Sequence[Shape | None]) -> Shape | None:
        lengths = [stop - start for start, stop in itertools.pairwise(self.edges)]
        return stored[lengths.index(max(lengths))]

    def most_asked(self, elements: int) -> int:
        return elements


def concatenate(nodes: Sequence[Node], axis: int) -> Node:
    """Of nodes with one dtype, and shapes that differ only along the axis."""
    parts = [node for node in nodes if node.shape[axis]] or nodes[:1]
    if len(parts) == 1:
        return parts[0]
    edges = (0, *itertools.accumulate(node.shape[axis] for node in parts))
    shape = tuple(edges[-1] if a == axis else n for a, n in enumerate(parts[0].shape))
    return move(Concatenate(axis, edges), parts, shape, parts[0].dtype)


class Update(NamedTuple):
    """The first argument, with the second in place of a window with rising steps."""

    window: Region

    def fill(self, region: Region, out: np.ndarray, get: Sequence[Getter]) -> None:
        overlaps = [_overlap(part, window) for part, window in zip(region, self.window)]
        hit = tuple(theirs for _, theirs in overlaps)
        if math.prod(map(len, hit)) < out.size:
            out[...] = get[0](region)
        if all(hit):
            out[(*[slice(r.start, r.stop, r.step) for r, _ in overlaps], ...)] = get[1](hit)

    def chunks(self, stored: Sequence[Shape | None]) -> Shape | None:
        return stored[0]

    def most_asked(self, elements: int) -> int:
        return elements


def _overlap(ours: range, theirs: range) -> tuple[range, range]:
    """The positions, in each range, of the indices that both hold."""
    step, common = math.lcm(ours.step, theirs.step), math.gcd(ours.step, theirs.step)
    if (theirs.start - ours.start) % common:
        return range(0), range(0)
    modulus = theirs.step // common
    turns = (theirs.start - ours.start) // common * pow(ours.step // common, -1, modulus) % modulus
    low = max(ours.start, theirs.start)
    first = low + (ours.start + turns * ours.step - low) % step
    total = len(range(first, min(ours[-1], theirs[-1]) + 1, step))

    def positions(whole: range) -> range:
        start, stride = (first - whole.start) // whole.step, step // whole.step
        return range(start, start + total * stride, stride)

    return positions(ours), positions(theirs)


class Diagonal(NamedTuple):
    """Of the last two axes, which have one length."""

    def fill(self, region: Region, out: np.ndarray, get: Sequence[Getter]) -> None:
        if out.size * len(region[-1]) > self.most_asked(out.size):
            return fill_halves(self, region, out, get, out.ndim - 1)
        out[...] = get[0]((*region, region[-1])).diagonal(0, -2, -1)
        return None

    def chunks(self, stored: Sequence[Shape | None]) -> Shape | None:
        return stored[0] and stored[0][:-1]

    def most_asked(self, elements: int) -> int:
        return elements + SLACK_ELEMENTS


def diagonal(node: Node) -> Node:
    return move(Diagonal(), [node], node.shape[:-1], node.dtype)


class Count(NamedTuple):
    """0, 1, 2 and so on. It has no arguments."""

    def fill(self, region: Region, out: np.ndarray, get: Sequence[Getter]) -> None:
        out[...] = np.arange(region[0].start, region[0].stop, region[0].step)

    def chunks(self, stored: Sequence[Shape | None]) -> Shape | None:
        return None

    def most_asked(self, elements: int) -> int:
        return elements


def count(length: int) -> Node:
    node = move(Count(), [], (length,), np.dtype(np.int64))
    node.bounds = 0, max(0, length - 1)
    return node
