"""Orders a pass's computes, and fuses those that have kernels into stages."""

from __future__ import annotations

from ..graph.ops import ELEMENTWISE
from .passes import Compute, Kernel

LONGEST_STAGE = 48  # in ops; compile time grows faster than that


def arrange(
    computes: list[Compute], native: list[bool], tile_axis: int | None
) -> tuple[Kernel | Compute, ...]:
    """Each compute goes as early as its operands allow. Kernels and NumPy steps alternate in
    phases; within a phase of kernels, ops with the same loop and level make a stage.
    """
    made: dict[int, tuple[int, int, object]] = {}  # slot: (phase, level, loop)
    placed: dict[tuple[int, bool, int], dict[object, list[Compute]]] = {}
    for number, (compute, is_native) in enumerate(zip(computes, native)):
        loop = (compute.shape, compute.labels) if is_native and _fuses(compute) else number
        before = [(made[slot], axes) for slot, axes in compute.operands if slot in made]
        phase = max([maker[0] for maker, _ in before], default=0)
        phase += phase % 2 == is_native
        straight = compute.results[0].axes
        level = max(
            [
                level + (other != loop or axes != straight)
                for (other_phase, level, other), axes in before
                if other_phase == phase
            ],
            default=0,
        )
        tiled = is_native and tile_axis is not None and tile_axis in compute.labels
        while len(placed.get((phase, tiled, level), {}).get(loop, ())) >= LONGEST_STAGE:
            level += 1
        placed.setdefault((phase, tiled, level), {}).setdefault(loop, []).append(compute)
        made |= {slot: (phase, level, loop) for slot, _ in compute.results}

    steps: list[Kernel | Compute] = []
    last = None
    for (phase, tiled, _), loops in sorted(placed.items()):
        stages = tuple(tuple(stage) for stage in loops.values())
        if phase % 2:
            steps += [compute for stage in stages for compute in stage]
        elif last == (phase, tiled) and isinstance(kernel := steps[-1], Kernel):
            steps[-1] = Kernel(kernel.stages + stages, tiled)
        else:
            steps.append(Kernel(stages, tiled))
        last = phase, tiled
    return tuple(steps)


def _fuses(compute: Compute) -> bool:
    """A transcendental function has a loop to itself: that is compiled once for all plans, and
    overlaps its iterations better than a long chain does.
    """
    return compute.kind == "elementwise" and not ELEMENTWISE[compute.name].rounds
