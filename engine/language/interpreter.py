"""Runs a program's instructions. Those on arrays add nodes to the graph."""

from __future__ import annotations

import builtins
import inspect
import itertools
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from ...formats.base import FormatError
from ..errors import MatmillError, PlanError, RunError, Span, suggest
from ..library.array import Array
from ..lineage import Step
from ..runtime.evaluator import Evaluator, NotKnown
from . import python
from .program import Block, Constant, Instruction, Operand, Register, Signature, Statement

MOST_CALL_DEPTH = 100


class _Unknown:
    """What a value is while a plan is explained, if it depends on data."""

    def __getattr__(self, name: str) -> Any:
        raise NotKnown

    def _refuse(self, *_: Any) -> Any:
        raise NotKnown

    __bool__ = __index__ = __iter__ = __len__ = __format__ = __float__ = _refuse


UNKNOWN = _Unknown()
_TAKE_UNKNOWN = {
    "store",
    "discard",
    "delete",
    "return",
    "collect",
    "if",
    "for",
    "list",
    "tuple",
    "choose",
}


class Jump(NamedTuple):
    op: str
    value: Any = None


class Scope:
    """`local_names` belong here even before they have a value."""

    def __init__(self, parent: Scope | None = None, local_names: tuple[str, ...] = ()) -> None:
        self.parent, self.local_names = parent, local_names
        self.values: dict[str, Any] = {}
        self.origins: dict[str, Step] = {}
        self.registers: dict[int, Any] = {}
        self.collected: list[Any] = []

    def bind(self, name: str, value: Any, origin: Step) -> None:
        self.values[name], self.origins[name] = value, origin

    def names(self) -> list[str]:
        return [*self.values, *(self.parent.names() if self.parent else ())]


