"""Lines of styled text: through Rich on a terminal, and plain, without loading it, in a log."""

from __future__ import annotations

import re
from typing import TextIO

Part = str | tuple[str, str]
"""Text, or text with a Rich style. It is never read as markup."""


def harmless(text: str) -> str:
    """Names from plans and files must not steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\N{REPLACEMENT CHARACTER}", text)


def show(stream: TextIO, *lines: Part | list[Part]) -> None:
    rows = [line if isinstance(line, list) else [line] for line in lines]
    styled = [
        [(harmless(p), "") if isinstance(p, str) else (harmless(p[0]), p[1]) for p in row]
        for row in rows
    ]
    if not stream.isatty():
        stream.write("".join("".join(text for text, _ in row) + "\n" for row in styled))
        stream.flush()
        return
    from rich.console import Console
    from rich.text import Text

    console = Console(file=stream, soft_wrap=True)
    for row in styled:
        console.print(Text.assemble(*row))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def lines_text(lines: list[int]) -> str:
    return f"line{'s' * (len(lines) > 1)} {', '.join(map(str, lines))}" if lines else "copying"
