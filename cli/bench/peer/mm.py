"""The `mm.` functions in plain NumPy, so that a peer can run a plan's program."""

from __future__ import annotations

import math
from importlib import import_module
from typing import Any

import numpy as np


def erf(x: Any) -> Any:
    try:
        return import_module("scipy.special").erf(x)
    except ImportError:
        return np.vectorize(math.erf, [np.result_type(x, np.float32)])(x)


def sigmoid(x: Any) -> Any:
    with np.errstate(over="ignore"):
        return 1 / (1 + np.exp(-x))


def softmax(x: Any, axis: Any = -1) -> Any:
    weights = np.exp(x - np.max(x, axis=axis, keepdims=True))
    return weights / np.sum(weights, axis=axis, keepdims=True)


def logsumexp(x: Any, axis: Any = None, keepdims: bool = False) -> Any:
    top = np.max(x, axis=axis, keepdims=True)
    top = np.where(np.isfinite(top), top, 0)
    result = np.log(np.sum(np.exp(x - top), axis=axis, keepdims=True)) + top
    return result if keepdims else np.squeeze(result, axis)


def group(x: Any, labels: Any, n: int, how: str) -> Any:
    return np.stack([getattr(np, how)(x[labels == label], axis=0) for label in range(n)])


def rolling(x: Any, size: int, how: str, axis: int = 0) -> Any:
    x, half, reduce = np.moveaxis(np.asarray(x), axis, 0), size // 2, getattr(np, how)

    def cut_short(rows: range) -> list[Any]:
        return [reduce(x[max(row - half, 0) : row + half + 1], axis=0)[None] for row in rows]

    if len(x) < size:
        parts = cut_short(range(len(x)))
    else:
        body = reduce(np.lib.stride_tricks.sliding_window_view(x, size, axis=0), axis=-1)
        parts = [*cut_short(range(half)), body, *cut_short(range(len(x) - half, len(x)))]
    return np.moveaxis(np.concatenate(parts), 0, axis)


def topk(x: Any, k: int, axis: int = -1, largest: bool = True) -> tuple[Any, Any]:
    x = np.asarray(x)
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    order = np.argsort(keys, axis=axis, kind="stable").take(range(k), axis=axis)
    return np.take_along_axis(x, order, axis=axis), order


def cdist(a: Any, b: Any, metric: str = "euclidean") -> Any:
    distances = import_module("scipy.spatial.distance").cdist(a, b, metric)
    return distances.astype(np.result_type(a.dtype, b.dtype, np.float32), copy=False)
