"""Divides the memory limit, and says how much of it a pass needs.

Nothing here that shapes a block depends on the number of threads, so results do not either.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..errors import RunError, Span
from ..machine import resident_bytes
from ..options import Options
from ..schedule.blocks import Sizes
from ..schedule.passes import Compute, Pass, part_shape
from ..schedule.sweep import in_memory
from ..schedule.workspace import hull_elements
from ..units import KIB, MIB, format_size

BLOCK_BYTES = 2 * MIB  # read at full speed, with the GIL held for a small share of the time
LEAST_BLOCK_BYTES = 16 * KIB
LEAST_BASE_BYTES = 64 * MIB  # Python, NumPy and h5py
LATER_IMPORTS_BYTES = 16 * MIB  # codecs, and the metadata that HDF5 caches
COMPILER_BYTES = 144 * MIB  # Numba and LLVM, with the SciPy that Numba imports if it can
THREAD_BYTES = 2 * MIB
BLAS_BYTES = 8 * MIB  # its packing buffers, for each thread


class Budget:
    """What is left of the limit for the pool and the workers. The pool may take half."""

    def __init__(self, options: Options, shared_bytes: int) -> None:
        grain = 16 * MIB  # so that noise in the measurement seldom moves a block's edge
        base_bytes = max(LEAST_BASE_BYTES, -(-resident_bytes() // grain) * grain)
        self.limit_bytes = options.memory_bytes
        self.fixed_bytes = base_bytes + LATER_IMPORTS_BYTES + shared_bytes
        self.block_bytes = options.block_bytes

    @property
    def free_bytes(self) -> int:
        return self.limit_bytes - self.fixed_bytes

    @property
    def pool_bytes(self) -> int:
        return max(0, self.free_bytes // 2)

    def sizes(self) -> Sizes:
        if self.block_bytes:
            return Sizes(self.block_bytes, self.block_bytes, 8 * self.block_bytes)
        target_bytes = BLOCK_BYTES
        while target_bytes > max(LEAST_BLOCK_BYTES, self.free_bytes // 64):
            target_bytes //= 2
        return Sizes(target_bytes, 8 * target_bytes, 8 * target_bytes)

    def refusal(
        self, what: str, needed_bytes: int, span: Span | None, why: str | None = None
    ) -> RunError:
        total_bytes = self.fixed_bytes + needed_bytes
        return RunError(
            f"{what} needs {format_size(total_bytes)} of memory, and the limit is {format_size(self.limit_bytes)}",
            span=span,
            label=why,
            hint=f"try `--memory {math.ceil(1.1 * total_bytes / MIB)}MiB`",
        )


def worker_bytes(plan: Pass, inputs: Sequence[Any], sinks: Sequence[Any] = ()) -> int:
    """A bound on what one worker of the pass holds. `sinks` are by target, None if in memory."""
    total = plan.workspace_bytes + plan.temporary_bytes + THREAD_BYTES
    total += 3 * plan.state_bytes  # in use, waiting for their turn, and in a merge
    if any(isinstance(step, Compute) and step.kind != "elementwise" for step in plan.steps):
        total += BLAS_BYTES
    for source, count in zip(inputs, plan.cached_chunks):
        total += 0 if in_memory(source) else source.reader_bytes(count)
    for read in plan.reads:
        if working_bytes := getattr(inputs[read.input], "working_bytes", None):
            total += working_bytes(hull_elements(read.parts, plan.slots, plan.block))
    for (slot, _), shape, labels, target in plan.writes:
        if sinks and sinks[target] is not None:
            block_bytes = (
                math.prod(part_shape(shape, labels, plan.block)) * plan.slots[slot].dtype.itemsize
            )
            total += sinks[target].writer_bytes(block_bytes)
    return total
