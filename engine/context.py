"""One run of a plan, from opening its inputs to committing its outputs."""

from __future__ import annotations

import copy
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

from ..formats.base import FormatError, Meter, Source, Stamp
from ..formats.outputs import Outputs, check_storage
from ..formats.registry import open_source
from ..formats.stamps import check_unchanged
from .errors import MatmillError, PlanError, RunError, Span, suggest
from .graph.build import window
from .graph.node import Graph, Node, data
from .language.interpreter import UNKNOWN, Interpreter
from .library.array import Array, as_node
from .library.typed import as_dtype
from .lineage import Step
from .options import Options
from .plan import Plan
from .runtime.evaluator import Evaluator, NotKnown
from .runtime.events import Listener
from .schedule.sweep import Goal
from .version import VERSION

OUTPUT_FORMAT = 1
RECURSION_LIMIT = 10_000  # enough for the stated limits on nesting, calls and pending nodes


@contextmanager
def reporting(kind: type[MatmillError], span: Span | None = None) -> Iterator[None]:
    """Give errors about files, and those with no position yet, a place in the plan."""
    try:
        yield
    except FormatError as error:
        raise kind(error.message, hint=error.hint, span=span) from error
    except MatmillError as error:
        error.span = error.span or span
        raise
    except MemoryError:
        raise RunError("the system ran out of memory", hint="try a lower `--memory`") from None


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
        self.results: dict[str, Node] = {}
        self.origins: dict[str, Step] = {}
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
        sys.setrecursionlimit(max(RECURSION_LIMIT, sys.getrecursionlimit()))
        self._check_names()
        with ExitStack() as stack, reporting(RunError):
            for name, (location, span) in self.plan.inputs.items():
                if name not in self.arrays:
                    with reporting(RunError, span):
                        self.sources[name] = open_source(location)
                    stack.callback(self.sources[name].close)
            first = next(iter(self.plan.outputs.values()), None)
            with reporting(
                PlanError, first.span if first and len(self.plan.outputs) == 1 else None
            ):
                outputs = stack.enter_context(
                    Outputs([o.location for o in self.plan.outputs.values()], self.stamps)
                )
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

    def _bind_inputs(self) -> None:
        scope = self.interpreter.globals
        for name, value in self.plan.params.items():
            numeric = isinstance(value, np.ndarray | np.generic)
            value = Array(as_node(value)) if numeric else copy.deepcopy(value)
            scope.bind(name, value, Step("parameter", name))
        nodes = {
            name: data(source, (self.plan.inputs[name].location.member, source.stamps))
            for name, source in self.sources.items()
        }
        nodes |= {
            name: data(array, ("given", name, self.started)) for name, array in self.arrays.items()
        }
        longest = max([node.shape[0] for node in nodes.values() if node.ndim], default=0)
        for name, node in nodes.items():
            self.evaluator.runner.names[node.digest] = name
            if self.options.head is not None and node.shape[:1] == (longest,):
                node = window(
                    node, (range(longest)[: self.options.head], *map(range, node.shape[1:]))
                )
            scope.bind(name, Array(node, c_order=name in self.sources), Step("input", name))

    def _collect_results(self) -> None:
        for name, span in self._wanted().items():
            if name not in self.interpreter.globals.values:
                raise PlanError(
                    f"the output `{name}` has no value when the program ends", span=span
                )
            step = self.origins[name] = self.graph.step = self.interpreter.step = Step(
                "output", name, span
            )
            self.graph.span = span
            value = self.interpreter.lookup(name, span)
            step.use(self.interpreter.changed.get(id(value)))
            try:
                with reporting(PlanError, span):
                    self.results[name] = as_node(value)
            except (ValueError, OverflowError) as error:
                raise PlanError(
                    f"the output `{name}` is not an array: {error}", span=span
                ) from None
            except (NotKnown, PlanError):
                if not self.dry or (not self.interpreter.on_data and value is not UNKNOWN):
                    raise
                continue
            self.evaluator.runner.names.setdefault(self.results[name].digest, name)
        self.interpreter.globals.values.clear()  # what no output needs is never computed
        self.graph.step = None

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
        for name, (location, _, span) in wanted.items():
            node, storage = self.results[name], storages[name]
            with reporting(RunError, span):
                sink = (
                    outputs.create(location, node.shape, node.dtype, storage, attributes)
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


def _native(value: Any) -> np.ndarray:
    """Kernels need aligned elements in the machine's byte order."""
    if isinstance(value, np.ma.MaskedArray):
        raise PlanError("masked arrays are not supported", hint="pass `array.filled(np.nan)`")
    array = np.asarray(value)
    array = np.require(array, as_dtype(array.dtype), "A")
    return array.copy() if any(stride % array.itemsize for stride in array.strides) else array
