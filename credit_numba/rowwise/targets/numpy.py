"""Evaluates a traced graph with NumPy, for host arrays on a machine with no GPU."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError, warn
from credit_numba.intrinsics.convert import cast
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.compile import Compilation
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.ir.host_part import HostPart
from credit_numba.rowwise.ir.node import Node, ancestors
from credit_numba.rowwise.ir.primitive import Reach
from credit_numba.rowwise.ir.types import Level
from credit_numba.rowwise.primitives.reduce import folded, total_name


@functools.cache
def give_notice() -> None:
    warn(
        "credit_numba found no CUDA GPU, so NumPy evaluates row ops; "
        "inside `with credit.simulate():` their kernels run on the CPU instead"
    )


class NumpyFunction:
    """Each value is `[rows, extent]`, with a length of 1 on any axis that it does not vary along."""

    def __init__(self, compilation: Compilation) -> None:
        self._traced, self._batch, self._checks = compilation.traced, compilation.batch, compilation.checks
        graph = self._traced.graph
        self._nodes = nodes = graph.nodes
        self._roots = [*(output.node for output in self._traced.outputs), *(at for at, _ in self._checks)]
        needed = ancestors(
            nodes, self._roots, lambda node: node.level > Level.CALL and node.op != "over_rows"
        )
        self._numbers = [at for at in needed if nodes[at].level == Level.CALL]
        self._host = HostPart(nodes, self._numbers, ())
        self._regions: dict[
            int | None, list[int]
        ] = {}  # the nodes of each loop's iteration, and those outside all
        for at in needed:
            if nodes[at].level > Level.CALL:
                self._regions.setdefault(max(graph.loops[at], default=None), []).append(at)
        self._uses = Counter(each for at in needed for each in nodes[at].operands) + Counter(self._roots)

    def __call__(self, arguments: Mapping[str, Any], outputs: Sequence[Buffer]) -> None:
        """`outputs` are `[*leading, columns]`, but a sum over the rows is one row."""
        give_notice()
        traced, rows = self._traced, self._batch.rows
        values = {
            at: np.reshape(value, (1, 1))
            for at, value in zip(self._numbers, self._host(arguments), strict=True)
        }
        with np.errstate(all="ignore"):
            self._run(self._regions.get(None, []), values, arguments, self._uses.copy())
            for position, message in self._checks:
                if rows and not values[position].all():
                    raise ArgumentError(message)
            # All are made before any is written, since one may replace an input.
            results = [self._finished(values[each.node], each) for each in traced.outputs]
            results = [
                each.copy() if len(results) > 1 and each.base is not None else each for each in results
            ]
        for result, output, buffer in zip(results, traced.outputs, outputs, strict=True):
            array = buffer.as_numpy()[..., : result.shape[1]]
            array[...] = result if output.role is Role.SHARED else result.reshape(array.shape)

    def _finished(self, value: np.ndarray, output: Any) -> np.ndarray:
        if output.role is Role.SHARED:
            return folded("add", self._in_full(value, self._nodes[output.node]), 0)
        return self._in_full(cast(value, output.dtype), self._nodes[output.node])

    def _in_full(self, value: Any, node: Node) -> Any:
        return np.broadcast_to(value, (self._batch.rows, node.extent if node.is_row else 1))

    def _run(
        self, positions: Iterable[int], values: dict[int, Any], arguments: Any, uses: Any = None
    ) -> None:
        """With a count of `uses`, it drops each value after its last."""
        for position in positions:
            node = self._nodes[position]
            if node.op != "carried":
                values[position] = self._value(position, node, values, arguments)
            for operand in node.operands if uses else ():
                uses[operand] -= 1
                if not uses[operand]:
                    values.pop(operand, None)

    def _value(self, position: int, node: Node, values: dict[int, Any], arguments: Mapping[str, Any]) -> Any:
        if node.op == "input":
            return self._input(node.primitive.name, arguments)
        if node.op == "over_rows":
            return self._input(total_name(self._nodes, position), arguments)
        if node.op == "row_number":
            return np.arange(self._batch.rows)[:, None]
        if node.op == "loop":
            return self._loop(node, values, arguments)
        if node.primitive.reach in (Reach.NONE, Reach.OWN):
            return node.primitive.reference(*[values[at] for at in node.operands])
        return node.primitive.reference(*[self._in_full(values[at], self._nodes[at]) for at in node.operands])

    def _input(self, name: str, arguments: Mapping[str, Any]) -> np.ndarray:
        batch = self._batch
        array = batch.buffers[name]._replace(pointer=arguments[name].pointer).as_numpy()
        if batch.rows and not any(array.strides[:-1]):
            array = array[(0,) * (array.ndim - 1)][None]
        else:
            array = array.reshape(batch.rows, array.shape[-1])
        return (
            np.repeat(array, batch.width // array.shape[1], 1)
            if batch.roles[name] is Role.SEGMENTS
            else array
        )

    def _loop(self, node: Node, values: dict[int, Any], arguments: Mapping[str, Any]) -> tuple[Any, ...]:
        """Rows that have stopped keep their state."""
        starts, goes_on, state, following = node.primitive.parts(node.operands)
        is_active, current = values[starts], [values[self._nodes[at].operands[0]] for at in state]
        while is_active.any():
            values.update(zip(state, current, strict=True))
            self._run(self._regions[node.primitive.number], values, arguments)
            current = [
                np.where(is_active, values[at], old) for at, old in zip(following, current, strict=True)
            ]
            is_active = is_active & values[goes_on]
        return tuple(current)
