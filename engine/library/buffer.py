"""What stands behind an array: its memory, the views of it, and a selection not yet made."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakSet

from ..graph.build import view
from ..graph.node import ACTIVE_GRAPH, Node
from ..runtime.evaluator import evaluator


class Lens(NamedTuple):
    """How a view is got from what it views, and how a new value for it is put back."""

    get: Callable[[Node], Node]
    put: Callable[[Node, Node], Node] | None
    early: Callable[[Masked], Masked] | None = None  # `get`, before a selection is made
    keeps_order: bool = False  # of an array in C order, it gives one piece in C order


class Masked(NamedTuple):
    """`dense[mask]`, with the mask's axes starting at `axis`, before the selection is made.

    Element-wise ops and reductions work on `dense`, in the pass that computes the mask.
    """

    dense: Node
    mask: Node
    axis: int
    select: Callable[[Masked], Node]

    @property
    def ndim(self) -> int:
        return self.dense.ndim - self.mask.ndim + 1

    @property
    def flags(self) -> Node:
        """The mask, aligned with `dense`."""
        after = self.ndim - self.axis - 1
        return view(self.mask, (*[None] * self.axis, *range(self.mask.ndim), *[None] * after))

    def same_selection(self, other: Masked) -> bool:
        return other.mask is self.mask and (other.axis, other.ndim) == (self.axis, self.ndim)

    def spread(self, operand: Node) -> Node | None:
        """An operand as `dense` would meet it, unless it varies along the selected axis."""
        if operand.ndim > self.ndim:
            return None
        axes = [*[None] * (self.ndim - operand.ndim), *range(operand.ndim)]
        if (at := axes[self.axis]) is not None and operand.shape[at] != 1:
            return None
        return view(operand, (*axes[: self.axis], *[None] * self.mask.ndim, *axes[self.axis + 1 :]))


class Buffer:
    """What NumPy would keep in one piece of memory.

    Whether a reshape copies depends on a layout that is not tracked unless it is surely C order.
    Buffers that NumPy might share are `twins`: after a write to one, using another is refused.
    """

    __slots__ = ("__weakref__", "_node", "c_order", "masked", "stale", "twins", "writer")

    def __init__(self, node: Node | Masked, c_order: bool) -> None:
        self._node, self.masked = (None, node) if isinstance(node, Masked) else (node, None)
        self.c_order = c_order or node.ndim <= 1
        self.twins: WeakSet[Buffer] | None = None
        self.stale = False
        self.writer: Any = None  # the lineage step that last wrote to it

    @property
    def node(self) -> Node:
        if self._node is None:
            assert self.masked
            self._node = evaluator().settle(self.masked.select(self.masked))
        return self._node

    def write(self, node: Node | Masked) -> None:
        graph = ACTIVE_GRAPH.get()
        if graph.step is not None:
            graph.step.use(self.writer)
        self._node, self.masked = (None, node) if isinstance(node, Masked) else (node, None)
        self._node = self._node and evaluator().settle(self._node)
        self.writer = graph.step
        for twin in self.twins or ():
            twin.stale = twin is not self
