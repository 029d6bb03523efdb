"""Steps that the functions share: bounds, polynomials, exponents and exact sums and products."""

from collections.abc import Sequence

from .scalars import Bits, Real, fma, where


def at_most(x: Real, bound: float) -> Real:
    """min(x, bound), keeping NaN."""
    return where(x > bound, bound, x)


def at_least(x: Real, bound: float) -> Real:
    """max(x, bound), keeping NaN."""
    return where(x < bound, bound, x)


def polynomial(x: Real, coefficients: Sequence[Real]) -> Real:
    """c[0] + c[1] x + ..., by Estrin's scheme, whose chain of dependent steps is logarithmic."""
    if len(coefficients) == 1:
        return coefficients[0]
    pairs = [fma(x, odd, even) for even, odd in zip(coefficients[::2], coefficients[1::2])]
    return polynomial(x * x, [*pairs, *coefficients[2 * len(pairs) :]])


def nearest_integer(x: Real, factor: Real | float) -> tuple[Real, Bits]:
    """x * factor rounded to an integer: as a float, and in the low bits of a word."""
    rounder = x.precision.rounder
    shifted = fma(x, factor, rounder)
    return shifted - rounder, shifted.as_bits()


def two_to(n: Bits) -> Real:
    """2**n, which must be a normal number."""
    return ((n + n.precision.bias) << n.precision.fraction_bits).as_real()


def ldexp(x: Real, n: Bits) -> Real:
    """x * 2**n for x near 1, in two steps, so that it overflows and underflows as it should."""
    biased = n + 2 * n.precision.bias
    half = biased >> 1
    shift = n.precision.fraction_bits
    return x * (half << shift).as_real() * ((biased - half) << shift).as_real()


def split_normal(x: Real) -> tuple[Real, Real]:
    """(m, k) with x = m * 2**k and sqrt(1/2) <= m < sqrt(2), for a positive normal x."""
    precision = x.precision
    lowest = x.constant(0.5**0.5).as_bits()
    carried = x.as_bits() + (x.constant(1).as_bits() - lowest)
    fraction = carried & ((1 << precision.fraction_bits) - 1)
    exponent = (carried >> precision.fraction_bits) | x.constant(precision.rounder).as_bits()
    return (fraction + lowest).as_real(), exponent.as_real() - (precision.rounder + precision.bias)


def split(x: Real) -> tuple[Real, Real]:
    """`split_normal` for any positive finite x."""
    shift = x.precision.fraction_bits
    subnormal = x < x.precision.smallest_normal
    m, k = split_normal(where(subnormal, x * 2.0**shift, x))
    return m, k - where(subnormal, shift, x.constant(0))


def exact_sum(large: Real, small: Real) -> tuple[Real, Real]:
    """The rounded sum and what rounding lost. `large` must be zero or the larger in magnitude."""
    total = large + small
    return total, (large - total) + small


def exact_product(a: Real, b: Real) -> tuple[Real, Real]:
    """The rounded product and what rounding lost."""
    product = a * b
    return product, fma(a, b, -product)
