"""Reads a plan: YAML 1.2, checked key by key, with the position of everything in it."""

from __future__ import annotations

import json
import keyword
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode, SequenceNode

from ..formats.base import FormatError, Location, Storage
from ..formats.registry import parse_location
from .errors import PlanError, Span, suggest
from .language.parser import Text, parse
from .language.program import Program
from .units import MIB, format_size

MOST_PLAN_BYTES = MIB
MOST_NESTING = 32
MOST_VALUES = 200_000  # in one parameter, with aliases expanded
KEYS = ("params", "inputs", "program", "outputs", "overflow")


class Input(NamedTuple):
    location: Location
    span: Span | None


class Output(NamedTuple):
    location: Location
    storage: Storage
    span: Span | None


class Plan(NamedTuple):
    file: str
    params: dict[str, Any]
    inputs: dict[str, Input]
    text: Text
    program: Program
    outputs: dict[str, Output]
    checks_overflow: bool


def read_text(path: Path, span: Span | None = None) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MOST_PLAN_BYTES + 1)
    except OSError as error:
        raise PlanError(f"cannot read {path}: {error.strerror}", span=span) from None
    except UnicodeDecodeError:
        raise PlanError(
            f"{path} is not UTF-8 text", span=span, hint="save it with the UTF-8 encoding"
        ) from None
    return text


def load_plan(path: Path, settings: Mapping[str, Any]) -> Plan:
    return parse_plan(read_text(path), str(path), path.parent, settings)


def parse_plan(text: str, file: str, folder: Path, settings: Mapping[str, Any]) -> Plan:
    """`settings` replace parameters, and paths are relative to `folder`."""
    return _Reader(text, file, folder).plan(settings)


def plan_from_mapping(plan: Mapping[str, Any], settings: Mapping[str, Any]) -> Plan:
    """The mapping is checked as the YAML that spells it. Parameters pass through untouched."""
    params = dict(plan.get("params") or {})
    entries = {**plan, "params": dict.fromkeys(params)}
    program = entries.pop("program", None)
    text = "".join(
        f"{key}: {json.dumps(value, default=str, ensure_ascii=False)}\n"
        for key, value in entries.items()
    )
    if program is not None:
        code = textwrap.indent(textwrap.dedent(str(program)), "  ")
        text = (
            f"program: {json.dumps(str(program))}\n"
            if _names_file(str(program))
            else f"program: |2\n{code}\n"
        ) + text
    return parse_plan(text, "<plan>", Path(), params | dict(settings))


def _names_file(program: str) -> bool:
    return bool(re.fullmatch(r"[^\n=(]*\.py", program.strip(), re.IGNORECASE))


def parse_setting(setting: str) -> tuple[str, Any]:
    """`name=value`, with the value read as it would be in the plan."""
    name, equals, value = setting.partition("=")
    if not equals:
        raise PlanError(f"`--set {setting}` has no value", hint="write `--set name=value`")
    reader = _Reader(value, "--set", Path())
    return name.strip(), "" if reader.root is None else reader.value(reader.root)


def _check_size(text: str, file: str) -> None:
    if len(text) > MOST_PLAN_BYTES:
        raise PlanError(f"{file} is past the size limit of {format_size(MOST_PLAN_BYTES)}")


