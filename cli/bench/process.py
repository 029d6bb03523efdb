"""Runs one whole process, and measures its time and its own peak memory."""

from __future__ import annotations

import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ...engine import machine
from ...engine.units import KIB, format_size
from .peer import EXIT_SKIPPED

DISTORTING = ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE", "PYTHONDONTWRITEBYTECODE")
WATCH_SECONDS = 0.1 if sys.platform == "linux" else 0.5
USABLE_MEMORY = 0.85
LONGEST_REASON = 300

# Linux's ru_maxrss starts from the size of the process that forks, so a tiny one does that.
LAUNCHER = """
import os, sys, time
start = time.perf_counter()
pid = os.posix_spawn(sys.argv[1], sys.argv[1:], os.environ,
                     file_actions=[(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)])
print(pid, flush=True)
_, status, usage = os.wait4(pid, 0)
print(os.waitstatus_to_exitcode(status), time.perf_counter() - start, usage.ru_maxrss)
"""


class Run(NamedTuple):
    seconds: float
    peak_bytes: int


class NoResult(Exception):
    """A process was `skipped`, was `stopped` or `failed`."""

    def __init__(self, status: str, reason: str) -> None:
        super().__init__(reason)
        self.status, self.reason = status, reason


class Conditions(NamedTuple):
    """What every measured process gets."""

    environment: Mapping[str, str]
    timeout_seconds: float
    memory_bytes: int


def conditions_for(environment: Mapping[str, str], timeout_seconds: float) -> Conditions:
    kept = {name: value for name, value in environment.items() if name not in DISTORTING}
    return Conditions(kept, timeout_seconds, _spare_memory_bytes())


def physical_memory_bytes() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")


def _spare_memory_bytes() -> int:
    free_bytes = physical_memory_bytes()
    if (allowed_bytes := machine.default_memory_bytes()) < free_bytes // 2:
        return allowed_bytes  # a cgroup is the tighter limit
    if sys.platform == "linux":
        available = Path("/proc/meminfo").read_text().partition("MemAvailable:")[2]
        free_bytes = int(available.split()[0]) * KIB
    return int(free_bytes * USABLE_MEMORY)


def _resident_bytes(pid: int) -> int:
    with suppress(OSError, ValueError):  # it may have just ended
        if sys.platform == "linux":
            pages = Path(f"/proc/{pid}/statm").read_text().split()[1]
            return int(pages) * os.sysconf("SC_PAGE_SIZE")
        listing = subprocess.run(["ps", "-o", "rss=", "-p", str(pid)], capture_output=True)
        return int(listing.stdout) * KIB
    return 0


def _watch(launcher: subprocess.Popen[str], pid: int, conditions: Conditions) -> None:
    deadline = time.monotonic() + conditions.timeout_seconds
    while True:
        with suppress(subprocess.TimeoutExpired):
            launcher.wait(WATCH_SECONDS)
            return
        if time.monotonic() > deadline:
            raise NoResult("stopped", f"it ran past {conditions.timeout_seconds:g} s")
        if _resident_bytes(pid) > conditions.memory_bytes:
            free = format_size(conditions.memory_bytes)
            raise NoResult("stopped", f"it needs more than the {free} of memory that are free")


def _complaint(log: str, code: int) -> str:
    """matmill's error, or else the last line, which ends a traceback."""
    if code < 0:
        return f"it was ended by signal {-code}"
    lines = [line for line in log.splitlines() if line.strip()]
    errors = [line.removeprefix("error: ") for line in lines if line.startswith("error: ")]
    return (errors or lines or [f"it exited with code {code}"])[-1][:LONGEST_REASON]


def run_python(arguments: Sequence[str], conditions: Conditions, **variables: str) -> Run:
    """Run this interpreter with these arguments and further environment variables."""
    command = [sys.executable, "-I", "-S", "-c", LAUNCHER, sys.executable, "-P", *arguments]
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=log, text=True,
            env={**conditions.environment, **variables}, process_group=0,
        ) as launcher,
    ):  # fmt: skip
        assert launcher.stdout
        try:
            _watch(launcher, int(launcher.stdout.readline()), conditions)
        except BaseException:
            with suppress(OSError):
                os.killpg(launcher.pid, signal.SIGKILL)
            raise
        code, seconds, peak = launcher.stdout.read().split()
        if int(code):
            log.seek(0)
            status = "skipped" if int(code) == EXIT_SKIPPED else "failed"
            raise NoResult(status, _complaint(log.read(), int(code)))
    return Run(float(seconds), int(peak) * (KIB if sys.platform == "linux" else 1))
