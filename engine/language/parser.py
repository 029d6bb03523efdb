"""Compiles a program's text to instructions. Python's `ast` reads it; nothing here runs it."""

from __future__ import annotations

import ast
import inspect
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..errors import PlanError, Span
from .program import (
    Block,
    Constant,
    Instruction,
    Name,
    Operand,
    Program,
    Register,
    Signature,
    Statement,
)

MOST_NESTING = 200
_REFUSED = {
    ast.ClassDef: "`class`", ast.Try: "`try`", ast.With: "`with`", ast.Global: "`global`",
    ast.Nonlocal: "`nonlocal`", ast.Yield: "`yield`", ast.YieldFrom: "`yield from`",
    ast.Await: "`await`", ast.AsyncFunctionDef: "`async def`", ast.NamedExpr: "`:=`",
    ast.Match: "`match`", ast.Starred: "`*` in this place",
    ast.GeneratorExp: "a generator that is not a function's argument",
}  # fmt: skip


class Text(NamedTuple):
    """A program's text and where it stands: its first line's number, and the file's own lines."""

    code: str
    file: str
    first_line: int
    file_lines: Sequence[str]

    def span(self, line: int, column: int, end_column: int | None) -> Span:
        """Columns count bytes of the program's line. In a plan, that line is indented."""
        lines = self.code.split("\n", line)
        own = lines[min(line, len(lines)) - 1]
        number = self.first_line + line - 1
        shown = self.file_lines[number - 1] if number <= len(self.file_lines) else ""
        if (shift := shown.rfind(own)) < 0:  # folded or escaped in YAML
            shown, shift = own, 0
        start, end = (len(own.encode()[:at].decode(errors="ignore")) for at in (column, end_column))
        return Span(self.file, number, start + shift, max(end, start + 1) + shift, shown)


def parse(text: Text) -> Program:
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.code)
    except SyntaxError as error:
        end = (
            error.end_offset - 1 if error.end_offset and error.end_lineno == error.lineno else None
        )
        span = text.span(error.lineno or 1, (error.offset or 1) - 1, end)
        raise PlanError(f"the program is not valid Python: {error.msg}", span=span) from None
    except ValueError as error:
        raise PlanError(f"the program is not valid Python: {error}") from None
    except (RecursionError, MemoryError):
        raise PlanError(f"the program is nested past the limit of {MOST_NESTING} levels") from None
    return Program(_Compiler(text).block(tree.body), _assigned(tree.body))


def _assigned(nodes: Sequence[ast.AST]) -> tuple[str, ...]:
    """The names that these statements bind in their own scope."""
    names, stack = set(), list(nodes)
    while stack:
        match node := stack.pop():
            case ast.Name(id=name, ctx=ast.Store() | ast.Del()) | ast.FunctionDef(name=name):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
            case ast.Lambda() | ast.comprehension():
                pass
            case _:
                stack += ast.iter_child_nodes(node)
    return tuple(sorted(names))


