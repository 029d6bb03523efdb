"""The part of Python that a program can reach: operators, built-ins, modules and members.

Only what is listed here can be named, and what could grow without bound is limited.
"""

from __future__ import annotations

import itertools
import math
import operator
import re
import string
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np

from ..errors import PlanError, suggest
from ..library.array import MOST_ITEMS, Array, as_node, describe
from ..library.creation import construct_scalar
from ..library.elementwise import Ufunc
from ..library.registry import METHODS, NAMESPACES, PROPERTIES, Namespace

MOST_INTEGER_BITS = 1 << 16
MOST_FORMAT_WIDTH = 10_000
SEQUENCES = (str, bytes, list, tuple)


def _too_long() -> PlanError:
    return PlanError(f"a list or string of more than {MOST_ITEMS:,} items is past the limit")


def _too_big() -> PlanError:
    return PlanError(f"an integer of more than {MOST_INTEGER_BITS:,} bits is past the limit")


def limited(value: Any) -> Any:
    if type(value) is int and value.bit_length() > MOST_INTEGER_BITS:
        raise _too_big()
    if isinstance(value, SEQUENCES) and len(value) > MOST_ITEMS:
        raise _too_long()
    return value


def items_of(iterable: Iterable[Any]) -> list[Any]:
    if isinstance(iterable, range | Array) and len(iterable) > MOST_ITEMS:
        raise _too_long()
    return limited(list(itertools.islice(iterable, MOST_ITEMS + 1)))


def _check_widths(spec: str) -> None:
    if any(
        len(digits) > 9 or int(digits) > MOST_FORMAT_WIDTH for digits in re.findall(r"\d+", spec)
    ):
        raise PlanError(f"a format wider than {MOST_FORMAT_WIDTH:,} characters is past the limit")


def formatted(value: Any, spec: str = "") -> str:
    _check_widths(spec)
    return format(printable(value), spec)


def printable(value: Any) -> Any:
    """Lists that hold one another many times over are short in memory, and endless as text."""
    level, count = [value], 0
    for _ in range(64):
        inner = [
            x.items() if isinstance(x, dict) else x
            for x in level
            if isinstance(x, list | tuple | dict | set)
        ]
        count += sum(map(len, inner)) + sum(len(x) for x in level if isinstance(x, str))
        if count > MOST_ITEMS:
            raise _too_long()
        if not (level := [item for part in inner for item in part]):
            break
    return value


def _guarded(function: Callable[[Any, Any], Any], kind: str) -> Callable[[Any, Any], Any]:
    def apply(a: Any, b: Any) -> Any:
        if type(a) is int and type(b) is int:
            bits = {"pow": (abs(a).bit_length() - 1) * b, "lshift": b if a else 0}.get(kind, 0)
            if bits > MOST_INTEGER_BITS:
                raise _too_big()
        elif kind == "mult":
            for items, count in ((a, b), (b, a)):
                if isinstance(items, SEQUENCES) and (isinstance(count, int) or _is_integer(count)):
                    if len(items) * int(count) > MOST_ITEMS:
                        raise _too_long()
                    return function(items, int(count))
        elif kind == "mod" and isinstance(a, str | bytes):
            for spec in re.findall(
                r"%[^A-Za-z%]*", a if isinstance(a, str) else a.decode("latin-1")
            ):
                _check_widths(spec.replace("*", "9" * 10))
            printable(b)
        elif kind == "add" and isinstance(a, list) and function is operator.iadd:
            b = items_of(b)
        return limited(function(a, b))

    return apply


def _is_integer(value: Any) -> bool:
    return isinstance(value, Array) and value.scalar and value.dtype.kind in "iu"


_BINARY = {
    "add": "add", "sub": "sub", "mult": "mul", "div": "truediv", "floordiv": "floordiv",
    "mod": "mod", "pow": "pow", "matmult": "matmul", "lshift": "lshift", "rshift": "rshift",
    "bitand": "and", "bitor": "or", "bitxor": "xor",
}  # fmt: skip
UPDATES = {
    kind: _guarded(getattr(operator, f"__i{name}__"), kind) for kind, name in _BINARY.items()
}
OPERATORS: dict[str, Callable[..., Any]] = {
    **{kind: _guarded(getattr(operator, f"__{name}__"), kind) for kind, name in _BINARY.items()},
    "usub": operator.neg, "uadd": operator.pos, "invert": operator.invert, "not": operator.not_,
    "eq": operator.eq, "noteq": operator.ne, "lt": operator.lt, "lte": operator.le,
    "gt": operator.gt, "gte": operator.ge, "is": operator.is_, "isnot": operator.is_not,
    "in": lambda item, items: item in items, "notin": lambda item, items: item not in items,
}  # fmt: skip


def _round(number: Any, ndigits: Any = None) -> Any:
    if ndigits is not None and abs(ndigits) > MOST_FORMAT_WIDTH:
        raise _too_big()
    return round(number, ndigits)


