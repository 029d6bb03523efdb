"""Integer overflow as a value: the wrapped result, and a flag that says where it is wrong.

A check is left out where the range of the operands proves it needless.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from functools import cache

import numpy as np

from ..errors import RunError
from .build import BOOL, SITE, apply, astype, checked
from .node import ACTIVE_GRAPH, Graph, Node, constant
from .ops import CHECKED

Bounds = tuple[int, int]
FLOAT = np.dtype(np.float64)


@cache
def dtype_bounds(dtype: np.dtype) -> Bounds:
    return (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def fits(bounds: Bounds, dtype: np.dtype) -> bool:
    low, high = dtype_bounds(dtype)
    return low <= bounds[0] and bounds[1] <= high


def bounds_of(node: Node) -> Bounds:
    """A range that holds every value of an integer or boolean node."""
    if node.bounds is None:
        node.bounds = _derive_bounds(node) or dtype_bounds(node.dtype)
    return node.bounds


def _derive_bounds(node: Node) -> Bounds | None:
    if isinstance(node.value, np.ndarray) and 0 < node.size <= 4096:
        if node.size == 1:
            value = int(node.value.item())
            return value, value
        return int(node.value.min()), int(node.value.max())
    if not node.args or any(arg.dtype.kind not in "biu" for arg in node.args):
        return None
    match node.op.name:
        case "checked" | "astype" | "view" | "broadcast" | "slice":
            inner = bounds_of(node.args[0])
            return inner if fits(inner, node.dtype) else None
        case "where" | "maximum" | "minimum":
            (a, b), (c, d) = map(bounds_of, node.args[-2:])
            return min(a, c), max(b, d)
        case "bitwise_and" | "remainder":
            low, high = bounds_of(node.args[1])
            return (0, high) if low >= 0 else None
        case "right_shift":
            (low, high), (least, _) = map(bounds_of, node.args)
            return (0, high >> min(least, 64)) if low >= 0 and least >= 0 else None
    return None


def corners(combine: Callable[[int, int], int], a: Bounds, b: Bounds) -> Bounds:
    values = [combine(x, y) for x in a for y in b]
    return min(values), max(values)


def guard(wrapped: Node, what: str, exact: Bounds | None, overflows: Callable[[], Node]) -> Node:
    """`wrapped` with a check, unless its `exact` values are known to fit."""
    if exact and fits(exact, wrapped.dtype):
        _plain(wrapped).bounds = exact
        return wrapped
    if not ACTIVE_GRAPH.get().checks_overflow:
        return wrapped
    dtype = wrapped.dtype
    low, high = dtype_bounds(dtype)
    wider = "float64" if dtype.itemsize == 8 else "int64" if dtype.itemsize == 4 else "int32"
    return flagged(
        wrapped,
        overflows(),
        f"integer overflow in {what}",
        f"a result does not fit {dtype}, which holds {low} to {high}",
        f"cast first, with `.astype(np.{wider})`; `overflow: wrap` in the plan allows wrapping",
    )


def flagged(
    value: Node, wrong: Node, message: str, label: str | None = None, hint: str | None = None
) -> Node:
    """`value`, which stops the run at the current line if it is used where it is `wrong`."""
    graph = ACTIVE_GRAPH.get()
    site = graph.sites.setdefault((message, graph.span, label, hint), len(graph.sites) + 1)
    number = constant(min(site, np.iinfo(SITE).max), SITE)
    return checked(value, apply("where", wrong, number, constant(0, SITE)))


def narrowed(exact: Node, dtype: np.dtype, what: str) -> Node:
    """The result of integer arithmetic in a narrower dtype, checked."""
    if exact.dtype == dtype or exact.dtype.kind not in "iu" or dtype.kind not in "iu":
        return astype(exact, dtype)
    wrapped = astype(exact, dtype)
    return guard(
        wrapped, what, bounds_of(exact), lambda: strays(wrapped, astype(_plain(exact), FLOAT))
    )


def strays(wrapped: Node, estimate: Node) -> Node:
    """Where a wrapped result is far from its float64 estimate: wrapping moves it by 2**bits."""
    gap = apply("absolute", apply("subtract", estimate, astype(_plain(wrapped), FLOAT)))
    return apply("greater", gap, constant(2.0 ** (8 * wrapped.dtype.itemsize - 1)), dtype=BOOL)


def _plain(node: Node) -> Node:
    return node.args[0] if node.op is CHECKED else node


def _negative(node: Node) -> Node:
    return apply("less", node, constant(0, node.dtype), dtype=BOOL)


def _add_overflows(r: Node, a: Node, b: Node) -> Node:
    if r.dtype.kind == "u":
        return apply("less", r, a, dtype=BOOL)
    return _negative(apply("bitwise_and", apply("bitwise_xor", a, r), apply("bitwise_xor", b, r)))


def _subtract_overflows(r: Node, a: Node, b: Node) -> Node:
    if r.dtype.kind == "u":
        return apply("less", a, b, dtype=BOOL)
    return _negative(apply("bitwise_and", apply("bitwise_xor", a, b), apply("bitwise_xor", a, r)))


def _multiply_overflows(r: Node, a: Node, b: Node) -> Node:
    if r.dtype.itemsize == 8:
        return strays(r, apply("multiply", astype(a, FLOAT), astype(b, FLOAT)))
    wide = np.dtype(f"{r.dtype.kind}{2 * r.dtype.itemsize}")
    exact = apply("multiply", astype(a, wide), astype(b, wide))
    return apply("not_equal", exact, astype(r, wide), dtype=BOOL)


def _negative_overflows(r: Node, a: Node) -> Node:
    return _subtract_overflows(r, constant(0, a.dtype), a)


def _lcm_overflows(r: Node, a: Node, b: Node) -> Node:
    cofactor = astype(apply("floor_divide", a, apply("gcd", a, b)), FLOAT)
    return strays(r, apply("absolute", apply("multiply", cofactor, astype(b, FLOAT))))


def _magnitude(a: Bounds) -> int:
    return max(-a[0], a[1])


def _power_bounds(a: Bounds, b: Bounds) -> Bounds | None:
    if b[1] > 64:
        return None
    top = max(_magnitude(a), 1) ** max(b[1], 0)
    return (-top if a[0] < 0 else 0), top


_CHECKS: dict[str, tuple[Callable[..., Bounds | None], Callable[..., Node]]] = {
    # op: (the exact result's range from its operands', where the wrapped result r is wrong)
    "add": (lambda a, b: corners(operator.add, a, b), _add_overflows),
    "subtract": (lambda a, b: corners(operator.sub, a, b), _subtract_overflows),
    "multiply": (lambda a, b: corners(operator.mul, a, b), _multiply_overflows),
    "square": (lambda a: (0, _magnitude(a) ** 2), lambda r, a: _multiply_overflows(r, a, a)),
    "negative": (lambda a: (-a[1], -a[0]), _negative_overflows),
    "absolute": (lambda a: (0, _magnitude(a)), lambda r, a: _negative(r)),
    "floor_divide": (
        lambda a, b: (min(a[0], 0), max(a[1], 0)) if b[0] >= 0 else (-_magnitude(a), _magnitude(a)),
        lambda r, a, b: _negative(apply("bitwise_and", r, apply("bitwise_and", a, b))),
    ),
    "power": (
        _power_bounds,
        lambda r, a, b: strays(r, apply("float_power", astype(a, FLOAT), astype(b, FLOAT))),
    ),
    "gcd": (lambda a, b: (0, max(_magnitude(a), _magnitude(b))), lambda r, a, b: _negative(r)),
    "lcm": (lambda a, b: (0, _magnitude(a) * _magnitude(b)), _lcm_overflows),
}


def check_arithmetic(name: str, result: Node, args: list[Node]) -> Node:
    """The result of the ufunc `name`, checked if it is integer arithmetic."""
    if (
        result.dtype.kind not in "iu"
        or name not in _CHECKS
        or any(a.dtype.kind == "m" for a in args)
    ):
        return result
    exact, overflows = _CHECKS[name]
    operands = [_plain(node) for node in (result, *args)]
    return guard(result, name, exact(*map(bounds_of, args)), lambda: overflows(*operands))


def site_error(graph: Graph, site: int) -> RunError:
    message, span, label, hint = list(graph.sites)[site - 1]
    return RunError(message, span=span, label=label, hint=hint)
