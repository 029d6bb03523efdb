"""The functions that a program defines, and how arguments reach their parameters."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from ..errors import PlanError
from .program import Instruction, Signature
from .scope import Scope


class Function:
    """A `def` or a `lambda`. `enter` runs it, so that built-ins such as `map` can call it too."""

    def __init__(
        self,
        definition: Instruction,
        defaults: Sequence[Any],
        closure: Scope,
        enter: Callable[..., Any],
    ) -> None:
        self.signature: Signature = definition.detail
        self.body, self.closure, self._enter = definition.blocks[0], closure, enter
        given, empty = dict(zip(self.signature.defaults, defaults)), inspect.Parameter.empty
        parameters: Any = self.signature.parameters
        self._binder = inspect.Signature(
            [inspect.Parameter(*pair, default=given.get(pair[0], empty)) for pair in parameters]
        )

    def __repr__(self) -> str:
        return f"<function {self.signature.name}>"

    def __call__(self, /, *args: Any, **options: Any) -> Any:
        return self._enter(self, self.bind(args, options), {})

    def bind(self, args: Sequence[Any], options: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self._binder.bind(*args, **options)
        except TypeError as error:
            raise PlanError(f"cannot call `{self.signature}`: {error}") from None
        bound.apply_defaults()
        return bound.arguments

    def share(self, marks: Sequence[str], ancestries: Sequence[int]) -> dict[str, int]:
        """The ancestry of each named parameter, and under `*` that of the other arguments."""
        most = inspect.Parameter.POSITIONAL_OR_KEYWORD
        positional = iter([name for name, kind in self.signature.parameters if kind <= most])
        shares = {"*": 0}
        for mark, ancestry in zip(marks, ancestries):
            name = mark or next(positional, "*")
            name = name if name in self._binder.parameters else "*"
            shares[name] = shares.get(name, 0) | ancestry
        return shares
