"""Finds the datasets behind a plan's inputs, and what it takes to read them."""

from __future__ import annotations

import glob
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import h5py

from ...engine.plan import Plan
from ...formats.base import Location
from ...formats.hdf5.filters import LZF, Filter
from ...formats.names import natural_key
from ...formats.registry import format_for


class Part(NamedTuple):
    """One dataset or attribute."""

    location: Location
    size_bytes: int
    stored_bytes: int
    filters: tuple[Filter, ...]

    @property
    def needs_plugin(self) -> bool:
        return any(item.code > LZF for item in self.filters)


Inputs = dict[str, list[Part]]


@contextmanager
def opened(location: Location) -> Iterator[Any]:
    """The dataset, or None for an attribute."""
    with h5py.File(location.path, locking=False) as file:
        yield file.get(location.member)


def describe(location: Location) -> Part:
    with opened(location) as dataset:
        if dataset is None:
            return Part(location, 0, 0, ())
        properties = dataset.id.get_create_plist()
        found = map(properties.get_filter, range(properties.get_nfilters()))
        filters = tuple(Filter(code, tuple(options)) for code, _, options, _ in found)
        stored_bytes = dataset.id.get_storage_size() if filters else dataset.nbytes
        return Part(location, dataset.nbytes, stored_bytes, filters)


def _matches(pattern: Location) -> Iterator[Location]:
    place = pattern.path.absolute()
    root = next(path for path in (place, *place.parents) if path.exists())
    names = glob.glob(str(place.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    paths: list[Path] = [root / name for name in sorted(names, key=natural_key)] or [place]
    for path in filter(Path.is_file, paths):
        for location, source in format_for(path).open(Location(path, pattern.member)).items():
            source.close()
            yield location


def survey(plan: Plan) -> Inputs:
    return {
        name: [describe(location) for location in _matches(item.location)]
        for name, item in plan.inputs.items()
    }
