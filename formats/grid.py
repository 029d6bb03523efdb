"""Walking a region chunk by chunk, or in batches where chunks are too small to be worth a call."""

import math
from collections import OrderedDict
from collections.abc import Iterator
from typing import NamedTuple, Protocol

import numpy as np

from .base import Region, Shape
from .files import Buffer

SMALL_CHUNK_BYTES = 64 << 10
BATCH_BYTES = 512 << 10
BATCH_CHUNKS = 4096

Box = tuple[range | tuple[int, ...], ...]
"""The numbers of some chunks along each axis."""


class Cut(NamedTuple):
    """What a batch covers along one axis."""

    chunks: range | tuple[int, ...]
    pick: slice | np.ndarray  # the wanted elements, were those chunks laid end to end
    place: slice  # where they belong in the region


def as_index(region: Region) -> tuple[slice, ...]:
    return tuple(slice(wanted.start, wanted.stop, wanted.step) for wanted in region)


def grid_shape(shape: Shape, chunks: Shape) -> Shape:
    return tuple(-(-length // chunk) for length, chunk in zip(shape, chunks))


def batch_limit(chunk_bytes: int) -> int:
    return 1 if chunk_bytes > SMALL_CHUNK_BYTES else min(BATCH_CHUNKS, BATCH_BYTES // chunk_bytes)


def overlap(wanted: range, start: int, stop: int) -> slice:
    """The positions in `wanted` of the indices from `start` up to `stop`."""
    first, last = (-((wanted.start - edge) // wanted.step) for edge in (start, stop))
    return slice(max(first, 0), max(min(last, len(wanted)), 0))


def _cuts(wanted: range, chunk: int, group: int) -> Iterator[Cut]:
    position = 0
    while position < len(wanted):
        first = wanted[position] // chunk
        if wanted.step > chunk and group > 1:  # one element a chunk, and some chunks are skipped
            place = slice(position, min(position + group, len(wanted)))
            part = wanted[place]
            numbers, within = np.divmod(np.arange(part.start, part.stop, part.step), chunk)
            yield Cut(tuple(numbers.tolist()), np.arange(len(part)) * chunk + within, place)
        else:
            origin = first * chunk
            place = overlap(wanted, origin, origin + group * chunk)
            part = wanted[place]
            pick = slice(part[0] - origin, part[-1] - origin + 1, part.step)
            yield Cut(range(first, part[-1] // chunk + 1), pick, place)
        position = place.stop


def batches(
    region: Region, chunks: Shape, limit: int = 1, skipping: bool = False
) -> Iterator[tuple[Cut, ...]]:
    """The chunks that a region touches, in C order, in boxes of at most `limit`.

    Unless `skipping`, the chunks of a box are neighbours.
    """
    if not all(region):
        return
    groups = []
    for wanted, chunk in zip(region[::-1], chunks[::-1]):
        touched = min(len(wanted), wanted[-1] // chunk - wanted[0] // chunk + 1)
        groups.insert(0, min(touched, limit) if skipping or wanted.step <= chunk else 1)
        limit //= groups[0]

    def extend(head: tuple[Cut, ...]) -> Iterator[tuple[Cut, ...]]:
        axis = len(head)
        for cut in _cuts(region[axis], chunks[axis], groups[axis]):
            if axis == len(region) - 1:
                yield (*head, cut)
            else:
                yield from extend((*head, cut))

    yield from extend(())


class Loader(Protocol):
    """Turns boxes of chunks into values, for one thread."""

    limit: int
    skipping: bool

    def load(self, box: Box, into: np.ndarray) -> None:
        """Fill `into`, which is C-contiguous, with whole chunks laid side by side."""
        ...


class GridReader:
    """Reads regions through a loader, and keeps the chunks of which it used only a part."""

    def __init__(
        self, loader: Loader, shape: Shape, chunks: Shape, dtype: np.dtype, cached_chunks: int
    ) -> None:
        self._loader = loader
        self._shape = shape
        self._chunks = chunks
        self._dtype = dtype
        self._room = self._capacity = cached_chunks
        self._cache: OrderedDict[Box, np.ndarray] = OrderedDict()
        self._buffer = Buffer()

    def read(self, region: Region, out: np.ndarray) -> None:
        """`out` may have any strides."""
        loader = self._loader
        for cuts in batches(region, self._chunks, loader.limit, loader.skipping):
            box, picks, places = zip(*cuts)
            part = out[places]
            shape = tuple(len(numbers) * chunk for numbers, chunk in zip(box, self._chunks))
            if part.shape == shape and part.flags.c_contiguous:
                loader.load(box, part)
                continue
            values = self._values(box, shape, part.shape)
            if all(type(pick) is slice for pick in picks):
                part[...] = values[picks]
                continue
            for axis, pick in enumerate(picks):
                values = values[(slice(None),) * axis + (pick,)]
            part[...] = values

    def _values(self, box: Box, shape: Shape, used: Shape) -> np.ndarray:
        if (values := self._cache.get(box)) is not None:
            self._cache.move_to_end(box)
            return values
        count = math.prod(map(len, box))
        if count > self._capacity or self._is_all_of(box, used):
            memory = self._buffer.take(math.prod(shape) * self._dtype.itemsize)
            values = np.ndarray(shape, self._dtype, memory)
            self._loader.load(box, values)
            return values
        while self._room < count:
            evicted, values = self._cache.popitem(last=False)
            self._room += math.prod(map(len, evicted))
        if values is None or values.shape != shape:
            values = None  # freed before its successor is made
            values = np.empty(shape, self._dtype)
        self._loader.load(box, values)
        self._cache[box] = values
        self._room -= count
        return values

    def _is_all_of(self, box: Box, used: Shape) -> bool:
        return all(
            count == (len(numbers) - 1) * chunk + min(chunk, length - numbers[-1] * chunk)
            for numbers, count, chunk, length in zip(box, used, self._chunks, self._shape)
        )


def grid_reader_bytes(chunk_bytes: int, chunk_count: int, cached_chunks: int) -> int:
    """A bound on the memory of a `GridReader`, beside its loader's."""
    batch = min(batch_limit(chunk_bytes), chunk_count)
    picking = 2 * batch * chunk_bytes + 128 * batch if batch > 1 else 0
    cached = min(cached_chunks, chunk_count) * (chunk_bytes + 1024)
    return batch * chunk_bytes + picking + cached + (32 << 10)
