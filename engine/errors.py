"""Errors as data: what is wrong, where in the plan, and what to try. `cli/` draws them."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Self

from ..formats.base import FormatError
from ..formats.names import suggest as suggest


class Span(NamedTuple):
    """A stretch of one line of a file. Lines count from 1 and columns from 0."""

    file: str
    line: int
    column: int
    end_column: int
    text: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}:{self.column + 1}"


class MatmillError(Exception):
    """A failure that the user can act on."""

    def __init__(
        self,
        message: str,
        *,
        span: Span | None = None,
        label: str | None = None,
        hint: str | None = None,
    ) -> None:
        super().__init__(message)
        self.message = message
        self.span = span
        self.label = label
        self.hint = hint
        self.caller: Span | None = None  # the outermost call, if `span` is in a function

    def detached(self) -> Self:
        """Without the frames that hold a run's memory."""
        self.__traceback__ = self.__cause__ = self.__context__ = None
        return self

    def __str__(self) -> str:
        place = f"{self.span}: " if self.span else ""
        notes = "; ".join(note for note in (self.label, self.hint) if note)
        return f"{place}{self.message}" + (f" ({notes})" if notes else "")


class PlanError(MatmillError):
    """The plan or an option is wrong, whatever the data holds."""


class RunError(MatmillError):
    """The plan is sound, but its data, files or limits stopped the run."""


@contextmanager
def reporting(kind: type[MatmillError], span: Span | None = None) -> Iterator[None]:
    """Give errors about files, and those with no position yet, a place in the plan."""
    try:
        yield
    except FormatError as error:
        raise kind(error.message, hint=error.hint, span=span) from error
    except MatmillError as error:
        error.span = error.span or span
        raise
    except MemoryError:
        raise out_of_memory(span) from None


def out_of_memory(span: Span | None) -> RunError:
    return RunError("the system ran out of memory", span=span, hint="try a lower `--memory`")
