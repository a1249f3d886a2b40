"""Runs a row function on tracers, and works out the shapes and dtypes of its results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from credit_numba.errors import RowFunctionError
from credit_numba.intrinsics.convert import BOOL, FLOAT8, FLOAT32, FLOAT64, FLOAT_DTYPES, HALF_DTYPES, INT64
from credit_numba.kernel.buffer import Buffer
from credit_numba.kernel.nested import check_nesting, leaves, map_leaves
from credit_numba.rowwise.frontend.arguments import Argument, NumpyNumber, Role, Static
from credit_numba.rowwise.frontend.batch import ALONG_ROW, Batch, Labels
from credit_numba.rowwise.frontend.graph import FIRST_ROW, VARYING, Ask, Graph
from credit_numba.rowwise.frontend.promotion import float_dtype
from credit_numba.rowwise.frontend.purity import run_pure
from credit_numba.rowwise.frontend.tracer import Tracer, call, lift
from credit_numba.rowwise.ir.core import Input, RowNumber, Scalar
from credit_numba.rowwise.ir.node import Node, ancestors
from credit_numba.rowwise.ir.primitive import Reach
from credit_numba.rowwise.ir.types import Level


class Result(NamedTuple):
    """What the caller gets. Over the leading axes that it lacks, it is the sum of what the rows give."""

    labels: Labels
    dtype: np.dtype
    is_mean: bool = False


class Output(NamedTuple):
    """What a kernel writes: a result, or else the terms that are summed to make it."""

    node: int
    dtype: np.dtype
    role: Role
    every: int = 1  # it takes the first of each so many elements of its node
    patch: tuple[int, ...] = ()  # the nodes of a few columns, and of values that then replace those there


class Traced(NamedTuple):
    graph: Graph
    batch: Batch
    row_dtype: np.dtype | None  # of float rows among the results
    results: tuple[Result, ...]
    outputs: tuple[Output, ...]  # one for each result
    pack: Callable[[Sequence[Any]], Any]  # results, as the function returned them
    requirements: Sequence[tuple[int, str]] = ()

    @property
    def is_quick(self) -> bool:
        """Whether its rows are coarse enough for the "quick_" operations."""
        return self.row_dtype in HALF_DTYPES

    @property
    def is_coarse(self) -> bool:
        """Whether every row of floats that it reads or writes has 16 bits or fewer."""
        rows = [node.dtype for node in self.graph.nodes if node.op == "input" and node.is_row]
        rows += [output.dtype for output in self.outputs if output.role is Role.ROW]
        return self.is_quick and not {FLOAT32, FLOAT64} & set(rows)

    def of_total(self, position: int) -> "Traced":
        """The function whose one result is this value over all rows."""
        total = _Results(self.graph, self.batch, {}).of(None, [Tracer(self.graph, position)])
        return total._replace(row_dtype=self.row_dtype)


def trace(
    function: Callable[..., Any], arguments: dict[str, Argument], batch: Batch, ask: Ask | None = None
) -> Traced:
    """`function` takes the arguments as one dictionary. `ask` gives it the values of scalars."""
    floats = {
        name: buffer.dtype
        for name, buffer in batch.buffers.items()
        if buffer.dtype in FLOAT_DTYPES and name not in batch.passive
    }
    graph = Graph(batch.rows, batch.width, set(floats.values()), ask)
    graph.is_users = batch.widens
    with np.errstate(all="ignore"):
        stand_ins = {name: _stand_in(graph, batch, name, value) for name, value in arguments.items()}
        graph.shared_arguments = {
            name for name, each in arguments.items() if isinstance(each, Buffer) and each.size == 1
        } - set(stand_ins.get(VARYING, ()))
        if FIRST_ROW in stand_ins:
            graph.renumber_rows((Tracer(graph, graph.add(RowNumber())) + stand_ins[FIRST_ROW]).position)
        graph.arrays_of_scalars = sorted(batch.without_last_axis)
        returned = run_pure(function, stand_ins, graph) if graph.is_users else function(stand_ins)
        graph.arrays_of_scalars = ()
    if graph.refusal is not None:
        raise graph.refusal
    traced = _Results(graph, batch, floats).of(returned, results_of(graph, returned))
    graph.finish()
    return traced._replace(requirements=tuple(graph.requirements))


def _row_dtype(batch: Batch, floats: dict[str, np.dtype]) -> np.dtype | None:
    """The dtype of a float row that comes from these arrays."""
    for role in (Role.ROW, Role.SHARED):
        if dtypes := [dtype for name, dtype in floats.items() if batch.roles[name] is role]:
            if not batch.widens or len(set(dtypes)) == 1:
                return dtypes[0]
            return FLOAT64 if FLOAT64 in dtypes else FLOAT32
    return None


def _is_statistic(nodes: list[Node], position: int) -> bool:
    """Whether arrays of floats reach this row only through reductions, and never element by element."""

    def has_elements(node: Node) -> bool:
        is_grouped = node.primitive.reach is Reach.GROUP and node.extent < nodes[node.operands[0]].extent
        is_sum = node.op == "scatter" and node.primitive.mode == "add"
        return node.dtype.kind not in "biu" and not (is_grouped or is_sum or node.op.startswith("reduce"))

    found = [nodes[at] for at in ancestors(nodes, [position], has_elements)]
    return not any(node.op == "input" and node.is_row and has_elements(node) for node in found)


def _without_index(node: Node) -> Node:
    """An integer that only names a column or a rank takes no part in the arithmetic."""
    if node.op == "scatter":
        return node._replace(operands=node.operands[1:])
    return node._replace(operands=node.operands[:1]) if node.op in ("take", "select") else node


def results_of(graph: Graph, returned: Any) -> list[Tracer]:
    check_nesting("the row function's result", returned)
    values = list(leaves(returned))
    if not values or not all(
        isinstance(value, Tracer | int | float | np.generic | np.ndarray) for value in values
    ):
        raise RowFunctionError(
            f"a row function returns rows, per-row values or a tuple of them, not {returned!r}"
        )
    return [lift(graph, value) for value in values]


def _stand_in(graph: Graph, batch: Batch, name: str, value: Argument) -> Any:
    if isinstance(value, Static):
        return value.value
    if name in batch.roles:
        dtype, role = batch.buffers[name].dtype, batch.roles[name]
        extent = batch.width if role is Role.SEGMENTS else batch.buffers[name].shape[-1]
        position = graph.add(
            Input(name, dtype, Level.ROW)
            if role is Role.PER_ROW
            else Input(name, dtype, Level.ELEMENT, extent)
        )
        if name in batch.blocks:
            return call("input block", Tracer(graph, position), *batch.blocks[name])
    else:
        position = graph.add(Scalar(name, INT64 if isinstance(value, int) else FLOAT64))
    return Tracer(
        graph, position, argument=name, sample=_sample(batch, name, value) if graph.is_users else None
    )


def _sample(batch: Batch, name: str, value: Argument) -> Any:
    """What a loop over the rows would pass to the function."""
    if not isinstance(value, Buffer):
        return value.numpy_type(0) if isinstance(value, NumpyNumber) else type(value)(0)
    if not value.shape:
        return np.zeros((), value.dtype)
    return value.dtype.type(0) if name in batch.without_last_axis else np.zeros(1, value.dtype)


def _packer(returned: Any) -> Callable[[Sequence[Any]], Any]:
    structure = map_leaves(lambda value: None, returned)

    def pack(results: Sequence[Any]) -> Any:
        remaining: Iterator[Any] = iter(results)
        return map_leaves(lambda _: next(remaining), structure)

    return pack


@dataclass(frozen=True)
class _Results:
    graph: Graph
    batch: Batch
    floats: dict[str, np.dtype]  # the arrays that decide the arithmetic

    def of(self, returned: Any, values: list[Tracer]) -> Traced:
        results = tuple(map(self._result, values))
        outputs = tuple(map(self._output, values, results))
        row_dtype = _row_dtype(self.batch, self.floats)
        return Traced(self.graph, self.batch, row_dtype, results, outputs, _packer(returned))

    def _result(self, value: Tracer) -> Result:
        dtype, is_row = value.dtype, value.level == Level.ELEMENT
        if dtype in FLOAT_DTYPES and not value.was_cast:
            dtype = self._float_dtype(value)
        if value.gradient_of in self.batch.labels:
            return Result(self.batch.labels[value.gradient_of], self.batch.buffers[value.gradient_of].dtype)
        if value.gradient_of is not None:
            return Result((), dtype)
        if value.node.op == "over_rows":
            return Result((), dtype, value.node.primitive.how == "mean")
        return Result(self.batch.full_labels(Role.ROW if is_row else Role.PER_ROW, value.shape), dtype)

    def _float_dtype(self, value: Tracer) -> np.dtype:
        graph = self.graph
        if value.is_row and (row_dtype := self._row_dtype(value)) is not None:
            candidates = [row_dtype, *(self._promotions(value) if graph.is_users else ())]
            return max(candidates, key=lambda dtype: dtype.itemsize)
        if value.level == Level.CALL or (graph.has_floats and not graph.is_users):
            return graph.arithmetic
        return float_dtype([value])

    def _row_dtype(self, value: Tracer) -> np.dtype | None:
        """Arrays of another length count only if it reads them. None keeps the dtype that it has."""
        batch, nodes = self.batch, self.graph.nodes
        if value.size != batch.width and _is_statistic(nodes, value.position):
            return None
        floats = self.floats
        if others := {
            name for name in floats if batch.extent_of(batch.labels[name]) not in (None, batch.width)
        }:
            read = [nodes[at] for at in ancestors(nodes, [value.position])]
            unread = others - {node.primitive.name for node in read if node.op == "input"}
            floats = {name: dtype for name, dtype in floats.items() if name not in unread}
        return _row_dtype(batch, floats)

    def _promotions(self, value: Tracer) -> Iterator[np.dtype]:
        """For each row of integers that widens the value in NumPy, the floats that hold those integers."""
        nodes = [_without_index(node) for node in self.graph.nodes]
        for node in [nodes[at] for at in ancestors(nodes, [value.position], lambda node: node.dtype != BOOL)]:
            if (
                node.op == "input"
                and node.dtype.kind in "iu"
                and self.batch.roles[node.primitive.name] is Role.ROW
            ):
                wide = np.promote_types(node.dtype, np.float16)
                if wide.itemsize <= value.in_numpy.dtype.itemsize:
                    yield wide

    def _output(self, value: Tracer, result: Result) -> Output:
        graph, position, dtype = self.graph, value.position, result.dtype
        extent = self.batch.extent_of(result.labels)
        role = Role.PER_ROW if extent is None else Role.ROW
        if value.node.op == "over_rows" and value.gradient_of is None:
            (position,) = value.node.operands
        if extent is not None:
            position = graph.spread(position, extent)
        is_shared = self.batch.roles.get(value.gradient_of or "") is Role.SHARED
        if is_shared or not self.batch.has_every_row(result.labels):
            dtype = FLOAT64 if dtype == FLOAT64 else graph.arithmetic
            beside_row = self.batch.shape_of(tuple(label for label in result.labels if label != ALONG_ROW))
            if ALONG_ROW in result.labels and set(beside_row) <= {1}:
                role = Role.SHARED
        position = graph.cast(position, dtype)
        node = graph.nodes[position]
        # The store narrows to 16 or 8 bits itself, two elements at a time.
        if dtype in (*HALF_DTYPES, FLOAT8) and node.op == "cast":
            position = node.operands[0]
        return Output(position, dtype, role)
