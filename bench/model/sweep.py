"""Times and checks schedules at one point, as `op.tune` would time them."""

import contextlib
import functools
import timeit
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

from bench.harness.failure import report_failure
from bench.harness.gpu_lock import exit_if_hung
from bench.harness.inputs import random_tensors
from bench.harness.results import Record
from bench.harness.schedules import spelled
from bench.harness.timing import Tensors, poison
from bench.model.functions import FUNCTIONS, REFERENCES
from bench.model.points import Case, Point
from bench.rows import formulas
from bench.rows.check import TOLERANCES, error_of, truths_at
from credit_numba.errors import CreditError
from credit_numba.gpu.timing import Stopwatch
from credit_numba.kernel.buffer import Buffer
from credit_numba.rowwise.runtime import tuning
from credit_numba.rowwise.runtime.plan import Plan

# After one round, schedules within this factor of the best get more, and their median counts.
CONTENDING, ROUNDS = 1.25, 5
CHECKED_ELEMENTS = 2**21
# Taken from the driver once, since kernels are slow for a while after memory is returned to it.
_ARENA_BYTES = 10 << 30
_HEAD_START_CYCLES = 2_000_000  # for the host to queue the replays


@functools.cache
def _room(device: str, l2_bytes: int) -> tuple[Any, torch.Tensor]:
    """A stream, and the memory that flushes L2. That lies in the arena, and so keeps it from being freed."""
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.empty(_ARENA_BYTES, dtype=torch.uint8, device=device)
        return stream, torch.empty(3 * l2_bytes, dtype=torch.uint8, device=device)


@contextlib.contextmanager
def _stopwatch(device: str, l2_bytes: int) -> Iterator[Stopwatch]:
    stream, flushed = _room(device, l2_bytes)
    with torch.cuda.stream(stream):
        yield (watch := Stopwatch(stream.cuda_stream, flushed.data_ptr(), len(flushed)))
        watch.forget()


def _strided(memory: torch.Tensor, layout: Buffer) -> torch.Tensor:
    return memory.as_strided(layout.shape, [stride // layout.dtype.itemsize for stride in layout.strides])


def _length(layout: Buffer) -> int:
    low, high = layout.extent
    return (high - low) // layout.dtype.itemsize


def inputs_of(point: Point, device: str) -> Tensors:
    layouts, kinds = point.layouts(), FUNCTIONS[point.function].arguments
    memory = random_tensors(kinds, [(_length(each),) for each in layouts], point.dtype, device)
    return tuple(map(_strided, memory, layouts))


def _empty(layouts: list[Buffer], device: str) -> Tensors:
    return tuple(
        _strided(torch.empty(_length(each), dtype=getattr(torch, each.dtype.name), device=device), each)
        for each in layouts
    )


def _buffers(tensors: Any) -> list[Buffer]:
    """A bound kernel uses only the pointers."""
    return [Buffer(tensor.data_ptr(), (), (), np.dtype(np.uint8), owner=tensor) for tensor in tensors]


class _Checker:
    """Compares rows spread from the last to the first with float64."""

    def __init__(self, point: Point, inputs: Tensors, outputs: Tensors) -> None:
        step = -(-point.rows // max(2, CHECKED_ELEMENTS // point.width)) | 1  # odd, to meet every alignment
        leading = inputs[0].shape[:-1]
        rows = (*[slice(None)] * leading.index(max(leading)), slice((max(leading) - 1) % step, None, step))
        reference = (formulas.REFERENCES | REFERENCES)[point.function]
        self._found, self._truths = tuple(each[rows] for each in outputs), truths_at(rows, reference, inputs)
        self._limits = list(map(_limit, self._found, self._truths))

    def poison(self) -> None:
        poison(self._found)

    def excess(self) -> torch.Tensor:
        """The worst error over its tolerance, or NaN. It stays on the device, so nothing waits."""
        errors = map(error_of, self._found, self._truths)
        return torch.stack([error / limit for error, limit in zip(errors, self._limits, strict=True)]).amax()


def _limit(output: torch.Tensor, truth: torch.Tensor) -> float:
    """Rounding loses more than the tolerance where float16 is subnormal, as in a wide softmax."""
    if output.dtype == torch.float16:
        return max(TOLERANCES[output.dtype], 1.25 * error_of(truth.half(), truth).item())
    return TOLERANCES[output.dtype if output.is_floating_point() else torch.int8]


def _registers(plan: Plan) -> int:
    device: Any = plan.target.backend
    return device.function_attribute(plan.source, plan.kernel_arguments(), "NUM_REGS")


def sweep(case: Case, plans: Sequence[Plan], device: str) -> Record:
    """The plans are in the chooser's order, and so are the record's times and registers."""
    assert case.point is not None
    registers, failures = {}, {}
    for plan in plans:  # before the watchdog starts, since a kernel may have to compile
        try:
            if plan.fits:
                registers[plan] = _registers(plan)
        except CreditError as error:
            failures[plan] = report_failure(f"{case.point}, {plan.schedule}", error).reason
    with exit_if_hung(), _stopwatch(device, plans[0].target.costs.profile.l2_bytes) as watch:
        outcomes = _outcomes(case.point, list(registers), watch, device) | failures
    times: dict[str, Any] = {spelled(plan.schedule): outcomes[plan] for plan in [*registers, *failures]}
    figures = {
        "choosing_ms": 1e3 * timeit.timeit(plans[0].ranking, number=1),
        "registers": [*registers.values()],
    }
    return Record(case.name, "ours", figures, next(iter(times)), times)


def _outcomes(point: Point, plans: list[Plan], watch: Stopwatch, device: str) -> dict[Plan, float | str]:
    """Each plan's milliseconds, or why it has none."""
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
    checker = _Checker(point, input_sets[-1], output_sets[-1])

    graphs, excesses, outcomes = {}, [], dict[Plan, float | str]()
    for plan in plans:
        try:
            graphs[plan] = tuning.record(watch, plan, arguments, sets, scratch)
        except CreditError as error:
            outcomes[plan] = report_failure(f"{point}, {plan.schedule}", error).reason
            continue
        checker.poison()
        watch.replay(graphs[plan])
        excesses.append(checker.excess())

    def timed(among: list[Plan], rounds: int) -> dict[Plan, float]:
        torch.cuda._sleep(_HEAD_START_CYCLES)  # noqa: SLF001
        return dict(zip(among, watch.median_seconds([graphs[plan] for plan in among], rounds), strict=True))

    seconds = timed(list(graphs), 1)
    seconds |= timed([plan for plan in graphs if seconds[plan] < CONTENDING * min(seconds.values())], ROUNDS)
    for plan, excess in zip(graphs, torch.stack(excesses).tolist(), strict=True):
        outcomes[plan] = float(f"{1e3 * seconds[plan] / calls:.5g}") if excess <= 1 else "wrong answer"
    return outcomes
