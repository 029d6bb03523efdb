"""NumPy's reductions by name, over any way of folding: the same for groups and for windows."""

from __future__ import annotations

import math
from typing import Protocol

import numpy as np

from ..graph.build import BOOL, astype
from ..graph.node import Node, constant
from ..graph.overflow import FLOAT, flagged
from ..graph.reducers import MAX, MIN, PROD, SUM, Reducer, widened
from .array import Array
from .elementwise import choose, convert, imag, real, ufunc
from .reductions import checked_total, mean_dtype, sum_dtype

_WITH_NAN_FORMS = ["sum", "prod", "mean", "min", "max", "var", "std"]
SUMMARIES = [
    *_WITH_NAN_FORMS,
    *[f"nan{name}" for name in _WITH_NAN_FORMS],
    "any",
    "all",
    "count_nonzero",
    "ptp",
]


class Folding(Protocol):
    @property
    def most(self) -> int:
        """The most elements that one cell of the result can hold."""
        ...

    def fold(self, reducer: Reducer, x: Node, dtype: np.dtype) -> Node: ...

    def deviations(self, x: Array, keep: Array | None, count: Array) -> Array:
        """The sum of squared deviations from each cell's mean."""
        ...

    def count(self) -> Array:
        """The number of elements in each cell."""
        ...


def summarise(x: Array, how: str, folding: Folding) -> Array:
    name = how.removeprefix("nan")
    keep = x == x if name != how and x.dtype.kind in "fcmM" else None

    def fold(reducer: Reducer, x: Array, dtype: np.dtype) -> Array:
        if keep is not None:
            x = choose(keep, x, Array(constant(reducer.start(x.dtype, x.dtype)[0], x.dtype)))
        if reducer in (MAX, MIN):
            return Array(folding.fold(reducer, x.node, dtype))
        return Array(checked_total(reducer, x.node, dtype, folding.most, folding.fold))

    def count() -> Array:
        return (
            folding.count()
            if keep is None
            else Array(folding.fold(SUM, keep.node, sum_dtype(BOOL)))
        )

    match name:
        case "sum" | "prod":
            return fold(SUM if name == "sum" else PROD, x, sum_dtype(x.dtype))
        case "count_nonzero":
            return summarise(convert(x, BOOL), "sum", folding)
        case "any" | "all":
            return fold(MAX if name == "any" else MIN, convert(x, BOOL), BOOL)
        case "ptp":
            return summarise(x, "max", folding) - summarise(x, "min", folding)
        case "mean":
            dtype = mean_dtype(x.dtype)
            return convert(fold(SUM, x, widened(dtype)) / count(), dtype)
        case "min" | "max":
            result = fold(MAX if name == "max" else MIN, x, x.dtype)
            if keep is not None:
                result = choose(
                    count() > 0,
                    result,
                    Array(constant("NaT" if x.dtype.kind in "mM" else math.nan, x.dtype)),
                )
            return Array(
                flagged(
                    result.node,
                    (folding.count() == 0).node,
                    f"cannot take the {name} of no values",
                    "a group is empty",
                )
            )
    parts = [real(x), imag(x)] if x.dtype.kind == "c" else [x]
    first, *rest = [
        folding.deviations(Array(astype(part.node, FLOAT)), keep, count()) for part in parts
    ]
    variance = sum(rest, first) / count()
    return convert(
        ufunc(np.sqrt, variance) if name == "std" else variance, np.finfo(mean_dtype(x.dtype)).dtype
    )
