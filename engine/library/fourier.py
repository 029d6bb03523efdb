"""`np.fft`. A transform over several axes is one along each."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ..errors import PlanError
from ..graph.calls import per_block
from .array import Array, as_array
from .creation import arange, generated, ones
from .elementwise import choose, ufunc
from .order import from_back, whole_lanes
from .reductions import axes_of, one_axis
from .registry import along_axis, rearranges
from .shapes import as_shape, roll


@per_block(copies=2)
def transform(x: np.ndarray, name: str, length: int, norm: Any) -> np.ndarray:
    return getattr(np.fft, name)(x, length, norm=norm)


def _along_one(name: str) -> Callable[..., Array]:
    def function(a: Any, n: int | None = None, axis: int = -1, norm: str | None = None) -> Array:
        x = as_array(a).node
        axis = one_axis(axis, x.ndim)
        from_half, to_half = name in ("irfft", "hfft"), name in ("rfft", "ihfft")
        length = (
            operator.index(n)
            if n is not None
            else 2 * x.shape[axis] - 2
            if from_half
            else x.shape[axis]
        )
        if length < 1:
            raise PlanError(f"a Fourier transform needs 1 or more points, not {length}")
        dtype = getattr(np.fft, name)(np.zeros(2, x.dtype), norm=norm).dtype
        lanes = whole_lanes(x, axis)
        shape = (*lanes.shape[:-1], length // 2 + 1 if to_half else length)
        return Array(
            from_back(transform([lanes], (x.ndim - 1,), shape, dtype, name, length, norm), axis)
        )

    return function


ONE_AXIS = {
    name: along_axis(f"np.fft.{name}")(_along_one(name))
    for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
}


def _along_several(name: str, default_axes: Any) -> Callable[..., Array]:
    def function(a: Any, s: Any = None, axes: Any = default_axes, norm: str | None = None) -> Array:
        x = as_array(a)
        axes = axes_of(list(range(-len(s), 0)) if axes is None and s is not None else axes, x.ndim)
        lengths = (
            [None] * len(axes) if s is None else [None if n == -1 else n for n in as_shape(s, True)]
        )
        *others, last = zip(lengths, axes, strict=True)
        steps = [(name, last), *[(name.replace("r", ""), step) for step in reversed(others)]]
        for one, (length, axis) in reversed(steps) if name == "irfft" else steps:
            x = ONE_AXIS[one](x, length, axis, norm)
        return x

    return function


for _name in ("fft", "ifft", "rfft", "irfft"):
    along_axis(f"np.fft.{_name}2")(_along_several(_name, (-2, -1)))
    along_axis(f"np.fft.{_name}n")(_along_several(_name, None))


@generated("np.fft.fftfreq")
def fftfreq(n: int, d: Any = 1.0) -> Array:
    steps = arange(operator.index(n))
    return choose(steps <= (n - 1) // 2, steps, steps - n) * (1.0 / (n * d))


@generated("np.fft.rfftfreq")
def rfftfreq(n: int, d: Any = 1.0) -> Array:
    return arange(operator.index(n) // 2 + 1) * (1.0 / (n * d))


def _shift(sign: int) -> Callable[..., Array]:
    def function(x: Any, axes: Any = None) -> Array:
        x = as_array(x)
        axes = axes_of(axes, x.ndim)
        return roll(x, [sign * (x.shape[axis] // 2) for axis in axes], axes)

    return function


rearranges("np.fft.fftshift")(_shift(1))
rearranges("np.fft.ifftshift")(_shift(-1))


def _taper(*weights: float) -> Callable[[int], Array]:
    def function(M: int) -> Array:
        if M <= 1:
            return ones(max(0, operator.index(M)))
        angles = math.pi * arange(1 - M, M, 2) / (M - 1)
        terms = [weight * ufunc(np.cos, turns * angles) for turns, weight in enumerate(weights)]
        return functools.reduce(operator.add, terms)

    return function


generated("np.hanning")(_taper(0.5, 0.5))
generated("np.hamming")(_taper(0.54, 0.46))
generated("np.blackman")(_taper(0.42, 0.5, 0.08))
