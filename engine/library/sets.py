"""The distinct values of an array, and the set operations built on them."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from ..graph.build import apply, staged
from ..graph.moves import reshape
from ..graph.node import constant
from ..graph.overflow import bounds_of
from .array import Array, as_array
from .buckets import INDEX, block_sizes
from .creation import full, zeros
from .elementwise import convert
from .groups import Grouping
from .order import argsort, isin, lexsort, searchsorted, sort, sorts
from .reductions import any_, max_, min_
from .scans import cumsum, diff
from .selection import flatnonzero
from .shapes import concatenate, moveaxis, ravel


def _by_counting(x: Array) -> tuple[Array, Array] | None:
    """The distinct values and their counts, for integers that span few enough."""
    if x.dtype.kind not in "biu" or not x.size or x.node.nbytes <= block_sizes().target_bytes // 8:
        return None
    low, high = bounds_of(x.node)
    most = min(x.size, block_sizes().cap_bytes // 8)
    if high - low >= most:
        low, high = map(int, (min_(x), max_(x)))
    if high - low >= most or high >= 2**63:
        return None
    counts = Grouping(
        apply("subtract", convert(x, INDEX).node, constant(low, INDEX)), high - low + 1, x.ndim
    ).count()
    present = flatnonzero(counts)
    return convert(present + low, x.dtype), counts[present]


@sorts("np.unique")
def unique(
    ar: Any, return_index: bool = False, return_inverse: bool = False, return_counts: bool = False,
    axis: Any = None, *, equal_nan: bool = True, sorted: bool = True,
) -> Any:  # fmt: skip
    x = as_array(ar)
    found: dict[str, Array] = {}
    if axis is not None and x.ndim > 1:
        rows = moveaxis(x, axis, 0)
        columns = moveaxis(Array(reshape(rows.node, (len(rows), math.prod(rows.shape[1:])))), 0, 1)
        order = lexsort(list(columns)[::-1])
        found = _from_sorted(Array(staged(rows[order].node)), order, False, return_inverse)
        found["values"] = moveaxis(found["values"], 0, axis)
    elif not return_index and (counted := _by_counting(x if x.ndim else x[None])):
        found["values"], found["counts"] = counted
    else:
        flat = ravel(x)
        ordered = Array(staged(sort(flat).node))
        distinct_nans = not equal_nan and return_inverse
        found = _from_sorted(
            ordered,
            argsort(flat) if return_index or distinct_nans else None,
            equal_nan,
            distinct_nans,
        )
    if return_inverse and "inverse" not in found:
        found["inverse"] = searchsorted(found["values"], x)
    elif return_inverse and axis is None:
        found["inverse"] = Array(reshape(found["inverse"].node, x.shape))
    wanted = {
        "values": True,
        "index": return_index,
        "inverse": return_inverse,
        "counts": return_counts,
    }
    results = [found[name] for name, asked in wanted.items() if asked]
    return tuple(results) if len(results) > 1 else results[0]


def _from_sorted(
    ordered: Array, order: Array | None, equal_nan: bool, inverse: bool
) -> dict[str, Array]:
    later, earlier = ordered[1:], ordered[:-1]
    differs = (later != earlier) & (earlier == earlier) if equal_nan else later != earlier
    fresh = concatenate(
        [
            full(min(1, len(ordered)), True),
            any_(differs, tuple(range(1, ordered.ndim))) if ordered.ndim > 1 else differs,
        ]
    )
    starts = flatnonzero(fresh)
    found = {"values": ordered[fresh], "counts": diff(concatenate([starts, [len(ordered)]]))}
    if order is not None:
        found["index"] = order[fresh]
        if inverse:
            found["inverse"] = zeros(len(ordered), INDEX)
            found["inverse"][order] = cumsum(fresh) - 1
    return found


sorts("np.unique_values")(lambda x, /: unique(x, equal_nan=False))
sorts("np.union1d")(lambda ar1, ar2: unique(concatenate([ar1, ar2], None)))


class UniqueCounts(NamedTuple):
    values: Array
    counts: Array


class UniqueInverse(NamedTuple):
    values: Array
    inverse_indices: Array


sorts("np.unique_counts")(
    lambda x, /: UniqueCounts(*unique(x, return_counts=True, equal_nan=False))
)
sorts("np.unique_inverse")(lambda x, /: UniqueInverse(*unique(x, False, True, equal_nan=False)))


@sorts("np.intersect1d")
def intersect1d(
    ar1: Any, ar2: Any, assume_unique: bool = False, return_indices: bool = False
) -> Any:
    values = unique(ar1)
    common = convert(values[isin(values, ar2)], np.result_type(values.dtype, as_array(ar2).dtype))
    if not return_indices:
        return common
    firsts = [unique(x, return_index=True) for x in (ar1, ar2)]
    return common, *[first[searchsorted(distinct, common)] for distinct, first in firsts]


@sorts("np.setdiff1d")
def setdiff1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    values = ravel(ar1) if assume_unique else unique(ar1)
    return values[~isin(values, ar2)]


@sorts("np.setxor1d")
def setxor1d(ar1: Any, ar2: Any, assume_unique: bool = False) -> Array:
    return sort(concatenate([setdiff1d(ar1, ar2), setdiff1d(ar2, ar1)]))
