"""Runs a NumPy function on whole arrays in memory, after checking that they and it will fit."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ...formats.base import Shape
from ..errors import PlanError, RunError
from ..graph.node import data
from ..runtime.evaluator import NotKnown, evaluator
from ..runtime.pool import Unread
from .array import Array, as_node

WORKING_COPIES = 4  # of the arguments and results: LAPACK copies both, and wants room to work


def in_memory_call(
    name: str, function: Callable[..., Any], arrays: Sequence[Any], *args: Any, **options: Any
) -> Any:
    """`function(*arrays, *args, **options)`, whose results' axes are among its arguments'."""
    nodes = [as_node(array) for array in arrays]
    args = tuple(map(_plain, args))
    named = tuple((key, _plain(value)) for key, value in sorted(options.items()))
    try:
        results = _probe(function, tuple((node.shape, node.dtype) for node in nodes), args, named)
    except (ValueError, np.linalg.LinAlgError) as error:
        shapes = " and ".join(str(node.shape) for node in nodes)
        reason = None if "size" in str(error) else str(error)  # those are the probe's sizes
        raise PlanError(f"`{name}` does not accept shapes {shapes}", label=reason) from None
    sizes = [math.prod(part.shape) for part in (*nodes, *_parts(results))]
    itemsize = max(8, *[part.dtype.itemsize for part in _parts(results)])
    try:
        values = evaluator().values(nodes, f"`{name}`", WORKING_COPIES * itemsize * sum(sizes) // 2)
        results = function(*values, *args, **dict(named))
    except NotKnown:
        pass
    except (ValueError, np.linalg.LinAlgError) as error:
        raise RunError(f"`{name}` failed: {error}") from None

    def wrapped(number: int, value: Any) -> Array:
        value = value if isinstance(value, Unread) else np.asarray(value)
        node = data(value, (name, args, named, number), tuple(nodes))
        evaluator().hold(node, node.value)
        return Array(node)

    return _rebuilt(results, [wrapped(*part) for part in enumerate(_parts(results))])


def _plain(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return tuple(map(_plain, value))
    return value.value().item() if isinstance(value, Array) else value


def _parts(results: Any) -> Sequence[Any]:
    return results if isinstance(results, tuple) and not isinstance(results, Unread) else [results]


def _rebuilt(like: Any, parts: list[Any]) -> Any:
    if _parts(like) is not like:
        return parts[0]
    return like._make(parts) if hasattr(like, "_make") else tuple(parts)


@lru_cache(maxsize=256)
def _probe(
    function: Callable[..., Any], specs: tuple[tuple[Shape, np.dtype], ...], args: Any, named: Any
) -> Any:
    """The shapes and dtypes of the results, from a call on tiny stand-ins whose lengths have the
    same order. Wrong shapes are thus refused before anything is read.
    """
    lengths = sorted({0, 1, *[n for shape, _ in specs for n in shape]})
    samples = []
    for shape, dtype in specs:
        tiny = tuple(lengths.index(n) for n in shape)
        samples.append(
            np.broadcast_to(np.eye(tiny[-2], tiny[-1]) if len(tiny) > 1 else 1, tiny).astype(dtype)
        )
    results = function(*samples, *args, **dict(named))
    arrays = map(np.asarray, _parts(results))
    return _rebuilt(results, [Unread(tuple(lengths[n] for n in x.shape), x.dtype) for x in arrays])