class _Compiler:
    def __init__(self, text: Text) -> None:
        self.text = text
        self.lines = text.code.split("\n")
        self.numbers = itertools.count(1)
        self.out: list[Instruction] = []
        self.depth = 0
        self.in_loop = self.in_function = False

    def span(self, node: Any) -> Span:
        line = Text(
            self.lines[node.lineno - 1],
            self.text.file,
            self.text.first_line + node.lineno - 1,
            self.text.file_lines,
        )
        return line.span(
            1, node.col_offset, node.end_col_offset if node.end_lineno == node.lineno else None
        )

    def refuse(self, node: ast.AST, what: str | None = None, hint: str | None = None) -> PlanError:
        what = what or _REFUSED.get(type(node), f"`{type(node).__name__}`")
        return PlanError(f"{what} is not supported in a program", span=self.span(node), hint=hint)

    def do(
        self,
        node: ast.AST,
        op: str,
        *operands: Operand,
        detail: Any = None,
        blocks: Sequence[Block] = (),
    ) -> None:
        self.out.append(Instruction(op, None, operands, detail, self.span(node), tuple(blocks)))

    def emit(
        self,
        node: ast.AST,
        op: str,
        *operands: Operand,
        detail: Any = None,
        blocks: Sequence[Block] = (),
    ) -> Register:
        result = Register(next(self.numbers))
        self.out.append(Instruction(op, result, operands, detail, self.span(node), tuple(blocks)))
        return result

    def nested(self, span: Span | None, compile_: Callable[[], Operand | None]) -> Statement:
        outer, self.out = self.out, []
        value = compile_()
        inner, self.out = self.out, outer
        return Statement(span, tuple(inner), value)

    def lazily(self, node: ast.expr) -> Block:
        return (self.nested(None, lambda: self.value(node)),)

    def block(self, nodes: Sequence[ast.stmt], in_loop: bool | None = None) -> Block:
        outer, self.in_loop = self.in_loop, self.in_loop if in_loop is None else in_loop
        block = tuple(
            self.nested(self.span(node), lambda node=node: self.visit(node)) for node in nodes
        )
        self.in_loop = outer
        return block

    def visit(self, node: ast.AST) -> Any:
        self.depth += 1
        if self.depth > MOST_NESTING:
            raise PlanError(
                f"the program is nested past the limit of {MOST_NESTING} levels",
                span=self.span(node),
            )
        result = self.statement(node) if isinstance(node, ast.stmt) else self.expression(node)
        self.depth -= 1
        return result

    def value(self, node: ast.expr | None) -> Operand:
        return Constant(None) if node is None else self.visit(node)

    def saved(self, node: ast.AST, operand: Operand) -> Operand:
        """An operand that can be used more than once, which a register cannot."""
        if not isinstance(operand, Register):
            return operand
        self.do(node, "store", operand, detail=f"${operand.number}")
        return Name(f"${operand.number}", self.span(node))

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Assign(targets=targets):
                value = self.value(node.value)
                value = self.saved(node, value) if len(targets) > 1 else value
                for target in targets:
                    self.assign(target, value)
            case ast.AnnAssign(value=ast.expr() as value):
                self.assign(node.target, self.value(value))
            case ast.AugAssign(target=ast.Name() as target):
                operands = self.value(target), self.value(node.value)
                self.assign(
                    target,
                    self.emit(node, "update", *operands, detail=type(node.op).__name__.lower()),
                )
            case ast.AugAssign(target=ast.Subscript() as target):
                place = [
                    self.saved(node, self.value(part)) for part in (target.value, target.slice)
                ]
                operands = self.emit(target, "index", *place), self.value(node.value)
                result = self.emit(node, "update", *operands, detail=type(node.op).__name__.lower())
                self.do(target, "put", *place, result)
            case ast.AugAssign():
                raise self.refuse(node.target, "assigning to an attribute")
            case ast.Expr():
                self.do(node, "discard", self.value(node.value))
            case ast.If():
                self.do(
                    node.test,
                    "if",
                    self.value(node.test),
                    blocks=[self.block(node.body), self.block(node.orelse)],
                )
            case ast.While():
                blocks = [
                    self.lazily(node.test),
                    self.block(node.body, True),
                    self.block(node.orelse),
                ]
                self.do(node.test, "while", blocks=blocks)
            case ast.For():
                self.loop(
                    node.target,
                    node.iter,
                    lambda: self.block(node.body, True),
                    self.block(node.orelse),
                )
            case ast.Break() | ast.Continue():
                if not self.in_loop:
                    raise PlanError(
                        f"`{type(node).__name__.lower()}` is outside a loop", span=self.span(node)
                    )
                self.do(node, type(node).__name__.lower())
            case ast.Return():
                if not self.in_function:
                    raise PlanError("`return` is outside a function", span=self.span(node))
                self.do(node, "return", self.value(node.value))
            case ast.FunctionDef():
                if node.decorator_list:
                    raise self.refuse(node.decorator_list[0], "a decorator")
                self.do(node, "store", self.function(node, node.name, node.body), detail=node.name)
            case ast.Assert():
                self.do(
                    node.test,
                    "assert",
                    self.value(node.test),
                    blocks=[self.lazily(node.msg)] if node.msg else [],
                )
            case ast.Raise(exc=ast.Call(func=ast.Name(id=kind), args=args)):
                self.do(node, "raise", *map(self.value, args), detail=kind)
            case ast.Delete():
                for target in node.targets:
                    if not isinstance(target, ast.Name):
                        raise self.refuse(target, "deleting anything but a name")
                    self.do(target, "delete", self.value(target), detail=target.id)
            case ast.Import():
                for alias in node.names:
                    module = alias.name if alias.asname else alias.name.partition(".")[0]
                    self.do(
                        node,
                        "store",
                        self.emit(node, "import", detail=module),
                        detail=alias.asname or module,
                    )
            case ast.ImportFrom(module="__future__") | ast.Pass() | ast.AnnAssign():
                pass
            case ast.ImportFrom():
                for alias in node.names:
                    if alias.name == "*":
                        raise self.refuse(node, "`import *`", hint="use `import numpy as np`")
                    member = self.emit(
                        node,
                        "member",
                        self.emit(node, "import", detail=node.module),
                        detail=alias.name,
                    )
                    self.do(node, "store", member, detail=alias.asname or alias.name)
            case _:
                raise self.refuse(node)

    def assign(self, target: ast.expr, value: Operand) -> None:
        match target:
            case ast.Name():
                self.do(target, "store", value, detail=target.id)
            case ast.Subscript():
                self.do(target, "put", self.value(target.value), self.value(target.slice), value)
            case ast.Tuple(elts=parts) | ast.List(elts=parts):
                star = next(
                    (at for at, part in enumerate(parts) if isinstance(part, ast.Starred)), None
                )
                rest = self.saved(
                    target, self.emit(target, "unpack", value, detail=(len(parts), star))
                )
                for part in parts:
                    self.assign(
                        part.value if isinstance(part, ast.Starred) else part,
                        self.emit(target, "next", rest),
                    )
            case _:
                raise self.refuse(
                    target,
                    "assigning to an attribute" if isinstance(target, ast.Attribute) else None,
                )

    def loop(
        self, target: ast.expr, items: ast.expr, body: Callable[[], Block], orelse: Block = ()
    ) -> None:
        iterable = self.value(items)
        item = Register(next(self.numbers))
        head = self.nested(None, lambda: self.assign(target, item))
        self.do(items, "for", iterable, detail=item, blocks=[(head, *body()), orelse])

    def function(
        self, node: ast.FunctionDef | ast.Lambda, name: str, body: Sequence[ast.stmt]
    ) -> Register:
        args, kind = node.args, inspect.Parameter
        groups = [
            (args.posonlyargs, kind.POSITIONAL_ONLY),
            (args.args, kind.POSITIONAL_OR_KEYWORD),
            ([args.vararg], kind.VAR_POSITIONAL),
            (args.kwonlyargs, kind.KEYWORD_ONLY),
            ([args.kwarg], kind.VAR_KEYWORD),
        ]
        parameters = tuple((arg.arg, int(how)) for group, how in groups for arg in group if arg)
        positional = [*args.posonlyargs, *args.args]
        pairs = [
            *zip(positional[len(positional) - len(args.defaults) :], args.defaults),
            *zip(args.kwonlyargs, args.kw_defaults),
        ]
        defaults = {arg.arg: self.value(default) for arg, default in pairs if default}
        outer, self.in_function = self.in_function, True
        block = self.block(body, in_loop=False)
        self.in_function = outer
        signature = Signature(name, parameters, tuple(defaults), _assigned(body))
        return self.emit(node, "function", *defaults.values(), detail=signature, blocks=[block])

    def expression(self, node: ast.AST) -> Operand:
        match node:
            case ast.Constant():
                return Constant(node.value)
            case ast.Name():
                return Name(node.id, self.span(node))
            case ast.BinOp():
                return self.emit(
                    node,
                    "apply",
                    self.value(node.left),
                    self.value(node.right),
                    detail=type(node.op).__name__.lower(),
                )
            case ast.UnaryOp():
                return self.emit(
                    node, "apply", self.value(node.operand), detail=type(node.op).__name__.lower()
                )
            case ast.Compare():
                return self.compare(
                    node, self.value(node.left), list(zip(node.ops, node.comparators))
                )
            case ast.BoolOp():
                result = self.value(node.values[0])
                for right in node.values[1:]:
                    result = self.emit(
                        node, type(node.op).__name__.lower(), result, blocks=[self.lazily(right)]
                    )
                return result
            case ast.IfExp():
                return self.emit(
                    node,
                    "choose",
                    self.value(node.test),
                    blocks=[self.lazily(node.body), self.lazily(node.orelse)],
                )
            case ast.Attribute():
                if node.attr.startswith("_"):
                    raise self.refuse(
                        node, f"`{node.attr}`", hint="a plan is data, and cannot reach into Python"
                    )
                return self.emit(node, "member", self.value(node.value), detail=node.attr)
            case ast.Subscript():
                return self.emit(node, "index", self.value(node.value), self.value(node.slice))
            case ast.Slice():
                return self.emit(
                    node, "slice", *map(self.value, (node.lower, node.upper, node.step))
                )
            case ast.Call():
                function = self.value(node.func)
                items = [
                    *self.items(node.args),
                    *[(key.arg or "**", self.value(key.value)) for key in node.keywords],
                ]
                return self.gathered(node, "call", items, function)
            case ast.Tuple() | ast.List() | ast.Set():
                return self.gathered(
                    node, type(node).__name__.lower(), list(self.items(node.elts, False))
                )
            case ast.Dict():
                if None in node.keys:
                    raise self.refuse(node, "`**` in a dict")
                return self.emit(
                    node,
                    "dict",
                    *[self.value(x) for pair in zip(node.keys, node.values) for x in pair],
                )
            case ast.ListComp() | ast.SetComp():
                return self.comprehension(
                    node, node.elt, "set" if isinstance(node, ast.SetComp) else "list"
                )
            case ast.DictComp():
                return self.comprehension(
                    node, ast.copy_location(ast.Tuple([node.key, node.value]), node), "dict"
                )
            case ast.Lambda():
                return self.function(
                    node, "lambda", [ast.copy_location(ast.Return(node.body), node.body)]
                )
            case ast.JoinedStr():
                return self.emit(node, "join", *map(self.value, node.values))
            case ast.FormattedValue():
                operands = self.value(node.value), self.value(node.format_spec)
                return self.emit(
                    node,
                    "format",
                    *operands,
                    detail=chr(node.conversion) if node.conversion > 0 else None,
                )
        raise self.refuse(node)

    def compare(
        self, node: ast.Compare, left: Operand, rest: list[tuple[ast.cmpop, ast.expr]]
    ) -> Operand:
        if len(rest) > MOST_NESTING:
            raise self.refuse(node, f"a chain of more than {MOST_NESTING} comparisons")
        (op, right_node), *rest = rest
        right = self.saved(node, self.value(right_node)) if rest else self.value(right_node)
        result = self.emit(node, "apply", left, right, detail=type(op).__name__.lower())
        if not rest:
            return result
        return self.emit(
            node,
            "and",
            result,
            blocks=[(self.nested(None, lambda: self.compare(node, right, rest)),)],
        )

    def items(
        self, nodes: Sequence[ast.expr], arguments: bool = True
    ) -> Iterator[tuple[str, Operand]]:
        for node in nodes:
            if isinstance(node, ast.Starred):
                yield "*", self.value(node.value)
            elif isinstance(node, ast.GeneratorExp) and arguments:
                yield "", self.comprehension(node, node.elt, "iter")
            else:
                yield "", self.value(node)

    def gathered(
        self, node: ast.AST, op: str, items: list[tuple[str, Operand]], *first: Operand
    ) -> Register:
        """Each item has a mark: a keyword, `*`, `**`, or nothing."""
        marks = tuple(mark for mark, _ in items)
        return self.emit(
            node, op, *first, *[item for _, item in items], detail=marks if any(marks) else None
        )

    def comprehension(self, node: Any, element: ast.expr, kind: str) -> Register:
        def clause(rest: list[Any]) -> Block:
            return (self.nested(None, lambda: innermost(rest)),)

        def innermost(rest: list[Any]) -> None:
            if not rest:
                self.do(element, "collect", self.value(element))
            elif isinstance(rest[0], ast.comprehension):
                self.loop(rest[0].target, rest[0].iter, lambda: clause(rest[1:]))
            else:
                self.do(rest[0], "if", self.value(rest[0]), blocks=[clause(rest[1:]), ()])

        clauses = [part for generator in node.generators for part in (generator, *generator.ifs)]
        if len(clauses) > MOST_NESTING // 4:
            raise self.refuse(node, f"a comprehension of more than {MOST_NESTING // 4} clauses")
        return self.emit(node, "comprehension", detail=kind, blocks=[clause(clauses)])
