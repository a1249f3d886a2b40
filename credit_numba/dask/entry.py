"""The way in for a call on Dask arrays. It checks and traces the call now, and computes nothing."""

import math
from typing import Any

import dask.array as da
import numpy as np

from credit_numba.dask import graph
from credit_numba.dask.tasks import ABSENT, OpTask, TracedTask
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.intrinsics.convert import FLOAT32, HALF_DTYPES
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.rowwise.compile import Compilation
from credit_numba.rowwise.frontend.arguments import take
from credit_numba.rowwise.frontend.outside.watch import OUTSIDE
from credit_numba.rowwise.frontend.trace import Result
from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments, OpBase, impl
from credit_numba.rowwise.runtime.plan import target_of
from credit_numba.rowwise.schedule import Schedule, checked
from credit_numba.rowwise.targets.numpy.evaluation import needed

Arrays = dict[str, da.Array]


def call(op: OpBase, arguments: Arguments, schedule: Schedule | None, out: Any) -> Any:
    layout, results = flat_call(op, arguments, schedule, out)
    return layout.pack(results)


def flat_call(
    op: OpBase, arguments: Arguments, schedule: Schedule | None, out: Any
) -> tuple[Layout, list[da.Array]]:
    function = impl(op)
    if out is not None:
        raise ArgumentError(
            f"{function.name} was given out=, but a call on Dask arrays is lazy; "
            "drop out=, and write the result with dask.array.store"
        )
    lazy = {name: _as_dask(name, value) for name, value in arguments.items() if name != OUTSIDE}
    arrays = {name: array for name, array in lazy.items() if array is not None}
    layout = function.layout(arguments | _blanks(arrays))
    arrays = {name: graph.without_empty_chunks(array) for name, array in arrays.items()}
    arrays = {name: graph.with_whole_rows(array, layout.arguments[name]) for name, array in arrays.items()}
    if not isinstance(function, RowFunction):
        return layout, _of_whole_op(op, arguments, arrays, layout, schedule)
    if not layout.result_moves:
        return layout, _of_row_function(function, arguments, arrays, checked(schedule))
    for name, move in layout.argument_moves.items():
        arrays[name] = move.apply(arrays[name], da.broadcast_to, _permuted)
    moved = _of_row_function(function, arguments | {"axis": -1}, arrays, checked(schedule))
    return layout, [
        move.undo(result.astype(np.float64) if move.repeated else result, _permuted).astype(result.dtype)
        for result, move in zip(map(graph.without_empty_chunks, moved), layout.result_moves, strict=True)
    ]


def _permuted(array: da.Array, order: tuple[int, ...]) -> da.Array:
    """Its result is reshaped, and may be empty after a broadcast."""
    return graph.without_empty_chunks(da.transpose(array, order))


def _as_dask(name: str, value: Any) -> da.Array | None:
    """None if it is no array."""
    if not isinstance(value, da.Array):
        if not isinstance(buffer := take(name, value), Buffer):
            return None
        if buffer.device is not None:
            raise ArgumentTypeError(f"{name} is on a GPU, in a call on Dask arrays; pass it as a NumPy array")
        return da.from_array(buffer.as_numpy(), chunks=-1)
    if any(map(math.isnan, value.shape)):
        raise ArgumentError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first")
    sample = da.utils.meta_from_array(value)
    if np.ma.isMA(sample) or not isinstance(sample, np.ndarray | np.generic):
        raise ArgumentTypeError(f"{name} has chunks of type {type(sample).__name__}; {graph.MAKE_PLAIN}")
    return value


def _blanks(arrays: Arrays) -> dict[str, Buffer]:
    return {
        name: blank(tuple(map(int, array.shape)), array.dtype.newbyteorder("="))
        for name, array in arrays.items()
    }


def _of_row_function(
    function: RowFunction, arguments: Arguments, arrays: Arrays, schedule: Schedule
) -> list[da.Array]:
    """For rows along the last axis."""
    _, taken = function.main(arguments | _blanks(arrays), schedule)
    whole = function.new_plan(taken, schedule, target_of(None)).compilation
    whole.parameters(taken | dict.fromkeys(arrays, ABSENT))  # a bad number raises now, and not in a task
    chunking = graph.common_chunking(arrays, whole.batch.labels)
    totals: Arrays = {}

    def results_of(compilation: Compilation, given: Arrays, wanted: Schedule) -> list[da.Array]:
        for name, earlier in compilation.earlier.items():
            if name not in totals:
                # Were it to take every array, all their chunks would stay in memory until it was known.
                (totals[name],) = results_of(earlier, _read_by(earlier, arrays), Schedule())
        batch, task = compilation.batch, TracedTask.of(function.name, compilation.traced, taken, wanted)
        results = [(result, batch.shape_of(result.labels)) for result in compilation.results]
        given = given | {name: totals[name] for name in compilation.earlier}
        return graph.results_of(function.name, task, given, batch.labels, chunking, results)

    return results_of(whole, arrays, schedule)


def _read_by(compilation: Compilation, arrays: Arrays) -> Arrays:
    """A call needs one array even if it reads none, and then the smallest will do."""
    nodes, roots = compilation.traced.graph.nodes, [output.node for output in compilation.traced.outputs]
    found = [nodes[at] for at in needed(nodes, [*roots, *(at for at, _ in compilation.checks)])]
    names = [node.primitive.name for node in found if node.op == "input"]
    return {name: arrays[name] for name in names or [min(arrays, key=lambda name: arrays[name].nbytes)]}


def _of_whole_op(
    op: OpBase, arguments: Arguments, arrays: Arrays, layout: Layout, schedule: Schedule | None
) -> list[da.Array]:
    """Parameters are widened, so that no chunk's part of their gradients is rounded to 16 bits."""
    for name, array in arrays.items():
        if array.dtype in HALF_DTYPES and not any(map(graph.is_leading, layout.arguments[name])):
            arrays[name] = array.astype(FLOAT32)
    task = OpTask(op, {name: None if name in arrays else each for name, each in arguments.items()}, schedule)
    results = [(Result(*each), shape) for each, shape in zip(layout.results, layout.shapes, strict=True)]
    chunking = graph.common_chunking(arrays, layout.arguments)
    return graph.results_of(impl(op).name, task, arrays, layout.arguments, chunking, results)
