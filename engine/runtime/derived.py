"""Sources that are computed as they are read: how a move gets at any region of its arguments."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ...formats.base import Meter, Region
from ..graph.moves import Getter, Move
from ..graph.node import Node
from ..schedule.passes import Pass, as_index, part_region, part_shape, split
from ..schedule.sweep import in_memory
from .budget import worker_bytes
from .executor import raise_on_overflow
from .worker import Worker, viewed


def getter(value: Any, meter: Meter, cached_chunks: int) -> Getter:
    if in_memory(value):
        return lambda region: value[as_index(region)]
    reader = value.reader(meter, cached_chunks)
    buffer = np.empty(0, value.dtype)

    def get(region: Region) -> np.ndarray:
        nonlocal buffer
        shape = [len(part) for part in region]
        if buffer.size < math.prod(shape):
            buffer = np.empty(math.prod(shape), value.dtype)
        out = buffer[: math.prod(shape)].reshape(shape)
        if out.size:
            reader.read(region, out)
        return out

    return get


class Arguments(list[Getter]):
    """One reader's getters, and the piece that it last made from them."""

    def __init__(self, values: Sequence[Any], meter: Meter, cached_chunks: int) -> None:
        super().__init__(getter(value, meter, cached_chunks) for value in values)
        self._kept: dict[str, tuple[Any, Any]] = {}

    def recall(self, what: str, key: Any, make: Callable[[], Any]) -> Any:
        if what not in self._kept or self._kept[what][0] != key:
            self._kept.pop(what, None)
            self._kept[what] = key, make()
        return self._kept[what][1]


class Moved:
    """A move of arrays or sources."""

    def __init__(self, node: Node, args: Sequence[Any]) -> None:
        self.shape, self.dtype, self.args = node.shape, node.dtype, args
        self.move: Move = node.attrs
        self.files = [arg for arg in args if not in_memory(arg)]
        self.chunks = self.move.chunks([None if in_memory(arg) else arg.chunks for arg in args])
        costly = self.move.costly or any(file.encoded for file in self.files)
        self.encoded = self.chunks is not None and costly
        self.reach = max(
            [self.move.reach(file.chunks) for file in self.files if file.encoded], default=0
        )

    def reader_bytes(self, cached_chunks: int) -> int:
        return sum(file.reader_bytes(cached_chunks + self.reach) for file in self.files)

    def working_bytes(self, elements: int) -> int:
        """What it takes to fill a region of so many elements."""
        asked = self.move.most_asked(elements)
        total = self.move.copies * asked * max(8, self.dtype.itemsize)
        for file in self.files:
            count = min(asked, math.prod(file.shape))
            total += count * file.dtype.itemsize
            total += file.working_bytes(count) if isinstance(file, Moved) else 0
        return total

    def reader(self, meter: Meter, cached_chunks: int) -> _MovedReader:
        return _MovedReader(self.move, Arguments(self.args, meter, cached_chunks + self.reach))


class _MovedReader:
    def __init__(self, move: Move, arguments: Arguments) -> None:
        self.move, self.arguments = move, arguments

    def read(self, region: Region, out: np.ndarray) -> None:
        self.move.fill(region, out, self.arguments)


class Computed:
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

    def reader_bytes(self, _cached_chunks: int) -> int:
        return worker_bytes(self.plan, self.inputs)

    def reader(self, meter: Any, _cached_chunks: int) -> _ComputedReader:
        worker = Worker(self.plan)
        worker.open(self.inputs, meter)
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
            out[as_index(places)] = values[as_index(tuple(inner))]
