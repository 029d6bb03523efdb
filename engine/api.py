"""Runs or explains a plan from Python. The command line does both through here."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from . import reports
from .context import ExecutionContext
from .errors import PlanError
from .options import Mode, make_options
from .plan import Plan, load_plan, parse_plan, plan_from_mapping
from .runtime.events import Listener

PlanLike = str | os.PathLike[str] | Mapping[str, Any]


class Result(Mapping[str, np.ndarray]):
    """The returned variables by name, with the run's `timing` and `lineage` records."""

    def __init__(self, context: ExecutionContext, report: str | Path | None) -> None:
        self._values = context.values
        self.timing = reports.timing(context)
        self.lineage = reports.lineage(context)
        self.report = Path(report) if report else reports.report_folder(context)

    def __getitem__(self, name: str) -> np.ndarray:
        return self._values[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        return f"Result({self._values!r})"


def as_plan(plan: PlanLike, params: Mapping[str, Any] | None) -> Plan:
    if isinstance(plan, Mapping):
        return plan_from_mapping(plan, params or {})
    if isinstance(plan, str) and "\n" in plan:
        return parse_plan(plan, "<plan>", Path(), params or {})
    if not isinstance(plan, str | os.PathLike):
        raise PlanError(f"a plan is a path, YAML text or a mapping, not {type(plan).__name__}")
    return load_plan(Path(plan), params or {})


def run(
    plan: PlanLike,
    *,
    inputs: Mapping[str, Any] | None = None,
    params: Mapping[str, Any] | None = None,
    returns: Sequence[str] | str | None = None,
    mode: Mode = "auto",
    threads: int | None = None,
    memory: int | str | None = None,
    block_bytes: int | str | None = None,
    scratch: str | Path | None = None,
    head: int | None = None,
    report: str | Path | None = None,
    listener: Listener | None = None,
) -> Result:
    """Run a plan: a file's path, YAML text, or a mapping with the same keys.

    `inputs` are arrays that replace or add to the plan's, and `params` replace its parameters.
    `returns` names the variables to give back as arrays. The other arguments are the options of
    `matmill exec`. Raises `PlanError` or `RunError`.
    """
    options = make_options(mode, threads, memory, block_bytes, scratch, head)
    returned = [returns] if isinstance(returns, str) else list(returns or ())
    context = ExecutionContext(
        as_plan(plan, params), options, listener or Listener(), inputs, returned
    )
    with threadpool_limits(1, "blas"):  # each worker calls BLAS, whose bits depend on its threads
        context.execute()
    result = Result(context, report)
    if result.report:
        reports.write_reports(result.report, {"timing": result.timing, "lineage": result.lineage})
    return result


def explain(
    plan: PlanLike, *, params: Mapping[str, Any] | None = None, **options: Any
) -> ExecutionContext:
    """Schedule a plan from metadata alone. The context holds its program and its passes."""
    context = ExecutionContext(as_plan(plan, params), make_options(**options), _Silent(), dry=True)
    context.execute()
    return context


class _Silent(Listener):
    def printed(self, text: str) -> None:
        pass
