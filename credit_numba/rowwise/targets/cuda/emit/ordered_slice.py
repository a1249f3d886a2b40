"""A slice in which each warp owns an unbroken run of vectors, as scans and groups need. This is macro code.

The row's head belongs to its first warp, and its tail to its last.
"""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.intrinsics.arithmetic import maximum, minimum
from credit_numba.intrinsics.control import loop, when
from credit_numba.intrinsics.convert import cast
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.rowwise.targets.cuda.emit.row_slice import Piece, RowSlice, Visit


class OrderedSlice(RowSlice):
    def _own_lane(self) -> tuple[Any, int]:
        run = min(WARP_SIZE, self._variant.team)
        return self._thread & run - 1, run

    def _owns_edge(self, rank: Any, slices: Any, edges: Any) -> Any:
        warp, warps = self._thread // self._stride, self._variant.team // self._stride
        self._is_first, self._is_last = rank + warp < 1, (rank > slices - 2) & (warp > warps - 2)
        is_tail = (self._lane >= self._head) & (self._lane < edges)
        return self._is_first & (self._lane < self._head) | self._is_last & is_tail

    def _own_range(self) -> tuple[Any, Any]:
        team = self._variant.team
        length = (self._variant.unrolled_vectors or (self._count + (team - 1)) // team) * self._stride
        begin = self._thread // self._stride * length
        return begin, maximum(minimum(begin + length, self._count), begin)

    def sweep_in_step(self, inputs: Sequence[int], visit: Visit, state: Any, direction: int) -> Any:
        """All the threads of a warp visit their pieces together, even those that are not real."""

        def edge(is_owner: Any, is_own: Any, state: Any) -> Any:
            values = {position: self._edge[position] for position in inputs}
            piece = Piece(self._edge_column, 1, values, is_real=self._has_edge & is_own)
            return when(is_owner, lambda: visit([piece], state), otherwise=state)

        parts = [functools.partial(each, inputs, visit, direction) for each in self._body_parts()]
        if self._variant.addressing.has_edges:
            head = functools.partial(edge, self._is_first, self._lane < self._head)
            parts = [head, *parts, functools.partial(edge, self._is_last, self._lane >= self._head)]
        for part in parts[::direction]:
            state = part(state)
        return state

    def _body_parts(self) -> list[Any]:
        if self._variant.unrolled_vectors:
            return [self._unrolled_steps]
        return [self._whole_batches, self._last_steps] if self._batch > 1 else [self._last_steps]

    def _unrolled_steps(self, inputs: Sequence[int], visit: Visit, direction: int, state: Any) -> Any:
        steps = list(enumerate(self._unrolled_range()))[::direction]
        for first in range(0, len(steps), self._batch):
            state = visit(
                [self._masked(inputs, vector, step) for step, vector in steps[first : first + self._batch]],
                state,
            )
        return state

    @property
    def _batched_end(self) -> Any:
        stride, begin, end = self._batch * self._stride, self._begin, self._end
        return begin + (end - begin) // stride * stride if self._batch > 1 else begin

    def _whole_batches(self, inputs: Sequence[int], visit: Visit, direction: int, state: Any) -> Any:
        stride, begin, end = self._batch * self._stride, self._begin, self._batched_end

        def one_batch(at: Any, state: Any) -> Any:
            first = (at if direction > 0 else begin + end - stride - at) + self._lane
            vectors = [first + step * self._stride for step in range(self._batch)][::direction]
            return visit([self._piece(inputs, vector, self._column(vector)) for vector in vectors], state)

        return loop(begin, end, stride, one_batch, state)

    def _last_steps(self, inputs: Sequence[int], visit: Visit, direction: int, state: Any) -> Any:
        begin, run = self._batched_end, self._stride
        last = begin + (self._end - 1 - begin) // run * run

        def one_step(at: Any, state: Any) -> Any:
            return visit(
                [self._masked(inputs, (at if direction > 0 else begin + last - at) + self._lane)], state
            )

        return loop(begin, self._end, run, one_step, state)

    def _masked(self, inputs: Sequence[int], vector: Any, step: int | None = None) -> Piece:
        column, is_real = self._column(vector), vector < self._end
        if self._variant.is_full:
            return self._piece(inputs, vector, column, step)
        safe = [at for at in inputs if at in self._held or (self._may_overread and at not in self._tiles)]
        risky, operands = [at for at in inputs if at not in safe], self._variant.program.inputs
        loaded = when(
            is_real,
            lambda: tuple(self._piece(risky, vector, column).inputs.values()),
            otherwise=tuple([(cast(np.float32(0), operands[at].dtype),) * self._lanes for at in risky]),
        )
        values = self._piece(safe, vector, self._safe_column(vector, step), step).inputs
        return Piece(column, self._lanes, values | dict(zip(risky, loaded, strict=True)), step, is_real)
