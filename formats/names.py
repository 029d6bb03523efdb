"""Matching, ordering and suggesting the names of files and of their members."""

import fnmatch
import re
from collections.abc import Iterable

LISTED_NAMES = 12


def is_pattern(name: str) -> bool:
    return any(character in name for character in "*?[")


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Orders `part_2` before `part_10`."""
    pieces = re.split(r"([0-9]+)", name)
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], name


def matching(pattern: str, names: Iterable[str]) -> list[str]:
    return sorted((name for name in names if fnmatch.fnmatchcase(name, pattern)), key=natural_key)


def suggest(name: str, known: Iterable[str], holder: str, prefix: str = "") -> str:
    """A hint for a name that is not among those that `holder` has."""
    import difflib

    known = sorted(known, key=natural_key)
    if close := difflib.get_close_matches(name, known, n=1):
        return f"did you mean `{prefix}{close[0]}`?"
    if not known:
        return f"{holder} is empty"
    listed = ", ".join(f"`{prefix}{item}`" for item in known[:LISTED_NAMES])
    more = len(known) - LISTED_NAMES
    return f"{holder} holds {listed}" + (f" and {more} more" if more > 0 else "")


def member_parts(member: str) -> list[str]:
    return [part for part in member.split("/") if part not in ("", ".")]
