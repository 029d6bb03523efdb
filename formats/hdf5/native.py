"""C functions that our libraries ship but do not offer in Python."""

import ctypes
from ctypes import c_int32, c_int64, c_size_t, c_void_p
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

EXTENSIBLE_ARRAY = 4
UNFILTERED_EDGES = 2


@cache
def _function(package: str, pattern: str, name: str, result: Any, *arguments: Any) -> Any:
    """A function of the package's library or of one that it links to, or None."""
    spec = find_spec(package)
    for path in Path(spec.origin).parent.glob(pattern) if spec and spec.origin else ():
        try:
            function = ctypes.CDLL(str(path))[name]
        except (OSError, AttributeError):
            continue
        function.restype, function.argtypes = result, arguments
        return function
    return None


def blosc(name: str) -> Any:
    """`shuffle` or `unshuffle`, given the item size, the length, the source and the target."""
    arguments = c_int32, c_int32, c_void_p, c_void_p
    return _function("imagecodecs", "_blosc2.*so", f"blosc2_{name}", c_int32, *arguments)


def bitshuffle(name: str) -> Any:
    """`compress_lz4` and the like, given source, target, items, item size and items a block."""
    arguments = c_void_p, c_void_p, c_size_t, c_size_t, c_size_t
    return _function("hdf5plugin", "plugins/libh5bshuf.*", f"bshuf_{name}", c_int64, *arguments)


def hdf5_property(name: str, identifier: Any) -> int | None:
    """Call an HDF5 function that writes one integer about an h5py identifier."""
    from h5py._objects import phil  # pyright: ignore[reportMissingImports]

    function, value = _function("h5py", "defs.*so", name, c_int32, c_int64, c_void_p), c_int32()
    with phil:
        return (
            value.value if function and function(identifier.id, ctypes.byref(value)) >= 0 else None
        )
