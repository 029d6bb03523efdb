"""Takes a sweep to its results: fits it into memory, lowers it, runs it and records it."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ..errors import RunError, Span
from ..graph.calls import op_name
from ..graph.node import Node
from ..graph.reducers import REDUCERS
from ..machine import peak_resident_bytes
from ..schedule.blocks import Sizes, choose_block
from ..schedule.lower import lower
from ..schedule.passes import Pass
from ..schedule.sweep import Root, Sweep, in_memory
from ..schedule.workspace import hull_elements
from .budget import LEAST_BLOCK_BYTES, Budget, worker_bytes
from .events import Listener, PassRecord
from .executor import ThreadExecutor
from .modes import Chooser
from .pool import Folded, Kept, Pool
from .worker import kernel_sources

WORKERS_WANTED = 4  # blocks shrink until this many fit, however many there will be


class Fitted(NamedTuple):
    plan: Pass
    inputs: list[Any]
    spills: list[bool]  # for each root
    results_bytes: int
    worker_bytes: int


class DoesNotFit(Exception):
    def __init__(self, needed_bytes: int) -> None:
        self.needed_bytes = needed_bytes


class Runner:
    def __init__(
        self, budget: Budget, pool: Pool, chooser: Chooser, threads: int, listener: Listener
    ) -> None:
        self.budget, self.pool, self.chooser = budget, pool, chooser
        self.threads, self.listener = threads, listener
        self.executor = ThreadExecutor()
        self.records: dict[Any, PassRecord] = {}
        self.names: dict[bytes, str] = {}  # of inputs and outputs, by digest
        self.seconds = 0.0

    def fit(self, sweep: Sweep, sizes: Sizes) -> Fitted | None:
        """Raises `DoesNotFit` if even one worker with the least block is too much.

        None if kept values had to be spilled: the sweep must then be planned again.
        """
        spills, results_bytes = [], 0
        for root in sweep.roots:
            size_bytes = sum(root.goal.node.size * dtype.itemsize for dtype in _kept_dtypes(root))
            spill = size_bytes > max(
                LEAST_BLOCK_BYTES, self.budget.pool_bytes - self.pool.used_bytes - results_bytes
            )
            spills.append(spill)
            results_bytes += 0 if spill else size_bytes
        sinks = [_SPILL if spill else root.goal.sink for root, spill in zip(sweep.roots, spills)]
        best = None
        for smaller in _shrinking(sizes):
            choice = (
                sweep.choice
                if smaller is sizes
                else choose_block(sweep.extents, sweep.footprints, smaller)
            )
            plan, inputs = lower(sweep._replace(choice=choice), smaller, self.chooser)
            fitted = Fitted(plan, inputs, spills, results_bytes, worker_bytes(plan, inputs, sinks))
            room_bytes = self.budget.free_bytes - self.pool.used_bytes - results_bytes
            if best and best.worker_bytes <= room_bytes and choice.cost > 1.5 * sweep.choice.cost:
                break
            best = min(best or fitted, fitted, key=lambda option: option.worker_bytes)
            if best.worker_bytes * min(WORKERS_WANTED, plan.task_count) <= room_bytes:
                break
        assert best is not None
        needed_bytes = best.worker_bytes + results_bytes
        if needed_bytes > self.budget.free_bytes:
            raise DoesNotFit(needed_bytes)
        if self.pool.used_bytes > self.budget.free_bytes - needed_bytes:
            if not self.pool.shrink(self.budget.free_bytes - needed_bytes):
                raise DoesNotFit(needed_bytes + self.pool.used_bytes)
            return None
        return best

    def run(self, sweep: Sweep, fitted: Fitted) -> None:
        plan, inputs = fitted.plan, fitted.inputs
        room_bytes = self.budget.free_bytes - self.pool.used_bytes - fitted.results_bytes
        threads = min(self.threads, plan.task_count, room_bytes // fitted.worker_bytes)
        self.executor.trim(room_bytes - threads * fitted.worker_bytes)
        record = self._record(sweep, fitted, threads)
        record.predicted_peak_bytes = max(
            record.predicted_peak_bytes,
            self.budget.limit_bytes - room_bytes + threads * fitted.worker_bytes,
        )
        spilled_before = self.pool.spilled_bytes
        targets = [self._target(root, spill) for root, spill in zip(sweep.roots, fitted.spills)]
        record.spilled_bytes += self.pool.spilled_bytes - spilled_before
        if self.pool.dry:
            record.sources = record.sources or kernel_sources(plan, inputs)
        else:
            started = time.perf_counter()
            self.listener.begin(record)
            try:
                record.add(self.executor.run(plan, inputs, targets, threads, self.listener.advance))
            except (
                ValueError,
                TypeError,
                IndexError,
                ArithmeticError,
                np.linalg.LinAlgError,
            ) as error:
                raise RunError(
                    str(error), span=span_of(sweep)
                ) from error  # NumPy objects to the data
            finally:
                self.listener.end()
            seconds = time.perf_counter() - started
            record.seconds += seconds
            self.seconds += seconds
            record.peak_bytes = peak_resident_bytes()
        for root, target in zip(sweep.roots, targets):
            if root.goal.sink is None:
                self.pool.hold(root.goal.node, target.finish())

    def _target(self, root: Root, spill: bool) -> Any:
        node, sink = root.goal
        if sink is not None:
            return sink
        values = [self.pool.allocate(node.shape, dtype, spill) for dtype in _kept_dtypes(root)]
        if not root.folds:
            return Kept(values[0])
        reducer = REDUCERS[node.op.name]
        return Folded(
            reducer, values[: len(reducer.start(node.args[0].dtype, node.dtype))], values[-1]
        )

    def _record(self, sweep: Sweep, fitted: Fitted, threads: int) -> PassRecord:
        plan, inputs = fitted.plan, fitted.inputs
        record = self.records.get(plan)
        if record is None:
            written = {root.goal.node for root in sweep.roots if in_memory(root.goal.node.value)}
            bases = [base for base in sweep.inputs if base not in written]
            reads = [
                self.names[base.digest]
                for base in _inputs_behind(bases)
                if base.digest in self.names
            ]
            gives = [self._describe(root) for root in sweep.roots]
            lines = {compute.line for compute in plan.computes} | {
                getattr(span_of(sweep), "line", None)
            }
            record = PassRecord(
                len(self.records) + 1, plan, sorted(set(reads)), gives, sorted(filter(None, lines))
            )
            record.input_bytes = sum(_bytes_read(plan, read, inputs) for read in plan.reads)
            self.records[plan] = record
        record.runs += 1
        record.threads = threads
        return record

    def _describe(self, root: Root) -> str:
        node, sink = root.goal
        name = self.names.get(node.digest)
        if name and node.value is not None and sink is None:
            return f"a copy of {name} in memory"
        place = f" (line {node.span.line})" if node.span and not name else ""
        own_name = (
            type(node.attrs).__name__.lower()
            if node.op.kind == "move"
            else op_name(node.op.name, node.attrs)
        )
        dtype = "records" if node.dtype.names else node.dtype
        return f"{name or own_name} {dtype}{list(node.shape)}{place}"


class _SpillSink:
    def writer_bytes(self, block_bytes: int) -> int:
        return 2 * block_bytes


_SPILL = _SpillSink()


def span_of(sweep: Sweep) -> Span | None:
    return sweep.roots[0].goal.node.span


def _inputs_behind(bases: list[Node]) -> Iterator[Node]:
    seen, stack = set(bases), list(bases)
    while stack:
        node = stack.pop()
        yield node
        stack += [arg for arg in node.args if arg not in seen]
        seen.update(node.args)


def _bytes_read(plan: Pass, read: Any, inputs: list[Any]) -> int:
    if in_memory(inputs[read.input]):
        return 0
    slot = plan.slots[read.parts[0][0]]
    repeats = math.prod(
        -(-n // b) for a, (n, b) in enumerate(zip(plan.extents, plan.block)) if a not in slot.labels
    )
    return hull_elements(read.parts, plan.slots, plan.extents) * slot.dtype.itemsize * repeats


def _kept_dtypes(root: Root) -> list[np.dtype]:
    """Of the arrays that hold a root's result: a fold's state, and last the result itself."""
    node = root.goal.node
    if root.goal.sink is not None:
        return []
    state = REDUCERS[node.op.name].start(node.args[0].dtype, node.dtype) if root.folds else ()
    dtypes = [part.dtype for part in state]
    return dtypes if dtypes and dtypes[-1] == node.dtype else [*dtypes, node.dtype]


def _shrinking(sizes: Sizes) -> Iterator[Sizes]:
    yield sizes
    while (most_bytes := max(sizes) // 2) >= LEAST_BLOCK_BYTES:
        sizes = Sizes(*[min(size, most_bytes) for size in sizes])
        yield sizes
