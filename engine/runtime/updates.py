"""Changes a large kept array in place, so that filling it row by row takes linear time."""

from __future__ import annotations

import sys
from collections.abc import Callable

from ...formats.base import Meter
from ..graph.build import compose
from ..graph.moves import Update
from ..graph.node import Node
from ..schedule.blocks import CALL_COST, part_cost
from ..schedule.passes import split
from ..schedule.sweep import in_memory, leaf_footprint
from ..units import MIB
from .pool import Kept, Pool, fetch, slab_shape

LONGEST_CHAIN = 16  # of updates that wait to share a pass; a loop makes more


def _is_sole_heir(node: Node) -> bool:
    """Whether nothing but this update can see the array that it changes."""
    sole = (object(),)
    once = sys.getrefcount(sole[0])
    return sys.getrefcount(node.args[0]) == sys.getrefcount(node.args[0].value) == once


def settle_update(node: Node, force: Callable[[list[Node]], None], pool: Pool) -> None:
    depth, inner = 0, node
    while isinstance(inner.attrs, Update):
        depth, inner = depth + 1, inner.args[0]
    del inner
    if depth == LONGEST_CHAIN:
        force([node])
    elif depth == 1 and _is_cheap_to_change(node):
        force([node.args[1]])  # it may be computed from the array as it was
        if node.value is None and _is_sole_heir(node):
            _write(node, pool)


def _is_cheap_to_change(node: Node) -> bool:
    value = node.args[0].value
    if value is None or getattr(value, "stamps", ()) or not _owns_its_data(value):
        return False
    footprint = leaf_footprint(value, node.attrs.window, (None,) * node.ndim)
    return (
        in_memory(value)
        or part_cost(footprint, footprint.shape) <= 4 * footprint.nbytes + 4 * CALL_COST
    )


def _owns_its_data(value: object) -> bool:
    flags = getattr(value, "flags", None)
    return flags.owndata if flags is not None else hasattr(value, "writer")


def _write(node: Node, pool: Pool) -> None:
    value, new = node.args[0].value, node.args[1]
    writer = Kept(value).writer(Meter())
    for region in split(tuple(map(range, new.shape)), slab_shape(new.shape, MIB // 8)):
        writer.write(tuple(map(compose, node.attrs.window, region)), fetch(new.value, region))
    pool.hold(node, value)
