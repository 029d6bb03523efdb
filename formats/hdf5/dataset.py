"""Choosing how to read a dataset: directly where its layout is known, or else through h5py."""

import math
import os
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from h5py import h5d, h5t  # pyright: ignore[reportAttributeAccessIssue]

from ..base import FormatError, Source, Stamp
from ..contiguous import ContiguousSource
from ..files import input_file
from ..memory import MemorySource
from ..names import suggest
from ..stamps import take_stamp
from .access import MOST_LINKS, Files, Found, child_names, find_file


def check_array(stored: Any, name: str) -> np.dtype:
    """The dtype of a dataset's or attribute's identifier, in the byte order of the file."""
    try:
        dtype: np.dtype = stored.dtype
    except (TypeError, ValueError) as error:
        raise FormatError(f"{name} has a type that NumPy lacks: {error}") from error
    if dtype.kind not in "biufcmM" or dtype.itemsize > (16 if dtype.kind == "c" else 8):
        raise FormatError(
            f"{name} holds {_describe(dtype)}",
            "inputs must be booleans, integers, dates, or real or complex floats of up to 64 bits",
        )
    if stored.shape is None:
        raise FormatError(f"{name} has a null dataspace: it has no shape and no values")
    return np.dtype(dtype.str)


def _describe(dtype: np.dtype) -> str:
    if h5py.check_string_dtype(dtype):
        return "strings"
    if dtype.names:
        return f"compound records with the fields {', '.join(dtype.names)}"
    if h5py.check_ref_dtype(dtype):
        return "references"
    if h5py.check_vlen_dtype(dtype):
        return "variable-length sequences"
    return f"values of type {dtype}"


def fill_value(dataset: h5py.Dataset, dtype: np.dtype) -> np.ndarray:
    plist, fill = dataset.id.get_create_plist(), np.zeros(1, dtype.newbyteorder("="))
    is_set = plist.fill_value_defined() == h5d.FILL_VALUE_USER_DEFINED
    if is_set and plist.get_fill_time() != h5d.FILL_TIME_NEVER:
        plist.get_fill_value(fill)
    return fill.reshape(())


def open_dataset(files: Files, found: Found, name: str, depth: int = 0) -> Source:
    dataset, stamps = found
    if isinstance(dataset, h5py.Group):
        prefix = f"{dataset.name}/".replace("//", "/")
        hint = suggest("", child_names(dataset), prefix, "it")
        raise FormatError(f"{name} is a group, not a dataset", hint)
    if not isinstance(dataset, h5py.Dataset):
        raise FormatError(f"{name} is a named type, not a dataset")
    if depth == MOST_LINKS:
        raise FormatError(f"the virtual dataset {name} is its own source")
    stored = check_array(dataset.id, name)
    shape: tuple[int, ...] = dataset.shape
    plist = dataset.id.get_create_plist()
    layout = plist.get_layout()
    if layout == h5d.VIRTUAL:
        from .virtual import open_virtual

        def open_inner(inner: Found, inner_name: str) -> Source:
            return open_dataset(files, inner, inner_name, depth + 1)

        return open_virtual(files, found, name, stored, fill_value(dataset, stored), open_inner)
    if 0 in shape:
        return MemorySource(np.empty(shape, stored), stamps)
    size_bytes = math.prod(shape) * stored.itemsize
    is_plain = dataset.id.get_type().equal(h5t.py_create(dataset.dtype, logical=True))
    if layout == h5d.CHUNKED and is_plain:
        from .chunked import open_chunked

        if source := open_chunked(found, name, stored, fill_value(dataset, stored)):
            return source
    elif layout == h5d.CONTIGUOUS and not plist.get_external_count():
        if not dataset.id.get_storage_size():
            return MemorySource(np.broadcast_to(fill_value(dataset, stored), shape), stamps)
        if is_plain:
            offset = dataset.id.get_offset()
            if dataset.id.get_storage_size() < size_bytes:
                raise FormatError(f"{name} is corrupt: its storage is smaller than its shape")
            _check_reaches(stamps[-1], offset + size_bytes)
            return ContiguousSource(input_file(stamps[-1]), offset, shape, stored, stamps)
    from .library import LibrarySource

    raw_stamps, raw_folder = _external_storage(found, name, size_bytes)
    return LibrarySource(found, name, stored, raw_stamps, raw_folder=raw_folder)


def _check_reaches(stamp: Stamp, end: int) -> None:
    if stamp.size_bytes < end:
        raise FormatError(f"{stamp.path} is truncated: it should have {end:,} bytes or more")


def _external_storage(found: Found, name: str, left_bytes: int) -> tuple[tuple[Stamp, ...], str]:
    """The raw files that hold a dataset, and the folder that their names are relative to."""
    stamps, folder = [], ""
    for raw_name, offset, size_bytes in found.node.external or ():
        if not left_bytes:
            break
        path = find_file(raw_name, found.stamps[-1].path, "HDF5_EXTFILE_PREFIX")
        if path is None:
            raise FormatError(f"{name} is stored in {raw_name}, which does not exist")
        if not Path(raw_name).is_absolute():
            folder = str(path).removesuffix(os.fspath(Path(raw_name)))
        used_bytes = min(size_bytes, left_bytes)
        left_bytes -= used_bytes
        stamps.append(take_stamp(path))
        _check_reaches(stamps[-1], offset + used_bytes)  # HDF5 would read zeros
    return tuple(stamps), folder
