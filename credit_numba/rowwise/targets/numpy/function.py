"""Runs a row function on host arrays, in blocks of rows that fit in the cache, on all cores.

Sums over rows are added in the blocks' order, so a result has the same bits on any number of cores.
"""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from credit_numba.dispatch.libraries import loaded_type
from credit_numba.dispatch.threads import Tasks, run_on_threads
from credit_numba.errors import ArgumentError
from credit_numba.intrinsics.convert import FLOAT32, FLOAT64, HALF_DTYPES, cast
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.compile import Compilation
from credit_numba.rowwise.frontend.arguments import Role
from credit_numba.rowwise.frontend.chunks import Chunk, RowSum, leading_first
from credit_numba.rowwise.ir.host_part import HostPart
from credit_numba.rowwise.primitives.reduce import total_name
from credit_numba.rowwise.targets.numpy.blocks import MOST_TEMPORARIES, Blocks
from credit_numba.rowwise.targets.numpy.evaluation import SOURCES, Evaluation, UnusualRowsError, needed
from credit_numba.rowwise.targets.numpy.step import Values, in_full, numpy_settings

# What a task adds to the sums over rows: the sum, the place in it, and the terms' own sum.
_Partials = list[tuple[RowSum, tuple[slice, ...], np.ndarray]]


class NumpyFunction:
    def __init__(self, compilation: Compilation, batch_invariant: bool) -> None:
        self.traced, self.batch, self.checks = compilation.traced, compilation.batch, compilation.checks
        batch, nodes = self.batch, self.traced.graph.nodes
        self._roots = [*(at for at, _ in self.checks), *(output.node for output in self.traced.outputs)]
        order = needed(nodes, self._roots)
        self.names = {
            at: nodes[at].primitive.name if nodes[at].op == "input" else total_name(nodes, at)
            for at in order
            if nodes[at].op in ("input", "over_rows")
        }
        self._is_summed = [not batch.has_every_row(result.labels) for result in self.traced.results]
        sizes = [nodes[at].extent * nodes[at].dtype.itemsize for at in order if nodes[at].op not in SOURCES]
        row_bytes = max([batch.width * FLOAT32.itemsize, *sizes])
        self.blocks = Blocks(batch, self.names.values(), row_bytes, any(self._is_summed), batch_invariant)
        self.varying = {at for at, name in self.names.items() if name in self.blocks.varying}
        self.varying |= {at for at in order if nodes[at].op == "row_number"}
        self._evaluations: dict[tuple[Blocks, bool, bool], tuple[Evaluation, HostPart]] = {}
        if len(order) > MOST_TEMPORARIES and batch.rows and batch.width:
            # A gradient may keep a value from each step, so that of a long function needs smaller blocks.
            temporaries = self.evaluation(self.blocks, False, True)[0].live_bytes // row_bytes
            if temporaries > MOST_TEMPORARIES:
                self.blocks = replace(self.blocks, temporaries=temporaries)
        self._blocks = {0: self.blocks}

    def __call__(self, arguments: Mapping[str, Any], results: Sequence[Buffer], has_out: bool) -> None:
        """With `has_out`, some results are the caller's own arrays, and may replace inputs."""
        batch = self.batch
        rows: dict[int, np.ndarray] = {}
        sums: dict[int, RowSum] = {}
        for position, (labels, _, is_mean) in enumerate(self.traced.results):
            if self._is_summed[position]:
                sums[position] = RowSum(batch, labels, is_mean)
            else:
                rows[position] = leading_first(results[position].as_numpy(), labels, batch)
        if batch.rows and any([each.size for each in results]):
            inputs = {at: _placed(batch.buffers[name], arguments[name]) for at, name in self.names.items()}
            is_in_place = has_out and _may_alias(results, [arguments[name] for name in self.names.values()])
            # A result's own memory can hold its temporaries, unless what it holds now may yet be needed.
            lends = not (is_in_place or (has_out and self.checks))
            sweep = _Sweep(self, arguments, inputs, rows, sums, is_in_place, lends)
            if has_out and self.checks and len(sweep.blocks.chunks) > 1:
                _Sweep(self, arguments, inputs, {}, {}).run()  # a call that fails writes nothing
            sweep.run()
        for position, total in sums.items():
            total.write(results[position].as_numpy())

    def blocks_holding(self, held_bytes: int) -> Blocks:
        if held_bytes not in self._blocks:
            self._blocks[held_bytes] = replace(self.blocks, held_bytes=held_bytes)
        return self._blocks[held_bytes]

    def evaluation(
        self, blocks: Blocks, checks_only: bool, assumes_usual: bool
    ) -> tuple[Evaluation, HostPart]:
        """Its roots are the checks, and then the results."""
        if (known := self._evaluations.get((blocks, checks_only, assumes_usual))) is None:
            graph, roots = self.traced.graph, self._roots[: len(self.checks) if checks_only else None]
            copied = {at for at, name in self.names.items() if name in blocks.scattered}
            evaluation = Evaluation(graph, roots, self.varying, copied, assumes_usual, blocks.tile)
            known = evaluation, HostPart(graph.nodes, evaluation.numbers, ())
            self._evaluations[blocks, checks_only, assumes_usual] = known
        return known


