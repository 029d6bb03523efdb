"""Draws an error: what is wrong, the line of the plan, and what to try."""

from __future__ import annotations

import sys

from ..engine.errors import MatmillError
from .terminal import Part, show

WIDEST_LINE = 160
LONGEST_MESSAGE = 2000


def shortened(message: str) -> str:
    half = LONGEST_MESSAGE // 2
    return message if len(message) <= LONGEST_MESSAGE else f"{message[:half]} ... {message[-half:]}"


def show_error(error: MatmillError) -> None:
    lines: list[Part | list[Part]] = [[("error: ", "bold red"), (shortened(error.message), "bold")]]
    if span := error.span:
        skipped = max(0, span.column - WIDEST_LINE // 2) if len(span.text) > WIDEST_LINE else 0
        text = span.text[skipped : skipped + WIDEST_LINE].replace("\t", " ")
        marks = "^" * max(1, min(span.end_column - skipped, len(text)) - (span.column - skipped))
        margin = " " * len(str(span.line))
        lines += [
            [(f"{margin}--> ", "blue"), str(span)],
            (f"{margin} |", "blue"),
            [(f"{span.line} | ", "blue"), text],
            [
                (f"{margin} | ", "blue"),
                " " * (span.column - skipped),
                (f"{marks} {error.label or ''}".rstrip(), "red"),
            ],
            (f"{margin} |", "blue"),
        ]
        if error.caller and error.caller[:2] != span[:2]:
            lines.append(f"called from {error.caller}: {error.caller.text.strip()[:WIDEST_LINE]}")
    elif error.label:
        lines.append(f"  {error.label}")
    if error.hint:
        lines.append([("hint: ", "bold cyan"), error.hint])
    show(sys.stderr, *lines)
