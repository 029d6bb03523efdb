"""Turns nodes into values: small ones at once, and the rest in as few passes as it can."""

from __future__ import annotations

import math
import tempfile
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary, ref

import numpy as np

from ..graph.node import ACTIVE_GRAPH, STAGED, Graph, Node, pending
from ..graph.ops import CHECKED, has_kernels
from ..graph.overflow import site_error
from ..options import Options
from ..schedule.blocks import Sizes
from ..schedule.lower import lower
from ..schedule.passes import Pass
from ..schedule.sweep import Blocked, Goal, Planner, Root, Sweep, in_memory
from ..schedule.workspace import cached_chunks
from ..units import MIB
from .budget import LEAST_BLOCK_BYTES, Budget
from .derived import Computed, Moved
from .events import Listener
from .executor import Overflowed
from .modes import Chooser
from .pool import Kept, Pool, Unread
from .runner import DoesNotFit, Runner, span_of
from .small import SMALL_BYTES, Small

MOST_PENDING = 256  # nodes behind one value; more are computed, which bounds recursion and kernels
MOST_ROUNDS = 4
READS_WORTH_A_COPY = {True: 1, False: 3}  # other passes over an input, by whether it is encoded


class NotKnown(Exception):
    """A value was needed that explaining a plan does not compute."""


_ACTIVE: ContextVar[Evaluator] = ContextVar("evaluator")
evaluator = _ACTIVE.get


