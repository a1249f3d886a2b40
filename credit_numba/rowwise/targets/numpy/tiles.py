"""For a block that is too large for the cache: runs of its steps, on one tile of columns at a time."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from credit_numba.dispatch.threads import Tasks, run_on_threads
from credit_numba.rowwise.ir.node import Node
from credit_numba.rowwise.primitives.reduce import Reduce, widely_folded
from credit_numba.rowwise.targets.numpy.step import Step, Values, in_full


def tiled(steps: Sequence[Step], nodes: Sequence[Node], traced: Sequence[Node], columns: int) -> list[Step]:
    """The same steps, with each run of elementwise work and reductions as one."""
    made: list[Step] = []
    for step in steps:
        if isinstance(nodes[step.position].primitive, Reduce) and step.operands:
            extent = traced[traced[step.position].operands[0]].extent
        else:
            extent = 0 if step.buffer is None else nodes[step.position].extent
        if extent <= columns:
            made.append(step)
            continue
        run = made[-1].function if made else None
        if isinstance(run, _Run) and run.extent == extent and run.folds.keys().isdisjoint(step.operands):
            dead = [*made.pop().dead, *step.dead]
        else:
            run, dead = _Run(extent, columns), [*step.dead]
        run.add(step, nodes[step.position])
        made.append(Step(step.position, (), run, None, dead))
    return made


class _Run:
    """No step in it needs the result of a reduction in it. Any free cores share its tiles."""

    def __init__(self, extent: int, columns: int) -> None:
        self.extent, self._columns = extent, columns
        self.folds: dict[int, Node] = {}
        self._steps: list[Step] = []
        self._reads: set[int] = set()
        self._made: set[int] = set()

    def add(self, step: Step, node: Node) -> None:
        self._steps.append(step)
        self._reads |= set(step.operands) - self._made
        self._made.add(step.position)
        if step.buffer is None:
            self.folds[step.position] = node

    def __call__(self, values: Values, buffers: Sequence[np.ndarray], rows: int) -> Any:
        partials: list[Values] = []
        tasks = Tasks(math.ceil(self.extent / self._columns), partials.append)

        def work() -> None:
            with np.errstate(all="ignore"):
                for number in tasks:
                    tasks.finish(number, self._tile(number * self._columns, values, buffers, rows))

        run_on_threads(work, tasks, tasks.count)
        values.update(
            {step.position: buffers[step.buffer] for step in self._steps if step.buffer is not None}
        )
        for at, node in self.folds.items():
            terms = np.concatenate([each[at] for each in partials], 1)
            values[at] = widely_folded(node.primitive.operation, terms).astype(node.dtype)
        return values[self._steps[-1].position]

    def _tile(self, start: int, values: Values, buffers: Sequence[np.ndarray], rows: int) -> Values:
        """Returns its part of each reduction."""
        stop = min(start + self._columns, self.extent)
        own = {
            at: values[at] if values[at].shape[1] == 1 else values[at][:, start:stop] for at in self._reads
        }
        for position, operands, function, buffer, _ in self._steps:
            if buffer is None:
                terms = in_full(own[operands[0]], stop - start, rows)
                own[position] = widely_folded(self.folds[position].primitive.operation, terms)
            else:
                own[position] = function(*[own[at] for at in operands], out=buffers[buffer][:, start:stop])
        return {at: own[at] for at in self.folds}
