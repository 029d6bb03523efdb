"""Exact medians and quantiles: a sort, of which only the ranks that are picked are finished."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import PlanError
from ..graph.build import view
from ..graph.moves import reshape
from .array import Array, as_array
from .buckets import INDEX
from .creation import full
from .elementwise import choose, convert, ufunc
from .order import sorted_along, sorts
from .reductions import Axis, axes_of, mean_dtype, sum_
from .selection import take_along_axis
from .shapes import concatenate, moveaxis, ravel

_PLOTTING_POSITIONS = {
    "hazen": (0.5, 0.5),
    "weibull": (0, 0),
    "median_unbiased": (1 / 3, 1 / 3),
    "normal_unbiased": (3 / 8, 3 / 8),
    "interpolated_inverted_cdf": (0, 1),
}
_SINGLE_RANKS = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
METHODS = [
    "linear",
    "midpoint",
    "inverted_cdf",
    "averaged_inverted_cdf",
    *_SINGLE_RANKS,
    *_PLOTTING_POSITIONS,
]


class _Lanes:
    """An array's reduced axes as one sorted axis, the last."""

    def __init__(self, a: Any, axis: Axis, keepdims: bool, skips_nan: bool) -> None:
        x = as_array(a)
        axes = axes_of(axis, x.ndim)
        kept = [one for one in range(x.ndim) if one not in axes]
        self.shape = tuple(
            1 if one in axes else n for one, n in enumerate(x.shape) if keepdims or one in kept
        )
        self.dtype, self.length = x.dtype, math.prod(x.shape[one] for one in axes)
        at = axes[0] if len(axes) == 1 else len(kept)
        if len(axes) != 1:
            x = Array(
                reshape(
                    view(x.node, (*kept, *axes)), (*[x.shape[one] for one in kept], self.length)
                )
            )
        self.ordered = moveaxis(Array(sorted_along(x.node, at, indices=False)), at, -1)
        self.has_nan = x.dtype.kind in "fcmM"
        self.skips_nan = skips_nan and self.has_nan
        self.count = as_array(self.length)[(None,) * x.ndim]
        if self.skips_nan:
            self.count = moveaxis(sum_(x == x, at, keepdims=True), at, -1)

    def pick(self, *ranks: Array) -> list[Array]:
        """The values at these ranks, or NaN where the lane holds one that counts."""
        width = ranks[0].shape[-1]
        wanted = concatenate([*[convert(rank, INDEX) for rank in ranks], self.count - 1], -1)
        wanted = ufunc(np.maximum, ufunc(np.minimum, wanted, self.count - 1), 0)
        found = take_along_axis(self.ordered, wanted, -1)
        parts, last = (
            [found[..., at * width : (at + 1) * width] for at in range(len(ranks))],
            found[..., -1:],
        )
        return [choose(last != last, last, part) for part in parts] if self.has_nan else parts


def _median(skips_nan: bool) -> Callable[..., Array]:
    def function(
        a: Any, axis: Axis = None, *, overwrite_input: bool = False, keepdims: bool = False
    ) -> Array:
        lanes = _Lanes(a, axis, keepdims, skips_nan)
        dtype = mean_dtype(lanes.dtype)
        if not lanes.length:
            return Array(full(lanes.shape, math.nan, dtype).node)
        working = np.float32 if dtype == np.float16 else dtype
        low, high = (
            convert(x, working) for x in lanes.pick((lanes.count - 1) // 2, lanes.count // 2)
        )
        middle = convert(choose(lanes.count % 2 == 1, low, (low + high) / 2), dtype)
        return Array(reshape(middle.node, lanes.shape))

    return function


median = sorts("np.median")(_median(skips_nan=False))
nanmedian = sorts("np.nanmedian")(_median(skips_nan=True))


def _at_fractions(lanes: _Lanes, q: Array, method: str, dtype: np.dtype) -> Array:
    count = lanes.count
    if method == "inverted_cdf":
        return lanes.pick(ufunc(np.ceil, count * q - 1))[0]
    if method in _PLOTTING_POSITIONS:
        alpha, beta = _PLOTTING_POSITIONS[method]
        rank = count * q + (alpha + q * (1 - alpha - beta)) - 1
    else:
        rank = count * q - 1 if method == "averaged_inverted_cdf" else (count - 1) * q
    if method in _SINGLE_RANKS:
        return lanes.pick(ufunc(_SINGLE_RANKS[method], rank))[0]
    below = ufunc(np.floor, rank)
    share = rank - below
    if steps := {"midpoint": (0.0, 0.5), "averaged_inverted_cdf": (0.5, 1.0)}.get(method):
        share = choose(rank == below, *steps)
    low, high = (convert(x, dtype) for x in lanes.pick(below, below + 1))
    upper, gap = share >= 0.5, high - low
    weight = convert(choose(upper, 1 - share, share), dtype if dtype.kind == "f" else np.float64)
    return choose(upper, high - gap * weight, low + gap * weight)


def _quantile(skips_nan: bool, scale: int) -> Callable[..., Array]:
    def function(
        a: Any,
        q: Any,
        axis: Axis = None,
        *,
        overwrite_input: bool = False,
        method: str = "linear",
        keepdims: bool = False,
    ) -> Array:
        if method not in METHODS:
            raise PlanError(
                f"`method={method!r}` is not supported", hint=f"use one of {', '.join(METHODS)}"
            )
        given = np.asarray(as_array(q).value())
        if not ((given >= 0) & (given <= scale)).all():
            raise PlanError(f"`q` must lie from 0 to {scale}")
        lanes = _Lanes(a, axis, keepdims, skips_nan)
        like: Any = np.percentile if scale == 100 else np.quantile
        sample = q if type(q) in (int, float) else given.reshape(-1)[:1]
        dtype = np.asarray(like(np.zeros(2, lanes.dtype), sample, method=method)).dtype
        shape = (*given.shape, *lanes.shape)
        if not lanes.length:
            if not skips_nan:
                raise PlanError("cannot take a quantile of no values")
            return Array(full(shape, math.nan, mean_dtype(lanes.dtype)).node)
        values = _at_fractions(lanes, convert(ravel(q), np.float64) / scale, method, dtype)
        return Array(reshape(moveaxis(convert(values, dtype), -1, 0).node, shape))

    return function


sorts("np.quantile")(_quantile(skips_nan=False, scale=1))
sorts("np.nanquantile")(_quantile(skips_nan=True, scale=1))
percentile = sorts("np.percentile")(_quantile(skips_nan=False, scale=100))
sorts("np.nanpercentile")(_quantile(skips_nan=True, scale=100))
