"""How a program goes on without its data, while a plan is explained."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..errors import Span
from ..library.array import Array
from ..runtime.evaluator import Evaluator, NotKnown
from ..runtime.events import PassRecord
from .members import Method
from .program import Instruction

_NEED_VALUES = {"apply", "update", "member", "index", "slice", "set", "format", "join", "unpack"}


class _Unknown:
    """A value that depends on data."""

    def _refuse(self, *_: Any) -> Any:
        raise NotKnown

    __bool__ = __index__ = __iter__ = __len__ = __float__ = __hash__ = _refuse
    __format__ = __str__ = __getattr__ = __call__ = __setitem__ = _refuse


UNKNOWN = _Unknown()


def check_known(instruction: Instruction, values: list[Any], own_function: bool) -> None:
    """Storing, collecting and passing on an unknown value work. Computing with one does not."""
    op = instruction.op
    if op in ("member", "index") and isinstance(values[0], list | tuple | dict):
        values = values[1:]
    elif op == "put":
        values = values if isinstance(values[0], Array) else values[1:2]
    elif op == "unpack":
        values = [] if isinstance(values[0], list | tuple) else values
    elif op == "call":
        function = values[0]
        stores = isinstance(function, Method) and function.name in ("append", "extend")
        values = [] if own_function or stores or function is len else values
    elif op not in _NEED_VALUES:
        return
    require_known(values)


def require_known(values: list[Any]) -> None:
    inner = [item for value in values if isinstance(value, list | tuple) for item in value]
    if any(value is UNKNOWN for value in (*values, *inner)):
        raise NotKnown


def stand_in(instruction: Instruction, values: list[Any]) -> Any:
    """`float(x)` has the shape of `x`, which is enough to schedule what follows."""
    is_float = instruction.op == "call" and values[0] is float and isinstance(values[-1], Array)
    return values[-1] if is_float else UNKNOWN


class Guesses:
    """The branches and loops that could not be decided. Each is followed once."""

    def __init__(self, evaluator: Evaluator) -> None:
        self.evaluator = evaluator
        self.spans: set[Span] = set()
        self.open: set[Span] = set()  # guessed branches that are running
        self.count = self.exits = 0  # guesses so far, and those that might have left a loop

    def runs(self) -> dict[PassRecord, int]:
        records = self.evaluator.runner.records.values() if self.evaluator.dry else ()
        return {record: record.runs for record in records}

    def note(self, span: Span, runs_before: dict[PassRecord, int]) -> None:
        """Mark a branch or a loop, and the passes that it has run."""
        self.spans.add(span)
        for record, runs in self.runs().items():
            record.repeats_on_data |= runs > runs_before.get(record, 0)

    @contextmanager
    def branch(self, span: Span) -> Iterator[bool]:
        """True, except within itself, where that would recurse without end."""
        first, before = span not in self.open, self.runs()
        self.count += 1
        self.spans.add(span)
        self.open.add(span)
        yield first
        self.open.discard(span)
        self.note(span, before)
