"""The expressions of one translated function, written as Python text, and the objects that they name."""

import ast
import itertools
from typing import Any, NamedTuple

from numba.cuda import types

from credit_numba.sim.translation.values import Conversion, Unassigned, conversion, holds

# Each statement ends at a column of its own, which tells apart two calls on one line. Past the line's
# end, it puts no misleading marks in a traceback.
FIRST_COLUMN = 1000


class Operand(NamedTuple):
    text: str
    type: types.Type


class Writer:
    """Text uses placeholders, since Numba's names are not identifiers and a user's may hide any builtin."""

    def __init__(self, namespace: dict[str, Any]) -> None:
        self._namespace = namespace
        self._names: dict[str, str] = {}  # by placeholder
        self._placeholders: dict[str, str] = {}
        self._columns = itertools.count(FIRST_COLUMN)

    def variable(self, name: str) -> str:
        placeholder = self._placeholders.setdefault(name, f"v{len(self._placeholders)}")
        self._names[placeholder] = name
        return placeholder

    def constant(self, value: Any) -> str:
        if value is None or type(value) in (bool, int):
            return f"({value!r})"
        self._namespace[name := f"${id(value)}"] = value
        return self.variable(name)

    def call(self, function: Any, *arguments: Any) -> str:
        return f"{self.constant(function)}({', '.join(map(str, arguments))})"

    def converted(self, convert: Conversion | None, text: str) -> str:
        return text if convert is None else self.call(convert, text)

    def cast(self, operand: Operand, target: types.Type) -> Operand:
        text, source = operand
        if (convert := conversion(source, target)) is None:
            return Operand(text, source if isinstance(source, types.Literal) else target)
        if isinstance(source, types.IntegerLiteral | types.BooleanLiteral):
            return Operand(self.constant(convert(source.literal_value)), target)
        if isinstance(source, types.Integer) and isinstance(target, types.Integer):
            return Operand(text if holds(target, source) else self.wrapped(text, target), target)
        if isinstance(source, types.Boolean) and isinstance(target, types.Integer):
            return Operand(f"(1 if {text} else 0)", target)
        return Operand(self.call(convert, text), target)

    def copied(self, operand: Operand, target: types.Type) -> Operand:
        """A cast that only moves a variable, and so is no use of an unassigned one."""
        cast = self.cast(operand, target)
        if cast.text == operand.text or isinstance(operand.type, types.Literal):
            return cast
        is_unassigned = self.call(isinstance, operand.text, self.constant(Unassigned))
        return Operand(f"({operand.text} if {is_unassigned} else {cast.text})", target)

    def wrapped(self, text: str, kind: types.Integer) -> str:
        mask, half = (1 << kind.bitwidth) - 1, -kind.minval
        if not kind.signed:
            return f"({text} & {mask})"
        # Comparing is quicker than masking, which makes a long integer.
        value = self.variable("$value")
        return (
            f"({value} if {-half} <= ({value} := {text}) < {half} else ({value} + {half} & {mask}) - {half})"
        )

    def parse(self, text: str, line: int) -> list[ast.stmt]:
        statements = ast.parse(text).body
        for statement in statements:
            column = next(self._columns)
            for node in ast.walk(statement):
                if isinstance(node, ast.Name):
                    node.id = self._names[node.id]
                if hasattr(node, "lineno"):
                    vars(node).update(lineno=line, end_lineno=line, col_offset=0, end_col_offset=column)
        return statements
