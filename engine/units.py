"""Sizes as people type and read them."""

from __future__ import annotations

import re

from .errors import PlanError

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def parse_size(size: int | str) -> int:
    """Bytes in `512MiB`, `2 GB` or `65536`. A bare `M` or `G` is binary, as in SLURM and Docker."""
    found = re.fullmatch(r"\s*(\d{1,20}\.?\d*|\.\d+)\s*(?:([kmgt])(i?b?)|b?)\s*", str(size).lower())
    if found:
        number, prefix, suffix = found.groups()
        scale = (1000 if suffix == "b" else 1024) ** ("kmgt".index(prefix) + 1) if prefix else 1
        if count := int(float(number) * scale):
            return count
    raise PlanError(f"`{size}` is not a size", hint="write it like 512MiB, 2GB or 65536")


def format_size(count: float) -> str:
    units = ("B", "KiB", "MiB", "GiB", "TiB", "PiB")
    power = min(max(int(count).bit_length() - 1, 0) // 10, len(units) - 1)
    count /= 1024**power
    return f"{count:.{1 if power and count < 100 else 0}f} {units[power]}"
