"""NetCDF-4 variables as their users see them: missing values as NaN, and packed ones unpacked.

The dtypes are xarray's. Valid ranges, which xarray ignores, are netCDF4-python's.
"""

from pathlib import Path
from time import perf_counter
from typing import Any, NamedTuple

import numpy as np

from ..base import FormatError, Meter, Region, Source
from .access import Found

SUFFIXES = (".nc", ".nc4", ".cdf", ".netcdf")
PIECE_ELEMENTS = 1 << 16


class Coding(NamedTuple):
    """`missing`, `low` and `high` are stored numbers, of the type `stored`."""

    stored: np.dtype
    missing: list[Any]
    low: list[Any]
    high: list[Any]
    scale: list[Any]
    offset: list[Any]

    @property
    def dtype(self) -> np.dtype:
        stored, kinds = self.stored, {number.dtype for number in (*self.scale, *self.offset)}
        if not kinds:
            masks = stored.kind != "f" and (self.missing or self.low or self.high)
            return np.dtype("f4" if stored.itemsize <= 2 else "f8") if masks else stored
        wide = self.offset and (not self.scale or (stored.kind != "f" and stored.itemsize == 4))
        return np.dtype("f4" if kinds == {np.dtype("f4")} and not wide else "f8")

    def decode(self, stored: np.ndarray, out: np.ndarray) -> None:
        absent = np.zeros(stored.shape, bool)
        for numbers, test in zip(self[1:4], (np.equal, np.less, np.greater)):
            for number in numbers:
                absent |= test(stored, number)
        out[...] = stored
        for numbers, apply in zip(self[4:], (np.multiply, np.add)):
            for number in numbers:
                apply(out, number, out=out)
        if out.dtype.kind == "f":
            out[absent] = np.nan


def decoded(source: Source, found: Found, name: str) -> Source:
    attributes, raw = found.node.attrs, source.dtype
    is_netcdf = Path(found.stamps[-1].path).suffix.lower() in SUFFIXES or any(
        mark in owner.attrs
        for owner, mark in ((found.node.file, "_NCProperties"), (found.node, "_Netcdf4Coordinates"))
    )
    if not is_netcdf or raw.kind not in "iuf":
        return source
    unsigned = raw.kind == "i" and attributes.get("_Unsigned") in (b"true", "true")
    stored = np.dtype(f"u{raw.itemsize}") if unsigned else raw

    def numbers(key: str) -> np.ndarray:
        values = np.ravel(attributes.get(key, []))
        if values.dtype.kind not in "iuf":
            hint = "read the stored numbers with `decode: false`"
            raise FormatError(f"the `{key}` of {name} is not a number", hint)
        return values.astype(values.dtype.newbyteorder("="))

    def as_stored(values: np.ndarray) -> list[Any]:
        """Without NaN, and without what integers cannot hold."""
        with np.errstate(all="ignore"):
            cast = values.astype(stored)
        keeps = raw.kind == "f" or values.dtype == raw
        return list(cast[cast == (cast if keeps else values)])

    scale, offset = list(numbers("scale_factor")[:1]), list(numbers("add_offset")[:1])
    both = numbers("valid_range")
    bounds = (both[:1], both[1:]) if both.size == 2 else map(numbers, ("valid_min", "valid_max"))
    packed = bool(scale or offset) and raw.kind != "f"  # float bounds are then of unpacked values
    low, high = ([] if packed and b.dtype.kind == "f" else as_stored(b) for b in bounds)
    missing = [*as_stored(numbers("_FillValue")), *as_stored(numbers("missing_value"))]
    coding = Coding(stored, missing, low, high, scale, offset)
    return DecodedSource(source, coding) if unsigned or any(coding[1:]) else source


class DecodedSource:
    def __init__(self, source: Source, coding: Coding) -> None:
        self.source, self.coding, self.dtype = source, coding, coding.dtype
        if self.dtype.itemsize < source.dtype.itemsize:  # decoding is done in place
            self.dtype = np.dtype("f8")
        self.shape, self.chunks, self.encoded = source.shape, source.chunks, source.encoded
        self.stamps, self.shared_bytes = source.stamps, source.shared_bytes
        self.passing_bytes = getattr(source, "passing_bytes", 0)

    def reader_bytes(self, cached_chunks: int) -> int:
        return self.source.reader_bytes(cached_chunks) + 16 * PIECE_ELEMENTS

    def reader(self, meter: Meter, cached_chunks: int) -> "DecodingReader":
        return DecodingReader(self, meter, cached_chunks)

    def close(self) -> None:
        self.source.close()


class DecodingReader:
    def __init__(self, decoded: DecodedSource, meter: Meter, cached_chunks: int) -> None:
        self._decoded, self._meter = decoded, meter
        self._reader = decoded.source.reader(meter, cached_chunks)

    def read(self, region: Region, out: np.ndarray) -> None:
        """The stored numbers go to the start of `out`, and are widened from the last one back."""
        coding, flat = self._decoded.coding, out.reshape(-1)
        stored = flat.view(coding.stored)[: flat.size]
        self._reader.read(region, stored.view(self._decoded.source.dtype).reshape(out.shape))
        began = perf_counter()
        for start in reversed(range(0, flat.size, PIECE_ELEMENTS)):
            piece = slice(start, start + PIECE_ELEMENTS)
            coding.decode(stored[piece].copy(), flat[piece])
        self._meter.decode_seconds += perf_counter() - began
