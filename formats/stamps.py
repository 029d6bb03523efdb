"""Noticing that a file has changed since it was opened."""

import os
from collections.abc import Iterable
from pathlib import Path

from .base import FormatError, Stamp


def take_stamp(path: Path | str, descriptor: int | None = None) -> Stamp:
    """The state of the file at `path`, or of the one that was opened from there."""
    status = Path(path).stat() if descriptor is None else os.fstat(descriptor)
    return Stamp(
        str(path),
        status.st_size,
        status.st_mtime_ns,
        status.st_ctime_ns,
        status.st_dev,
        status.st_ino,
    )


def check_stamp(stamp: Stamp, descriptor: int | None = None) -> None:
    hint = "run again once nothing else is writing to it"
    try:
        current = take_stamp(stamp.path, descriptor)
    except OSError as error:
        raise FormatError(f"{stamp.path} vanished during the run: {error.strerror}") from error
    if current != stamp:
        raise FormatError(f"{stamp.path} changed during the run", hint)


def check_unchanged(stamps: Iterable[Stamp]) -> None:
    for stamp in dict.fromkeys(stamps):
        check_stamp(stamp)
