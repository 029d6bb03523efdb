"""Compares two contenders' outputs, a block at a time."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401  (registers its filters)
import numpy as np

from ...formats.storage import row_major_chunks

BLOCK_ITEMS = 1 << 20
TOLERANCES = {2: 2e-3, 4: 2e-5}  # by bytes per float, relative to the largest value
DOUBLE_TOLERANCE = 1e-9


def disagreement(
    path: Path, reference: Path, names: Iterable[str], tolerance: float | None
) -> str | None:
    """How the first output that differs does so."""
    with h5py.File(path) as got, h5py.File(reference) as wanted:
        for name in names:
            if found := _difference(got[name], wanted[name], tolerance):
                return f"`{name}` {found}"
    return None


def _regions(dataset: Any) -> Iterator[tuple[slice, ...]]:
    """Whole chunks, so that each is decoded once."""
    chunks = dataset.chunks or (1,) * dataset.ndim
    grid = tuple(-(-length // chunk) for length, chunk in zip(dataset.shape, chunks))
    counts = row_major_chunks(grid, max(1, BLOCK_ITEMS // int(np.prod(chunks))))
    steps = [count * chunk for count, chunk in zip(counts, chunks)]
    for corner in itertools.product(*map(range, [0] * len(steps), dataset.shape, steps)):
        yield tuple(slice(start, start + step) for start, step in zip(corner, steps))


def _difference(got: Any, wanted: Any, tolerance: float | None) -> str | None:
    if got.shape != wanted.shape:
        return f"has shape {got.shape}, not {wanted.shape}"
    floats = [np.finfo(x.dtype).bits // 8 for x in (got, wanted) if x.dtype.kind in "fc"]
    unequal, gap, scale = 0, 0.0, 0.0
    for region in _regions(wanted) if wanted.size else ():
        a, b = np.atleast_1d(got[region], wanted[region])
        if floats:
            finite = np.isfinite(a) & np.isfinite(b)
            if not finite.all():
                unequal += np.count_nonzero(~finite & (a != b) & ~(np.isnan(a) & np.isnan(b)))
                a, b = a[finite], b[finite]
            gap = max(gap, float(np.abs(a - b).max(initial=0)))
            scale = max(scale, float(np.abs(b).max(initial=0)))
        else:
            unequal += np.count_nonzero(a != b)
    if unequal:
        return f"differs in {unequal:,} of {wanted.size:,} values"
    if tolerance is None:
        tolerance = TOLERANCES.get(min(floats, default=8), DOUBLE_TOLERANCE)
    if gap > tolerance * scale:
        return (
            f"differs by {gap:.2g} in values up to {scale:.2g}, past a tolerance of {tolerance:g}"
        )
    return None