class Evaluator:
    """If `dry`, it schedules and records passes but reads nothing."""

    def __init__(
        self,
        options: Options,
        graph: Graph,
        inputs: Sequence[Any],
        listener: Listener,
        dry: bool = False,
    ) -> None:
        self.graph, self.dry = graph, dry
        self.budget = Budget(options, sum(getattr(value, "shared_bytes", 0) for value in inputs))
        input_bytes = sum(math.prod(value.shape) * value.dtype.itemsize for value in inputs)
        self.chooser = Chooser(options.mode, self.budget, input_bytes)
        self.pool = Pool(options.scratch or Path(tempfile.gettempdir()), dry)
        self.runner = Runner(self.budget, self.pool, self.chooser, options.threads, listener)
        self.planner = Planner(self.budget.sizes(), self._can_keep, self.open_leaf)
        small_bytes = min(SMALL_BYTES, max(16, self.planner.sizes.target_bytes)) * (
            options.mode != "compiled"
        )
        self.small = Small(small_bytes, dry, self.hold, self._in_kernel)
        self._small_passes: dict[Any, Pass] = {}
        self._waits: WeakKeyDictionary[Node, list[ref[Node]]] = WeakKeyDictionary()
        self._passes_over: Counter[bytes] = Counter()

    @contextmanager
    def active(self) -> Iterator[None]:
        tokens = ACTIVE_GRAPH.set(self.graph), _ACTIVE.set(self)
        try:
            with np.errstate(all="ignore"):
                yield
        except Overflowed as overflow:
            raise site_error(self.graph, overflow.site) from None
        finally:
            ACTIVE_GRAPH.reset(tokens[0])
            _ACTIVE.reset(tokens[1])

    def settle(self, node: Node) -> Node:
        """Compute a new node if it is small, or if too much is pending behind it."""
        if node.value is not None:
            return node
        parts = node.args if node.op is CHECKED else (node,)
        if all(map(self.small.covers, parts)):
            values = [self.small.compute(part) for part in parts]
            faulty = node.op is CHECKED and isinstance(values[1], np.ndarray) and values[1].any()
            return node if faulty else parts[0]
        if node.rounds > MOST_ROUNDS or node.weight > MOST_PENDING:
            self._catch_up(node, parts)
        return node

    def _catch_up(self, node: Node, parts: Sequence[Node]) -> None:
        """Waiting lets passes be shared, but not those that must follow one another anyway."""
        behind = _recounted(node)
        if node.rounds > MOST_ROUNDS:
            self.force([n for n in behind if n.gathers and n.rounds < node.rounds])
            behind = _recounted(node)
        if len(behind) > MOST_PENDING:
            small = [n for n in behind if n.nbytes <= SMALL_BYTES and n.op is not CHECKED]
            inner = {arg for outer in small for arg in outer.args}
            self.force([n for n in small if n not in inner])
            if len(pending(parts)) > MOST_PENDING * 3 // 4:
                self.force(parts)
            _recounted(node)

    def hold(self, node: Node, value: Any) -> None:
        self.pool.hold(node, value)
        if self.pool.used_bytes > max(MIB, self.budget.free_bytes):
            self.make_room("holding the program's small arrays", 0, [node])

    def make_room(self, what: str, needed_bytes: int, pinned: Sequence[Node] = ()) -> None:
        room_bytes = self.budget.free_bytes - needed_bytes
        self.runner.executor.trim(room_bytes - self.pool.used_bytes)
        if not self.pool.shrink(room_bytes, pinned) and needed_bytes + self.pool.used_bytes > MIB:
            raise self.budget.refusal(what, needed_bytes + self.pool.used_bytes, self.graph.span)

    def values(self, nodes: Sequence[Node], what: str, extra_bytes: int = 0) -> list[np.ndarray]:
        """Whole arrays in memory, with room for `extra_bytes` beside them."""
        absent = list(dict.fromkeys(node for node in nodes if not in_memory(node.value)))
        if absent or extra_bytes:
            self.make_room(what, sum(node.nbytes for node in absent) + extra_bytes, nodes)
            self.force(absent)
            absent = list(dict.fromkeys(node for node in nodes if not in_memory(node.value)))
            self.make_room(what, sum(node.nbytes for node in absent) + extra_bytes, nodes)
        for node in absent:
            self.pool.hold(node, self.small.load(node))
        if any(isinstance(node.value, Unread) for node in nodes):
            raise NotKnown
        return [node.value for node in nodes]

    def source(self, node: Node) -> Any:
        """An array or a source from which the node can be read a region at a time."""
        while True:
            try:
                return self.open_leaf(node)
            except Blocked as reason:
                self.force(reason.cuts)

    def force(self, nodes: Iterable[Node]) -> None:
        """Compute the nodes, and with them the live reductions that can share their passes."""
        self.reach([Goal(node) for node in nodes], share=True)

    def reach(self, goals: Sequence[Goal], share: bool = False) -> None:
        written: set[Goal] = set()
        blocked: dict[Goal, Blocked] = {}
        while goals := [g for g in goals if (g not in written if g.sink else g.node.value is None)]:
            ready = self._ready(goals, blocked)
            if not ready:
                continue
            extras = self._live_reductions(ready, blocked) if share else []
            sweep = self._merged([*ready, *extras])
            self._run([self._with_copies(sweep, blocked), sweep, ready[0]], written, blocked)
            del ready, extras, sweep  # they hold on to values that nothing may need any more

    def _ready(self, goals: Sequence[Goal], blocked: dict[Goal, Blocked]) -> list[Sweep]:
        """The sweeps that can run now, those that others wait for first. None, if small values were
        computed on the way: more may then be ready.
        """
        ready: list[Sweep] = []
        small: list[Node] = []
        stack, seen, advanced = list(reversed(goals)), set(), False
        while stack:
            goal = stack.pop()
            if goal in seen:
                continue
            seen.add(goal)
            node = goal.node
            if self.small.is_step(node) and (waits := [a for a in node.args if a.value is None]):
                stack += map(Goal, reversed(waits))
                small.append(node)
                continue
            if self.small.covers(node) and not (goal.sink and in_memory(node.value)):
                self.small.compute(node)
                advanced = True
                continue
            if node.op is STAGED and goal.sink is None:
                (inner,) = node.args
                if inner.value is None:
                    stack.append(Goal(inner))
                else:
                    self.pool.hold(node, inner.value)
                    advanced = True
                continue
            waits = (
                [cut for cut in blocked[goal].cuts if cut.value is None] if goal in blocked else []
            )
            if not waits:
                blocked.pop(goal, None)
                try:
                    ready.append(self.planner.plan(goal))
                except Blocked as reason:
                    blocked[goal], waits = reason.with_traceback(None), reason.cuts
            stack += map(Goal, reversed(waits))
        for node in reversed(small) if advanced else ():
            if (
                node.value is None
                and all(arg.value is not None for arg in node.args)
                and self.small.covers(node)
            ):
                self.small.compute(node)
        for goal in blocked.keys() - seen:
            del blocked[goal]
        return [] if advanced else sorted(ready, key=lambda sweep: sweep.roots[0].goal in goals)

    def _live_reductions(self, ready: list[Sweep], blocked: dict[Goal, Blocked]) -> list[Sweep]:
        known = {*blocked, *[sweep.roots[0].goal for sweep in ready]}
        sweeps = []
        for node in list(self.graph.reductions.values()):
            if node.value is not None:
                del self.graph.reductions[node.digest]
                continue
            waits = [cut() for cut in self._waits.get(node, ())]
            if Goal(node) in known or any(cut and cut.value is None for cut in waits):
                continue
            if node.nbytes <= self.planner.sizes.target_bytes and not self.small.is_step(node):
                try:
                    sweeps.append(self.planner.plan(Goal(node)))
                except Blocked as reason:
                    self._waits[node] = [ref(cut) for cut in reason.cuts]
        return sweeps

    def _merged(self, sweeps: list[Sweep]) -> Sweep:
        """The first sweep, with every other that can join it, if need be by way of a third."""
        merged, *others = sweeps
        while True:
            left = []
            for other in others:
                both = self.planner.merge(merged, other)
                merged = both or merged
                left += [] if both else [other]
            if len(left) in (0, len(others)):
                return merged
            others = left

    def _with_copies(self, sweep: Sweep, blocked: dict[Goal, Blocked]) -> Sweep:
        """Also keep in memory the files that are read again and again, while there is room."""
        split = {axis for axis, n in enumerate(sweep.choice.block) if n < sweep.extents[axis]}
        taken = {root.goal.node for root in sweep.roots}
        room_bytes = (
            self.budget.pool_bytes - self.pool.used_bytes - sum(node.nbytes for node in taken)
        )
        for leaf, labels in sweep.leaves:
            if (
                leaf.value is None
                or in_memory(leaf.value)
                or leaf in taken
                or leaf in self.pool.evicted
                or not split <= set(labels)
            ):
                continue
            taken.add(leaf)
            others = self._passes_over[leaf.digest] + sum(
                leaf in reason.later for reason in blocked.values()
            )
            self._passes_over[leaf.digest] += 1
            if others >= READS_WORTH_A_COPY[leaf.value.encoded] and leaf.nbytes <= room_bytes:
                room_bytes -= leaf.nbytes
                sweep = sweep._replace(roots=(*sweep.roots, Root(Goal(leaf), labels, folds=False)))
        return sweep

    def _run(self, options: list[Sweep], written: set[Goal], blocked: dict[Goal, Blocked]) -> None:
        """Run the first of these that fits. If none does, plan again with less inlined."""
        self.chooser.note_work(max(math.prod(f.shape) for f in options[0].footprints))
        needed_bytes = 0
        for sweep in options:
            try:
                fitted = self.runner.fit(sweep, self.planner.sizes)
            except DoesNotFit as failure:
                needed_bytes = failure.needed_bytes
                continue
            if fitted is None:
                return
            self.runner.run(sweep, fitted)
            written.update(root.goal for root in sweep.roots if root.goal.sink)
            return
        sizes = self.planner.sizes
        if sizes.cap_bytes <= LEAST_BLOCK_BYTES:
            raise self.budget.refusal("a pass", needed_bytes, span_of(options[-1]))
        self.planner.sizes = Sizes(*[min(size, sizes.cap_bytes // 4) for size in sizes])
        blocked.clear()

    def _can_keep(self, node: Node) -> bool:
        room_bytes = self.budget.pool_bytes - self.pool.used_bytes
        return node.nbytes <= room_bytes // 2 and node not in self.pool.evicted

    def open_leaf(self, node: Node) -> Any:
        """What a pass reads for a node: its value, or a source that computes its regions."""
        if node.value is not None:
            return node.value
        if node.op.kind == "move":
            args, cuts = [], []
            for arg in node.args:
                try:
                    args.append(self.open_leaf(arg))
                except Blocked as reason:
                    cuts += reason.cuts
            if cuts:
                raise Blocked(cuts)
            return Moved(node, args)
        if node.op is STAGED or node.nbytes <= self.planner.sizes.target_bytes:
            raise Blocked([node])
        sweep = self.planner.plan(Goal(node), streamed=True)
        plan, inputs = lower(sweep, self.planner.sizes, self.chooser)
        counts = [
            cached_chunks(plan, number, value, on_grid=False) for number, value in enumerate(inputs)
        ]
        return Computed(plan._replace(task=plan.block, cached_chunks=tuple(counts)), inputs)

    def _in_kernel(self, node: Node) -> np.ndarray | None:
        """Even a small value takes the kernel that large ones do, so that it gets the same bits."""
        dtypes = [node.dtype, *[arg.dtype for arg in node.args]]
        if node.dtype.kind != "f" or not all(map(has_kernels, dtypes)):
            return None
        if self.dry or not self.chooser.rounds_in_kernel(node.op.name, node.dtype):
            return None
        args = list(dict.fromkeys(node.args))
        key = (
            node.op.name,
            node.attrs,
            node.shape,
            tuple(dtypes),
            tuple([arg.shape for arg in args]),
        )
        if key not in self._small_passes:
            unbounded = Sizes(*[1 << 40] * 3)
            sweep = Planner(unbounded, self._can_keep, self.open_leaf).plan(
                Goal(node), streamed=True
            )
            self._small_passes[key] = lower(sweep, unbounded, self.chooser)[0]
        out = Kept(np.empty(node.shape, node.dtype))
        self.runner.executor.run(
            self._small_passes[key], [arg.value for arg in args], [out], 1, lambda _: None
        )
        return out.value


def _recounted(node: Node) -> list[Node]:
    """The pending nodes behind one, with their counts brought up to date."""
    behind = pending([node])
    for place, inner in enumerate(behind, 1):
        inner.recount()
        inner.weight = min(inner.weight, place)
    return behind
