"""Logarithms and inverse hyperbolic functions.

With x = m * 2**k, f = m - 1 and s = f / (2 + f), log(m) is 2 atanh(s), an odd series in s. One
division saves two thirds of the polynomial: |s| < 0.172, and only odd powers remain.
"""

import math

from .arithmetic import exact_product, exact_sum, polynomial, split, split_normal
from .coefficients import LN2, LOG, LOG2_E, LOG10_2, LOG10_E, LOG_TAIL, TWO_THIRDS
from .exponential import exp
from .scalars import Real, copysign, fma, sqrt, where


def _with_edges(x: Real, result: Real) -> Real:
    """`result` where x is positive and finite, and log(x) elsewhere."""
    # LLVM would turn `x < inf`, or two tests joined, into a slower test of the integer bits.
    result = where(x > x.precision.largest, x, result)
    return where(x > 0, result, where(x.equals(0), -math.inf, x.constant(math.nan)))


def _deficit(f: Real) -> tuple[Real, Real]:
    """Two factors of f - log(1 + f). Keeping f apart keeps the division's error second order."""
    s = f / (2 + f)
    z = s * s
    return s, fma(-z, polynomial(z, z.constants(LOG)), f)


def _log_reduced(f: Real, k: Real) -> Real:
    s, factor = _deficit(f)
    return fma(k, math.log(2), fma(-s, factor, f))


def log(x: Real) -> Real:
    m, k = split(x)
    return _with_edges(x, _log_reduced(m - 1, k))


def log2(x: Real) -> Real:
    m, k = split(x)
    f = m - 1
    s, factor = _deficit(f)
    high, low = x.constants(LOG2_E)
    return _with_edges(x, k + fma(f, high, fma(s * -high, factor, f * low)))


def log10(x: Real) -> Real:
    m, k = split(x)
    f = m - 1
    s, factor = _deficit(f)
    high, low = x.constants(LOG10_E)
    octave_high, octave_low = x.constants(LOG10_2)
    small = fma(s * -high, factor, fma(f, low, k * octave_low))
    return _with_edges(x, fma(k, octave_high, fma(f, high, small)))


def log_as_sum(x: Real) -> tuple[Real, Real]:
    """log(x) and a tail that carries about ten more bits, which a large exponent will magnify."""
    m, k = split(x)
    f = m - 1
    divisor, divisor_tail = exact_sum(x.constant(2), f)
    inverse = 1 / divisor
    s = f * inverse
    s_tail = fma(-s, divisor_tail, fma(-s, divisor, f)) * inverse

    # log(m) = 2 s + s**3 * series, where series = 2/3 + z * higher
    z, z_tail = exact_product(s, s)
    cube, cube_tail = exact_product(s, z)
    higher = polynomial(z, z.constants(LOG_TAIL))
    leading, leading_tail = x.constants(TWO_THIRDS)
    series = fma(z, higher, leading)
    series_tail = fma(z, higher, leading - series) + leading_tail
    cubic, tail = exact_product(cube, series)
    tail = fma(cube, series_tail, fma(fma(s, z_tail, cube_tail), series, tail))
    slope = fma(fma(z, z, z), 2, 2)
    tail = fma(s_tail, slope, tail)

    high, low = x.constants(LN2)
    octaves, octaves_tail = exact_product(k, high)
    linear, linear_tail = exact_sum(octaves, 2 * s)
    total, total_tail = exact_sum(linear, cubic)
    return _with_edges(x, total), (fma(k, low, octaves_tail) + linear_tail) + (tail + total_tail)


def _log1p_reduce(x: Real) -> tuple[Real, Real]:
    """(f, k) with 1 + x = (1 + f) * 2**k, restoring what the rounding of 1 + x loses."""
    rounded = 1 + x
    m, k = split_normal(rounded)
    lost = x - (rounded - 1)
    # The complement of the exponent field is 2**(1 - k), and stays in range for the largest k.
    field = x.constant(math.inf).as_bits()
    octave = rounded.as_bits() - m.as_bits() + x.constant(1).as_bits()
    return fma(0.5 * lost, (octave ^ field).as_real(), m - 1), k


def log1p(x: Real) -> Real:
    result = _with_edges(1 + x, _log_reduced(*_log1p_reduce(x)))
    return where(abs(x) < x.precision.epsilon / 4, x, result)


def _log1p_or_log_twice(excess: Real, x: Real) -> Real:
    """log1p(excess), or log(2 x) where x is so large that they agree and `excess` may overflow."""
    huge = x > x.precision.epsilon**-2
    f, k = _log1p_reduce(where(huge, x, excess))
    return where(x < math.inf, _log_reduced(f, where(huge, k + 1, k)), x)


def arcsinh(x: Real) -> Real:
    a = abs(x)
    result = _log1p_or_log_twice(fma(a, a / (1 + sqrt(fma(a, a, 1))), a), a)
    return where(a < x.precision.epsilon, x, copysign(result, x))


def arccosh(x: Real) -> Real:
    t = x - 1
    return where(x < 1, math.nan, _log1p_or_log_twice(t + sqrt(fma(t, t, 2 * t)), x))


def arctanh(x: Real) -> Real:
    a = abs(x)
    return copysign(0.5 * log1p(2 * a / (1 - a)), x)


def logaddexp(x: Real, y: Real) -> Real:
    gap = where(x.equals(y), 0, abs(x - y))  # equal infinities would give NaN
    return where(x > y, x, y) + log1p(exp(-gap))