class _Sweep:
    """One call's visit to every block. With no results, it only makes the checks."""

    def __init__(
        self,
        function: NumpyFunction,
        arguments: Mapping[str, Any],
        inputs: dict[int, np.ndarray],
        rows: dict[int, np.ndarray],
        sums: dict[int, RowSum],
        is_in_place: bool = False,
        lends: bool = False,
    ) -> None:
        self._function, self._arguments, self._inputs = function, arguments, inputs
        self._rows, self._sums = rows, sums
        self._is_in_place, self._lends = is_in_place, lends
        self._shared: dict[bool, tuple[Evaluation, Values]] = {}
        self._failures: list[str] = []
        self.blocks = function.blocks
        if self.blocks.is_column_major and self.blocks.tile:
            self.blocks = function.blocks_holding(self._held_bytes())

    def _held_bytes(self) -> int:
        """The memory that each row of the tallest blocks would need."""
        batch, block = self._function.batch, self.blocks.chunks[0]
        evaluations = [self._evaluation(assumes_usual)[0] for assumes_usual in (True, False)]
        held = max([each.row_bytes(self._lent(each, block, self._parts(block))) for each in evaluations])
        repeated = [name for name in self.blocks.varying if batch.roles[name] is Role.SEGMENTS]
        saved = sum([at in self._inputs for at in evaluations[0].roots]) if self._is_in_place else 0
        return held + (len(repeated) + saved) * self.blocks.row_bytes

    def _evaluation(self, assumes_usual: bool) -> tuple[Evaluation, HostPart]:
        return self._function.evaluation(self.blocks, not (self._rows or self._sums), assumes_usual)

    def run(self) -> None:
        if self.blocks.task_count > 1:
            _keep_freed_memory()
        tasks = Tasks(self.blocks.task_count, self._consume)
        run_on_threads(lambda: self._work(tasks), tasks, self.blocks.most_at_once)
        if self._failures:
            raise ArgumentError(self._failures[0])

    def _work(self, tasks: Tasks) -> None:
        scratch: dict[Any, np.ndarray] = {}
        with numpy_settings(self.blocks.inner_loop):
            for task in tasks:
                partials: _Partials = []
                for block in self.blocks.of_task(task):
                    if failure := self._block(block, scratch, partials):
                        tasks.is_stopped = True
                        break
                tasks.finish(task, failure or partials)

    def _consume(self, outcome: str | _Partials) -> None:
        if isinstance(outcome, str):
            self._failures.append(outcome)
            return
        for total, place, partial in outcome:
            total.add(place, partial)

    def _block(self, block: Chunk, scratch: dict[Any, np.ndarray], partials: _Partials) -> str | None:
        """Writes the block's rows and adds to `partials`, or else returns the message of a failed check."""
        rows, checks = block.rows.stop - block.rows.start, self._function.checks
        parts = self._parts(block)
        try:
            found, written = self._evaluated(True, block, parts, scratch)
        except UnusualRowsError:
            found, written = self._evaluated(False, block, parts, scratch)
        for holds, (_, message) in zip(found, checks, strict=False):
            if not holds.all():
                return message
        found = found[len(checks) :]
        for position, total in self._sums.items():
            extent = self._function.batch.extent_of(self._function.traced.results[position].labels)
            terms = in_full(found[position], 1 if extent is None else extent, rows)
            _add(total, block, terms, partials, len(self._sums))
        if self._is_in_place:  # a result may be a view of an input that is about to be replaced
            found = [each.copy() if self._is_an_input(each) else each for each in found]
        for position, part in parts.items():
            if position not in written:
                _write(part, found[position], rows)
        return None

    def _parts(self, block: Chunk) -> dict[int, np.ndarray]:
        index: Any = (*block.slices, ...)
        return {position: array[index] for position, array in self._rows.items()}

    def _lent(self, evaluation: Evaluation, block: Chunk, parts: dict[int, np.ndarray]) -> dict[int, int]:
        """The buffers for which a result's own memory can stand in, each with that result."""
        rows, roots = math.prod(block.shape), evaluation.roots[len(self._function.checks) :]
        return {
            number: position
            for position, part in (parts.items() if self._lends else ())
            if (number := evaluation.per_block.buffer_of.get(roots[position])) is not None
            and evaluation.buffers[number] == (part.size // rows, part.dtype)
            and _is_dense(part, rows, self.blocks.order)
        }

    def _evaluated(
        self, assumes_usual: bool, block: Chunk, parts: dict[int, np.ndarray], scratch: dict[Any, np.ndarray]
    ) -> tuple[list[np.ndarray], list[int]]:
        """The values of the roots, and the results that are already in their places."""
        function, rows = self._function, block.rows.stop - block.rows.start
        evaluation, values = self._shared.get(assumes_usual) or self._for_all_blocks(assumes_usual)
        values = values.copy()
        for at in evaluation.sources:
            if at not in self._inputs:
                values[at] = np.arange(block.rows.start, block.rows.stop)[:, None]
            elif at in function.varying:
                values[at] = self._input(at, block.slices, rows)
        lent, buffers = self._lent(evaluation, block, parts), []
        for number, (extent, dtype) in enumerate(evaluation.buffers):
            if number in lent:
                buffers.append(parts[lent[number]].reshape(rows, extent))
                continue
            extent *= number in evaluation.whole_buffers
            if (flat := scratch.get((assumes_usual, number))) is None or len(flat) < rows * extent:
                flat = scratch[assumes_usual, number] = np.empty(rows * extent, dtype)
            buffers.append(flat[: rows * extent].reshape((rows, extent), order=self.blocks.order))
        evaluation.per_block.run(values, buffers, rows)
        return [values[at] for at in evaluation.roots], list(lent.values())

    def _for_all_blocks(self, assumes_usual: bool) -> tuple[Evaluation, Values]:
        function = self._function
        evaluation, host = self._evaluation(assumes_usual)
        numbers = zip(evaluation.numbers, host(self._arguments), strict=True)
        values = {at: np.array(value, ndmin=2) for at, value in numbers}
        for at in evaluation.sources:
            if at not in function.varying:
                values[at] = self._input(at, (0,) * len(function.batch.leading), 1)
        evaluation.once.run(values, (), 1)
        return self._shared.setdefault(assumes_usual, (evaluation, values))

    def _input(self, position: int, index: tuple[Any, ...], rows: int) -> np.ndarray:
        batch, part = self._function.batch, self._inputs[position][index]
        part = part.reshape(rows, part.shape[-1])
        if batch.roles[self._function.names[position]] is Role.SEGMENTS:
            return np.repeat(part, batch.width // part.shape[1], 1)
        return part

    def _is_an_input(self, array: np.ndarray) -> bool:
        return any([np.may_share_memory(array, each) for each in self._inputs.values()])


@functools.cache
def _keep_freed_memory() -> None:
    """Frees a large array that was never touched, after which glibc keeps that much freed memory for reuse.

    Otherwise each block's temporaries go back to the system, and faulting them in again doubles the time.
    """
    np.empty(2**24, np.uint8)


def _may_alias(results: Sequence[Buffer], inputs: Sequence[Buffer]) -> bool:
    """Two maps of one file are the same memory at different addresses."""
    if not all(map(_is_private, results)) and not all(map(_is_private, inputs)):
        return True
    return any([result.extent_overlaps(each) for result in results for each in inputs])


def _is_private(buffer: Buffer) -> bool:
    """Whether NumPy or PyTorch allocated its memory."""
    owner = buffer.owner
    while isinstance(owner, np.ndarray) and not owner.flags.owndata:
        owner = owner.base
    if isinstance(owner, loaded_type("torch", "Tensor")):
        return owner.untyped_storage().resizable()
    return isinstance(owner, np.ndarray)


def _placed(layout: Buffer, argument: Buffer) -> np.ndarray:
    return Buffer(argument.pointer, *layout[1:-1], argument.owner).as_numpy()


def _is_dense(part: np.ndarray, rows: int, order: str) -> bool:
    """Whether a result's block can be viewed as a matrix that has no gaps along NumPy's inner loops."""
    if order == "C":
        return part.flags.c_contiguous
    matrix = part.squeeze()
    return matrix.shape == (rows, part.size // rows) and matrix.strides[0] == part.itemsize


def _add(total: RowSum, block: Chunk, terms: np.ndarray, partials: _Partials, sums: int) -> None:
    place = total.place(block)
    partial = np.add.reduce(terms.reshape(*block.shape, terms.shape[1]), total.axes, FLOAT64)
    for earlier, its_place, its_partial in partials[-sums:]:
        if earlier is total and its_place == place:
            its_partial += partial
            return
    partials.append((total, place, partial))


def _write(part: np.ndarray, value: np.ndarray, rows: int) -> None:
    if value.dtype != part.dtype and not (value.dtype == FLOAT32 and part.dtype in HALF_DTYPES):
        value = cast(value, part.dtype).view(part.dtype)  # float8 comes as its bits
    part[...] = in_full(value, part.size // rows, rows).reshape(part.shape)
