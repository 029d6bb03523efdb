"""A program: instructions with source positions, in blocks for `if`, loops and functions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import Span


class Register(NamedTuple):
    """Holds one instruction's result until another uses it or, if `kept`, for longer."""

    number: int
    kept: bool = False

    def __str__(self) -> str:
        return f"%{self.number}"


class Name(NamedTuple):
    name: str
    span: Span

    def __str__(self) -> str:
        return self.name


class Constant(NamedTuple):
    value: Any

    def __str__(self) -> str:
        return repr(self.value)


Operand = Register | Name | Constant


class Instruction(NamedTuple):
    op: str
    result: Register | None
    operands: tuple[Operand, ...]
    detail: Any  # a name, or the like, that is known without running
    span: Span
    blocks: tuple[Block, ...] = ()


class Statement(NamedTuple):
    """The instructions of one statement or, with a `value` and no span, of an expression."""

    span: Span | None
    text: str
    instructions: tuple[Instruction, ...]
    value: Operand | None = None


Block = tuple[Statement, ...]


class Signature(NamedTuple):
    """`parameters` are names with `inspect.Parameter` kinds; `defaults` name the operands."""

    name: str
    parameters: tuple[tuple[str, int], ...]
    defaults: tuple[str, ...]
    local_names: frozenset[str]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(name for name, _ in self.parameters)})"


class Effects(NamedTuple):
    """What a branch or a loop could do, whether or not it runs. A `for` fills `item`."""

    assigns: frozenset[str]
    changes: frozenset[str]  # in place
    jumps: frozenset[str]  # that lead out of it
    item: Register | None = None

    def __str__(self) -> str:
        return f"{self.item} in" if self.item else ""


class Unpacking(NamedTuple):
    parts: tuple[Register, ...]
    star: int | None

    def __str__(self) -> str:
        parts = ["*" * (at == self.star) + str(part) for at, part in enumerate(self.parts)]
        return f"{', '.join(parts)} from"


class Comprehension(NamedTuple):
    """Its blocks are its clauses in order, and then its element.

    A `for` clause has a register, and two blocks: its items, and the binding of one.
    """

    kind: str
    clauses: tuple[Register | None, ...]
    local_names: frozenset[str]

    def __str__(self) -> str:
        return self.kind


class Program(NamedTuple):
    body: Block
    assigned: frozenset[str]


_BETWEEN_BLOCKS = {"while": ("do", "else"), "comprehension": ()}


def listing(block: Block, depth: int = 0) -> Iterator[tuple[Instruction | None, str]]:
    """Each instruction with its text, indented by its depth, and the lines between blocks."""
    margin = "  " * depth
    for statement in block:
        for instruction in statement.instructions:
            op, result, operands, detail, _, blocks = instruction
            shown = list(map(str, operands))
            if type(detail) is tuple:
                marks = [f"{mark}=" if mark.isidentifier() else mark for mark in detail]
                shown[-len(marks) :] = map(str.__add__, marks, shown[-len(marks) :])
                detail = None
            words = [f"{result} =" if result else "", op, str(detail or ""), ", ".join(shown)]
            yield instruction, margin + " ".join(filter(None, words))
            between = dict(enumerate(_BETWEEN_BLOCKS.get(op, ("else",)), 1))
            for number, inner in enumerate(blocks):
                if inner and number in between:
                    yield None, margin + between[number]
                yield from listing(inner, depth + 1)
        if statement.value is not None:
            yield None, f"{margin}give {statement.value}"
