"""One thread's share of a pass: its buffers, and the steps that take a block through them."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...formats.base import Meter, Region, Shape
from ..graph.calls import CALLS
from ..graph.ops import ELEMENTWISE
from ..graph.reducers import REDUCERS, State, fold_whole
from ..kernels.binding import Binding
from ..kernels.loader import loader
from ..kernels.routines import copy_into
from ..schedule.passes import (
    Compute,
    Fold,
    Kernel,
    Operand,
    Pass,
    Read,
    as_index,
    hull,
    part_region,
    part_shape,
    split,
)
from ..schedule.sweep import in_memory
from ..schedule.workspace import ALIGNMENT_BYTES, first_region
from .readers import Readers

MOST_BOUND_SHAPES = 32


@dataclass(slots=True)
class Timer(Meter):
    """A thread's time in a pass. Kernel time covers generated kernels, NumPy and BLAS."""

    kernel_seconds: float = 0.0
    compile_seconds: float = 0.0
    busy_seconds: float = 0.0


def aligned_bytes(count: int) -> np.ndarray:
    raw = np.empty(count + ALIGNMENT_BYTES, np.uint8)
    return raw[-raw.ctypes.data % ALIGNMENT_BYTES :][:count]


def viewed(array: np.ndarray, axes: Sequence[int | None]) -> np.ndarray:
    """The array as a loop sees it. The axes that are left out have length 1."""
    if list(axes) == list(range(array.ndim)):
        return array
    used = [axis for axis in axes if axis is not None]
    rest = [axis for axis in range(array.ndim) if axis not in used]
    return array.transpose(used + rest).reshape([1 if a is None else array.shape[a] for a in axes])


