"""`matmill exec`."""

from __future__ import annotations

import gc
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

BLAS_THREADS = (
    "OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS", "MKL_NUM_THREADS", "BLIS_NUM_THREADS",
    "OMP_NUM_THREADS",
)  # fmt: skip


def execute(
    plan: Path,
    settings: Sequence[str] = (),
    report: Path | None = None,
    quiet: bool = False,
    **options: Any,
) -> None:
    os.environ.update(dict.fromkeys(BLAS_THREADS, "1"))  # before NumPy starts a pool of them
    gc.disable()  # imports make many objects and no garbage
    from ..engine.api import load, run_plan
    from ..engine.options import make_options
    from ..engine.plan import parse_setting
    from .progress import watcher_for
    from .summary import show_summary

    gc.freeze()
    gc.enable()
    chosen, loaded = make_options(**options), load(plan, dict(map(parse_setting, settings)))
    with closing(watcher_for(quiet)) as watcher:
        result = run_plan(loaded, chosen, watcher, report)
    if not quiet:
        show_summary(result)
