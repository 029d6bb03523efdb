"""Which part of its arguments a part of a node needs.

Slicing, scheduling and lowering all follow from this one description of each kind of op.
"""

from __future__ import annotations

from functools import lru_cache

import numpy as np

from ...formats.base import Shape
from .node import Axes, Node

broadcast_shapes = lru_cache(maxsize=1024)(np.broadcast_shapes)  # NumPy builds arrays to find it


def loop_shape(node: Node) -> Shape:
    """The shape of the loop that computes the node."""
    if node.op.kind != "reduce":
        return node.shape
    first, *others = node.args
    return broadcast_shapes(first.shape, *[arg.shape for arg in others]) if others else first.shape


def whole_axes(node: Node) -> tuple[int, ...]:
    """The axes of the loop that one evaluation of the node must cover from end to end."""
    match node.op.kind:
        case "reduce":
            return node.attrs
        case "call":
            return node.attrs.axes
        case "slice":
            pairs = enumerate(zip(node.attrs, node.args[0].shape))
            return tuple(axis for axis, (window, length) in pairs if window != range(length))
    return ()


def links(node: Node, loop: Shape) -> list[Axes]:
    """For each argument, the axis of the loop that each of its axes follows.

    None stands for an axis that is needed whole, as one of length 1 always is.
    """
    if node.op.kind == "view":
        places = {axis: place for place, axis in enumerate(node.attrs)}
        return [tuple(places.get(axis) for axis in range(node.args[0].ndim))]
    whole = () if node.op.kind == "reduce" else whole_axes(node)
    return [
        tuple(
            None if length == 1 or axis in whole else axis
            for axis, length in enumerate(arg.shape, len(loop) - arg.ndim)
        )
        for arg in node.args
    ]
