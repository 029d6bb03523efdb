"""Moves that indices steer: taking, putting, and finding where a mask is true."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ...formats.base import Region, Shape
from .moves import SLACK_ELEMENTS, Getters, Move, along, replaced
from .reducers import REDUCERS

MOST_READS = 256  # for one region; past that, reading the gaps between them costs less


class Take(Move):
    """Rows of the first argument along an axis, at the indices in the second.

    It reads the cells, of `grain` rows, that hold a wanted row: neighbours together, up to
    `piece` elements at a time. That is cheap if the indices of a region lie close.
    """

    axis: int
    grain: int
    piece: int
    merges: bool  # whether cells are so cheap that, among many reads, those between are read too
    copies = 3

    def fill(self, region: Region, out: np.ndarray, get: Getters) -> None:
        indices = np.array(get[1]((region[self.axis],)), np.intp)
        row_elements = out.size // len(indices)
        most_rows = max(1, self.most_asked(out.size) // row_elements)
        order = None
        if indices.max() - indices.min() >= min(self.grain, most_rows):
            if (indices[1:] < indices[:-1]).any():
                order = np.argsort(indices)
                indices = indices[order]
            edges = _runs(indices, self.grain, most_rows, most_rows if self.merges else 0)
        else:
            edges = [0, len(indices)]
        for start, stop in itertools.pairwise(edges):
            wanted = indices[start:stop]
            low, high = int(wanted.min()), int(wanted.max())
            cover = replaced(region, self.axis, range(low, high + 1))
            if order is None and high - low == stop - start - 1 and (np.diff(wanted) == 1).all():
                get[0](cover, out[along(self.axis, slice(start, stop))])
            else:
                places = slice(start, stop) if order is None else order[start:stop]
                out[along(self.axis, places)] = get[0](cover).take(wanted - low, self.axis)

    def most_asked(self, elements: int) -> int:
        return max(elements, self.piece)


def _runs(indices: np.ndarray, grain: int, most_rows: int, widest_grain: int) -> list[int]:
    """Where rising indices are cut: at a cell that holds none, and before a run grows too long."""
    gaps = np.flatnonzero(np.diff(indices) > grain)
    while len(gaps := gaps[indices[gaps + 1] // grain - indices[gaps] // grain > 1]) > MOST_READS:
        if grain * 2 > widest_grain:
            break
        grain *= 2
    edges = [0]
    for stop in [*(gaps + 1).tolist(), len(indices)]:
        while edges[-1] < stop:
            edges.append(min(stop, int(indices.searchsorted(indices[edges[-1]] + most_rows))))
    return edges


class Put(Move):
    """The first argument, with rows along an axis replaced. The other arguments are rising
    indices, a row for each, and every `stride`th index. Of equal indices the last counts.
    """

    axis: int
    count: int
    stride: int
    copies = 3

    def fill(self, region: Region, out: np.ndarray, get: Getters) -> None:
        get[0](region, out)
        wanted = region[self.axis]
        marks = get.recall("marks", None, lambda: get[3]((range(-(-self.count // self.stride)),)))
        first = max(0, int(marks.searchsorted(wanted[0])) - 1) * self.stride
        last = min(self.count, int(marks.searchsorted(wanted[-1], "right")) * self.stride)
        step = max(1, self.most_asked(out.size) // (out.size // len(wanted)))
        for start in range(first, last, step):
            places, offsets = np.divmod(
                get[1]((range(start, min(last, start + step)),)) - wanted.start, wanted.step
            )
            (hits,) = np.nonzero((offsets == 0) & (places >= 0) & (places < len(wanted)))
            if len(hits):
                rows = get[2](
                    replaced(region, self.axis, range(start + hits[0], start + hits[-1] + 1))
                )
                out[along(self.axis, places[hits])] = rows.take(hits - hits[0], self.axis)

    def most_asked(self, elements: int) -> int:
        return elements + SLACK_ELEMENTS


class Nonzero(Move):
    """The positions at which a vector is true. The second argument holds, for each segment of it,
    how many come before, and last the total.
    """

    length: int
    segment: int
    copies = 2

    def fill(self, region: Region, out: np.ndarray, get: Getters) -> None:
        (wanted,), done = region, 0
        before = get.recall(
            "before", None, lambda: get[1]((range(-(-self.length // self.segment) + 1),))
        )
        while done < len(wanted):
            number = int(before.searchsorted(wanted[done], "right")) - 1
            part = range(number * self.segment, min(self.length, (number + 1) * self.segment))
            found = get.recall("found", number, lambda part=part: np.flatnonzero(get[0]((part,))))
            start = int(before[number])
            found = found[wanted[done] - start : wanted.stop - start : wanted.step]
            np.add(found, part.start, out=out[done : done + len(found)])
            done += len(found)

    def chunks(self, stored: Sequence[Shape | None]) -> Shape | None:
        return None

    def most_asked(self, elements: int) -> int:
        return self.segment


class Regroup(Move):
    """Rows that lie in runs, each run holding its part of every bucket in turn, laid out bucket by
    bucket instead. The second argument counts the rows of each run and bucket.
    """

    counted: Shape  # the shape of the counts: lanes if there are several, runs and buckets
    copies = 1

    def layout(self, get: Getters) -> tuple[np.ndarray, np.ndarray]:
        """For each part in the new order: where it starts there, and in the argument."""
        counts = get[1](tuple(map(range, self.counted)))
        sources = (np.cumsum(counts).reshape(counts.shape) - counts).mT.ravel()
        return np.concatenate([[0], np.cumsum(counts.mT)]), sources

    def fill(self, region: Region, out: np.ndarray, get: Getters) -> None:
        starts, sources = get.recall("layout", None, lambda: self.layout(get))
        wanted, done = region[0], 0
        while done < len(wanted):
            part = int(starts.searchsorted(wanted[done], "right")) - 1
            shift = int(sources[part] - starts[part])
            rows = range(
                wanted[done] + shift, min(wanted.stop, int(starts[part + 1])) + shift, wanted.step
            )
            get[0](replaced(region, 0, rows), out[done : done + len(rows)])
            done += len(rows)

    def most_asked(self, elements: int) -> int:
        return max(elements, 3 * math.prod(self.counted))


class Merge(Regroup):
    """Sorted runs as one sorted vector: each bucket, of at most `most` elements, is sorted again.
    Only the buckets that hold a wanted element are.
    """

    most: int
    copies = 3
    costly = True

    def fill(self, region: Region, out: np.ndarray, get: Getters) -> None:
        starts = get.recall("layout", None, lambda: self.layout(get))[0][:: self.counted[-2]]
        (wanted,), done = region, 0

        def bucket(part: range) -> np.ndarray:
            values = np.empty(len(part), out.dtype)
            Regroup.fill(self, (part,), values, get)
            if values.dtype.names:
                return values[np.argsort(values["value"], kind="stable")]
            values.sort()
            return values

        while done < len(wanted):
            number = int(starts.searchsorted(wanted[done], "right")) - 1
            part = range(starts[number], starts[number + 1])
            values = get.recall("bucket", number, lambda part=part: bucket(part))
            values = values[wanted[done] - part.start : wanted.stop - part.start : wanted.step]
            out[done : done + len(values)] = values
            done += len(values)

    def chunks(self, stored: Sequence[Shape | None]) -> Shape | None:
        return (self.most,)

    def most_asked(self, elements: int) -> int:
        return max(self.most, math.prod(self.counted))


class GroupRuns(Move):
    """A grouped reduction of rows that are in order of `label // width`. The arguments are the
    rows, their labels, and where the rows of each such bucket start.
    """

    reducer: str
    width: int
    buckets: int
    copies = 4

    def fill(self, region: Region, out: np.ndarray, get: Getters) -> None:
        reducer, wanted = REDUCERS[self.reducer], region[0]
        starts = get.recall("starts", None, lambda: get[2]((range(self.buckets + 1),)))
        step = max(1, self.most_asked(out.size) // math.prod(out.shape[1:]))
        out[...] = reducer.start(out.dtype, out.dtype)[0]
        assert reducer.into
        for bucket in np.unique(np.asarray(wanted) // self.width).tolist():
            for start in range(starts[bucket], starts[bucket + 1], step):
                rows = range(start, min(start + step, starts[bucket + 1]))
                places, offsets = np.divmod(
                    get[1]((rows,)).astype(np.intp) - wanted.start, wanted.step
                )
                hits = (offsets == 0) & (places >= 0) & (places < len(wanted))
                values = get[0](replaced(region, 0, rows))
                values, places = (values, places) if hits.all() else (values[hits], places[hits])
                reducer.into((out,), (0,), 0, values, places.reshape(-1, *[1] * (out.ndim - 1)))

    def most_asked(self, elements: int) -> int:
        return elements + SLACK_ELEMENTS
