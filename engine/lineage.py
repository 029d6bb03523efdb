"""Which statements, inputs and parameters each value came from.

All the runs of one statement are one step, so a long loop leaves a small record.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from .errors import Span


class Step:
    """A statement, an input or a parameter. `uses` may form cycles, as a loop's steps do."""

    def __init__(self, kind: str, name: str, span: Span | None = None) -> None:
        self.kind, self.name, self.span = kind, name, span
        self.uses: dict[Step, None] = {}
        self.operations: set[str] = set()
        self.assigns: dict[str, tuple[Any, ...]] = {}  # name: the last array's shape, dtype, digest
        self.runs = 0
        self.seconds = 0.0  # outside passes

    def use(self, other: Step | None) -> None:
        if other is not None and other is not self:
            self.uses[other] = None


def ancestors(steps: Iterable[Step]) -> list[Step]:
    """These steps and all that they use, nearest first."""
    found = list(dict.fromkeys(steps))
    seen = set(found)
    for step in found:
        fresh = [used for used in step.uses if used not in seen]
        seen.update(fresh)
        found += fresh
    return found
