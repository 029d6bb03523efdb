"""From a member's name, or a pattern, to datasets and attributes."""

from collections.abc import Iterator

import h5py
import numpy as np

from ..base import FormatError, Location, Source
from ..memory import MemorySource
from ..names import is_pattern, matching, member_parts, suggest
from .access import Files, Found, Missing, child_names, hdf5_errors
from .conventions import decoded
from .dataset import check_array, open_dataset


def open_members(location: Location, decode: bool) -> dict[Location, Source]:
    with Files() as files, hdf5_errors("read", location):
        root = files.root(location.path)
        try:
            return _open(files, root, location, location.member, None, decode)
        except Missing as error:
            failure = error
        splits = [index for index, character in enumerate(location.member) if character == "@"]
        for split in reversed(splits):
            owner, attribute = location.member[:split], location.member[split + 1 :]
            try:
                return _open(files, root, location, owner, attribute, decode)
            except Missing as error:
                failure = error
        raise failure


def _open(
    files: Files, root: Found, location: Location, member: str, attribute: str | None, decode: bool
) -> dict[Location, Source]:
    sources: dict[Location, Source] = {}
    parts = member_parts(member)
    for names, found in _matches(files, root, parts, ()):
        is_literal = list(names) == parts
        matched = "/" + "/".join(names) + ("" if attribute is None else f"@{attribute}")
        place = location if is_literal else Location(location.path, matched)
        if attribute is not None:
            sources[place] = _open_attribute(found, attribute, place)
        elif is_literal or isinstance(found.node, h5py.Dataset):
            source = open_dataset(files, found, str(place))
            sources[place] = decoded(source, found, str(place)) if decode else source
    if not sources:
        raise Missing(f"no dataset matches {location}", _nearest(files, root, parts))
    return sources


def _matches(
    files: Files, found: Found, parts: list[str], names: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Found]]:
    if not parts:
        yield names, found
        return
    node, part = found.node, parts[0]
    is_group = isinstance(node, h5py.Group)
    if not is_pattern(part) or (is_group and node.id.links.exists(part.encode())):
        yield from _matches(files, files.child(found, part), parts[1:], (*names, part))
        return
    for name in matching(part, child_names(node) if is_group else ()):
        try:
            yield from _matches(files, files.child(found, name), parts[1:], (*names, name))
        except Missing:
            continue  # as in a shell, a match that lacks the rest of the path is no match


def _nearest(files: Files, found: Found, parts: list[str]) -> str | None:
    for part in parts:
        try:
            found = files.child(found, part)
        except Missing as error:
            return error.hint
    return None


def _open_attribute(found: Found, name: str, place: Location) -> Source:
    attributes = found.node.attrs
    if not name or name not in attributes:
        known = [item for item in attributes if isinstance(item, str)]
        hint = suggest(name, known, "@", "it") if known else "it has no attributes"
        raise FormatError(f"{place.path}:{found.node.name} has no attribute `{name}`", hint)
    check_array(attributes.get_id(name), str(place))
    return MemorySource(np.asarray(attributes[name]), found.stamps)
