"""A program: instructions with source positions, in blocks for `if`, loops and functions."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from ..errors import Span


class Register(NamedTuple):
    """Holds one instruction's result until another uses it."""

    number: int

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
    instructions: tuple[Instruction, ...]
    value: Operand | None = None


Block = tuple[Statement, ...]


class Signature(NamedTuple):
    """`parameters` are names with `inspect.Parameter` kinds; `defaults` name the operands."""

    name: str
    parameters: tuple[tuple[str, int], ...]
    defaults: tuple[str, ...]
    local_names: tuple[str, ...]

    def __str__(self) -> str:
        return f"{self.name}({', '.join(name for name, _ in self.parameters)})"


class Program(NamedTuple):
    body: Block
    assigned: tuple[str, ...]


def listing(block: Block, depth: int = 0) -> Iterator[tuple[Instruction | None, str]]:
    """Each instruction with its text, indented by its depth, and the lines between blocks."""
    margin = "  " * depth
    for statement in block:
        for instruction in statement.instructions:
            op, result, operands, detail, _, blocks = instruction
            words = [op, *([str(detail)] if detail else []), ", ".join(map(str, operands))]
            yield (
                instruction,
                f"{margin}{f'{result} = ' if result else ''}{' '.join(words).rstrip()}",
            )
            for number, inner in enumerate(blocks):
                if number and inner:
                    yield None, margin + ("do" if (op, number) == ("while", 1) else "else")
                yield from listing(inner, depth + 1)
        if statement.value is not None:
            yield None, f"{margin}give {statement.value}"