class Interpreter:
    def __init__(self, evaluator: Evaluator, printed: Callable[[str], None]) -> None:
        self.evaluator, self.graph, self.printed = evaluator, evaluator.graph, printed
        self.builtins = python.BUILTINS | {"print": self._print}
        self.globals = self.scope = Scope()
        self.steps: dict[tuple[Span | None, Span], Step] = {}  # by outermost call, and statement
        self.step = Step("statement", "")
        self.controls: list[tuple[Step, bool]] = []  # enclosing branches, and whether each loops
        self.changed: dict[int, Step] = {}  # lists and dicts, by id
        self.call_site: Span | None = None
        self.depth = 0
        self.on_data: set[Span] = set()  # branches and loops that explaining could not decide
        self._clock = time.perf_counter()

    def run(self, block: Block) -> Any:
        """A jump, the value of an expression's block, or None."""
        for statement in block:
            if (outcome := self._statement(statement)) is not None:
                return outcome
        return None

    def _enter(self, step: Step) -> None:
        now = time.perf_counter() - self.evaluator.runner.seconds
        self.step.seconds += now - self._clock
        self._clock = now
        self.step = self.graph.step = step

    def _step_at(self, span: Span) -> Step:
        key = self.call_site, span
        if key not in self.steps:
            self.steps[key] = Step("statement", span.text.strip(), span)
        self.steps[key].runs += 1
        return self.steps[key]

    def _statement(self, statement: Statement) -> Any:
        outer = self.step
        if statement.span:
            self._enter(self._step_at(statement.span))
            self.step.use(self.controls[-1][0] if self.controls else None)
        outcome = None
        for instruction in statement.instructions:
            if (outcome := self._execute(instruction)) is not None:
                break
        if statement.value is not None:
            outcome = Jump("give", self._operand(statement.value))
        if statement.span:
            if outcome and outcome.op == "return":
                outer.use(self.step)
            self._enter(outer)
        return outcome

    def _execute(self, instruction: Instruction) -> Jump | None:
        values = [self._operand(operand) for operand in instruction.operands]
        self.graph.span = instruction.span
        try:
            if (
                self.evaluator.dry
                and instruction.op not in _TAKE_UNKNOWN
                and _holds_unknown(values)
            ):
                raise NotKnown
            result = _HANDLERS[instruction.op](self, instruction, *values)
        except NotKnown:
            number = (
                instruction.op == "call" and values[0] is float and isinstance(values[-1], Array)
            )
            result = values[-1] if number else UNKNOWN if instruction.result else None
        except MatmillError as error:
            error.span = error.span or instruction.span
            raise
        except FormatError as error:
            raise RunError(error.message, hint=error.hint, span=instruction.span) from error
        except KeyError as error:
            raise PlanError(f"there is no key {error}", span=instruction.span) from error
        except (
            TypeError,
            ValueError,
            IndexError,
            ArithmeticError,
            RuntimeError,
            StopIteration,
        ) as error:
            raise PlanError(_plain_message(error), span=instruction.span) from error
        if instruction.result is None:
            return result
        self.scope.registers[instruction.result.number] = result
        return None

    def _operand(self, operand: Operand) -> Any:
        if type(operand) is Register:
            value = self.scope.registers.pop(operand.number)
        elif type(operand) is Constant:
            return operand.value
        else:
            value = self.lookup(*operand)  # type: ignore[misc]
        if self.changed and isinstance(value, list | dict | set):
            self.step.use(self.changed.get(id(value)))
        return value

    def lookup(self, name: str, span: Span | None) -> Any:
        scope: Scope | None = self.scope
        while scope:
            if name in scope.values:
                self.step.use(scope.origins[name])
                return scope.values[name]
            if name in scope.local_names:
                hint = "a name that a function assigns is its own; pass the value in as an argument"
                raise PlanError(f"`{name}` is used before it has a value", span=span, hint=hint)
            scope = scope.parent
        if name in self.builtins:
            return self.builtins[name]
        if hasattr(builtins, name):
            raise PlanError(f"`{name}` is not supported in a program", span=span)
        own = [known for known in self.scope.names() if not known.startswith("$")]
        hint = suggest(name, [*own, *self.builtins]) or suggest(name, own)
        raise PlanError(f"`{name}` is not defined", span=span, hint=hint)

    def _print(self, *values: Any, sep: str = " ", end: str = "\n", flush: bool = False) -> None:
        self.printed(sep.join(map(str, python.printable(values))) + end)

    def _note_change(self, container: Any) -> None:
        if isinstance(container, list | dict | set):
            self.changed[id(container)] = self.step

    def _truth(self, instruction: Instruction, value: Any) -> bool | None:
        """None if it depends on data that is not being read."""
        self.graph.span = instruction.span
        try:
            return bool(value)
        except NotKnown:
            self.on_data.add(instruction.span)
            return None

    def _controlled(self, block: Block, loops: bool, on_data: bool = False) -> Jump | None:
        runner = self.evaluator.runner
        before, runner.repeats_on_data = runner.repeats_on_data, runner.repeats_on_data or on_data
        self.controls.append((self.step, loops))
        outcome = self.run(block)
        self.controls.pop()
        runner.repeats_on_data = before
        return outcome

    def _value_of(self, block: Block) -> Any:
        return self.run(block).value

    def do_store(self, instruction: Instruction, value: Any) -> None:
        self.scope.bind(instruction.detail, value, self.step)
        if isinstance(value, Array):
            node = value.node
            self.step.assigns[instruction.detail] = node.shape, node.dtype, node.digest

    def do_delete(self, instruction: Instruction, _value: Any) -> None:
        self.scope.values.pop(instruction.detail, None)

    def do_discard(self, _: Instruction, _value: Any) -> None:
        pass

    def do_apply(self, instruction: Instruction, *values: Any) -> Any:
        return python.OPERATORS[instruction.detail](*values)

    def do_update(self, instruction: Instruction, target: Any, value: Any) -> Any:
        self._note_change(target)
        return python.UPDATES[instruction.detail](target, value)

    def do_member(self, instruction: Instruction, value: Any) -> Any:
        if instruction.detail in python.MUTATORS:
            self._note_change(value)
        return python.member(value, instruction.detail)

    def do_index(self, _: Instruction, value: Any, key: Any) -> Any:
        if isinstance(value, type):
            raise PlanError(f"the type `{value.__name__}` cannot be indexed")
        return value[key]

    def do_put(self, _: Instruction, target: Any, key: Any, value: Any) -> None:
        self._note_change(target)
        target[key] = (
            python.items_of(value) if isinstance(target, list) and isinstance(key, slice) else value
        )

    def do_slice(self, _: Instruction, *bounds: Any) -> slice:
        return slice(*bounds)

    def do_call(self, instruction: Instruction, function: Any, *values: Any) -> Any:
        return python.call(function, *_spread(instruction, values))

    def do_list(self, instruction: Instruction, *values: Any) -> list[Any]:
        return _spread(instruction, values)[0]

    def do_tuple(self, instruction: Instruction, *values: Any) -> tuple[Any, ...]:
        return tuple(_spread(instruction, values)[0])

    def do_set(self, instruction: Instruction, *values: Any) -> set[Any]:
        return set(_spread(instruction, values)[0])

    def do_dict(self, _: Instruction, *values: Any) -> dict[Any, Any]:
        return dict(zip(values[::2], values[1::2]))

    def do_join(self, _: Instruction, *parts: str) -> str:
        return python.limited("".join(parts))

    def do_format(self, instruction: Instruction, value: Any, spec: str | None) -> str:
        convert = {"r": repr, "s": str, "a": ascii}.get(instruction.detail)
        return python.formatted(convert(python.printable(value)) if convert else value, spec or "")

    def do_unpack(self, instruction: Instruction, value: Any) -> Any:
        count, star = instruction.detail
        items = (
            python.items_of(value) if star is not None else list(itertools.islice(value, count + 1))
        )
        if star is not None and len(items) >= count - 1:
            end = len(items) - (count - 1 - star)
            items[star:end] = [items[star:end]]
        if len(items) != count:
            found = (
                len(value)
                if hasattr(value, "__len__")
                else "more"
                if len(items) > count
                else len(items)
            )
            raise PlanError(f"cannot unpack {found} values into {count} names")
        return iter(items)

    def do_next(self, _: Instruction, items: Any) -> Any:
        return next(items)

    def do_import(self, instruction: Instruction) -> Any:
        if instruction.detail not in python.MODULES:
            raise PlanError(
                f"importing `{instruction.detail}` is not supported",
                hint="a program can import `numpy` and `math`",
            )
        return python.MODULES[instruction.detail]

    def do_and(self, instruction: Instruction, left: Any) -> Any:
        return self._value_of(instruction.blocks[0]) if left else left

    def do_or(self, instruction: Instruction, left: Any) -> Any:
        return left or self._value_of(instruction.blocks[0])

    def do_choose(self, instruction: Instruction, condition: Any) -> Any:
        return self._value_of(instruction.blocks[self._truth(instruction, condition) is False])

    def do_if(self, instruction: Instruction, condition: Any) -> Jump | None:
        truth = self._truth(instruction, condition)
        return self._controlled(instruction.blocks[truth is False], False, truth is None)

    def do_while(self, instruction: Instruction) -> Jump | None:
        test, body, orelse = instruction.blocks
        while (truth := self._truth(instruction, self._value_of(test))) is not False:
            outcome = self._controlled(body, True, truth is None)
            if outcome and outcome.op != "continue":
                return outcome if outcome.op == "return" else None
            if truth is None:
                return self._once_more(instruction)
        return self._controlled(orelse, False)

    def _once_more(self, instruction: Instruction) -> None:
        """Explaining shows one turn of a loop on data, with the passes that its test then needs."""
        runner = self.evaluator.runner
        before, runner.repeats_on_data = runner.repeats_on_data, True
        self._truth(instruction, self._value_of(instruction.blocks[0]))
        runner.repeats_on_data = before

    def do_for(self, instruction: Instruction, items: Any) -> Jump | None:
        body, orelse = instruction.blocks
        if items is UNKNOWN:
            self.on_data.add(instruction.span)
        for item in [UNKNOWN] if items is UNKNOWN else items:
            self.scope.registers[instruction.detail.number] = item
            outcome = self._controlled(body, True, items is UNKNOWN)
            if outcome and outcome.op != "continue":
                return outcome if outcome.op == "return" else None
        return self._controlled(orelse, False)

    def do_break(self, instruction: Instruction) -> Jump:
        next(step for step, loops in reversed(self.controls) if loops).use(self.step)
        return Jump(instruction.op)

    do_continue = do_break

    def do_return(self, _: Instruction, value: Any) -> Jump:
        return Jump("return", value)

    def do_assert(self, instruction: Instruction, condition: Any) -> None:
        if not condition:
            reason = f": {self._value_of(instruction.blocks[0])}" if instruction.blocks else ""
            raise RunError(f"assertion failed{reason}")

    def do_raise(self, instruction: Instruction, *values: Any) -> None:
        if not self.evaluator.runner.repeats_on_data:
            raise RunError(f"{instruction.detail}: {' '.join(map(str, python.printable(values)))}")

    def do_comprehension(self, instruction: Instruction) -> Any:
        outer = self.scope
        inner = self.scope = Scope(outer)
        self.run(instruction.blocks[0])
        self.scope = outer
        return getattr(builtins, instruction.detail)(inner.collected)

    def do_collect(self, _: Instruction, value: Any) -> None:
        self.scope.collected.append(value)
        python.limited(self.scope.collected)

    def do_function(self, instruction: Instruction, *values: Any) -> Callable[..., Any]:
        signature: Signature = instruction.detail
        defaults = dict(zip(signature.defaults, values))
        kinds: Any = type(inspect.Parameter.VAR_KEYWORD)
        binder = inspect.Signature(
            [
                inspect.Parameter(
                    name, kinds(kind), default=defaults.get(name, inspect.Parameter.empty)
                )
                for name, kind in signature.parameters
            ]
        )
        closure = self.scope

        def function(*args: Any, **options: Any) -> Any:
            try:
                bound = binder.bind(*args, **options)
            except TypeError as error:
                raise PlanError(f"cannot call `{signature}`: {error}") from None
            bound.apply_defaults()
            return self._call(instruction, Scope(closure, signature.local_names), bound.arguments)

        return function

    def _call(self, definition: Instruction, scope: Scope, arguments: dict[str, Any]) -> Any:
        if self.depth >= MOST_CALL_DEPTH:
            raise PlanError(f"calls are nested past the limit of {MOST_CALL_DEPTH}")
        outer = self.scope, self.call_site, self.graph.span
        self.call_site = self.call_site or self.graph.span
        entry = self._step_at(definition.span)
        for used in list(self.step.uses):
            entry.use(used)
        for name, value in arguments.items():
            scope.bind(name, value, entry)
        self.scope, self.depth = scope, self.depth + 1
        outcome = self.run(definition.blocks[0])
        self.scope, self.call_site, self.graph.span = outer
        self.depth -= 1
        return outcome.value if outcome else None


_HANDLERS = {
    name[3:]: method for name, method in vars(Interpreter).items() if name.startswith("do_")
}


def _spread(instruction: Instruction, values: tuple[Any, ...]) -> tuple[list[Any], dict[str, Any]]:
    if instruction.detail is None:
        return list(values), {}
    args, options = [], {}
    for mark, value in zip(instruction.detail, values):
        if mark in ("", "*"):
            args = python.limited(args + (python.items_of(value) if mark else [value]))
        else:
            options = dict(**options, **(value if mark == "**" else {mark: value}))
    return args, options


def _holds_unknown(values: Any) -> bool:
    inner = [item for value in values if isinstance(value, list | tuple) for item in value]
    return any(value is UNKNOWN for value in (*values, *inner))


def _plain_message(error: Exception) -> str:
    """Python's own words, without the names of our classes."""
    text = str(error) or type(error).__name__
    return (
        text.replace("'Array'", "'array'").replace("Array", "array") if "'Array'" in text else text
    )
