"""Sources that are computed as they are read: how a move gets at any region of its arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from ...formats.base import Region
from ..graph.moves import Getter, Move
from ..graph.node import Node
from ..kernels.routines import copy_into
from ..schedule.passes import Pass, as_index, part_region, part_shape, split
from ..schedule.sweep import in_memory
from .budget import steps_bytes
from .executor import raise_on_overflow
from .layout import viewed
from .readers import Derived, Readers
from .worker import Worker

MOST_OPEN_ARGUMENTS = 8  # a join of thousands of arrays reads a few at a time


def _getter(value: Any, readers: Readers) -> Getter:
    reader = None if in_memory(value) else readers.open(value)
    buffer = np.empty(0, value.dtype)

    def get(region: Region, out: np.ndarray | None = None) -> np.ndarray:
        nonlocal buffer
        if reader is None:
            values = value[as_index(region)]
        elif out is not None and out.flags.c_contiguous:
            reader.read(region, out)
            return out
        else:
            shape = [len(part) for part in region]
            if buffer.size < math.prod(shape):
                buffer = np.empty(math.prod(shape), value.dtype)
            values = buffer[: math.prod(shape)].reshape(shape)
            if values.size:
                reader.read(region, values)
        if out is not None:
            copy_into(out, values)
        return values

    return get


class Arguments:
    """One reader's getters, and the pieces that it last made from them."""

    def __init__(self, values: Sequence[Any], readers: Readers) -> None:
        self._values, self._readers = values, readers
        self._getters: dict[int, Getter] = {}
        self._kept: dict[str, tuple[Any, Any]] = {}

    def __getitem__(self, number: int) -> Getter:
        if number not in self._getters:
            if len(self._getters) >= MOST_OPEN_ARGUMENTS:
                self._getters.popitem()  # the newest, so that a cycle through many keeps most
            self._getters[number] = _getter(self._values[number], self._readers)
        return self._getters[number]

    def recall(self, what: str, key: Any, make: Callable[[], Any]) -> Any:
        if what not in self._kept or self._kept[what][0] != key:
            self._kept.pop(what, None)
            self._kept[what] = key, make()
        return self._kept[what][1]


class Moved(Derived):
    """A move of arrays or sources."""

    def __init__(self, node: Node, args: Sequence[Any]) -> None:
        self.shape, self.dtype, self.args = node.shape, node.dtype, args
        self.move: Move = node.attrs
        self.sources = [arg for arg in args if not in_memory(arg)]
        self.chunks = self.move.chunks([None if in_memory(arg) else arg.chunks for arg in args])
        costly = self.move.costly or any(source.encoded for source in self.sources)
        self.encoded = self.chunks is not None and costly

    def uses(self, cached_chunks: int) -> Iterable[tuple[Any, int]]:
        for source in self.sources:
            yield source, cached_chunks + self.move.reach(source.chunks) if source.encoded else 0

    def working_bytes(self, elements: int) -> int:
        asked, each = self.move.most_asked(elements), []
        for source in self.sources:
            count = min(asked, math.prod(source.shape))
            inner_bytes = source.working_bytes(count) if isinstance(source, Derived) else 0
            each.append(count * source.dtype.itemsize + inner_bytes)
        own_bytes = self.move.copies * asked * max(8, self.dtype.itemsize)
        return own_bytes + sum(sorted(each)[-MOST_OPEN_ARGUMENTS:])

    def open(self, readers: Readers) -> _MovedReader:
        return _MovedReader(self.move, Arguments(self.args, readers))


class _MovedReader:
    def __init__(self, move: Move, arguments: Arguments) -> None:
        self.move, self.arguments = move, arguments

    def read(self, region: Region, out: np.ndarray) -> None:
        self.move.fill(region, out, self.arguments)


class Computed(Derived):
    """The result of a pass, of which only the regions that are asked for are run."""

    def __init__(self, plan: Pass, inputs: Sequence[Any]) -> None:
        self.plan, self.inputs = plan, inputs
        (slot, _), self.shape, self.labels, _ = plan.writes[0]
        self.dtype = plan.slots[slot].dtype
        self.encoded = any(getattr(value, "encoded", False) for value in inputs)
        grid = part_shape(self.shape, self.labels, plan.block)
        self.chunks = self._grain() if self.encoded else None if grid == self._slab(grid) else grid

    def _slab(self, grid: tuple[int, ...]) -> tuple[int, ...]:
        first = next((axis for axis, n in enumerate(grid) if n > 1), len(grid))
        return (*grid[: first + 1], *self.shape[first + 1 :])

    def _grain(self) -> tuple[int, ...]:
        """The chunks of the largest encoded input, along the result's axes."""
        plan = self.plan
        reads = [read for read in plan.reads if getattr(self.inputs[read.input], "encoded", False)]
        read = max(reads, key=lambda read: math.prod(self.inputs[read.input].shape))
        slot, window = read.parts[0]
        chunks = self.inputs[read.input].chunks
        grains = {
            g: -(-n // abs(w.step)) for g, n, w in zip(plan.slots[slot].labels, chunks, window)
        }
        return tuple(
            n if g is None else min(n, grains.get(g, n)) for n, g in zip(self.shape, self.labels)
        )

    def uses(self, cached_chunks: int) -> Iterable[tuple[Any, int]]:
        return [
            (value, max(own, cached_chunks))
            for value, own in zip(self.inputs, self.plan.cached_chunks)
        ]

    def working_bytes(self, elements: int) -> int:
        return steps_bytes(self.plan, self.inputs)

    def open(self, readers: Readers) -> _ComputedReader:
        worker = Worker(self.plan)
        worker.open(self.inputs, readers)
        return _ComputedReader(worker)


class _ComputedReader:
    def __init__(self, worker: Worker) -> None:
        self.worker = worker

    def read(self, region: Region, out: np.ndarray) -> None:
        worker, plan = self.worker, self.worker.plan
        (slot, axes), shape, labels, _ = plan.writes[0]
        lengths = [
            len(r) if g is None else max(1, plan.block[g] // r.step) for r, g in zip(region, labels)
        ]
        for places in split(tuple(map(range, out.shape)), tuple(lengths)):
            wanted = [r[p.start : p.stop] for r, p in zip(region, places)]
            grid = list(map(range, plan.extents))
            for part, label in zip(wanted, labels):
                if label is not None:
                    grid[label] = range(part[0], part[-1] + 1)
            block = tuple(grid)
            worker.start(block)
            values = viewed(worker.run_block(block)[slot], axes)
            for state in worker.states.values():
                raise_on_overflow((state,))
            made = part_region(shape, labels, block)
            inner = [
                range(w.start - m.start, w.stop - m.start, w.step) for w, m in zip(wanted, made)
            ]
            copy_into(out[as_index(places)], values[as_index(tuple(inner))])
