"""Arrays as Python values and as text."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..errors import PlanError
from ..graph.moves import along
from ..runtime.evaluator import evaluator
from .array import MOST_ITEMS, Array
from .registry import METHODS, whole
from .shapes import concatenate, ravel


@whole(".item()")
def item(a: Array, *index: Any) -> Any:
    if not index and a.size != 1:
        raise PlanError(f"`.item()` needs one element, and this array has shape {a.shape}")
    key = index[0] if len(index) == 1 else index or 0
    return (a if isinstance(key, tuple) else ravel(a))[key].value().item()


@whole(".tolist()")
def tolist(a: Array) -> Any:
    if math.prod(max(n, 1) for n in a.shape) > MOST_ITEMS:
        raise PlanError(f"a list of shape {a.shape} is past the limit of {MOST_ITEMS:,} items")
    return evaluator().values([a.node], "`.tolist()`", 40 * a.size)[0].tolist()


def text(a: Array, quoted: bool) -> str:
    """As NumPy prints it. Of a large array, only the corners that are shown are computed."""
    options = np.get_printoptions()
    if a.size <= options["threshold"]:
        return repr(a.value()) if quoted else str(a.value())
    edge, shown = options["edgeitems"], a
    for axis, length in enumerate(a.shape):
        if length > 2 * edge + 1:  # one element stands for all that is left out
            shown = concatenate(
                [shown[along(axis, slice(edge + 1))], shown[along(axis, slice(-edge, None))]], axis
            )
    with np.printoptions(threshold=0):
        if not quoted:
            return str(shown.value())
        return repr(shown.value()).replace(f"shape={shown.shape}", f"shape={a.shape}")


METHODS["__text__"] = text
