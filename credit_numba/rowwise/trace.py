"""Runs a row function on tracers, and splits the result between the host and the kernel."""

import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from credit_numba.errors import RowFunctionError
from credit_numba.intrinsics.convert import FLOAT64, FLOAT_DTYPES, HALF_DTYPES, INT64
from credit_numba.rowwise import elementwise, reductions
from credit_numba.rowwise.arguments import Argument, Batch, Role, Static
from credit_numba.rowwise.builder import Builder
from credit_numba.rowwise.graph import Level, Node, StraightLine, ancestors
from credit_numba.rowwise.program import Operand, Program
from credit_numba.rowwise.promotion import float_dtype
from credit_numba.rowwise.tracer import FUNCTIONS, Tracer, lift

FUNCTIONS.update(elementwise.FUNCTIONS | reductions.FUNCTIONS)


class HostPart:
    """Turns scalar arguments and constants into kernel parameters, in float64 as Python would."""

    def __init__(self, nodes: list[Node], parameters: list[int]) -> None:
        needed = ancestors(nodes, parameters, lambda node: True)
        sources = {position: nodes[position] for position in needed if not nodes[position].operands}
        self._scalars = {at: node for at, node in sources.items() if node.op == "scalar"}
        self._constants = {
            at: np.frombuffer(node.detail, node.dtype)[0]
            for at, node in sources.items()
            if node.op == "constant"
        }
        self._operations = StraightLine(nodes, needed)
        self._parameters = parameters
        self._last: tuple[str, tuple[Any, ...]] = ("", ())

    def __call__(self, arguments: dict[str, Any]) -> tuple[Any, ...]:
        scalars = [arguments[node.detail] for node in self._scalars.values()]
        key, parameters = self._last
        if key != (given := repr(scalars)):  # as text, so that -0.0 differs from 0.0
            values = {
                at: node.dtype.type(scalar)
                for (at, node), scalar in zip(self._scalars.items(), scalars, strict=True)
            }
            with np.errstate(all="ignore"):
                values = self._operations.run(values | self._constants)
            parameters = tuple(values[position] for position in self._parameters)
            self._last = given, parameters
        return parameters


@dataclass(frozen=True)
class Trace:
    program: Program
    input_names: tuple[str, ...]
    index_names: tuple[str, ...]  # arguments used as `x[index]`
    parameters: HostPart
    pack: Callable[[list[Any]], Any]  # results, as the function returned them


def trace(function: Callable[..., Any], arguments: dict[str, Argument], batch: Batch) -> Trace:
    """`function` takes the arguments as one dictionary."""
    floats = {name: buffer.dtype for name, buffer in batch.buffers.items() if buffer.dtype in FLOAT_DTYPES}
    graph = Builder(batch.width, set(floats.values()))
    with np.errstate(all="ignore"):
        result = function({name: _stand_in(graph, batch, name, value) for name, value in arguments.items()})
    returned = result if isinstance(result, tuple) else (result,)
    if not returned or not all(isinstance(value, Tracer | int | float | np.generic) for value in returned):
        raise RowFunctionError(
            f"a row function returns rows, per-row values or a tuple of them, not {result!r}"
        )
    row_dtypes = [
        dtype
        for role in (Role.ROW, Role.SHARED)
        for name, dtype in floats.items()
        if batch.roles[name] is role
    ]
    outputs = [_output(lift(graph, value), next(iter(row_dtypes), None)) for value in returned]
    program, names, parameters = _device_part(graph.nodes, outputs, batch)
    indices = tuple(sorted(graph.index_arguments))
    pack = getattr(type(result), "_make", tuple) if isinstance(result, tuple) else operator.itemgetter(0)
    return Trace(program, names, indices, HostPart(graph.nodes, parameters), pack)


def _stand_in(graph: Builder, batch: Batch, name: str, value: Argument) -> Any:
    if isinstance(value, Static):
        return value.value
    if name in batch.roles:
        level = Level.ROW if batch.roles[name] is Role.PER_ROW else Level.ELEMENT
        position = graph.add("input", (), batch.buffers[name].dtype, level, name)
    else:
        position = graph.add("scalar", (), INT64 if isinstance(value, int) else FLOAT64, Level.CALL, name)
    return Tracer(graph, position, argument=name)


def _output(value: Tracer, row_dtype: np.dtype | None) -> Operand:
    graph, is_row = value.graph, value.level == Level.ELEMENT
    dtype = value.dtype
    if dtype in FLOAT_DTYPES and not value.was_cast:
        computed = graph.arithmetic if value.level == Level.CALL else float_dtype([value])
        dtype = row_dtype if is_row and row_dtype is not None else computed
    position = graph.cast(value.position, dtype)
    node = graph.nodes[position]
    # The store narrows to half precision itself, two elements at a time.
    if dtype in HALF_DTYPES and node.op == "cast" and graph.nodes[node.operands[0]].level == node.level:
        position = node.operands[0]
    return Operand(position, dtype, Role.ROW if is_row else Role.PER_ROW)


def _device_part(
    nodes: list[Node], outputs: list[Operand], batch: Batch
) -> tuple[Program, tuple[str, ...], list[int]]:
    """Keep what the outputs need, with each value from the host replaced by a parameter."""
    live = ancestors(nodes, [output.node for output in outputs], lambda node: node.level != Level.CALL)
    renumbered = {position: number for number, position in enumerate(live)}

    def rewritten(node: Node) -> Node:
        if node.level == Level.CALL:
            return Node("parameter", (), node.dtype, Level.CALL)
        return node._replace(operands=tuple(renumbered[operand] for operand in node.operands))

    inputs = {nodes[position].detail: position for position in live if nodes[position].op == "input"}
    parameters = [position for position in live if nodes[position].level == Level.CALL]
    program = Program(
        tuple(rewritten(nodes[position]) for position in live),
        tuple(Operand(renumbered[at], nodes[at].dtype, batch.roles[name]) for name, at in inputs.items()),
        tuple(output._replace(node=renumbered[output.node]) for output in outputs),
        tuple(renumbered[position] for position in parameters),
    )
    return program, tuple(inputs), parameters
