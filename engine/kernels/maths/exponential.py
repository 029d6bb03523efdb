"""Exponentials and hyperbolic functions, from exp(x) = 2**k * exp(r) with |r| <= ln(2) / 2."""

import math

from .arithmetic import at_least, at_most, exact_sum, ldexp, nearest_integer, polynomial, two_to
from .coefficients import EXP, EXP2, EXPM1, LN2
from .scalars import Bits, Precision, Real, copysign, fma, where


def _saturation(precision: Precision) -> float:
    """Beyond this, exp(x) is infinite and exp(-x) is zero."""
    return (precision.bias + precision.fraction_bits + 2) * math.log(2)


def _negligible(precision: Precision) -> float:
    """Beyond this, exp(-x) is lost beside 1."""
    return (precision.fraction_bits + 4) * math.log(2)


def _clamp(x: Real, bound: float) -> Real:
    return at_least(at_most(x, bound), -bound)


def _reduce(x: Real) -> tuple[Real, Real, Bits]:
    """r, and k both as a float and as an integer."""
    k, n = nearest_integer(x, 1 / math.log(2))
    high, low = x.constants(LN2)
    return fma(k, -low, fma(k, -high, x)), k, n


def _expm1_reduced(r: Real) -> Real:
    return fma(r * r, polynomial(r, r.constants(EXPM1)), r)


def exp(x: Real) -> Real:
    r, _, n = _reduce(_clamp(x, _saturation(x.precision)))
    return ldexp(1 + fma(r * r, polynomial(r, r.constants(EXP)), r), n)


def exp_of_sum(x: Real, tail: Real) -> Real:
    """exp(x + tail) for a tail of a few ulp, so closely that a representable result is exact."""
    bound = _saturation(x.precision)
    tail = where(abs(x) < bound, tail, x.constant(0))
    x = _clamp(x, bound)
    k, n = nearest_integer(x, 1 / math.log(2))
    high, low = x.constants(LN2)
    r, r_tail = fma(k, -high, x), fma(k, -low, tail)
    linear, lost = exact_sum(x.constant(1), r)
    rest = fma(r * r, polynomial(r, r.constants(EXPM1)), lost)
    return ldexp(linear + fma(r_tail, linear + rest, rest), n)


def exp2(x: Real) -> Real:
    x = _clamp(x, _saturation(x.precision) / math.log(2))
    k, n = nearest_integer(x, 1)
    r = x - k
    linear, *higher = r.constants(EXP2)
    return ldexp(fma(r, fma(r, polynomial(r, higher), linear), 1), n)


def expm1(x: Real) -> Real:
    precision = x.precision
    overflowing = (precision.bias + 1.25) * math.log(2)
    r, _, n = _reduce(at_least(at_most(x, overflowing), -_negligible(precision)))
    half = two_to(n - 1)  # 2**k itself overflows before the result does
    result = 2 * fma(half, _expm1_reduced(r), half - 0.5)
    return where(abs(x) < precision.epsilon / 4, x, result)


def _hyperbolic(x: Real, sign: int) -> Real:
    """(exp(|x|) + sign * exp(-|x|)) / 2, by the addition formula for k ln(2) + r."""
    precision = x.precision
    r, k, n = _reduce(at_most(abs(x), _saturation(precision)))
    z = r * r
    coefficients = r.constants(EXPM1)
    cosh_less_one = z * polynomial(z, coefficients[::2])
    sinh_r = fma(r * z, polynomial(z, coefficients[1::2]), r)
    _, minus_2k = nearest_integer(at_most(k, precision.fraction_bits), -2)
    decayed = two_to(minus_2k)
    even, odd = fma(decayed, sign, 1), fma(decayed, -sign, 1)
    return ldexp(fma(even, cosh_less_one, fma(odd, sinh_r, even)), n - 1)


def sinh(x: Real) -> Real:
    return copysign(_hyperbolic(x, -1), x)


def cosh(x: Real) -> Real:
    return _hyperbolic(x, 1)


def tanh(x: Real) -> Real:
    r, _, n = _reduce(at_least(-2 * abs(x), -_negligible(x.precision)))
    scale, growth = two_to(n), _expm1_reduced(r)
    less_one = fma(scale, growth, scale - 1)
    return copysign(less_one / (less_one + 2), x)
