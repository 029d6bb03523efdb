"""One run of a plan, from opening its inputs to committing its outputs."""

from __future__ import annotations

import copy
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from ..formats.base import FormatError, Location, Meter, Source, Stamp
from ..formats.outputs import Outputs, check_storage
from ..formats.registry import joined, open_parts
from ..formats.stamps import check_unchanged
from .errors import MatmillError, PlanError, RunError, Span, reporting, suggest
from .graph.build import window
from .graph.node import Graph, Node, data
from .language.guesses import require_known
from .language.interpreter import Interpreter
from .library.array import Array, as_node
from .library.typed import as_dtype
from .options import Options
from .plan import Plan
from .runtime.evaluator import Evaluator, NotKnown
from .runtime.events import Listener
from .schedule.sweep import Goal
from .version import VERSION

OUTPUT_FORMAT = 1


class ExecutionContext:
    """All of a run's state. `arrays` stand in for inputs, and `returned` names variables to give
    back. If `dry`, passes are scheduled but nothing is read or written.
    """

    def __init__(
        self,
        plan: Plan,
        options: Options,
        listener: Listener,
        arrays: Mapping[str, Any] | None = None,
        returned: Sequence[str] = (),
        dry: bool = False,
    ) -> None:
        self.plan, self.options, self.listener = plan, options, listener
        self.arrays = {name: _native(value) for name, value in (arrays or {}).items()}
        self.returned, self.dry = returned, dry
        self.writes = options.head is None and not dry
        self.graph = Graph(plan.checks_overflow)
        self.sources: dict[str, Source] = {}
        self.parts: dict[str, list[Location]] = {}  # of each source
        self.results: dict[str, Node] = {}
        self.ancestries: dict[str, int] = {}
        self.values: dict[str, np.ndarray] = {}
        self.started = time.time()
        self.seconds = self.commit_seconds = 0.0
        self.evaluator: Evaluator
        self.interpreter: Interpreter

    @property
    def stamps(self) -> list[Stamp]:
        return [stamp for source in self.sources.values() for stamp in source.stamps]

    def execute(self) -> None:
        started = time.perf_counter()
        self._check_names()
        with ExitStack() as stack, reporting(RunError):
            for name, (location, decode, span) in self.plan.inputs.items():
                if name not in self.arrays:
                    with reporting(RunError, span):
                        parts = open_parts(location, decode)
                        self.sources[name], self.parts[name] = joined(location, parts), list(parts)
                    stack.callback(self.sources[name].close)
            outputs = stack.enter_context(self._open_outputs())
            inputs = [*self.sources.values(), *self.arrays.values()]
            self.evaluator = Evaluator(self.options, self.graph, inputs, self.listener, self.dry)
            self.interpreter = Interpreter(self.evaluator, self.listener.printed)
            try:
                with self.evaluator.active():
                    self._bind_inputs()
                    self.interpreter.run(self.plan.program.body)
                    self._collect_results()
                    self._compute_results(outputs)
            except (FormatError, MatmillError):
                check_unchanged(self.stamps)  # the likelier cause of whatever went wrong
                raise
            check_unchanged(self.stamps)
            if self.writes:
                committing = time.perf_counter()
                outputs.commit()
                self.commit_seconds = time.perf_counter() - committing
        self.seconds = time.perf_counter() - started

    def _check_names(self) -> None:
        plan = self.plan
        known = {*plan.program.assigned, *plan.inputs, *plan.params, *self.arrays}
        for name, span in self._wanted().items():
            if name not in known:
                raise PlanError(
                    f"the program never assigns the output `{name}`",
                    span=span,
                    hint=suggest(name, known),
                )

    def _wanted(self) -> dict[str, Span | None]:
        return dict.fromkeys(self.returned) | {
            name: output.span for name, output in self.plan.outputs.items()
        }

    def _open_outputs(self) -> Outputs:
        wanted = list(self.plan.outputs.values())
        try:
            return Outputs([output.location for output in wanted], self.stamps)
        except FormatError:
            for count, last in enumerate(wanted, 1):  # to point at the one at fault
                with reporting(PlanError, last.span):
                    Outputs([output.location for output in wanted[:count]], self.stamps)
            raise

    def _bind_inputs(self) -> None:
        interpreter, lineage = self.interpreter, self.interpreter.lineage
        for name, value in self.plan.params.items():
            interpreter.bind(name, _own_copy(value), lineage.add("parameter", name))
        nodes = {}
        for name, source in self.sources.items():
            location, decode, _ = self.plan.inputs[name]
            nodes[name] = data(source, (location.member, decode, source.stamps))
        for name, array in self.arrays.items():
            nodes[name] = data(array, ("given", name, self.started))
        longest = max([node.shape[0] for node in nodes.values() if node.ndim], default=0)
        for name, node in nodes.items():
            self.evaluator.runner.names[node.digest] = name
            if self.options.head is not None and node.shape[:1] == (longest,):
                rows = range(longest)[: self.options.head]
                node = window(node, (rows, *map(range, node.shape[1:])))
            array = Array(node, c_order=name in self.sources)
            interpreter.bind(name, array, lineage.add("input", name))

    def _collect_results(self) -> None:
        for name, span in self._wanted().items():
            value, trace = self.interpreter.read(name, span)
            try:
                require_known([value])
                self.results[name] = as_node(value)
            except NotKnown:
                continue
            except (PlanError, ValueError, TypeError, OverflowError) as error:
                reason = getattr(error, "message", error)
                raise PlanError(
                    f"the output `{name}` is not an array: {reason}", span=span
                ) from None
            self.ancestries[name] = trace.ancestry
            self.evaluator.runner.names.setdefault(self.results[name].digest, name)
        self.interpreter.forget()

    def _compute_results(self, outputs: Outputs) -> None:
        wanted = {
            name: output for name, output in self.plan.outputs.items() if name in self.results
        }
        storages = {}
        for name, output in wanted.items():
            with reporting(PlanError, output.span):
                storages[name] = check_storage(
                    output.storage, self.results[name].shape, self.results[name].dtype
                )
        if self.writes:
            outputs.reserve(
                {output.location: self.results[name].nbytes for name, output in wanted.items()}
            )
        goals = [Goal(self.results[name]) for name in self.returned]
        attributes = {"matmill_format": str(OUTPUT_FORMAT), "matmill_version": VERSION}
        for name, (location, _, like, span) in wanted.items():
            node, storage = self.results[name], storages[name]
            model = self.parts.get(like or "", ())
            with reporting(RunError, span):
                sink = (
                    outputs.create(location, node.shape, node.dtype, storage, attributes, model)
                    if self.writes
                    else _Nowhere(storage.chunks)
                )
            goals += [Goal(node, sink)] if node.size else []
        self.evaluator.reach(goals)
        if self.returned:
            values = self.evaluator.values(
                [self.results[name] for name in self.returned], "returning the results"
            )
            for name, value in zip(self.returned, values):
                # The caller may change a result, and that must change no input or other result.
                others = [*self.arrays.values(), *self.values.values()]
                shared = any(np.may_share_memory(value, other) for other in others)
                self.values[name] = value.copy() if shared or not value.flags.writeable else value


class _Nowhere:
    """The sink of an output that is only tried or explained."""

    def __init__(self, chunks: Any) -> None:
        self.chunks = chunks

    def writer_bytes(self, block_bytes: int) -> int:
        return 2 * block_bytes

    def writer(self, meter: Meter) -> _Nowhere:
        return self

    def write(self, region: Any, block: np.ndarray) -> None:
        pass


def _own_copy(value: Any) -> Any:
    """A parameter as the program's own value, which it may change."""
    if isinstance(value, np.ndarray | np.generic):
        return Array(as_node(value))
    if type(value) is list or type(value) is tuple:
        return type(value)(map(_own_copy, value))
    if isinstance(value, dict):
        return {key: _own_copy(item) for key, item in value.items()}
    return copy.copy(value)


def _native(value: Any) -> np.ndarray:
    """Kernels need aligned elements in the machine's byte order."""
    if isinstance(value, np.ma.MaskedArray):
        raise PlanError("masked arrays are not supported", hint="pass `array.filled(np.nan)`")
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise PlanError(f"an input is not an array: {error}") from None
    array = np.require(array, as_dtype(array.dtype), "A")
    return array.copy() if any(stride % array.itemsize for stride in array.strides) else array
