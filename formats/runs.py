"""Reads a region that lies in many short runs far apart, with the runs listed at once."""

import math
from time import perf_counter

import numpy as np

from .base import Meter, Region, Shape
from .files import READ_RUNS, OpenFile, as_bytes

FEWEST_RUNS = 8
MOST_RUNS = 1 << 14
RUNS_BYTES = 48 * MOST_RUNS  # for listing them
LEAST_GAP_BYTES = 8 << 10  # a shorter one is read through


def read_scattered(
    file: OpenFile, starts: np.ndarray, chunks: Shape, region: Region, out: np.ndarray, meter: Meter
) -> bool:
    """`starts` holds the offset of each chunk, all stored as they are in memory.

    False, with nothing read, unless this is the quicker way.
    """
    if READ_RUNS.get() is None or not out.flags.c_contiguous or out.size < FEWEST_RUNS:
        return False
    axis = len(region) - 1  # the runs lie along it, and take in the whole axes after it
    while axis and region[axis] == range(chunks[axis]):
        axis -= 1
    strides = [out.itemsize * math.prod(chunks[a + 1 :]) for a in range(len(chunks))]
    wanted, chunk = region[axis], chunks[axis]
    if wanted.step > 1 and len(wanted) > 1:
        edges = np.arange(wanted.start, wanted.stop, wanted.step)[: MOST_RUNS + 1]
        lengths, gaps = np.ones_like(edges), [(wanted.step - 1) * strides[axis]]
    else:
        edges = np.arange(wanted[0] // chunk, wanted[-1] // chunk + 1)[: MOST_RUNS + 1] * chunk
        edges[0] = wanted[0]
        lengths, gaps = np.diff(edges, append=wanted[-1] + 1), []
    run_bytes = int(lengths.max()) * strides[axis]
    gaps += [
        region[a].step * strides[a] - run_bytes
        for a in range(axis)
        if len(region[a]) > 1 and region[a].step < chunks[a]
    ]
    count = len(edges) * math.prod(out.shape[:axis])
    if count < FEWEST_RUNS or min(gaps, default=LEAST_GAP_BYTES) < LEAST_GAP_BYTES:
        return False
    if count > MOST_RUNS:
        cut = next(a for a, length in enumerate(out.shape) if length > 1)
        middle = out.shape[cut] // 2
        return all(
            read_scattered(
                file, starts, chunks, (*region[:cut], region[cut][half], *region[cut + 1 :]),
                out[(*[slice(None)] * cut, half)], meter,
            )
            for half in (slice(middle), slice(middle, None))
        )  # fmt: skip
    began = perf_counter()
    places = np.ix_(*[np.arange(r.start, r.stop, r.step) for r in region[:axis]], edges)
    numbers = [place // n for place, n in zip(places, chunks)]
    offsets = starts[(*numbers, *[0] * (len(region) - axis - 1))].astype(np.int64)
    for place, n, stride in zip(places, chunks, strides):
        offsets += place % n * stride
    sizes = np.broadcast_to(lengths * strides[axis], offsets.shape)
    file.read_runs(offsets.ravel(), sizes.flatten(), as_bytes(out))
    meter.read_bytes += out.nbytes
    meter.read_seconds += perf_counter() - began
    return True
