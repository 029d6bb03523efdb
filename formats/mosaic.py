"""One array pieced together from others: the matches of a glob, or a virtual dataset."""

import math
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from .base import FormatError, Location, Meter, Reader, Region, Shape, Source, Stamp
from .grid import overlap

OPEN_TILES = 16


class Tile(NamedTuple):
    """`place` in the mosaic, in steps of 1, shows `part` of `source`.

    The two have the same shape, but for axes of length 1.
    """

    place: Region
    source: Source
    part: Region


def whole(shape: Shape) -> Region:
    return tuple(range(length) for length in shape)


def _passing_bytes(source: Source) -> int:
    """The part of `shared_bytes` that only one source in the process needs at a time."""
    return getattr(source, "passing_bytes", 0)


class Mosaic:
    """Later tiles lie over earlier ones, and `fill` shows where there is none.

    Tiles that do not span the trailing axes need readers that accept any strides.
    """

    def __init__(
        self,
        shape: Shape,
        dtype: np.dtype,
        tiles: Sequence[Tile],
        stamps: tuple[Stamp, ...] = (),
        fill: np.ndarray | None = None,
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.fill = fill
        self.tiles = [tile for tile in tiles if all(tile.place)]
        self._sources = list(dict.fromkeys(tile.source for tile in tiles))
        inner = (stamp for source in self._sources for stamp in source.stamps)
        self.stamps = tuple(dict.fromkeys((*stamps, *inner)))
        self.encoded = any(source.encoded for source in self._sources)
        self.chunks = self._coarsest_grid()
        edges = [[(axis.start, axis.stop) for axis in tile.place] for tile in self.tiles]
        self.edges = np.array(edges, np.int64).reshape(len(edges), len(shape), 2)
        # Tiles that lie side by side are all needed again by the next block.
        first_rows = np.unique(self.edges[:, 0, 0], return_counts=True)[1]
        self.open_tiles = min(int(first_rows.max(initial=1)), OPEN_TILES)

    def _coarsest_grid(self) -> Shape | None:
        grids = []
        for place, source, part in self.tiles:
            if source.chunks:
                long = (chunk for chunk, axis in zip(source.chunks, part) if len(axis) > 1)
                same_axes = list(map(len, place)) == list(map(len, part))
                grid = source.chunks if same_axes else [next(long) if a[1:] else 1 for a in place]
                grids.append((source.encoded, math.prod(grid), tuple(grid)))
        return max(grids)[2] if grids else None

    @property
    def shared_bytes(self) -> int:
        lasting = (source.shared_bytes - _passing_bytes(source) for source in self._sources)
        return sum(lasting) + self.passing_bytes

    @property
    def passing_bytes(self) -> int:
        return max(map(_passing_bytes, self._sources), default=0)

    def reader_bytes(self, cached_chunks: int) -> int:
        needs = sorted(source.reader_bytes(cached_chunks) for source in self._sources)
        return sum(needs[-self.open_tiles :]) + self.edges.nbytes + (16 << 10)

    def reader(self, meter: Meter, cached_chunks: int) -> "MosaicReader":
        return MosaicReader(self, meter, cached_chunks)

    def close(self) -> None:
        for source in self._sources:
            source.close()


class MosaicReader:
    def __init__(self, mosaic: Mosaic, meter: Meter, cached_chunks: int) -> None:
        self._mosaic = mosaic
        self._meter = meter
        self._cached_chunks = cached_chunks
        self._readers: OrderedDict[Source, Reader] = OrderedDict()

    def read(self, region: Region, out: np.ndarray) -> None:
        if not out.size:
            return
        mosaic = self._mosaic
        if mosaic.fill is not None:
            out[...] = mosaic.fill
        touched = mosaic.edges[..., 0] <= [wanted[-1] for wanted in region]
        touched &= mosaic.edges[..., 1] > [wanted[0] for wanted in region]
        for number in np.flatnonzero(touched.all(axis=1)):
            self._read_tile(mosaic.tiles[number], region, out)

    def _read_tile(self, tile: Tile, region: Region, out: np.ndarray) -> None:
        places = tuple(overlap(w, axis.start, axis.stop) for w, axis in zip(region, tile.place))
        out = out[places]
        if not out.size:
            return
        picks = (
            slice(wanted[place][0] - axis.start, wanted[place][-1] - axis.start + 1, wanted.step)
            for wanted, place, axis in zip(region, places, tile.place)
            if len(axis) > 1
        )
        part = tuple(axis[next(picks)] if len(axis) > 1 else axis for axis in tile.part)
        self._reader(tile.source).read(part, out.reshape(tuple(map(len, part)), copy=False))

    def _reader(self, source: Source) -> Reader:
        if source not in self._readers:
            if len(self._readers) == self._mosaic.open_tiles:
                self._readers.popitem(last=False)
            self._readers[source] = source.reader(self._meter, self._cached_chunks)
        self._readers.move_to_end(source)
        return self._readers[source]


def join(parts: Mapping[Location, Source]) -> Source:
    """The parts end to end along axis 0. Scalars make a vector."""
    first_location, first = next(iter(parts.items()))
    tiles, length = [], 0
    for location, part in parts.items():
        if part.shape[1:] != first.shape[1:] or len(part.shape) != len(first.shape):
            raise FormatError(
                f"{location} has shape {part.shape}, which cannot be joined along axis 0 to the "
                f"{first.shape} of {first_location}",
                "narrow the pattern so that it leaves this one out",
            )
        if part.dtype != first.dtype:
            raise FormatError(
                f"{location} has dtype {part.dtype}, but {first_location} has {first.dtype}",
                "all that a pattern matches must have one dtype",
            )
        rows = range(length, length + (part.shape[0] if part.shape else 1))
        tiles.append(Tile((rows, *whole(part.shape[1:])), part, whole(part.shape)))
        length = rows.stop
    return Mosaic((length, *first.shape[1:]), first.dtype, tiles)


def part_starts(source: Source) -> tuple[int, ...]:
    """The rows at which a new file or dataset begins, and with it a new grid of chunks."""
    starts = source.edges[:, 0, 0].tolist() if isinstance(source, Mosaic) else []
    return tuple(sorted({0, *starts}))
