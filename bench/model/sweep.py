"""Times and checks every ranked schedule at one point, as `op.tune` would time it."""

import statistics
import timeit
from typing import Any

import numpy as np
import torch

from bench.harness.ahead import Kernels
from bench.harness.inputs import random_tensors
from bench.harness.results import Record
from bench.harness.schedules import spelled
from bench.harness.timing import Tensors, poison
from bench.model.functions import FUNCTIONS
from bench.model.points import Point
from bench.model.references import REFERENCES
from bench.rows.check import TOLERANCES, error_of
from credit_numba.gpu.timing import Stopwatch
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.runtime import tuning
from credit_numba.rowwise.runtime.plan import Plan, Target

# After one round, schedules within this factor of the best get more, and their median counts.
CONTENDING, ROUNDS = 1.25, 5
CHECKED_ELEMENTS = 2**21


def inputs_of(point: Point, device: str) -> Tensors:
    return random_tensors(FUNCTIONS[point.function].arguments, point.shapes(), point.dtype, device)


def _rivals(point: Point, target: Target) -> list[Plan]:
    """The point's plan under each legal schedule that the chooser ranks."""
    plan = point.plan(target)
    return [plan.using(variant) for variant in plan.ranking().legal]


def kernels_of(target: Target, point: Point) -> Kernels:
    return [(plan.source, plan.kernel_arguments()) for plan in _rivals(point, target)]


def _empty(blanks: list[Buffer], device: str) -> Tensors:
    return tuple(torch.empty(b.shape, dtype=getattr(torch, b.dtype.name), device=device) for b in blanks)


def _buffers(tensors: Any) -> list[Buffer]:
    """A bound kernel uses only the pointers."""
    return [Buffer(tensor.data_ptr(), (), (), np.dtype(np.uint8), owner=tensor) for tensor in tensors]


class _Checker:
    """Compares rows spread from the last to the first with float64."""

    def __init__(self, point: Point, inputs: Tensors) -> None:
        step = -(-point.rows // max(2, CHECKED_ELEMENTS // point.width)) | 1  # odd, to meet every alignment
        self._rows = slice((point.rows - 1) % step, None, step)
        wide = [(each[self._rows] if each.ndim == 2 else each).double() for each in inputs]
        self._truths = REFERENCES[point.function](*wide)

    def poison(self, outputs: Tensors) -> None:
        poison(tuple(output[self._rows] for output in outputs))

    def excess(self, outputs: Tensors) -> torch.Tensor:
        """The worst error over its tolerance, or NaN. It stays on the device, so nothing waits."""
        pairs = zip(outputs, self._truths, strict=True)
        return torch.stack(
            [error_of(out[self._rows], truth) / TOLERANCES[out.dtype] for out, truth in pairs]
        ).amax()


def sweep(name: str, point: Point, target: Target, watch: Stopwatch, device: str) -> Record:
    """PyTorch's current stream must be the stopwatch's."""
    plans = [plan for plan in _rivals(point, target) if plan.fits]
    first, arguments = plans[0], point.arguments()
    calls, count = tuning.rotation(first)
    input_sets = [inputs_of(point, device) for _ in range(count)]
    output_sets = [_empty(first.outputs, device) for _ in range(count)]
    sets = [
        _buffers(
            [*map(dict(zip(arguments, inputs, strict=False)).get, first.compilation.input_names), *outputs]
        )
        for inputs, outputs in zip(input_sets, output_sets, strict=True)
    ]
    scratch = _buffers(_empty(tuning.largest_scratch(plans), device))
    checker = _Checker(point, input_sets[-1])

    graphs, excesses = [], []
    for plan in plans:
        graphs.append(tuning.record(watch, plan, arguments, sets, scratch))
        checker.poison(output_sets[-1])
        watch.replay(graphs[-1])
        excesses.append(checker.excess(output_sets[-1]))
    seconds = watch.median_seconds(graphs, 1)
    contending = [at for at, time in enumerate(seconds) if time < CONTENDING * min(seconds)]
    medians = watch.median_seconds([graphs[at] for at in contending], ROUNDS)
    for at, time in zip(contending, medians, strict=True):
        seconds[at] = time
    watch.forget()

    is_right = (torch.stack(excesses) <= 1).tolist()
    times: dict[str, Any] = {
        spelled(plan.schedule): float(f"{1e3 * time / calls:.5g}") if right else "wrong answer"
        for plan, time, right in zip(plans, seconds, is_right, strict=True)
    }
    choosing_ms = 1e3 * statistics.median(timeit.repeat(first.ranking, number=1, repeat=3))
    return Record(name, "ours", {"choosing_ms": choosing_ms}, spelled(first.schedule), times)