def _collecting(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda items=(), /, **options: function(
        items if isinstance(items, dict) else items_of(items), **options
    )


def _small_arguments(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(*args: Any) -> Any:
        if min(args) > 5000:
            raise _too_big()
        return limited(function(*args))

    return call


BUILTINS: dict[str, Any] = {
    **{
        f.__name__: f for f in (abs, all, any, bool, chr, complex, divmod, enumerate, filter, float)
    },
    **{
        f.__name__: f
        for f in (int, iter, len, map, max, min, next, ord, range, reversed, slice, sum, zip)
    },
    **{f.__name__: _collecting(f) for f in (dict, list, set, sorted, tuple)},
    "format": formatted,
    "pow": OPERATORS["pow"],
    "repr": lambda value: repr(printable(value)),
    "round": _round,
    "str": lambda value="": str(printable(value)),
    "Ellipsis": ...,
    "__name__": "__main__",
    "np": NAMESPACES["np"],
    "mm": NAMESPACES["mm"],
}

_MATH = Namespace("math")
_MATH.members = {name: value for name, value in vars(math).items() if not name.startswith("_")}
_MATH.members |= {
    name: _small_arguments(getattr(math, name)) for name in ("factorial", "comb", "perm")
}
_MATH.members |= {name: _collecting(getattr(math, name)) for name in ("prod", "fsum")}
MODULES = {
    **{name.replace("np", "numpy"): space for name, space in NAMESPACES.items() if name != "mm"},
    "matmill": NAMESPACES["mm"],
    "math": _MATH,
}


class _Formatter(string.Formatter):
    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        if not re.fullmatch(r"\w*", field_name):
            raise PlanError(
                f"the field `{{{field_name}}}` is not supported", hint="use an f-string"
            )
        return super().get_field(field_name, args, kwargs)

    def format_field(self, value: Any, format_spec: str) -> str:
        return formatted(value, format_spec)


def _text_method(text: str, name: str, *args: Any, **options: Any) -> Any:
    if name == "format":
        return limited(_Formatter().format(text, *args, **options))
    if name == "join":
        args = (items_of(*args),)
        length = sum(len(text) + len(part) for part in args[0])
    elif name == "replace":
        length = text.count(args[0]) * len(args[1])
    else:
        length = operator.index(args[0]) if name in ("ljust", "rjust", "center", "zfill") else 0
    if length > MOST_ITEMS:
        raise _too_long()
    return getattr(text, name)(*args, **options)


_MEMBERS: dict[Any, str] = {
    list: "append clear copy count extend index insert pop remove reverse sort",
    tuple: "count index",
    dict: "clear copy get items keys pop setdefault update values",
    set: "add copy difference discard intersection remove union",
    str: "capitalize center count endswith find format join ljust lower lstrip removeprefix "
    "removesuffix replace rjust rstrip split startswith strip title upper zfill",
    int | float | complex: "conjugate imag real",
    range | slice: "start step stop",
    np.dtype: "itemsize kind name type",
    np.finfo
    | np.iinfo: "bits dtype eps max min resolution smallest_normal smallest_subnormal tiny",
}
MUTATORS = frozenset(
    ["add", "append", "clear", "discard", "extend", "insert", "pop", "remove", "reverse", "setdefault", "sort", "update"]
)


def member(value: Any, name: str) -> Any:
    """`value.name`."""
    if isinstance(value, Array):
        if name in PROPERTIES:
            return PROPERTIES[name](value)
        if name in METHODS:
            return partial(METHODS[name], value)
        if hasattr(np.ndarray, name):
            raise PlanError(f"`.{name}` of an array is not supported")
        known = [known for known in (*PROPERTIES, *METHODS) if not known.startswith("_")]
        raise PlanError(f"an array has no `.{name}`", hint=suggest(name, known, "."))
    if isinstance(value, Namespace | Ufunc):
        if name not in value.members:
            raise _absent(value, name)
        return value.members[name]
    known = [
        known
        for kind, names in _MEMBERS.items()
        if isinstance(value, kind)
        for known in names.split()
    ]
    if name not in known + list(getattr(value, "_fields", ())) or not hasattr(value, name):
        raise PlanError(
            f"{describe(value)} has no `.{name}` that a program can use",
            hint=suggest(name, known, "."),
        )
    if isinstance(value, str):
        return partial(_text_method, value, name)
    if name in ("extend", "update", "union"):
        return _collecting(getattr(value, name))
    found = getattr(value, name)
    return Array(as_node(found)) if isinstance(found, np.generic) else found


def _absent(space: Namespace | Ufunc, name: str) -> PlanError:
    if isinstance(space, Ufunc):
        return PlanError(f"`np.{space.ufunc.__name__}.{name}` is not supported")
    real = {"np": np, "np.linalg": np.linalg}.get(space.name)
    if name in space.absent or name in dir(real):
        return PlanError(f"`{space.name}.{name}` is not supported", hint=space.absent.get(name))
    return PlanError(
        f"`{space.name}.{name}` does not exist", hint=suggest(name, space.members, f"{space.name}.")
    )


def call(function: Any, args: list[Any], options: dict[str, Any]) -> Any:
    if isinstance(function, type) and issubclass(function, np.generic):
        return construct_scalar(function, *args, **options)
    if not callable(function):
        raise PlanError(f"{describe(function)} cannot be called")
    return function(*args, **options)
