"""Running totals, and differences between neighbours."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..errors import PlanError
from ..graph.build import BOOL, apply, broadcast, staged, window
from ..graph.calls import per_block
from ..graph.moves import along, reshape
from ..graph.moves import concatenate as join
from ..graph.node import Node, constant
from ..graph.reducers import MAX, MIN, PROD, REDUCERS, SUM, Reducer
from ..kernels.routines import running
from .array import Array, as_array, as_node
from .buckets import block_sizes, in_runs
from .elementwise import as_float, choose, convert, ufunc
from .reductions import all_, axes_of, checked_total, one_axis, sum_, sum_dtype
from .registry import NAMESPACES, family, rearranges
from .shapes import broadcast_to, concatenate, ravel
from .typed import as_dtype

scans = family(
    "One pass along a short axis. Along a long one, a first pass finds where each segment starts."
)

SEGMENT_ELEMENTS = 1 << 13
SHORTEST_SEGMENT = 16


@per_block(copies=1)
def accumulate(x: np.ndarray, reducer: str, axis: int, dtype: str) -> np.ndarray:
    return running(REDUCERS[reducer], x, axis, np.dtype(dtype))


def _part(node: Node, axis: int, wanted: range) -> Node:
    return window(
        node, tuple(wanted if other == axis else range(n) for other, n in enumerate(node.shape))
    )


def scan(reducer: Reducer, x: Node, dtype: np.dtype, axis: int) -> Node:
    """A segment starts from the value at which the last one ended, to the bit, so that a sum of
    values that are not negative never falls.
    """
    length, across = x.shape[axis], math.prod(x.shape[axis + 1 :])
    most = min(SEGMENT_ELEMENTS, block_sizes().target_bytes // 16)
    segment = max(SHORTEST_SEGMENT, most // max(1, across))
    if length <= segment or length * min(across, 512) * 8 <= block_sizes().cap_bytes // 2:
        return accumulate([x], (axis,), x.shape, dtype, reducer.name, axis, dtype.str)
    parts = in_runs(x, segment, reducer.start(x.dtype, x.dtype)[0], axis)
    count, before, after = parts.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    local = accumulate([parts], (axis + 1,), parts.shape, dtype, reducer.name, axis + 1, dtype.str)
    ends = scan(reducer, staged(_part(local, axis + 1, range(segment - 1, segment))), dtype, axis)
    first = broadcast(constant(reducer.start(dtype, dtype)[0], dtype), (*before, 1, 1, *after))
    carried = staged(join([first, _part(ends, axis, range(count - 1))], axis))
    assert reducer.ufunc
    total = apply(reducer.ufunc.__name__, carried, local)
    return _part(reshape(total, (*before, count * segment, *after)), axis, range(length))


def _running(reducer: Reducer, skips_nan: bool) -> Callable[..., Array]:
    def function(a: Any, axis: Any = None, dtype: Any = None) -> Array:
        x = ravel(a) if axis is None else as_array(a)
        axis = one_axis(axis or 0, x.ndim)
        x = choose(x == x, x, int(reducer is PROD)) if skips_nan and x.dtype.kind in "fc" else x
        target = sum_dtype(x.dtype) if dtype is None else as_dtype(dtype)
        x = x if np.can_cast(x.dtype, target) else convert(x, target)
        return Array(
            checked_total(reducer, x.node, target, x.shape[axis], partial(scan, axis=axis))
        )

    return function


cumsum = scans("np.cumsum", ".cumsum()")(_running(SUM, skips_nan=False))
cumprod = scans("np.cumprod", ".cumprod()")(_running(PROD, skips_nan=False))
scans("np.nancumsum")(_running(SUM, skips_nan=True))
scans("np.nancumprod")(_running(PROD, skips_nan=True))


def _running_extreme(reducer: Reducer, dtype: np.dtype | None = None) -> Callable[..., Array]:
    def function(array: Any, axis: int = 0) -> Array:
        x = as_node(array, dtype)
        return Array(scan(reducer, x, x.dtype, one_axis(axis, x.ndim)))

    return function


for _name, _function in {
    "add": lambda array, axis=0, dtype=None: cumsum(array, axis, dtype),
    "multiply": lambda array, axis=0, dtype=None: cumprod(array, axis, dtype),
    "maximum": _running_extreme(MAX),
    "minimum": _running_extreme(MIN),
    "logical_or": _running_extreme(MAX, BOOL),
    "logical_and": _running_extreme(MIN, BOOL),
}.items():
    NAMESPACES["np"].members[_name].members["accumulate"] = _function


def _shifted(x: Array, axis: int, start: int | None, stop: int | None) -> Array:
    return x[along(axis, slice(start, stop))]


@rearranges("np.diff")
def diff(a: Any, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    x, n = as_array(a), operator.index(n)
    axis = one_axis(axis, x.ndim)
    if n < 0:
        raise PlanError("the order of `np.diff` cannot be negative")
    if n and (prepend is not None or append is not None):
        edge = tuple(1 if other == axis else length for other, length in enumerate(x.shape))
        parts = [as_array(part) for part in (prepend, x, append) if part is not None]
        x = concatenate([part if part.ndim else broadcast_to(part, edge) for part in parts], axis)
    for _ in range(min(n, x.shape[axis] + 1)):
        x = ufunc(
            np.not_equal if x.dtype == BOOL else np.subtract,
            _shifted(x, axis, 1, None),
            _shifted(x, axis, None, -1),
        )
    return x


def _slopes(f: Array, spacing: Any, axis: int, edge_order: int) -> Array:
    def at(start: int | None, stop: int | None) -> Array:
        return _shifted(f, axis, start, stop)

    if f.shape[axis] <= edge_order:
        raise PlanError(f"`np.gradient` needs more elements along axis {axis} of shape {f.shape}")
    if as_array(spacing).ndim:
        if as_array(spacing).shape != (f.shape[axis],):
            raise PlanError(
                f"{as_array(spacing).shape} coordinates do not fit axis {axis} of {f.shape}"
            )
        gaps = diff(as_float(spacing))
        spacing = (
            gaps[0] if all_(gaps == gaps[0]) else gaps[(slice(None), *[None] * (f.ndim - axis - 1))]
        )
    if even := not as_array(spacing).ndim:
        inner = (at(2, None) - at(None, -2)) / (2.0 * spacing)
    else:
        g, h = spacing[:-1], spacing[1:]
        inner = (
            -h / (g * (g + h)) * at(None, -2)
            + (h - g) / (g * h) * at(1, -1)
            + g / (h * (g + h)) * at(2, None)
        )

    def edge(values: list[Array], g: Any, h: Any) -> Array:
        """From an end inwards, with steps of g and then h."""
        if edge_order == 1:
            return (values[1] - values[0]) / g
        return (
            -(2.0 * g + h) / (g * (g + h)) * values[0]
            + (g + h) / (g * h) * values[1]
            - g / (h * (g + h)) * values[2]
        )

    steps = [spacing] * 4 if even else [spacing[place % len(spacing)] for place in (0, 1, -1, -2)]
    first = edge([at(0, 1), at(1, 2), at(2, 3)], *steps[:2])
    last = edge([at(-1, None), at(-2, -1), at(-3, -2)], -1.0 * steps[2], -1.0 * steps[3])
    return concatenate([first, inner, last], axis, dtype=f.dtype)


@rearranges("np.gradient")
def gradient(f: Any, *varargs: Any, axis: Any = None, edge_order: int = 1) -> Any:
    f = as_float(f)
    axes = axes_of(axis, f.ndim)
    spacings = varargs or (1.0,)
    spacings = (
        spacings * len(axes) if len(spacings) == 1 and not as_array(spacings[0]).ndim else spacings
    )
    if len(spacings) != len(axes) or edge_order not in (1, 2):
        raise PlanError(
            "`np.gradient` needs one spacing or one for each axis, and an `edge_order` of 1 or 2"
        )
    results = tuple(_slopes(f, spacing, one, edge_order) for spacing, one in zip(spacings, axes))
    return results[0] if len(results) == 1 else results


@rearranges("np.trapezoid")
def trapezoid(y: Any, x: Any = None, dx: Any = 1.0, axis: int = -1) -> Array:
    y = as_array(y)
    axis = one_axis(axis, y.ndim)
    if x is not None:
        x = as_array(x)
        dx = (
            diff(x, axis=axis)
            if x.ndim > 1
            else diff(x)[(slice(None), *[None] * (y.ndim - axis - 1))]
        )
    return sum_(dx * (_shifted(y, axis, 1, None) + _shifted(y, axis, None, -1)) / 2.0, axis)


@scans("np.unwrap")
def unwrap(p: Any, discont: Any = None, axis: int = -1, *, period: float = 2 * math.pi) -> Array:
    p = as_array(p) * 1.0 if isinstance(period, float) else as_array(p)
    if p.dtype.kind != "f":
        raise PlanError("`np.unwrap` is supported for floats")
    axis, half, jumps = one_axis(axis, p.ndim), period / 2, diff(p, axis=axis)
    folded = (jumps + half) % period - half
    folded = choose((folded == -half) & (jumps > 0), half, folded)
    turns = choose(abs(jumps) < (half if discont is None else discont), 0, folded - jumps)
    return concatenate(
        [_shifted(p, axis, 0, 1), _shifted(p, axis, 1, None) + cumsum(turns, axis)], axis
    )
