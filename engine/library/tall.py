"""QR, SVD and least squares of matrices with too many rows to hold.

Each run of rows is factorised alone, and then the stack of their triangles.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import PlanError
from ..graph.build import staged
from ..graph.calls import per_block
from ..graph.moves import reshape
from ..graph.reducers import widened
from ..runtime.evaluator import NotKnown
from .array import Array, as_array
from .buckets import block_sizes, first_rows, in_runs
from .creation import arange, eye
from .elementwise import as_float, convert
from .linalg import LAPACK, norm
from .products import matmul
from .registry import family
from .shapes import concatenate
from .whole import in_memory_call

tall = family("A matrix with far more rows than columns streams. Others must fit in memory.")

RUN_BYTES = 1 << 18  # LAPACK factorises a narrow matrix at the speed of the cache that holds it


def _is_tall(a: Array) -> bool:
    if a.ndim != 2 or not a.size:
        return False
    return a.shape[0] > 4 * _run_length(a) and a.node.nbytes > block_sizes().target_bytes


def _run_length(a: Array) -> int:
    return max(8 * a.shape[1], min(RUN_BYTES, block_sizes().target_bytes // 2) // (8 * a.shape[1]))


@per_block(copies=3)
def triangles(runs: np.ndarray) -> np.ndarray:
    return np.asarray(np.linalg.qr(runs, "r"))


@per_block(copies=4)
def bases(runs: np.ndarray, mixing: np.ndarray) -> np.ndarray:
    return np.linalg.qr(runs)[0] @ mixing


def _factorise(a: Array) -> tuple[Callable[[Array], Array], Array]:
    """A function that multiplies by Q, and R. Their signs are arbitrary."""
    a = convert(a, widened(a.dtype))
    if not _is_tall(a):
        q, r = LAPACK["qr"](a)
        return lambda mixing: matmul(q, mixing), r
    runs, width = in_runs(a.node, _run_length(a)), a.shape[1]
    squares = runs.shape[0], width, width
    times_q, r = _factorise(
        Array(
            staged(
                reshape(triangles([runs], (1, 2), squares, a.dtype), (squares[0] * width, width))
            )
        )
    )

    def times_whole_q(mixing: Array) -> Array:
        rows = bases(
            [runs, staged(reshape(times_q(mixing).node, squares))], (1, 2), runs.shape, a.dtype
        )
        return Array(first_rows(reshape(rows, (runs.size // width, width)), len(a)))

    return times_whole_q, r


def _householder_signs(top: np.ndarray) -> np.ndarray:
    """The diagonal matrix that gives Q the signs that LAPACK would, from its first rows.

    Ballard and others, "Reconstructing Householder vectors from tall-skinny QR", 2014.
    """
    top, signs = top.copy(), np.ones(len(top), top.dtype)
    for at in range(len(top)):
        signs[at] = -1 if top[at, at].real > 0 else 1
        top[at + 1 :, at + 1 :] -= np.outer(
            top[at + 1 :, at] / (top[at, at] - signs[at]), top[at, at + 1 :]
        )
    return np.diag(signs)


def _like_lapack(a: Array) -> tuple[Callable[[Array], Array], Array]:
    times_q, r = _factorise(a)
    identity = convert(eye(len(r)), r.dtype)
    signs = in_memory_call("np.linalg.qr", _householder_signs, [times_q(identity)[: len(r)]])
    return lambda mixing: times_q(matmul(signs, mixing)), matmul(signs, r)


@tall("np.linalg.qr")
def qr(a: Any, mode: str = "reduced") -> Any:
    a = as_float(a)
    if not _is_tall(a) or mode not in ("reduced", "r"):
        return LAPACK["qr"](a, mode)
    times_q, r = _like_lapack(a)
    if mode == "r":
        return convert(r, a.dtype)
    named: Any = type(np.linalg.qr([[1.0]]))
    return named(convert(times_q(eye(len(r))), a.dtype), convert(r, a.dtype))


@tall("np.linalg.svd")
def svd(
    a: Any, full_matrices: bool = True, compute_uv: bool = True, hermitian: bool = False
) -> Any:
    a = as_float(a)
    if not _is_tall(a) or (full_matrices and compute_uv):
        return LAPACK["svd"](a, full_matrices, compute_uv, hermitian)
    if not compute_uv:
        return convert(LAPACK["svdvals"](_factorise(a)[1]), np.finfo(a.dtype).dtype)
    times_q, r = _like_lapack(a)
    u, s, vh = result = LAPACK["svd"](r)
    return type(result)(
        convert(times_q(u), a.dtype), convert(s, np.finfo(a.dtype).dtype), convert(vh, a.dtype)
    )


tall("np.linalg.svdvals")(lambda x, /: svd(x, compute_uv=False))


@tall("np.linalg.lstsq")
def lstsq(a: Any, b: Any, rcond: Any = None) -> tuple[Array, ...]:
    a, b = as_float(a), as_float(b)
    if b.ndim not in (1, 2) or a.ndim != 2 or len(a) != len(b):
        raise PlanError(f"cannot fit a matrix of shape {a.shape} to values of shape {b.shape}")
    both = concatenate([a, b if b.ndim == 2 else b[:, None]], 1)
    if not _is_tall(both):
        x, residuals, rank, singular = in_memory_call(
            "np.linalg.lstsq", _padded_lstsq, [a, b], rcond
        )
    else:
        r, width = _factorise(both)[1], a.shape[1]
        rcond = np.finfo(np.float64).eps * len(a) if rcond is None else rcond
        targets = r[:, width:] if b.ndim == 2 else r[:, width]
        x, residuals, rank, singular = in_memory_call(
            "np.linalg.lstsq", _padded_lstsq, [r[:, :width], targets], rcond
        )
    real = np.finfo(both.dtype).dtype
    try:
        determined = len(a) > a.shape[1] == int(rank)
    except NotKnown:
        determined = True
    return (
        convert(x, both.dtype),
        convert(residuals if determined else residuals[:0], real),
        rank,
        convert(singular, real),
    )


def _padded_lstsq(a: np.ndarray, b: np.ndarray, rcond: Any) -> tuple[Any, ...]:
    """With residuals of one shape, whatever the rank."""
    x, residuals, rank, singular = np.linalg.lstsq(a, b, rcond)
    return x, residuals if residuals.size else np.zeros(b.shape[1:] or 1), rank, singular


@tall("np.polyfit")
def polyfit(x: Any, y: Any, deg: int) -> Array:
    x = convert(x, np.float64)
    if x.ndim != 1 or deg < 0:
        raise PlanError("`np.polyfit` needs a vector, and a degree of 0 or more")
    powers = x[:, None] ** arange(float(deg), -1.0, -1.0)
    scales = norm(powers, axis=0)
    coefficients = lstsq(powers / scales, as_array(y) + 0.0)[0]
    return coefficients / (scales if coefficients.ndim == 1 else scales[:, None])