class _Reader:
    def __init__(self, text: str, file: str, folder: Path) -> None:
        _check_size(text, file)
        self.file, self.folder, self.lines = file, folder, text.split("\n")
        self.yaml: Any = YAML(typ="safe", pure=True)
        self.yaml.max_depth = MOST_NESTING
        self.values_left = MOST_VALUES
        self.params: dict[str, Any] = {}
        try:
            self.root: Any = self.yaml.compose(text)
        except (YAMLError, AssertionError) as error:
            mark = getattr(error, "problem_mark", None)
            problem = getattr(error, "problem", None) or str(error).splitlines()[0]
            if "Depth" in type(error).__name__:
                problem = f"it is nested past the limit of {MOST_NESTING} levels"
            hint = "indent with spaces, not tabs" if "'\\t'" in problem else None
            raise PlanError(
                f"{file} is not valid YAML: {problem}",
                span=mark and self._at(mark, mark),
                hint=hint,
            ) from None

    def _at(self, start: Any, end: Any) -> Span:
        text = self.lines[min(start.line, len(self.lines) - 1)]
        stop = end.column if end.line == start.line else len(text)
        return Span(self.file, start.line + 1, start.column, max(stop, start.column + 1), text)

    def span(self, node: Any) -> Span:
        return self._at(node.start_mark, node.end_mark)

    def value(self, node: Any, depth: int = 0) -> Any:
        self.values_left -= 1
        if depth > MOST_NESTING or self.values_left < 0:
            raise PlanError(
                f"values are past the limit of {MOST_NESTING} levels or {MOST_VALUES:,} items",
                span=self.span(node),
            )
        if isinstance(node, SequenceNode):
            return [self.value(item, depth + 1) for item in node.value]
        if isinstance(node, MappingNode):
            return {
                key: self.value(item, depth + 1)
                for key, (_, item) in self.mapping(node, "a value").items()
            }
        kind = str(node.tag).removeprefix("tag:yaml.org,2002:")
        if kind in ("str", "timestamp", "value", "merge"):  # YAML 1.2 has only the first of these
            return node.value
        if kind not in ("int", "float", "bool", "null"):
            raise PlanError(f"the tag `{node.tag}` is not supported", span=self.span(node))
        try:
            return self.yaml.constructor.construct_object(node)
        except (ValueError, KeyError, IndexError):
            raise PlanError(f"this is not a valid {kind}", span=self.span(node)) from None

    def mapping(
        self, node: Any, what: str, known: Sequence[str] | None = None
    ) -> dict[str, tuple[Any, Any]]:
        """Each key with its own node and its value's."""
        if node is None or (isinstance(node, ScalarNode) and self.value(node) is None):
            return {}
        if not isinstance(node, MappingNode):
            raise PlanError(
                f"{what} must be a mapping of names to values",
                span=self.span(node),
                hint="write each as `name: value`, with a space after the colon",
            )
        entries: dict[str, tuple[Any, Any]] = {}
        for key, item in node.value:
            if not isinstance(key, ScalarNode):
                raise PlanError(
                    "a key must be a name",
                    span=self.span(key),
                    hint="put quotes around a path that starts with `{`",
                )
            if key.value in entries:
                first = entries[key.value][0].start_mark.line + 1
                raise PlanError(
                    f"duplicate key `{key.value}`",
                    span=self.span(key),
                    label=f"first given on line {first}",
                )
            if known is not None and key.value not in known:
                raise PlanError(
                    f"unknown key `{key.value}` in {what}",
                    span=self.span(key),
                    hint=suggest(key.value, known),
                )
            entries[key.value] = key, item
        return entries

    def section(
        self, top: dict[str, tuple[Any, Any]], name: str, read: Callable[[Any], Any]
    ) -> dict[str, Any]:
        entries = self.mapping(top.get(name, (None, None))[1], f"`{name}`")
        for variable, (key, _) in entries.items():
            if (
                not variable.isidentifier()
                or keyword.iskeyword(variable)
                or variable in ("np", "mm")
            ):
                raise PlanError(
                    f"`{variable}` cannot be the name of a variable", span=self.span(key)
                )
            if name == "inputs" and variable in self.params:
                raise PlanError(
                    f"`{variable}` is both a parameter and an input", span=self.span(key)
                )
        return {variable: read(node) for variable, (_, node) in entries.items()}

    def path_text(self, node: Any) -> str:
        """With `{name}` replaced by a parameter's value, and doubled braces by single ones."""
        if not isinstance(node, ScalarNode) or self.value(node) is None:
            raise PlanError(
                "a path is needed here", span=self.span(node), hint="write it like `data.h5:/name`"
            )

        def replace(found: re.Match[str]) -> str:
            name = found[1]
            if name is None:
                return found[0][0]
            if name not in self.params:
                raise PlanError(
                    f"`{{{name}}}` is not a parameter",
                    span=self.span(node),
                    hint=suggest(name, self.params),
                )
            try:
                return format(self.params[name], found[2] or "")
            except (ValueError, TypeError) as error:
                raise PlanError(
                    f"cannot format `{found[0]}`: {error}", span=self.span(node)
                ) from None

        return re.sub(
            r"\{\{|\}\}|\{(\w+)(?::(\d{0,3}(?:\.\d{1,2})?[a-z]?))?\}", replace, node.value
        )

    def place(
        self, node: Any, key: str, others: Sequence[str]
    ) -> tuple[Location, Span, dict[str, Any]]:
        """A location, given alone or under `key` beside other options."""
        options = {}
        if isinstance(node, MappingNode):
            options = {
                name: item
                for name, (_, item) in self.mapping(node, "this entry", [key, *others]).items()
            }
            if key not in options:
                raise PlanError(f"`{key}:` is missing", span=self.span(node))
            node = options.pop(key)
        try:
            return parse_location(self.path_text(node), self.folder), self.span(node), options
        except FormatError as error:
            raise PlanError(error.message, span=self.span(node), hint=error.hint) from None

    def input(self, node: Any) -> Input:
        location, span, _ = self.place(node, "from", [])
        return Input(location, span)

    def output(self, node: Any) -> Output:
        location, span, options = self.place(node, "to", ["compression", "chunks"])
        chunks, compression = (
            self.value(options[k]) if k in options else None for k in ("chunks", "compression")
        )
        chunks = [chunks] if type(chunks) is int else chunks
        if chunks is not None and not (
            isinstance(chunks, list) and all(type(n) is int for n in chunks)
        ):
            raise PlanError(
                "`chunks` must be a list of whole numbers",
                span=self.span(options["chunks"]),
                hint="write it like `[4096, -1]`",
            )
        return Output(
            location,
            Storage(chunks and tuple(chunks), None if compression is None else str(compression)),
            span,
        )

    def program_text(self, node: Any) -> Text:
        if not isinstance(node, ScalarNode):
            raise PlanError(
                "`program` must be text",
                span=self.span(node),
                hint="write `program: |` and indent the lines below it",
            )
        if node.style != "|" and _names_file(node.value):
            path = self.folder / self.path_text(node).strip()
            code = read_text(path, self.span(node))
            _check_size(code, str(path))
            return Text(code, str(path), 1, code.split("\n"))
        first_line = node.start_mark.line + (2 if node.style in ("|", ">") else 1)
        if node.style != "|" and node.end_mark.line > first_line and "\n" not in node.value.strip():
            hint = "write `program: |`, which keeps the lines apart"
            raise PlanError(
                "YAML joins the lines of this program into one", span=self.span(node), hint=hint
            )
        return Text(node.value, self.file, first_line, self.lines)

    def plan(self, settings: Mapping[str, Any]) -> Plan:
        top = self.mapping(self.root, "the plan", KEYS)
        self.params = self.section(top, "params", self.value)
        for name in settings:
            if name not in self.params:
                hint = suggest(name, self.params) or "declare it under `params:` in the plan"
                raise PlanError(f"the plan has no parameter `{name}`", hint=hint)
        self.params |= settings
        if "program" not in top and "outputs" not in top:
            raise PlanError(f"{self.file} has no `program` and no `outputs`")
        text = (
            self.program_text(top["program"][1]) if "program" in top else Text("", self.file, 1, [])
        )
        overflow = self.value(top["overflow"][1]) if "overflow" in top else "error"
        if overflow not in ("error", "wrap"):
            raise PlanError("`overflow` is `error` or `wrap`", span=self.span(top["overflow"][1]))
        inputs, outputs = (
            self.section(top, "inputs", self.input),
            self.section(top, "outputs", self.output),
        )
        return Plan(self.file, self.params, inputs, text, parse(text), outputs, overflow == "error")
