"""Scalars whose operators emit LLVM instructions, so that an algorithm reads as plain arithmetic.

A Python number takes the type of the scalar beside it: one algorithm serves both float types.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir


@dataclass(frozen=True)
class Precision:
    width: int
    fraction_bits: int
    bias: int
    llvm_type: Any

    @property
    def epsilon(self) -> float:
        return 2.0**-self.fraction_bits

    @property
    def smallest_normal(self) -> float:
        return 2.0 ** (1 - self.bias)

    @property
    def largest(self) -> float:
        return (2 - self.epsilon) * 2.0**self.bias

    @property
    def rounder(self) -> float:
        """Adding this rounds a small number to an integer, which the sum's low bits then hold.

        It stands in for conversions between int64 and float64, which AVX2 lacks.
        """
        return 1.5 * 2.0**self.fraction_bits


SINGLE = Precision(width=32, fraction_bits=23, bias=127, llvm_type=ir.FloatType())
DOUBLE = Precision(width=64, fraction_bits=52, bias=1023, llvm_type=ir.DoubleType())

Table = Mapping[int, Sequence[float]]
"""Constants by the width of the float type."""


@dataclass(frozen=True, eq=False)
class Scalar:
    builder: Any
    value: Any

    def operand(self, other: Scalar | float) -> Any:
        return other.value if isinstance(other, Scalar) else ir.Constant(self.value.type, other)

    def __bool__(self) -> bool:
        raise TypeError("the value is not known until the kernel runs; use `where`")


class Mask(Scalar):
    def __and__(self, other: Mask) -> Mask:
        return Mask(self.builder, self.builder.and_(self.value, other.value))

    def __or__(self, other: Mask) -> Mask:
        return Mask(self.builder, self.builder.or_(self.value, other.value))

    def __xor__(self, other: Mask) -> Mask:
        return Mask(self.builder, self.builder.xor(self.value, other.value))

    def __invert__(self) -> Mask:
        return Mask(self.builder, self.builder.not_(self.value))


class Bits(Scalar):
    """An unsigned integer as wide as a float, which wraps."""

    def _emit(self, instruction: Any, other: Bits | int) -> Bits:
        return Bits(self.builder, instruction(self.value, self.operand(other)))

    def __add__(self, other: Bits | int) -> Bits:
        return self._emit(self.builder.add, other)

    def __sub__(self, other: Bits | int) -> Bits:
        return self._emit(self.builder.sub, other)

    def __mul__(self, other: Bits | int) -> Bits:
        return self._emit(self.builder.mul, other)

    def __and__(self, other: Bits | int) -> Bits:
        return self._emit(self.builder.and_, other)

    def __or__(self, other: Bits | int) -> Bits:
        return self._emit(self.builder.or_, other)

    def __xor__(self, other: Bits | int) -> Bits:
        return self._emit(self.builder.xor, other)

    def __lshift__(self, count: int) -> Bits:
        return self._emit(self.builder.shl, count)

    def __rshift__(self, count: int) -> Bits:
        return self._emit(self.builder.lshr, count)

    @property
    def precision(self) -> Precision:
        return SINGLE if self.value.type.width == SINGLE.width else DOUBLE

    def is_set(self, position: int) -> Mask:
        on_top = self << (self.precision.width - 1 - position)
        return Mask(self.builder, self.builder.icmp_signed("<", on_top.value, self.operand(0)))

    def as_real(self) -> Real:
        return Real(self.builder, self.builder.bitcast(self.value, self.precision.llvm_type))


class Real(Scalar):
    """A float32 or float64. Every comparison with NaN is false."""

    def _emit(self, instruction: Any, other: Real | float) -> Real:
        return Real(self.builder, instruction(self.value, self.operand(other)))

    def _compare(self, relation: str, other: Real | float) -> Mask:
        outcome = self.builder.fcmp_ordered(relation, self.value, self.operand(other))
        return Mask(self.builder, outcome)

    def __add__(self, other: Real | float) -> Real:
        return self._emit(self.builder.fadd, other)

    def __sub__(self, other: Real | float) -> Real:
        return self._emit(self.builder.fsub, other)

    def __mul__(self, other: Real | float) -> Real:
        return self._emit(self.builder.fmul, other)

    def __truediv__(self, other: Real | float) -> Real:
        return self._emit(self.builder.fdiv, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __rsub__(self, other: float) -> Real:
        return self.constant(other) - self

    def __rtruediv__(self, other: float) -> Real:
        return self.constant(other) / self

    def __neg__(self) -> Real:
        return Real(self.builder, self.builder.fneg(self.value))

    def __abs__(self) -> Real:
        return _call("fabs", self)

    def __lt__(self, other: Real | float) -> Mask:
        return self._compare("<", other)

    def __gt__(self, other: Real | float) -> Mask:
        return self._compare(">", other)

    def equals(self, other: Real | float) -> Mask:
        return self._compare("==", other)

    @property
    def precision(self) -> Precision:
        return SINGLE if self.value.type == SINGLE.llvm_type else DOUBLE

    def constant(self, number: float) -> Real:
        return Real(self.builder, self.operand(number))

    def constants(self, table: Table) -> list[Real]:
        return [self.constant(number) for number in table[self.precision.width]]

    def as_bits(self) -> Bits:
        integer = ir.IntType(self.precision.width)
        return Bits(self.builder, self.builder.bitcast(self.value, integer))


def _call(name: str, first: Real, *rest: Real | float) -> Real:
    kind = first.value.type
    signature = ir.FunctionType(kind, [kind] * (1 + len(rest)))
    function = first.builder.module.declare_intrinsic(f"llvm.{name}", [kind], signature)
    arguments = [first.operand(argument) for argument in (first, *rest)]
    return Real(first.builder, first.builder.call(function, arguments))


def fma(a: Real, b: Real | float, c: Real | float) -> Real:
    """a * b + c, rounded once. Unlike `llvm.fmuladd` it is never split, which would lose digits."""
    return _call("fma", a, b, c)


def sqrt(x: Real) -> Real:
    return _call("sqrt", x)


def floor(x: Real) -> Real:
    return _call("floor", x)


def copysign(magnitude: Real, sign: Real) -> Real:
    return _call("copysign", magnitude, sign)


def where(mask: Mask, chosen: Real | float, otherwise: Real) -> Real:
    value = mask.builder.select(mask.value, otherwise.operand(chosen), otherwise.value)
    return Real(mask.builder, value)
