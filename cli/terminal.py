"""Lines of styled text: through Rich on a terminal, and plain, without loading it, in a log."""

from __future__ import annotations

import os
import re
import sys
from typing import TextIO

from ..engine.errors import RunError

Part = str | tuple[str, str]
"""Text, or text with a Rich style. It is never read as markup."""


def harmless(text: str) -> str:
    """Names from plans and files must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def write(stream: TextIO, text: str) -> None:
    """When a reader has gone, as `head` does, the run goes on: its outputs are still wanted."""
    try:
        stream.write(text)
        stream.flush()
    except OSError as error:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if stream is sys.stdout and not isinstance(error, BrokenPipeError):
            raise RunError(f"cannot write to standard output: {error.strerror}") from None


def show(stream: TextIO, *lines: Part | list[Part]) -> None:
    rows = [line if isinstance(line, list) else [line] for line in lines]
    styled = [
        [(harmless(p), "") if isinstance(p, str) else (harmless(p[0]), p[1]) for p in row]
        for row in rows
    ]
    if not stream.isatty():
        write(stream, "".join("".join(text for text, _ in row) + "\n" for row in styled))
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, soft_wrap=True)
    with console.capture() as drawn:
        for row in styled:
            console.print(Text.assemble(*row))
    write(stream, drawn.get())


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def lines_text(lines: list[int]) -> str:
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}" if lines else "copying"
