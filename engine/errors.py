"""Errors as data: what is wrong, where in the plan, and what to try. `cli/` draws them."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple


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

    def __str__(self) -> str:
        place = f"{self.span}: " if self.span else ""
        notes = "; ".join(note for note in (self.label, self.hint) if note)
        return f"{place}{self.message}" + (f" ({notes})" if notes else "")


class PlanError(MatmillError):
    """The plan or an option is wrong, whatever the data holds."""


class RunError(MatmillError):
    """The plan is sound, but its data, files or limits stopped the run."""


def suggest(name: str, known: Iterable[str], prefix: str = "") -> str | None:
    """A hint that names the nearest known name, or lists them all if they are few."""
    import difflib

    names = sorted(known)
    folded = {candidate.lower(): candidate for candidate in reversed(names)}
    if close := difflib.get_close_matches(name.lower(), folded, n=1):
        return f"did you mean `{prefix}{folded[close[0]]}`?"
    if 0 < len(names) <= 16:
        return "known names are " + ", ".join(f"`{prefix}{known}`" for known in names)
    return None
