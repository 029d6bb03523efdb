"""Histograms, and the distinct values of an array."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..errors import PlanError, RunError
from ..graph.build import BOOL, apply, staged
from ..graph.moves import reshape
from ..graph.node import constant
from ..graph.overflow import bounds_of, narrowed
from .array import Array, as_array
from .buckets import INDEX, block_sizes
from .creation import full, linspace, zeros
from .elementwise import choose, convert, ufunc
from .groups import Grouping, groups
from .order import argsort, isin, lexsort, searchsorted, sort, sorts
from .reductions import all_, any_, max_, min_, sum_
from .scans import cumsum, diff
from .selection import flatnonzero
from .shapes import concatenate, moveaxis, ravel
from .summaries import summarise


def _edges(x: Array, bins: Any, span: Any, dtype: np.dtype | None) -> tuple[Array, bool]:
    """The edges of one axis's bins, and whether they are evenly spaced."""
    if isinstance(bins, str):
        raise PlanError(
            f"`bins={bins!r}` is not supported", hint="give a number of bins, or their edges"
        )
    if (edges := as_array(bins)).ndim:
        if edges.ndim != 1 or not all_(edges[1:] >= edges[:-1]):
            raise PlanError("the edges of bins must be a rising vector")
        return Array(edges.node), False
    if (count := operator.index(bins)) < 1:
        raise PlanError("the number of bins must be 1 or more")
    ends = span if span is not None else (min_(x), max_(x)) if x.size else (0, 1)
    low, high = (end.value() if isinstance(end, Array) else end for end in ends)
    if not (np.isfinite(low) and np.isfinite(high) and low <= high):
        raise RunError(f"the range of a histogram must be finite and rising, not [{low}, {high}]")
    low, high = (low - 0.5, high + 0.5) if low == high else (low, high)
    kind = np.result_type(low, high, x.dtype if dtype is None else dtype)
    edges = linspace(
        low, high, count + 1, dtype=kind if kind.kind == "f" else np.result_type(kind, float)
    )
    if not all_(edges[1:] > edges[:-1]):
        raise RunError(f"{count} bins are too many for the range [{low}, {high}]")
    return edges, True


def _bin_of(x: Array, edges: Array, even: bool) -> tuple[Array, Array]:
    """Each value's bin, and whether it is in any."""
    last = len(edges) - 2
    inside = (x >= edges[0]) & (x <= edges[-1])
    if not even:
        return ufunc(np.minimum, searchsorted(edges, x, "right") - 1, last), inside
    low, high = (convert(edges[end], np.float64) for end in (0, -1))
    guess = choose(inside, (x - low) * ((last + 1) / (high - low)), 0)
    at = convert(ufunc(np.minimum, guess, last), np.int32 if last < 2**30 else INDEX)
    at.node.bounds = 0, last
    # Rounding may have put a value near an edge in the bin next to its own.
    return at - (x < edges[at]) + ((x >= edges[1:][at]) & (at < last)), inside


def _histogram(
    samples: Sequence[Array],
    axes: Sequence[tuple[Array, bool]],
    weights: Any,
    density: bool,
    keep: Any = True,
) -> Array:
    shape = tuple(len(edges) - 1 for edges, _ in axes)
    if any(x.shape != samples[0].shape for x in samples) or (
        weights is not None and as_array(weights).shape != samples[0].shape
    ):
        raise PlanError("the samples and weights of a histogram must have one shape")
    flat, inside = as_array(0), as_array(keep)
    for x, (edges, even) in zip(samples, axes):
        at, within = _bin_of(x, edges, even)
        flat, inside = flat * (len(edges) - 1) + at, inside & within
    cells = math.prod(shape)
    labels = choose(inside, flat, cells)[None].node
    grouping = Grouping(labels, cells + 1, labels.ndim)
    if weights is None:
        counts = grouping.count()
    else:
        weights = as_array(weights)
        counts = Array(
            narrowed(summarise(weights[None], "sum", grouping).node, weights.dtype, "a histogram")
        )
    counts = Array(reshape(counts[:cells].node, shape))
    if not density:
        return counts
    result = convert(counts, np.float64)
    for axis, (edges, _) in enumerate(axes):
        result = (
            result
            / convert(diff(edges), np.float64)[(slice(None), *[None] * (len(shape) - axis - 1))]
        )
    return result / sum_(counts)


def _numbers(a: Any) -> Array:
    a = as_array(a)
    return convert(a, np.uint8) if a.dtype == BOOL else a


@groups("np.histogram")
def histogram(
    a: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Array, Array]:
    x = _numbers(a)
    axis = _edges(x, bins, range, None)
    masked = x.masked
    if masked and (
        weights is None
        or (isinstance(weights, Array) and weights.masked and masked.aligned(weights))
    ):
        dense = [Array(masked.aligned(part)) for part in ([x] if weights is None else [x, weights])]  # type: ignore[arg-type]
        return _histogram(
            dense[:1], [axis], dense[-1] if len(dense) > 1 else None, density, Array(masked.flags)
        ), axis[0]
    return _histogram([x], [axis], weights, density), axis[0]


groups("np.histogram_bin_edges")(
    lambda a, bins=10, range=None: _edges(_numbers(a), bins, range, None)[0]
)


@groups("np.histogramdd")
def histogramdd(
    sample: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Array, list[Array]]:
    columns = [
        _numbers(x) for x in (moveaxis(sample, 0, -1) if isinstance(sample, Array) else sample)
    ]
    bins = (
        list(bins)
        if isinstance(bins, list | tuple) or getattr(bins, "ndim", 0)
        else [bins] * len(columns)
    )
    spans = [None] * len(columns) if range is None else list(range)
    if not len(bins) == len(spans) == len(columns):
        raise PlanError(
            f"`bins` and `range` must have an entry for each of {len(columns)} dimensions"
        )
    pending_ends = [
        (min_(x), max_(x)) if span is None and x.size else span for x, span in zip(columns, spans)
    ]
    axes = [
        _edges(x, count, span, np.dtype(bool))
        for x, count, span in zip(columns, bins, pending_ends)
    ]
    return convert(_histogram(columns, axes, weights, density), np.float64), [
        edges for edges, _ in axes
    ]


@groups("np.histogram2d")
def histogram2d(
    x: Any, y: Any, bins: Any = 10, range: Any = None, density: bool = False, weights: Any = None
) -> tuple[Array, Array, Array]:
    shared = (isinstance(bins, list | tuple) or getattr(bins, "ndim", 0)) and len(bins) != 2
    common = np.result_type(as_array(x).dtype, as_array(y).dtype)
    samples = [convert(x, common), convert(y, common)]
    counts, edges = histogramdd(samples, [bins, bins] if shared else bins, range, density, weights)
    return counts, *edges  # type: ignore[return-value]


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
    axis: Any = None, *, equal_nan: bool = True,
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
    results = tuple(found[name] for name, asked in wanted.items() if asked)
    return results if len(results) > 1 else results[0]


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


@sorts("np.intersect1d")
def intersect1d(ar1: Any, ar2: Any) -> Array:
    values = unique(ar1)
    return convert(values[isin(values, ar2)], np.result_type(values.dtype, as_array(ar2).dtype))


@sorts("np.setdiff1d")
def setdiff1d(ar1: Any, ar2: Any) -> Array:
    values = unique(ar1)
    return values[~isin(values, ar2)]
