"""Matching, ordering and suggesting the names of files and of their members."""

import fnmatch
import re
from collections.abc import Iterable

LISTED_NAMES = 16


def is_pattern(name: str) -> bool:
    return any(character in name for character in "*?[")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Orders `part_2` before `part_10`."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    return sorted((name for name in names if fnmatch.fnmatchcase(name, pattern)), key=natural_key)


def suggest(name: str, known: Iterable[str], prefix: str = "", holder: str = "") -> str | None:
    """A hint with the nearest known name, or else with a list of them.

    A long list is only begun, and only if `holder` says whose it is.
    """
    import difflib

    names = sorted(known, key=natural_key)
    folded = {candidate.lower(): candidate for candidate in reversed(names)}
    if close := difflib.get_close_matches(name.lower(), folded, n=1):
        return f"did you mean `{prefix}{folded[close[0]]}`?"
    listed = ", ".join(f"`{prefix}{item}`" for item in names[:LISTED_NAMES])
    more = len(names) - LISTED_NAMES
    if not holder:
        return f"known names are {listed}" if names and more <= 0 else None
    if not names:
        return f"{holder} is empty"
    return f"{holder} holds {listed}" + (f" and {more} more" if more > 0 else "")


def member_parts(member: str) -> list[str]:
    return [part for part in member.split("/") if part not in ("", ".")]
