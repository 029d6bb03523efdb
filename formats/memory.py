"""A source whose values are already known: an attribute, or a dataset that was never written."""

import numpy as np

from .base import Meter, Region, Stamp
from .grid import as_index


class MemorySource:
    chunks = None
    encoded = False

    def __init__(self, values: np.ndarray, stamps: tuple[Stamp, ...]) -> None:
        self.shape = values.shape
        self.dtype = values.dtype.newbyteorder("=")
        self.stamps = stamps
        self.shared_bytes = values.nbytes if any(values.strides) else 0
        self._values = values

    def reader_bytes(self, cached_chunks: int) -> int:
        return 4 << 10

    def reader(self, meter: Meter, cached_chunks: int) -> "MemorySource":
        return self

    def read(self, region: Region, out: np.ndarray) -> None:
        out[...] = self._values[as_index(region)]

    def close(self) -> None:
        pass
