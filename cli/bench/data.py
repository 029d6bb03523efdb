"""Makes a workload's inputs, block by block, and keeps them until their description changes."""

from __future__ import annotations

import json
import sys
import zlib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np

from ...engine.errors import PlanError
from ...engine.machine import usable_cores
from ...engine.units import MIB, format_size
from ...formats.files import check_space
from ..terminal import show
from .peer.files import flush
from .workload import Workload

RECORD = "data.json"
GENERATOR_VERSION = 1
SEED = 7
BLOCK_BYTES = 16 * MIB
MOST_THREADS = 8
PLUGINS = {"zstd": hdf5plugin.Zstd(), "bitshuffle": hdf5plugin.Bitshuffle()}

Arrays = dict[str, np.ndarray]


def ensure_data(workload: Workload) -> None:
    if workload.data is None:
        return
    places = {name: item.location for name, item in workload.plan.inputs.items()}
    if any(place.path.parent != workload.folder for place in places.values()):
        raise PlanError(f"the inputs of the workload `{workload.name}` must be in no folder")
    names = {name: [place.path.name, place.member] for name, place in places.items()}
    description = [GENERATOR_VERSION, workload.data, names]
    record = workload.folder / RECORD

    def state() -> str:
        paths = [path for name, _ in names.values() for path in workload.folder.glob(name)]
        sizes = {path.name: path.stat().st_size for path in paths}
        return json.dumps([description, sizes], sort_keys=True)

    if record.exists() and record.read_text() == state():
        return
    workload.folder.mkdir(parents=True, exist_ok=True)
    if not record.exists() and any(workload.folder.iterdir()):
        raise PlanError(
            f"{workload.folder} holds files that `matmill bench` did not make",
            hint="choose another folder with `--data`",
        )
    record.write_text("")
    for path in workload.folder.iterdir():
        if path != record and path.is_file():
            path.unlink()
    _Generator(workload, workload.data).write()
    record.write_text(state())


class _Generator:
    def __init__(self, workload: Workload, data: dict[str, Any]) -> None:
        self.workload, self.data = workload, data
        self.storage: dict[str, dict[str, Any]] = data.get("storage", {})
        self.scope = self._execute("once", {"np": np, "n": data["n"]}, seed=0)
        self.names = [name for name in workload.plan.inputs if name not in self.scope]

    def _execute(self, key: str, scope: dict[str, Any], seed: int) -> dict[str, Any]:
        scope = scope | {"rng": np.random.default_rng([SEED, seed])}
        try:
            exec(self.data.get(key, ""), scope)
        except Exception as error:
            raise PlanError(f"`{key}` of `{self.workload.name}` failed: {error!r}") from None
        return scope

    def block(self, rows: range) -> Arrays:
        given = self.scope | {"start": rows.start, "rows": len(rows)}
        scope = self._execute("block", given, seed=rows.start + 1)
        for name in self.names:
            if np.shape(scope.get(name, 0))[:1] != (len(rows),):
                raise PlanError(f"`block` of `{self.workload.name}` must make rows of `{name}`")
        return {name: np.ascontiguousarray(scope[name]) for name in self.names}

    def write(self) -> None:
        n, files, sample = self.data["n"], self.data.get("files", 1), self.block(range(1))
        inputs = self.workload.plan.inputs
        if not sample or (
            files > 1 and any("*" not in inputs[k].location.path.name for k in sample)
        ):
            raise PlanError(
                f"`block` of `{self.workload.name}` must make inputs, with a `*` for `files`"
            )
        row_bytes = sum(row.nbytes for row in sample.values())
        check_space(self.workload.folder, n * row_bytes, f"the data of `{self.workload.name}`")
        show(sys.stderr, f"  making {format_size(n * row_bytes)} in {self.workload.folder}")
        unit = int(np.lcm.reduce([self.storage.get(k, {}).get("chunks", [1])[0] for k in sample]))
        step = unit * max(1, BLOCK_BYTES // row_bytes // unit)
        for name in inputs.keys() - sample.keys():
            value = np.asarray(self.scope[name])
            with ExitStack() as stack:
                self._create(stack, name, 1, value.shape, value.dtype)[...] = value
        for part in range(files):
            rows = range(n * part // files, n * (part + 1) // files)
            with ExitStack() as stack:
                datasets = {
                    name: self._create(stack, name, part + 1, (len(rows), *x.shape[1:]), x.dtype)
                    for name, x in sample.items()
                }
                self._fill(datasets, rows, step)

    def _create(self, stack: ExitStack, name: str, part: int, shape: Any, dtype: Any) -> Any:
        pattern, member = self.workload.plan.inputs[name].location
        path: Path = pattern.with_name(pattern.name.replace("*", str(part)))
        options = dict(self.storage.get(name, {}))
        if options.get("compression") in PLUGINS:
            options |= PLUGINS[options.pop("compression")]
        if "chunks" in options:
            options["chunks"] = tuple(map(min, options["chunks"], shape))
        stack.callback(flush, path)  # or the first timed run would wait for this write
        file = stack.enter_context(h5py.File(path, "a"))
        return file.create_dataset(member, shape, dtype, **options)

    def _fill(self, datasets: dict[str, Any], rows: range, step: int) -> None:
        def fill(start: int) -> None:
            for name, block in self.block(rows[start : start + step]).items():
                _write_rows(datasets[name], start, block)

        pool = ThreadPoolExecutor(min(usable_cores(), MOST_THREADS))
        try:
            list(pool.map(fill, range(0, len(rows), step)))
        finally:
            pool.shutdown(cancel_futures=True)


def _write_rows(dataset: Any, start: int, block: np.ndarray) -> None:
    """h5py would run zlib, the slowest step by far, on one thread at a time."""
    chunks = dataset.chunks
    simple = dataset.compression == "gzip" and not dataset.fletcher32
    if not simple or chunks[1:] != block.shape[1:] or len(block) % chunks[0]:
        dataset[start : start + len(block)] = block
        return
    for row, chunk in _gzip_chunks(block, chunks[0], dataset.shuffle, dataset.compression_opts):
        dataset.id.write_direct_chunk((start + row, *[0] * (block.ndim - 1)), chunk)


def _gzip_chunks(
    block: np.ndarray, rows: int, shuffle: bool, level: int
) -> Iterator[tuple[int, bytes]]:
    for row in range(0, len(block), rows):
        items = block[row : row + rows].view(np.uint8).reshape(-1, block.itemsize)
        yield row, zlib.compress((items.T if shuffle else items).tobytes(), level)
