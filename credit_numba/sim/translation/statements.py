"""A typed function's statements, as the code of a Python function."""

import ast
import operator
from collections.abc import Callable
from types import CodeType
from typing import Any

from numba import cuda
from numba.cuda import types
from numba.cuda.core import analysis, ir

from credit_numba.gpu.inference import TypedFunction
from credit_numba.sim.language import loops, numpy_calls
from credit_numba.sim.language.binding import Binder, Unsupported
from credit_numba.sim.memory import elements
from credit_numba.sim.scheduling.running import current_thread
from credit_numba.sim.translation.control_flow import Block, Layout
from credit_numba.sim.translation.expressions import Expressions, has_array, is_element, is_users
from credit_numba.sim.translation.values import NUMBERS, TIMES
from credit_numba.sim.translation.variables import Variables, source_name
from credit_numba.sim.translation.writer import Operand, Writer

CONSTANTS = (*ir.const_types, *ir.global_types, *ir.freevar_types)
RAISES = (*ir.staticraise_types, *ir.dynamicraise_types)


def _operation(statement: Any) -> str | None:
    return getattr(statement.value, "op", None) if isinstance(statement, ir.assign_types) else None


class Statements:
    def __init__(
        self,
        typed: TypedFunction,
        namespace: dict[str, Any],
        binder: Binder,
        translate: Callable[[TypedFunction], Any],
    ) -> None:
        self._typed, self._code = typed, typed.function.__code__
        self._writer = writer = Writer(namespace)
        self._variables = Variables(typed, writer)
        self._operand = self._variables.operand
        self._expressions = Expressions(typed, writer, self._variables, binder, translate)
        self._line = self._code.co_firstlineno
        self._prologue = [f"{self._expressions.thread} = {writer.call(current_thread)}"]
        self._parameters: dict[int, str] = {}

    def compile(self) -> CodeType:
        """Its parameters are Numba's: none has a default, and `*rest` is one tuple."""
        graph = analysis.compute_cfg_from_blocks(self._typed.blocks)
        blocks = {label: self._block(label, graph.loops().get(label)) for label in graph.topo_order()}
        records = f"[{self._writer.constant(elements.NO_RECORD)}] * {self._expressions.sites}"
        self._prologue.append(f"{self._expressions.records} = {records}")
        prologue = "\n".join(self._prologue + self._variables.unassigned(graph))
        first = self._code.co_firstlineno
        names = [self._parameters.get(place, f"${place}") for place in range(len(self._typed.argument_types))]
        definition: Any = self._writer.parse(f"def f({'p, ' * len(names)}): pass", first)[0]
        for parameter, name in zip(definition.args.args, names, strict=True):
            parameter.arg = name
        definition.name = self._code.co_name
        definition.body = self._writer.parse(prologue, first)
        definition.body += Layout(graph, blocks, self._writer).arrange(graph.entry_point())
        module = compile(ast.Module([definition], []), self._code.co_filename, "exec", dont_inherit=True)
        return next(each for each in module.co_consts if isinstance(each, CodeType))

    def _block(self, label: int, loop: Any) -> Block:
        body, writer = self._typed.blocks[label].body, self._writer
        code: list[ast.stmt] = []
        iteration = ""
        if loop is not None and (step := self._step(label, loop)) is not None:
            iteration = (
                f"{self._variables.settle(step.target.name)} in {self._operand(step.value.value).text}"
            )
            body = [each for each in body if each is not step and _operation(each) != "pair_second"]
        for statement in body:
            # A code object has one file, so what Numba has inlined from another keeps the call's line.
            if statement.loc.filename == self._code.co_filename and statement.loc.line > 0:
                self._line = statement.loc.line
            if text := self._statement(statement):
                code += writer.parse(text, self._line)
        is_while = loop is not None and not any(self._typed.blocks[label].find_exprs("iternext"))
        if is_while and is_users(self._typed):  # Numba's own loops end, and a report should not name them
            is_due = writer.call(next, writer.constant(loops.SAMPLES))
            code += writer.parse(f"if {is_due}: {writer.call(loops.count_iterations)}", self._line)
        end = body[-1]
        condition = self._operand(end.cond).text if isinstance(end, ir.branch_types) else ""
        return Block(code, tuple(end.get_targets()), condition, self._line, iteration)

    def _step(self, label: int, loop: Any) -> Any:
        """The statement that takes a range's next value, if Python's `for` can stand for the block."""
        *body, end = (each for each in self._typed.blocks[label].body if not isinstance(each, ir.del_types))
        if list(map(_operation, body)) != ["iternext", "pair_first", "pair_second", None]:
            return None
        is_range = isinstance(self._operand(body[0].value.value).type, types.RangeIteratorType)
        is_plain = (
            isinstance(end, ir.branch_types) and end.truebr in loop.body and end.falsebr not in loop.body
        )
        return body[0] if is_range and is_plain else None

    def _statement(self, statement: Any) -> str:
        writer = self._writer
        if isinstance(statement, ir.assign_types):
            return self._assign(statement.target.name, statement.value)
        if isinstance(statement, (*ir.setitem_types, *ir.staticsetitem_types)):
            return self._set_item(statement)
        if isinstance(statement, ir.setattr_types):
            value = writer.cast(self._operand(statement.value), self._typed.signatures[statement].args[1])
            return f"{self._operand(statement.target).text}.{statement.attr} = {value.text}"
        if isinstance(statement, ir.return_types):
            return f"return {writer.copied(self._operand(statement.value), self._typed.return_type).text}"
        if isinstance(statement, ir.print_types):
            return writer.call(print, *(each.text for each in self._expressions.arguments(statement)))
        if isinstance(statement, RAISES) and statement.exc_class is not None:
            arguments = [
                self._operand(each).text if isinstance(each, ir.var_types) else writer.constant(each)
                for each in statement.exc_args or ()
            ]
            return f"raise {writer.call(statement.exc_class, *arguments)}"
        if isinstance(statement, (*ir.del_types, *ir.jump_types, *ir.branch_types, *ir.popblock_types)):
            return ""
        return writer.call(Unsupported(f"Numba's {type(statement).__name__} statement"))

    def _assign(self, name: str, value: Any) -> str:
        kind, variables, writer = self._typed.types[name], self._variables, self._writer
        if isinstance(value, CONSTANTS):
            constant = self._expressions.constant(value.value, kind, getattr(value, "name", name))
            return variables.assign(name, constant, is_constant=True)
        if isinstance(value, ir.arg_types):
            return variables.assign(name, self._argument(value, kind))
        if isinstance(value, ir.var_types):
            is_new = source_name(value.name) != source_name(name)  # and not where two versions merge
            return variables.assign(name, writer.copied(self._operand(value), kind).text, is_shown=is_new)
        if value.op in ("null", "undef"):
            return variables.assign(name, variables.nothing(name), is_shown=False)
        if value.op == "getattr" and (text := self._expressions.module_constant(value, kind)):
            return variables.assign(name, text, is_constant=True)
        if value.op == "build_tuple":
            variables.note_members(name, value.items)
        is_used = name in variables.used or not name.startswith("$")
        result = self._expressions.evaluate(value, kind, is_used)
        statement = variables.assign(name, writer.cast(result, kind).text if is_used else result.text)
        key = getattr(self._operand(value.func).type, "typing_key", None) if value.op == "call" else None
        if key is cuda.local.array and is_used:
            # It is a place in the function's frame, and so the same array on every turn of a loop.
            place = writer.variable(f"$local{len(self._prologue)}")
            self._prologue.append(f"{place} = None")
            declare = f"if {place} is None: {statement}; {place} = {variables.own(name)}"
            return f"{declare}\n{variables.assign(name, place)}"
        if key is cuda.shared.array and is_used:
            # Only a block's first thread has to declare it.
            arrays, site = f"{self._expressions.thread}.block.shared.arrays", writer.constant(object())
            declare = f"if {site} not in {arrays}: {statement}; {arrays}[{site}] = {variables.own(name)}"
            return f"{declare}\n{variables.assign(name, f'{arrays}[{site}]')}"
        return statement

    def _argument(self, argument: Any, kind: types.Type) -> str:
        self._parameters[argument.index] = argument.name
        given = self._typed.argument_types[argument.index]
        if isinstance(given, types.Omitted):
            return self._expressions.constant(given.value, kind, argument.name)
        return self._writer.copied(Operand(self._writer.variable(argument.name), given), kind).text

    def _set_item(self, statement: Any) -> str:
        signature, writer = self._typed.signatures[statement], self._writer
        owner = writer.cast(self._operand(statement.target), signature.args[0])
        value = writer.cast(self._operand(statement.value), signature.args[2])
        is_static = isinstance(statement, ir.staticsetitem_types)
        if is_static and isinstance(statement.index, str):
            return f"{owner.text}[{writer.constant(statement.index)}] = {value.text}"
        index = writer.cast(
            self._operand(statement.index_var if is_static else statement.index), signature.args[1]
        )
        if isinstance(owner.type, types.Array):
            if isinstance(value.type, (*NUMBERS, *TIMES, types.IntEnumMember, types.Optional)):
                value = writer.cast(value, owner.type.dtype)
            if has_array(index.type):
                return writer.call(numpy_calls.scatter, owner.text, index.text, value.text)
            if is_element(owner.type, index.type):
                return (
                    f"{self._expressions.checked(elements.write, owner, index)}[{index.text}] = {value.text}"
                )
        elif call := self._expressions.overloaded(operator.setitem, (owner, index, value), signature):
            return call.text
        return f"{owner.text}[{index.text}] = {value.text}"
