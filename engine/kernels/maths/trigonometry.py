"""Circular functions and their inverses."""

import math

from .arithmetic import nearest_integer, polynomial
from .coefficients import ARCSIN, ARCTAN, COS, HALF_PI, SIN
from .scalars import Bits, Real, copysign, fma, sqrt, where

TRIGONOMETRIC_LIMIT = {"float32": 1e5, "float64": 1e9}
"""The largest magnitude for which `sin`, `cos` and `tan` are right."""


def _reduce(x: Real) -> tuple[Real, Real, Bits]:
    """sin(r), cos(r) and n, where |x| = n pi/2 + r and |r| <= pi/4.

    Reducing by pi instead would need one polynomial, not two, but would miss cos(0) = 1 or exceed
    it. Here a kernel that wants both the sine and the cosine also gets the second almost free.
    """
    r = abs(x)
    k, n = nearest_integer(r, 2 / math.pi)
    for part in x.constants(HALF_PI):
        r = fma(k, -part, r)
    z = r * r
    sine = fma(r * z, polynomial(z, z.constants(SIN)), r)
    cosine = fma(z, fma(z, polynomial(z, z.constants(COS)), -0.5), 1)
    return sine, cosine, n


def _flip(x: Real, sign: Bits) -> Real:
    """x, negated where the top bit of `sign` is set."""
    return (x.as_bits() ^ (sign & x.constant(-0.0).as_bits())).as_real()


def sin(x: Real) -> Real:
    sine, cosine, n = _reduce(x)
    return _flip(where(n.is_set(0), cosine, sine), (n << (x.precision.width - 2)) ^ x.as_bits())


def cos(x: Real) -> Real:
    sine, cosine, n = _reduce(x)
    return _flip(where(n.is_set(0), sine, cosine), (n + 1) << (x.precision.width - 2))


def tan(x: Real) -> Real:
    sine, cosine, n = _reduce(x)
    odd = n.is_set(0)
    return _flip(where(odd, -cosine, sine) / where(odd, sine, cosine), x.as_bits())


def _arcsin_series(offset: Real, w: Real, z: Real) -> Real:
    """offset + w * asin(sqrt(z)) / sqrt(z), for z <= 1/4."""
    return fma(w * z, polynomial(z, z.constants(ARCSIN)), offset + w)


def arcsin(x: Real) -> Real:
    """From 1/2 up, asin(a) = pi/2 - 2 asin(sqrt((1 - a) / 2))."""
    a = abs(x)
    outer = a > 0.5
    folded = fma(a, -0.5, 0.5)
    offset = where(outer, math.pi / 2, x.constant(0))
    w = where(outer, -2 * sqrt(folded), a)
    return copysign(_arcsin_series(offset, w, where(outer, folded, a * a)), x)


def arccos(x: Real) -> Real:
    a = abs(x)
    inner = a < 0.5
    folded = fma(a, -0.5, 0.5)
    offset = where(inner, math.pi / 2, where(x < 0, math.pi, x.constant(0)))
    w = where(inner, -x, copysign(2 * sqrt(folded), x))
    return _arcsin_series(offset, w, where(inner, a * a, folded))


def arctan2(y: Real, x: Real) -> Real:
    across, up = abs(x), abs(y)
    steep = up > across
    t = where(steep, across, up) / where(steep, up, across)
    z = t * t
    leading, *higher = z.constants(ARCTAN)
    angle = fma(t * z, fma(z, polynomial(z, higher), leading), t)
    diagonal = where(across.equals(0), 0, x.constant(math.pi / 4))  # t is NaN for 0/0 and inf/inf
    angle = where(up.equals(across), diagonal, angle)

    leftward = x.as_bits().is_set(x.precision.width - 1)
    axis = where(steep, math.pi / 2, where(leftward, math.pi, x.constant(0)))
    return copysign(axis + where(steep ^ leftward, -angle, angle), y)


def arctan(x: Real) -> Real:
    return arctan2(x, x.constant(1))
