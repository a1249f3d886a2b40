"""One row function inside another. As from outside, an argument with several axes is several rows."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError
from credit_numba.kernel.nested import leaves, map_leaves
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.axes import Axis, RowAxes
from credit_numba.rowwise.frontend.definition import Rules, is_integer_array
from credit_numba.rowwise.frontend.graph import Graph
from credit_numba.rowwise.frontend.purity import unwatched
from credit_numba.rowwise.frontend.tracer import Tracer, bind, copies, lift, tracers_in
from credit_numba.rowwise.functions.shapes import Shape, Window, as_row, broadcast, by_numpy, read
from credit_numba.rowwise.ir.node import ancestors
from credit_numba.rowwise.ir.primitive import Reach
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.derivatives import Slope
from credit_numba.rowwise.primitives.elementwise import Operation, Variable
from credit_numba.rowwise.primitives.group import reduce_groups, repeat
from credit_numba.rowwise.primitives.index import take
from credit_numba.rowwise.primitives.window import Layout, embed, view

Arguments = dict[str, Any]


def inlined(
    body: Callable[[Arguments], Any], arguments: Arguments, rules: Rules, axis: Axis | None, is_gradient: bool
) -> Any:
    """It writes no argument, and its results are new. `axis` is None if the function has its own."""
    arguments, graph = copies(arguments), next(tracers_in(arguments.values())).graph
    arrays: dict[str, Any] = {
        name: lift(graph, value, list(arguments.values()))
        for name, value in arguments.items()
        if (type(value) is np.ndarray and value.ndim) or (isinstance(value, Tracer) and not value.is_masked)
    }
    per_row = {
        *rules.per_row,
        *[name for name in rules.per_row_if_integer if is_integer_array(arrays.get(name))],
    }
    rank = max([value.ndim for name, value in arrays.items() if name not in per_row], default=0)
    shapes = {name: value.shape for name, value in arrays.items()}
    try:
        axes = None if axis is None or axis == -1 or not rank else RowAxes(axis, shapes, per_row)
        moves = {} if axes is None else axes.arguments()
    except ArgumentError as error:
        raise refusals.refusal(f"the body sees one row, in which {error}") from None
    arguments |= {} if axis is None else {"axis": -1}
    if rank < 2:
        return copies({"the result": body(arguments | arrays)})["the result"]
    if is_gradient:
        raise refusals.refusal(
            "inside a row function, a gradient takes arrays with one axis; loop over the others"
        )
    if axes is not None and not axes.is_last:
        moved = {
            name: move.apply(arrays[name], np.broadcast_to, np.transpose) for name, move in moves.items()
        }
        count = rank - len(axes.axes)

        def restored(result: Tracer) -> Tracer:
            move = axes.result(result.shape[:count], result.shape[count:])
            return move.undo(result, np.transpose).renewed() if result.ndim > count else result

        return map_leaves(restored, inlined(body, arguments | moved, rules, -1, False))
    scalars = {name for name in per_row & arrays.keys() if arrays[name].ndim < rank}
    leading = {name: value.shape if name in scalars else value.shape[:-1] for name, value in arrays.items()}
    rows = _Rows(graph, by_numpy(np.broadcast_shapes, *leading.values()))
    for name, value in arrays.items():
        arguments[name] = (
            rows.stand_in(value, () if name in scalars else value.shape[-1:]) if leading[name] else value
        )
    required = len(graph.requirements)
    return rows.results(body(arguments), required)


class _Rows:
    """Repeats, for many short rows side by side, the nodes that a body made for the first of them."""

    def __init__(self, graph: Graph, leading: Shape) -> None:
        self._graph, self._leading, self._count = graph, leading, math.prod(leading)
        self._whole: dict[int, Any] = {}  # for the body's nodes, their values in all the short rows
        self._first = len(graph.nodes)

    def stand_in(self, value: Tracer, shape: Shape) -> Tracer:
        whole = broadcast(
            value.shaped(value.shape if shape else (*value.shape, 1)), (*self._leading, math.prod(shape))
        )
        whole = as_row(whole, self._count * math.prod(shape))
        first = read(whole, Window.dense(() if shape == (1,) else shape))
        position = bind(Variable(len(self._graph.nodes)), first).position
        self._whole[position] = Tracer(self._graph, whole.position)
        sample = np.zeros(1, value.in_numpy.dtype)
        return Tracer(self._graph, position, value.was_cast, sample=sample if shape else sample[0])

    @unwatched
    def results(self, returned: Any, required: int) -> Any:
        """`required` counts the graph's requirements from before the body ran."""
        graph, nodes = self._graph, self._graph.nodes
        returned = map_leaves(lambda each: lift(graph, each).renewed(), returned)
        requirements, graph.requirements = graph.requirements[required:], graph.requirements[:required]
        roots = [*(each.position for each in leaves(returned)), *(at for at, _ in requirements)]
        for position in ancestors(nodes, roots):
            if position >= self._first and any(
                nodes[at].op == "row_number" for at in nodes[position].operands
            ):
                raise _unsupported("random numbers")
            if position not in self._whole and not self._whole.keys().isdisjoint(nodes[position].operands):
                self._whole[position] = self._repeated(position)
        for position, message in requirements:
            graph.require(
                self._whole[position].all().position if position in self._whole else position, message
            )
        return map_leaves(self._result, returned)

    def _result(self, value: Tracer) -> Tracer:
        whole = as_row(self._elements(value.position, value.size), self._count * value.size)
        return value.at(whole.position).shaped((*self._leading, *(value.shape if value.is_row else ())))

    def _elements(self, position: int, extent: int) -> Any:
        """As an operand of what has `extent` elements in each short row."""
        value = Tracer(self._graph, position)
        if position in self._whole:
            return self._whole[position] if value.is_row else repeat(self._whole[position], extent)
        return view(value, Layout.of(0, [self._count, extent], [0, 1])) if value.is_row else value

    def _stacked(self, layout: Layout, extent: int) -> Layout:
        return Layout.of(
            layout.offset, [self._count, *layout.shape], [extent, *(each for _, each in layout.axes)]
        )

    def _repeated(self, position: int) -> Any:
        graph, node = self._graph, self._graph.nodes[position]
        primitive, extent = node.primitive, node.extent if node.level == Level.ELEMENT else 1
        first, inner = self._whole.get(node.operands[0]), graph.nodes[node.operands[0]].extent
        if node.op in ("spread", "usually"):
            return as_row(self._elements(node.operands[-1], extent), self._count * extent)
        if node.op == "is_column":
            return self._elements(graph.columns(extent), extent) == repeat(first, extent)
        if primitive.reach is Reach.OWN or isinstance(primitive, Variable):
            operands = [self._elements(at, extent) for at in node.operands]
            if getattr(primitive, "slope", None) is Slope.INDEXED:
                graph.require(operands[0].all().position, refusals.INDEX_OUTSIDE)
                primitive = Operation("where")
            return bind(primitive, *operands)
        if node.op.startswith("reduce "):
            return reduce_groups(primitive.operation, first, inner)
        if node.op == "group_reduce":
            return reduce_groups(primitive.operation, first, primitive.size)
        if node.op == "view":
            return view(first, self._stacked(primitive.layout, inner))
        if node.op == "embed":
            return embed(first, self._stacked(primitive.layout, extent), self._count * extent)
        if node.op == "take":
            index = as_row(self._elements(node.operands[1], extent), self._count * extent)
            if first is None:
                return take(Tracer(graph, node.operands[0]), index)
            starts = repeat(Tracer(graph, graph.columns(self._count)), extent) * inner
            return take(first, starts + np.clip(index, 0, inner - 1))
        if node.op == "over_rows":
            raise refusals.refusal('the body sees one row, so call this op with reduction="none"')
        raise _unsupported(f"a step of the kind `{primitive.description}`")


def _unsupported(what: str) -> Exception:
    return refusals.refusal(
        f"this row function has {what}, so inside another it takes arrays with one axis; "
        "write its body here with `axis=-1`, or call it on each part"
    )
