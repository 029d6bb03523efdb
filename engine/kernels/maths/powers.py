"""Powers and roots."""

import math

from .arithmetic import at_least, at_most, exact_product, nearest_integer, polynomial, split, two_to
from .coefficients import CBRT
from .exponential import exp_of_sum
from .logarithm import log_as_sum
from .scalars import Mask, Real, copysign, floor, fma, sqrt, where


def _is_whole(x: Real) -> Mask:
    return floor(x).equals(x)


def power(x: Real, y: Real) -> Real:
    a = abs(x)
    log, log_tail = log_as_sum(a)
    exponent, tail = exact_product(y, log)
    result = where(y.equals(0) | a.equals(1), 1, exp_of_sum(exponent, fma(y, log_tail, tail)))

    whole = _is_whole(y)
    result = where(whole & ~_is_whole(0.5 * y), copysign(result, x), result)
    return where((x < 0) & (a < math.inf) & ~whole, math.nan, result)


def cbrt(x: Real) -> Real:
    """A guess with over half the digits, then Newton's step on an exact residual."""
    a = abs(x)
    m, k = split(a)
    third, n = nearest_integer(k, 1 / 3)
    left_over = fma(third, -3, k)

    def two_to_left_over(scale: float) -> Real:
        return where(left_over < 0, 2**-scale, where(left_over > 0, 2**scale, x.constant(1)))

    guess = polynomial(m - 1, m.constants(CBRT)) * two_to_left_over(1 / 3)
    square, square_tail = exact_product(guess, guess)
    residual = fma(square_tail, guess, fma(square, guess, -m * two_to_left_over(1)))
    root = (guess - residual / (3 * square)) * two_to(n)
    return where((a > 0) & (a < math.inf), copysign(root, x), x)


def hypot(x: Real, y: Real) -> Real:
    precision = x.precision
    a, b = abs(x), abs(y)
    large, small = where(a > b, a, b), where(a > b, b, a)

    # In units of the larger side's power of two, no square that matters overflows or underflows.
    bounded = at_most(at_least(large, precision.smallest_normal), 1 / precision.smallest_normal)
    unit = bounded.as_bits() & x.constant(math.inf).as_bits()
    per_unit = (x.constant(2.0**precision.bias).as_bits() - unit).as_real()
    large, small = large * per_unit, small * per_unit
    result = sqrt(fma(large, large, small * small)) * unit.as_real()
    return where(a.equals(math.inf) | b.equals(math.inf), math.inf, result)
