"""Where a run's reports go, and how they are written without harming what is there."""

from __future__ import annotations

import json
import math
import os
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from ..formats.files import nearest_existing
from .errors import PlanError, RunError
from .plan import Plan

NAMES = ("timing", "lineage")
MOST_LISTED_ELEMENTS = 1000
_HINT = "choose another folder with `--report`"


def report_folders(
    plans: Sequence[Plan], chosen: str | Path | None, writes: bool
) -> list[Path | None]:
    """Beside the first output, and named after it. Files of `each:` get a folder each."""

    def folder_for(plan: Plan) -> Path | None:
        first = next(iter(plan.outputs.values()), None)
        default = Path(f"{first.location.path}.report") if first and writes else None
        return Path(chosen).expanduser() if chosen else default

    folders = list(map(folder_for, plans))
    files = [plan.each.absolute() for plan in plans if plan.each]
    if not files:
        return folders
    root, sharers = os.path.commonpath([file.parent for file in files]), Counter(folders)
    return [
        folder / file.relative_to(root) if folder and (chosen or sharers[folder] > 1) else folder
        for folder, file in zip(folders, files)
    ]


def _opening(name: str) -> str:
    return f'{{\n "report": "matmill {name}",'


def check_folder(folder: Path | None, plan: Plan) -> None:
    if folder is None:
        return
    real = Path(os.path.realpath(folder))
    files = [real / f"{name}.json" for name in NAMES]
    try:
        existing = nearest_existing(real)
        outputs = {Path(os.path.realpath(o.location.path)) for o in plan.outputs.values()}
        if clashes := outputs & {*files, real, *real.parents}:
            problem = f"{clashes.pop()} is an output"
        elif not existing.is_dir():
            problem = f"{existing} is not a folder"
        elif not os.access(existing, os.W_OK):
            problem = f"no permission to change {existing}"
        elif foreign := [file for file in files if os.path.lexists(file) and not _is_ours(file)]:
            problem = f"{foreign[0]} is not one of matmill's reports"
        else:
            return
    except OSError as error:
        problem = error.strerror
    raise PlanError(f"cannot write reports to {folder}: {problem}", hint=_HINT)


def _is_ours(path: Path) -> bool:
    if not path.is_file():
        return False
    opening = _opening(path.stem).encode()
    with path.open("rb") as file:
        return opening.startswith(file.read(len(opening)))


def _json_safe(value: Any) -> Any:
    """JSON has no NaN, no infinities and no arrays."""
    if isinstance(value, dict):
        return {str(key): _json_safe(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic) and value.size <= MOST_LISTED_ELEMENTS:
        return _json_safe(value.tolist())
    if isinstance(value, list | tuple):
        return [_json_safe(item) for item in value]
    plain = math.isfinite(value) if isinstance(value, float) else isinstance(value, int | None)
    return value if plain else str(value)


def write_reports(folder: Path, records: dict[str, Any]) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, record in records.items():
            staged = folder / f".{name}.{os.urandom(4).hex()}"
            try:
                staged.write_text(json.dumps(_json_safe(record), indent=1) + "\n")
                staged.replace(folder / f"{name}.json")
            finally:
                staged.unlink(missing_ok=True)
    except OSError as error:
        message = f"cannot write reports to {folder}: {error.strerror}"
        raise RunError(message, hint=f"the outputs are complete; {_HINT}") from None
