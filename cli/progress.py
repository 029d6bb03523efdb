"""Shows how far a run has come: a bar on a terminal, and a line now and then in a log."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..engine.runtime.events import Listener, PassRecord
from ..engine.units import format_size
from .terminal import lines_text, show

FIRST_LOG_SECONDS = 5
LONGEST_LOG_GAP_SECONDS = 300


class _Progress(Listener):
    def begin(self, record: PassRecord) -> None:
        self.record, self.started = record, time.monotonic()

    def status(self, fraction: float) -> tuple[str, str]:
        """What the pass is, and how fast it goes."""
        record, seconds = self.record, time.monotonic() - self.started
        turn = f", run {record.runs}" if record.runs > 1 else ""
        left = round(seconds * (1 - fraction) / fraction)
        rate = (
            f"{format_size(record.input_bytes * fraction / seconds)}/s, "
            if record.input_bytes
            else ""
        )
        return (
            f"pass {record.number} ({lines_text(record.lines)}{turn})",
            f"{rate}{left // 60}:{left % 60:02} left",
        )


class _Log(_Progress):
    """Each gap is twice the last, so that a run of days leaves a short log."""

    def __init__(self) -> None:
        self.logged, self.gap_seconds = time.monotonic(), FIRST_LOG_SECONDS

    def advance(self, fraction: float) -> None:
        if time.monotonic() - self.logged > self.gap_seconds:
            self.logged, self.gap_seconds = (
                time.monotonic(),
                min(2 * self.gap_seconds, LONGEST_LOG_GAP_SECONDS),
            )
            what, pace = self.status(fraction)
            show(sys.stderr, f"{what}: {fraction:.0%}, {pace}")


class _Bar(_Progress):
    """It appears with the first report, so a quick run draws nothing."""

    def __init__(self) -> None:
        self.bar: Any = None

    def advance(self, fraction: float) -> None:
        if self.bar is None:
            from rich.console import Console
            from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

            columns = (
                TextColumn("{task.description}"),
                BarColumn(),
                TaskProgressColumn(),
                TextColumn("{task.fields[pace]}"),
            )
            self.bar = Progress(
                *columns,
                console=Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
            )
            self.bar.add_task("", total=1, pace="")
            self.bar.start()
        what, pace = self.status(fraction)
        self.bar.update(
            self.bar.task_ids[0], description=what, completed=fraction, pace=pace, refresh=True
        )

    def printed(self, text: str) -> None:
        self.close()
        super().printed(text)

    def close(self) -> None:
        if self.bar is not None:
            self.bar.stop()
            self.bar = None


@contextmanager
def listener_for(quiet: bool) -> Iterator[Listener]:
    listener = Listener() if quiet else _Bar() if sys.stderr.isatty() else _Log()
    try:
        yield listener
    finally:
        if isinstance(listener, _Bar):
            listener.close()
