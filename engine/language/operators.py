"""Python's operators, by the names that `ast` gives them, within the limits."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable
from typing import Any

from ..library.array import Array
from .limits import (
    SEQUENCES,
    as_key,
    check_bits,
    check_length,
    check_widths,
    counted,
    items_of,
    limited,
    walkable,
)

Binary = Callable[[Any, Any], Any]


def _add(function: Binary, a: Any, b: Any) -> Any:
    extends = function is operator.iadd and isinstance(a, list)
    if extends and isinstance(b, Array):  # NumPy's addition comes before the list's extension
        return a + b
    return function(a, items_of(b) if extends else b)


def _multiply(function: Binary, a: Any, b: Any) -> Any:
    for items, count in ((a, b), (b, a)):
        if isinstance(items, SEQUENCES) and _is_integer(count):
            check_length(len(items) * int(count))
            return function(items, int(count)) if items is a else items * int(count)
    return function(a, b)


def _is_integer(value: Any) -> bool:
    if isinstance(value, Array):
        return value.scalar and value.dtype.kind in "iu"
    return isinstance(value, int)


def _power(function: Binary, a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int) and a:
        check_bits((abs(a).bit_length() - 1) * b)
    return function(a, b)


def _shift(function: Binary, a: Any, b: Any) -> Any:
    if isinstance(a, int) and isinstance(b, int) and a:
        check_bits(b)
    return function(a, b)


def _remainder(function: Binary, a: Any, b: Any) -> Any:
    if isinstance(a, str | bytes):
        text = a if isinstance(a, str) else a.decode("latin-1")
        specs = re.findall(r"%(?:\([^%]*\))?([^A-Za-z%]*)", text)
        starred = b if isinstance(b, tuple) and "*" in "".join(specs) else ()
        widths = " ".join([*specs, *[str(int(item)) for item in starred if _is_integer(item)]])
        check_widths(widths)
        check_length(sum(map(int, re.findall(r"\d+", widths))))
        walkable(b)
    return function(a, b)


def _contains(item: Any, items: Any) -> bool:
    if isinstance(items, range):
        item = int(item) if _is_integer(item) else item
        return item in (items if isinstance(item, int) else items_of(items))
    return as_key(item) in (items if hasattr(items, "__contains__") else counted(items))


_GUARDS = {"add": _add, "mul": _multiply, "pow": _power, "lshift": _shift, "mod": _remainder}
_BINARY = {
    "add": "add", "sub": "sub", "mult": "mul", "div": "truediv", "floordiv": "floordiv",
    "mod": "mod", "pow": "pow", "matmult": "matmul", "lshift": "lshift", "rshift": "rshift",
    "bitand": "and", "bitor": "or", "bitxor": "xor",
}  # fmt: skip


def _guarded(name: str, prefix: str = "") -> Binary:
    function, guard = getattr(operator, f"__{prefix}{name}__"), _GUARDS.get(name)
    return function if guard is None else lambda a, b: limited(guard(function, a, b))


UPDATES = {kind: _guarded(name, "i") for kind, name in _BINARY.items()}
OPERATORS: dict[str, Callable[..., Any]] = {
    **{kind: _guarded(name) for kind, name in _BINARY.items()},
    "usub": operator.neg, "uadd": operator.pos, "invert": operator.invert, "not": operator.not_,
    "eq": operator.eq, "noteq": operator.ne, "lt": operator.lt, "lte": operator.le,
    "gt": operator.gt, "gte": operator.ge, "is": operator.is_, "isnot": operator.is_not,
    "in": _contains, "notin": lambda item, items: not _contains(item, items),
}  # fmt: skip
