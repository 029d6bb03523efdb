"""The `matmill` command. Each subcommand imports what it needs, so that start-up stays short."""

from __future__ import annotations

import gc
import os
import signal
import sys
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from ..engine.errors import MatmillError, PlanError
from ..engine.version import VERSION
from .bench.command import bench

EXIT_FAILED_RUN = 1
EXIT_BAD_PLAN = 2

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


class Mode(StrEnum):
    auto = "auto"
    compiled = "compiled"
    numpy = "numpy"


PlanFile = Annotated[Path, typer.Argument(metavar="PLAN", help="The plan, a YAML file.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="NAME=VALUE", help="Replace a parameter of the plan."),
]
ModeOption = Annotated[
    Mode,
    typer.Option(help="Generated kernels, NumPy calls, or whichever suits the size of the job."),
]
Threads = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="Worker threads. By default, the cores that this process may use."
    ),
]
Memory = Annotated[
    str | None,
    typer.Option(
        metavar="SIZE",
        help="A bound on peak resident memory, like 512MiB. By default, half of the machine's.",
    ),
]
BlockBytes = Annotated[
    str | None, typer.Option(metavar="SIZE", help="Aim for blocks of this size. By default, 2MiB.")
]
Head = Annotated[
    int | None,
    typer.Option(
        metavar="N", help="Try the first N rows of the longest inputs, and write no outputs."
    ),
]


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"matmill {VERSION}")
        raise typer.Exit


@app.callback()
def about(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Print the version."),
    ] = False,
) -> None:
    """Run NumPy programs over HDF5 files: fused, streamed and parallel, within a memory limit."""


def _params(settings: list[str] | None) -> dict[str, Any]:
    from ..engine.plan import parse_setting

    return dict(map(parse_setting, settings or ()))


@app.command("exec")
def execute(
    plan: PlanFile,
    settings: Settings = None,
    mode: ModeOption = Mode.auto,
    threads: Threads = None,
    memory: Memory = None,
    block_bytes: BlockBytes = None,
    head: Head = None,
    scratch: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Where values that do not fit in memory are kept."),
    ] = None,
    report: Annotated[
        Path | None,
        typer.Option(
            metavar="DIR", help="Where the reports go. By default, beside the first output."
        ),
    ] = None,
    quiet: Annotated[
        bool, typer.Option("--quiet", "-q", help="Show no progress and no summary.")
    ] = False,
) -> None:
    """Run a plan, and write its outputs and reports."""
    from ..engine.api import run
    from .progress import listener_for
    from .summary import show_summary

    gc.freeze()
    gc.enable()
    with listener_for(quiet) as listener:
        result = run(
            plan, params=_params(settings), mode=mode.value, threads=threads, memory=memory,
            block_bytes=block_bytes, scratch=scratch, head=head, report=report, listener=listener,
        )  # fmt: skip
    if not quiet:
        show_summary(result)


@app.command()
def explain(
    plan: PlanFile,
    settings: Settings = None,
    mode: ModeOption = Mode.auto,
    threads: Threads = None,
    memory: Memory = None,
    block_bytes: BlockBytes = None,
    head: Head = None,
    kernels: Annotated[
        bool, typer.Option("--kernels", help="Also print the source of each kernel.")
    ] = False,
) -> None:
    """Print a plan's instructions and passes, from metadata alone."""
    from ..engine.api import explain
    from .explain import show_explanation

    gc.enable()
    options = {
        "mode": mode.value,
        "threads": threads,
        "memory": memory,
        "block_bytes": block_bytes,
        "head": head,
    }
    show_explanation(explain(plan, params=_params(settings), **options), kernels)


@app.command()
def env() -> None:
    """Print versions, CPU features, BLAS, limits, devices and the cache's place."""
    from .environment import show_environment

    show_environment()


app.command()(bench)


def _terminated(number: int, _frame: Any) -> None:
    raise SystemExit(128 + number)


def main() -> None:
    gc.disable()  # imports make many objects and no garbage
    for name in ("OPENBLAS_NUM_THREADS", "VECLIB_MAXIMUM_THREADS"):
        os.environ.setdefault(name, "1")  # spares starting a pool of threads that no run uses
    signal.signal(signal.SIGTERM, _terminated)
    try:
        app(prog_name="matmill")
    except MatmillError as error:
        from .errors import show_error

        show_error(error)
        sys.exit(EXIT_BAD_PLAN if isinstance(error, PlanError) else EXIT_FAILED_RUN)