class Layout:
    """The arrays and native calls for blocks of one shape."""

    def __init__(self, plan: Pass, block: Shape, workspace: np.ndarray) -> None:
        def buffer(offset_bytes: int, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
            return np.ndarray(shape, dtype, workspace, offset_bytes)

        self.plan, self.block = plan, block
        self.arrays: list[Any] = [None] * len(plan.slots)
        tile = tuple(
            min(n, plan.tile_length) if a == plan.tile_axis else n for a, n in enumerate(block)
        )
        for number, slot in enumerate(plan.slots):
            if slot.place in ("block", "tile"):
                shape = part_shape(slot.shape, slot.labels, tile if slot.place == "tile" else block)
                stored = buffer(slot.offset_bytes, [shape[axis] for axis in slot.order], slot.dtype)
                self.arrays[number] = stored.transpose(
                    [slot.order.index(a) for a in range(len(shape))]
                )
        self.file_reads: list[tuple[Read, Region, np.ndarray]] = []
        for read in plan.reads:
            if read.offset_bytes is not None:
                regions = [
                    first_region(plan.slots[slot], window, block) for slot, window in read.parts
                ]
                whole = hull(regions)
                out = buffer(
                    read.offset_bytes, [len(r) for r in whole], plan.slots[read.parts[0][0]].dtype
                )
                for (slot, _), region in zip(read.parts, regions):
                    self.arrays[slot] = out[as_index(tuple(map(positions, whole, region)))]
                self.file_reads.append((read, whole, out))
        self.steps: list[Callable[[Region], None]] | None = None


def positions(whole: range, part: range) -> range:
    start, step = whole.index(part[0]), part.step // whole.step if len(part) > 1 else 1
    return range(start, start + len(part) * step, step)


class Worker:
    """Runs blocks of one pass. It can be given new inputs, so a loop sets it up only once."""

    def __init__(self, plan: Pass) -> None:
        self.plan = plan
        self.workspace = aligned_bytes(plan.workspace_bytes)
        self.timer = Timer()
        self.inputs: Sequence[Any] = ()
        self.readers: list[Any] = []
        self.layouts: dict[Shape, Layout] = {}
        self.states: dict[int, np.ndarray] = {}
        self.task: Region = ()

    def open(self, inputs: Sequence[Any], readers: Readers) -> None:
        self.inputs = inputs
        self.timer = readers.meter if isinstance(readers.meter, Timer) else Timer()
        self.readers = [None if in_memory(source) else readers.open(source) for source in inputs]

    def close(self) -> None:
        """Let go of all but the workspace."""
        self.inputs, self.readers, self.states = (), [], {}
        moving = [
            slot for read in self.plan.reads if read.offset_bytes is None for slot, _ in read.parts
        ]
        moving += [slot for fold in self.plan.folds for slot, _ in fold.compute.results]
        for layout in self.layouts.values():
            for slot in moving:
                layout.arrays[slot] = None

    def run_task(
        self, task: Region, write: Callable[[int, Region, np.ndarray], None]
    ) -> list[State]:
        """Write the task's blocks, and return each fold's partial result."""
        self.start(task)
        for block in split(task, self.plan.block):
            arrays = self.run_block(block)
            for (slot, axes), shape, labels, target in self.plan.writes:
                write(target, part_region(shape, labels, block), viewed(arrays[slot], axes))
        return [self._state(fold, task) for fold in self.plan.folds]

    def start(self, task: Region) -> None:
        """Every state has the strides of a full task's, which the bound kernels rely on."""
        self.task = task
        slots = self.plan.slots
        for compute, _ in self.plan.folds:
            starts = REDUCERS[compute.name].start(
                slots[compute.operands[0].slot].dtype, compute.dtype
            )
            for (slot, _), start in zip(compute.results, starts):
                self.states[slot] = np.full(part_shape(*slots[slot][:2], self.plan.task), start)

    def _state(self, fold: Fold, block: Region) -> State:
        labels = self.plan.slots[fold.compute.results[0].slot].labels
        index = [
            slice(None)
            if g is None
            else slice(block[g].start - self.task[g].start, block[g].stop - self.task[g].start)
            for g in labels
        ]
        return tuple([self.states[slot][(*index, ...)] for slot, _ in fold.compute.results])

    def layout(self, block: Region) -> Layout:
        """The layout for this block, with the arrays that move from block to block in place."""
        plan, shape = self.plan, tuple([len(part) for part in block])
        layout = self.layouts.get(shape)
        if layout is None:
            if len(self.layouts) >= MOST_BOUND_SHAPES:
                self.layouts.clear()
            layout = self.layouts[shape] = Layout(plan, shape, self.workspace)
        for number, parts, offset_bytes in plan.reads:
            if offset_bytes is None:
                ((slot, window),) = parts
                labels = plan.slots[slot].labels
                region = [
                    w if g is None else w[block[g].start : block[g].stop]
                    for w, g in zip(window, labels)
                ]
                layout.arrays[slot] = self.inputs[number][as_index(tuple(region))]
        for fold in plan.folds:
            for (slot, _), state in zip(fold.compute.results, self._state(fold, block)):
                layout.arrays[slot] = state
        return layout

    def run_block(self, block: Region) -> list[np.ndarray]:
        layout = self.layout(block)
        for read, first, out in layout.file_reads:
            slot, window = read.parts[0]
            shifts = [
                0 if g is None else block[g].start * w.step
                for w, g in zip(window, self.plan.slots[slot].labels)
            ]
            region = [
                range(r.start + shift, r.stop + shift, r.step) for r, shift in zip(first, shifts)
            ]
            self.readers[read.input].read(tuple(region), out)
        started = time.perf_counter()
        if layout.steps is None:
            layout.steps = [
                NativeStep(layout, step)
                if isinstance(step, Kernel)
                else partial(_numpy_step, layout, step)
                for step in self.plan.steps
            ]
            self.timer.compile_seconds -= started
            started = time.perf_counter()
            self.timer.compile_seconds += started
        for step in layout.steps:
            step(block)
        self.timer.kernel_seconds += time.perf_counter() - started
        return layout.arrays


class NativeStep:
    """A kernel's table of calls. For each block, only the addresses that move are rewritten."""

    def __init__(self, layout: Layout, kernel: Kernel) -> None:
        plan = layout.plan
        binding = Binding(plan, layout.arrays, layout.block)
        in_memory_slots = {
            s for read in plan.reads if read.offset_bytes is None for s, _ in read.parts
        }
        table: list[int] = []
        moving: dict[int, list[int]] = {}
        for source, words in binding.calls(kernel):
            table += [loader().address(source), 2 + 3 * len(words)]
            for value, base, per_tile, on_last_tile in words:
                if base is not None:
                    array: Any = binding.arrays[base]
                    value = array.ctypes.data
                    if (
                        base in binding.indices
                        or base in in_memory_slots
                        or binding.slots[base].place == "state"
                    ):
                        moving.setdefault(base, []).append(len(table))
                table += [value, per_tile, on_last_tile]
        self.table = np.array(table, np.int64)
        self.cells = self.table.data
        self.arrays = layout.arrays
        self.constants = binding.arrays[len(plan.slots) :]  # the table points into them
        self.moving = [(base, binding.indices.get(base), places) for base, places in moving.items()]
        self.call = partial(
            loader().drive, self.table.ctypes.data, len(table), binding.tiling(kernel)[0]
        )

    def __call__(self, block: Region) -> None:
        for base, index, places in self.moving:
            if index is None:
                value = self.arrays[base].ctypes.data
            else:
                value = sum([block[axis].start * multiplier for axis, multiplier in index])
            for place in places:
                self.cells[place] = value
        self.call()


def kernel_sources(plan: Pass, inputs: Sequence[Any]) -> list[str]:
    """The source of the first block's kernels. Its buffers are never touched, so cost nothing."""
    worker = Worker(plan)
    worker.inputs = [
        value if isinstance(value, np.ndarray) or not in_memory(value) else _hollow(value)
        for value in inputs
    ]
    block = tuple(map(range, plan.block))
    worker.start(block)
    binding = Binding(plan, worker.layout(block).arrays, plan.block)
    kernels = [step for step in plan.steps if isinstance(step, Kernel)]
    return list(dict.fromkeys(call.source for kernel in kernels for call in binding.calls(kernel)))


def _hollow(value: Any) -> np.ndarray:
    return np.empty(value.shape, value.dtype)


def _numpy_step(layout: Layout, compute: Compute, block: Region) -> None:
    def array(operand: Operand) -> np.ndarray:
        return viewed(layout.arrays[operand.slot], operand.axes)

    args = [array(operand) for operand in compute.operands]
    outs = [layout.arrays[slot] for slot, _ in compute.results]
    if compute.kind != "reduce":
        return apply_op(compute.kind, compute.name, compute.attrs, args, outs[0], compute.labels)
    reducer = REDUCERS[compute.name]
    if layout.plan.slots[compute.results[0].slot].place != "state":
        return fold_whole(reducer, compute.attrs, outs[-1], *args)
    region = part_region(compute.shape, compute.labels, block)
    if reducer.into:
        origin = region[compute.attrs[0]].start
        return reducer.into(tuple(outs), compute.attrs, origin, *args)
    assert reducer.fold
    state = reducer.fold(compute.attrs, compute.dtype, *args)
    if reducer.indexed:
        places = np.unravel_index(
            state[-1].ravel(), [len(region[axis]) for axis in compute.attrs] or [1]
        )
        flat = sum(
            (place + region[axis].start)
            * math.prod(compute.shape[b] for b in compute.attrs if b > axis)
            for place, axis in zip(places, compute.attrs)
        )
        state = (*state[:-1], np.reshape(flat, state[-1].shape))
    return reducer.merge(tuple(outs), state)


def apply_op(
    kind: str,
    name: str,
    attrs: Any,
    args: list[np.ndarray],
    out: np.ndarray,
    labels: Sequence[int | None],
) -> None:
    """Compute an op with NumPy. An axis with a label holds only a block's part."""
    if kind == "slice":
        result = args[0][
            as_index(
                tuple(
                    w if g is None and n > 1 else range(n)
                    for w, g, n in zip(attrs, labels, args[0].shape)
                )
            )
        ]
    elif kind == "call":
        result = CALLS[attrs.name](*args, *attrs.parameters)
    else:
        function: Any = ELEMENTWISE[name].numpy
        if isinstance(function, np.ufunc):
            function(*args, out=out)
            return
        result = function(*args)
    copy_into(out, result)
