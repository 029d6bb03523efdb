"""Runs one workload: a warm-up whose answers are compared, and then timed runs in turn."""

from __future__ import annotations

import shutil
import sys
from collections.abc import Sequence
from pathlib import Path

from ...formats.base import Location
from ..terminal import show
from .agreement import disagreement
from .contenders import Contender, prepare_matmill, prepare_peer
from .floor import find_floor
from .inputs import describe, survey
from .process import Conditions, NoResult, Run
from .results import MATMILL, Entry, Race, Rates
from .workload import Workload


class Referee:
    def __init__(
        self, workload: Workload, peers: Sequence[str], conditions: Conditions, scratch: Path
    ) -> None:
        self.workload, self.conditions = workload, conditions
        self.inputs = survey(workload.plan)
        self.contenders = [prepare_matmill(workload, scratch)] + [
            prepare_peer(name, workload, self.inputs, scratch, conditions.memory_bytes)
            for name in peers
            if name in workload.peers
        ]
        self.entries = {contender.name: Entry() for contender in self.contenders}

    def _withdraw(self, contender: Contender, status: str, reason: str) -> None:
        self.entries[contender.name] = Entry(status, reason)
        show(sys.stderr, (f"  {contender.name} {status}: {reason}", "yellow"))

    def _run(self, contender: Contender) -> Run | None:
        try:
            return contender.run(self.conditions) if self.entries[contender.name].ok else None
        except NoResult as error:
            self._withdraw(contender, error.status, error.reason)
            return None

    def _warm_up(self) -> int | None:
        """Check all answers against the first to arrive, and give the bytes that it stored."""
        workload, reference = self.workload, None
        for contender in self.contenders:
            if workload.data is None and not self.entries[MATMILL].ok and contender.name != MATMILL:
                # A peer runs the program as Python, so it gets only what matmill has accepted.
                self._withdraw(contender, "skipped", "matmill did not run the plan")
            ran = self._run(contender)
            if ran and reference is None:
                reference = contender
                continue
            if ran and reference:
                names, tolerance = workload.plan.outputs, workload.tolerance
                if found := disagreement(contender.output, reference.output, names, tolerance):
                    self._withdraw(contender, "disagrees", f"against {reference.name}, {found}")
            contender.clear()
        if reference is None:
            return None
        outputs = [describe(Location(reference.output, name)) for name in workload.plan.outputs]
        reference.clear()
        return sum(output.stored_bytes for output in outputs)

    def race(self, repeats: int, rates: Rates) -> Race:
        workload, matmill = self.workload, self.contenders[0]
        input_bytes = sum(part.size_bytes for parts in self.inputs.values() for part in parts)
        race = Race(workload.name, workload.about, workload.gemm_bound, input_bytes, self.entries)
        if (written_bytes := self._warm_up()) is None:
            return race
        race.floor = find_floor(workload.floor, self.inputs, written_bytes, rates)
        shutil.rmtree(matmill.cache, ignore_errors=True)
        if first := self._run(matmill):
            race.first_run_seconds = first.seconds
        for contender in self.contenders * repeats:
            if run := self._run(contender):
                entry = self.entries[contender.name]
                entry.seconds.append(run.seconds)
                entry.peak_bytes = max(entry.peak_bytes, run.peak_bytes)
            contender.clear()
        return race
