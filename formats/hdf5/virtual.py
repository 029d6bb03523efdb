"""Virtual datasets. HDF5 reads a missing source as fill values, so each is opened here first."""

import itertools
import math
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from h5py import h5s

from ..base import FormatError, Region, Shape, Source
from ..mosaic import Mosaic, Tile, whole
from .access import Files, Found, Missing, find_file
from .library import LibrarySource


def open_virtual(
    files: Files,
    found: Found,
    name: str,
    stored: np.dtype,
    fill: np.ndarray,
    open_inner: Callable[[Found, str], Source],
) -> Source:
    shape, plist = found.node.shape, found.node.id.get_create_plist()
    sources: dict[tuple[str, str], Source] = {}
    tiles: list[Tile | None] = []

    def source_at(file_name: str, member: str) -> Source:
        if (file_name, member) not in sources:
            holder = found.stamps[-1].path
            path = holder if file_name == "." else find_file(file_name, holder, "HDF5_VDS_PREFIX")
            if path is None:
                raise Missing(f"{file_name} does not exist")
            inner = files.find(files.root(path), member)
            sources[file_name, member] = open_inner(inner, f"{path}:{inner.node.name}")
        return sources[file_name, member]

    for number in range(plist.get_virtual_count()):
        names = plist.get_virtual_filename(number), plist.get_virtual_dsetname(number)
        place = plist.get_virtual_vspace(number)
        if place.get_select_type() == h5s.SEL_NONE:
            continue
        try:
            for file_name, member in _expand(names, place, shape):
                source = source_at(file_name, member)
                part = plist.get_virtual_srcspace(number)
                _check_covers(source, part, place, f"{file_name}:/{member.lstrip('/')}")
                tiles.append(_tile(place, shape, source, part, fill.dtype))
        except Missing as error:
            message = f"the virtual dataset {name} lacks a source: {error.message}"
            raise FormatError(message, error.hint) from None
    if shape and all(tiles):
        known = [tile for tile in tiles if tile]
        return Mosaic(
            shape, fill.dtype, known, found.stamps, None if _stacked(known, shape) else fill
        )
    stamps = tuple(stamp for source in sources.values() for stamp in source.stamps)
    return LibrarySource(found, name, stored, stamps, inner=list(sources.values()))


def _slab(space: Any) -> list[tuple[int, int, int, int]] | None:
    """The start, stride, count and block of a regular selection along each axis."""
    if space.get_select_type() == h5s.SEL_HYPERSLABS and space.is_regular_hyperslab():
        return list(zip(*space.get_regular_hyperslab()))
    return None


def _is_unlimited(space: Any) -> bool:
    return any(h5s.UNLIMITED in axis for axis in _slab(space) or ())


def _expand(names: tuple[str, str], place: Any, shape: Shape) -> Iterator[tuple[str, str]]:
    """The file and dataset of a mapping, or with `%b` those of each block within the shape."""
    blocks = 1
    if any("%b" in name.replace("%%", "") for name in names):
        for (start, stride, count, _), length in zip(_slab(place) or (), shape):
            if count == h5s.UNLIMITED:
                blocks = len(range(start, length, stride))
    for block in range(blocks):
        codes = {"%b": str(block), "%%": "%"}
        file_name, member = (re.sub("%[b%]", lambda m, c=codes: c[m[0]], name) for name in names)
        yield file_name, member


def _check_covers(source: Source, part: Any, place: Any, name: str) -> None:
    if _is_unlimited(part) or _is_unlimited(place):
        return
    if part.get_select_type() == h5s.SEL_ALL:
        fits = math.prod(source.shape) == place.get_select_npoints()
    else:
        last = part.get_select_bounds()[1]
        fits = len(last) == len(source.shape) and all(map(int.__lt__, last, source.shape))
    if not fits:
        raise Missing(f"{name} has shape {source.shape}, which is not what was mapped")


def _region(space: Any, shape: Shape) -> Region | None:
    if space.get_select_type() == h5s.SEL_ALL:
        return whole(shape)
    slab = _slab(space)
    if slab is None or _is_unlimited(space):
        return None
    region = []
    for start, stride, count, block in slab:
        if count == 1 or stride == block:
            region.append(range(start, start + count * block))
        elif block == 1:
            region.append(range(start, start + count * stride, stride))
        else:
            return None
    return tuple(region)


def _tile(place: Any, shape: Shape, source: Source, part: Any, dtype: np.dtype) -> Tile | None:
    """The mapping as a tile, if it is a box that needs no conversion."""
    here, there = _region(place, shape), _region(part, source.shape)
    if here is None or there is None or source.dtype != dtype or any(a.step > 1 for a in here):
        return None
    long_here, long_there = ([len(a) for a in region if len(a) != 1] for region in (here, there))
    return Tile(here, source, there) if long_here == long_there else None


def _stacked(tiles: list[Tile], shape: Shape) -> bool:
    """Whether the tiles are whole rows that leave none out."""
    rows = sorted(
        (t.place[0].start, t.place[0].stop) for t in tiles if t.place[1:] == whole(shape[1:])
    )
    edges = [(0, 0), *rows, (shape[0], shape[0])]
    return all(before[1] == after[0] for before, after in itertools.pairwise(edges))
