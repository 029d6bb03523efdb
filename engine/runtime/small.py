"""Computes small values at once, without a pass, so that a long loop of cheap steps stays cheap."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ...formats.base import Meter
from ..graph.node import Node
from ..graph.ops import CHECKED
from ..graph.reducers import REDUCERS, fold_whole
from ..schedule.blocks import part_cost
from ..schedule.passes import as_index, hull
from ..schedule.sweep import in_memory, leaf_footprint
from ..units import KIB
from .derived import Arguments
from .executor import raise_on_overflow
from .pool import Unread, fetch
from .readers import Readers
from .worker import apply_op, positions, viewed

SMALL_BYTES = 256 * KIB
CHEAP_READ_COST = 4_000_000  # about 0.4 ms


class Small:
    """With a limit of 0, only what involves no arithmetic is done here.

    `in_kernel` computes a node whose arguments are known if the run has a kernel for it.
    """

    def __init__(
        self,
        limit_bytes: int,
        dry: bool,
        hold: Callable[[Node, Any], None],
        in_kernel: Callable[[Node], Any],
    ) -> None:
        self.limit_bytes, self.dry, self.hold, self.in_kernel = limit_bytes, dry, hold, in_kernel
        self.meter = Meter()  # of all that is read outside passes

    def _fits(self, node: Node) -> bool:
        arithmetic = node.op.kind in ("elementwise", "reduce")
        return node.nbytes <= (self.limit_bytes if arithmetic or self.limit_bytes else SMALL_BYTES)

    def is_step(self, node: Node) -> bool:
        """Whether a pending node can be computed here once its arguments are."""
        return node.value is None and self._fits(node) and all(map(self._fits, node.args))

    def covers(self, node: Node, seen: set[Node] | None = None) -> bool:
        kind = node.op.kind
        if not self._fits(node):
            return False
        if node.value is not None:
            return in_memory(node.value) or self._cheap(node.value, tuple(map(range, node.shape)))
        if kind == "slice" and (base := node.args[0].value) is not None:
            return in_memory(base) or self._cheap(base, node.attrs)
        seen = set() if seen is None else seen
        for arg in node.args:
            if arg not in seen and not self.covers(arg, seen):
                return False
            seen.add(arg)
        return True

    def _cheap(self, source: Any, window: Any) -> bool:
        footprint = leaf_footprint(source, window, (None,) * len(window))
        return part_cost(footprint, footprint.shape) <= CHEAP_READ_COST

    def compute(self, node: Node) -> Any:
        """The value of a node that `covers` accepts."""
        if not in_memory(node.value):
            self.hold(node, self._evaluate(node))
        return node.value

    def load(self, node: Node) -> Any:
        """All of a value that is on disk."""
        if not self.dry:
            return fetch(node.value, tuple(map(range, node.shape)), self.meter)
        self.meter.read_bytes += node.nbytes
        return Unread(node.shape, node.dtype)

    def _evaluate(self, node: Node) -> Any:
        whole = tuple(map(range, node.shape))
        if node.value is not None:
            return self.load(node)
        if node.op.kind == "slice" and (base := node.args[0].value) is not None:
            if isinstance(base, np.ndarray):
                return base[as_index(node.attrs)].copy()
            if self.dry:
                self.meter.read_bytes += node.nbytes * (not in_memory(base))
                return Unread(node.shape, node.dtype)
            rising = hull([node.attrs])
            return fetch(base, rising, self.meter)[
                as_index(tuple(map(positions, rising, node.attrs)))
            ]
        args = [self.compute(arg) for arg in node.args]
        if self.dry and any(isinstance(arg, Unread) for arg in args):
            return Unread(node.shape, node.dtype)
        if node.op is CHECKED:
            raise_on_overflow((args[1],))
            return args[0]
        if node.op.kind == "staged":
            return np.asarray(args[0], order="C")
        if node.op.kind == "view":
            return viewed(args[0], node.attrs)
        if node.op.rounds and (value := self.in_kernel(node)) is not None:
            return value
        out = np.empty(node.shape, node.dtype)
        if node.op.kind == "reduce":
            fold_whole(REDUCERS[node.op.name], node.attrs, out, *args)
        elif node.op.kind == "move":
            node.attrs.fill(whole, out, Arguments(args, Readers(self.meter, ())))
        else:
            apply_op(node.op.kind, node.op.name, node.attrs, args, out, (None,) * node.ndim)
        return out
