"""For a block that is too large for the cache: runs of its steps, on one tile of columns at a time."""

import math
from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from credit_numba.dispatch.threads import Tasks, run_on_threads
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.primitives.reduce import Reduce, widely_folded
from credit_numba.rowwise.targets.numpy.step import Step, Steps, Values, in_full, numpy_settings


class Tile(NamedTuple):
    columns: int
    order: Literal["C", "F"]


def tiled(steps: Steps, nodes: Sequence[Node], traced: Sequence[Node], tile: Tile) -> Steps:
    """The same steps, with each run of elementwise work and reductions as one.

    A value that dies inside its run is only ever held a tile at a time, and so loses its buffer.
    """
    made: list[Step] = []
    for step in steps.steps:
        if isinstance(nodes[step.position].primitive, Reduce) and step.operands:
            extent = traced[traced[step.position].operands[0]].extent
        else:
            extent = 0 if step.buffer is None else nodes[step.position].extent
        if extent <= tile.columns:
            made.append(step)
            continue
        run = made[-1].function if made else None
        if isinstance(run, _Run) and run.extent == extent and run.folds.keys().isdisjoint(step.operands):
            made.pop()
        else:
            run = _Run(extent, tile, nodes)
        run.add(step)
        made.append(Step(step.position, (), run, None, run.dead))
    local = {at for step in made if isinstance(step.function, _Run) for at in step.function.local}
    return Steps(made, {at: buffer for at, buffer in steps.buffer_of.items() if at not in local})


class _Run:
    """Steps of which none needs the result of a reduction among them. Any free cores share its tiles."""

    def __init__(self, extent: int, tile: Tile, nodes: Sequence[Node]) -> None:
        self.extent, self._tile, self._nodes = extent, tile, nodes
        self.folds: dict[int, str] = {}  # the operation of each
        self.dead: list[int] = []
        self.local: set[int] = set()  # made and dead in this run
        self._steps: list[Step] = []
        self._reads: set[int] = set()
        self._made: set[int] = set()

    def add(self, step: Step) -> None:
        self._steps.append(step)
        self._reads |= set(step.operands) - self._made
        self._made.add(step.position)
        self.dead += step.dead
        self.local |= self._made.intersection(step.dead)
        if step.buffer is None:
            self.folds[step.position] = self._nodes[step.position].primitive.operation

    def __call__(self, values: Values, buffers: Sequence[np.ndarray], rows: int) -> Any:
        (columns, order), totals = self._tile, Values()
        local = {buffer for at, _, _, buffer, _ in self._steps if at in self.local and buffer is not None}

        def fold(partials: Values) -> None:
            for at, partial in partials.items():
                totals[at] = getattr(np, self.folds[at])(totals[at], partial) if at in totals else partial

        def work() -> None:
            scratch = {at: np.empty((rows, columns), buffers[at].dtype, order) for at in local}
            with numpy_settings(rows if order == "F" else columns):
                for number in tasks:
                    tasks.finish(number, self._on_tile(number * columns, values, buffers, scratch, rows))

        tasks = Tasks(math.ceil(self.extent / columns), fold)
        run_on_threads(work, tasks, tasks.count)
        for at, _, _, buffer, _ in self._steps:
            values[at] = totals[at].astype(self._nodes[at].dtype) if buffer is None else buffers[buffer]
        return values[self._steps[-1].position]

    def _on_tile(
        self, start: int, values: Values, buffers: Sequence[np.ndarray], scratch: Values, rows: int
    ) -> Values:
        """Returns the tile's part of each reduction."""
        stop = min(start + self._tile.columns, self.extent)
        own = {
            at: values[at] if values[at].shape[1] == 1 else values[at][:, start:stop] for at in self._reads
        }
        for at, operands, function, buffer, _ in self._steps:
            if buffer is None:
                own[at] = widely_folded(self.folds[at], in_full(own[operands[0]], stop - start, rows))
            else:
                out = (
                    scratch[buffer][:, : stop - start] if at in self.local else buffers[buffer][:, start:stop]
                )
                own[at] = function(*[own[each] for each in operands], out=out)
        return {at: own[at] for at in self.folds}
