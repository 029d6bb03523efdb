"""The reducers that keep the first or last k elements of a stable sort, with their indices."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..graph.reducers import MAX, MIN, NO_INDEX, REDUCERS, Reducer, State
from ..kernels.routines import call_routine, can_compile

# Each lane's state is a heap whose root is the element that would leave next. A new element has a
# later index than all in it. `{after}` asks whether a, at index i, is further from being kept
# than b, at index j.
_HEAP = """def kernel(
    lanes: int64, n: int64, k: int64, origin: int64,
    x: {dtype}[:], values: {dtype}[:], indices: int64[:],
):
    for lane in range(lanes):
        top = lane * k
        for step in range(n):
            a, i = values[top], indices[top]
            b, j = x[lane * n + step], origin + step
            if b {symbol} a or not ({after}):
                continue
            new, new_index, at = b, j, 0
            while 2 * at + 1 < k:
                child = 2 * at + 1
                if child + 1 < k:
                    a, i = values[top + child + 1], indices[top + child + 1]
                    b, j = values[top + child], indices[top + child]
                    child += int64({after})
                a, i, b, j = values[top + child], indices[top + child], new, new_index
                if not ({after}):
                    break
                values[top + at], indices[top + at], at = a, i, child
            values[top + at], indices[top + at] = new, new_index
"""
_AFTER = "(a > b) | ((a != a) & (b == b)) | (((a == b) | (a != a)) & (i > j))"
_BEFORE = "(a < b) | ((b != b) & (a == a)) | (((a == b) | (b != b)) & (i < j))"


def record_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype([("value", dtype), ("index", np.int64)], align=True)


def records(values: np.ndarray, indices: np.ndarray) -> np.ndarray:
    result = np.empty(values.shape, record_dtype(values.dtype))
    result["value"], result["index"] = values, indices
    return result


def in_order(ranked: np.ndarray, axis: int) -> np.ndarray:
    return np.take_along_axis(ranked, np.lexsort((ranked["index"], ranked["value"]), axis), axis)


def _ranking(name: str, last: bool) -> Reducer:
    """Its cells are in no particular order. The reduced axis is the last."""

    def start(dtype: np.dtype, _: np.dtype) -> tuple[np.ndarray]:
        (edge,) = (MAX if last else MIN).start(dtype, dtype)
        missing = {"f": np.nan, "c": complex(np.nan, np.nan), "m": "NaT", "M": "NaT"}
        edge = np.array(missing[dtype.kind], dtype) if dtype.kind in missing and not last else edge
        return (records(edge, np.array(-1 if last else NO_INDEX)),)

    def best(ordered: np.ndarray, count: int) -> np.ndarray:
        return ordered[..., -count:] if last else ordered[..., :count]

    def merge(total: State, part: State) -> None:
        (cells,) = total
        cells[...] = best(in_order(np.concatenate([cells, part[0]], -1), -1), cells.shape[-1])

    def into(state: State, _axes: Any, origin: int, x: np.ndarray) -> None:
        (cells,) = state
        count = cells.shape[-1]
        if not can_compile(x):
            order = best(np.argsort(x, kind="stable"), count)
            return merge(state, (records(np.take_along_axis(x, order, -1), order + origin),))
        source = _HEAP.format(
            dtype=x.dtype, after=_BEFORE if last else _AFTER, symbol="<" if last else ">"
        )
        arrays = [np.ascontiguousarray(part) for part in (x, cells["value"], cells["index"])]
        call_routine(source, cells.size // count, x.shape[-1], count, origin, *arrays)
        cells["value"], cells["index"] = arrays[1:]
        return None

    return Reducer(name, start, None, merge, step="", row="", into=into)


FIRST, LAST = _ranking("first_k", last=False), _ranking("last_k", last=True)
REDUCERS.update({reducer.name: reducer for reducer in (FIRST, LAST)})
