"""Compiles the sweep's kernels on all cores, for this process to launch."""

from collections.abc import Sequence
from typing import Any

from bench.harness.ahead import compile_ahead
from bench.pipelines.points import Point
from credit_numba.gpu.compiler import Binary, binary_of, compilation_key
from credit_numba.kernel.backend import Source
from credit_numba.kernel.limits import Limits
from credit_numba.ops.pipelined.plan import Plan
from credit_numba.ops.pipelined.workload import Choice

Task = tuple[Point, Choice, Limits, int]


class Recorder:
    """A backend that only notes what a plan binds."""

    device = None

    def __init__(self, limits: Limits) -> None:
        self.limits, self.bound = limits, list[tuple[Source, tuple[Any, ...]]]()

    def bind(self, source: Source, launch: Any, arguments: tuple[Any, ...]) -> Any:
        self.bound.append((source, arguments))


def _kernels(point: Point, choice: Choice, limits: Limits) -> list[tuple[Source, tuple[Any, ...]]]:
    recorder: Any = Recorder(limits)
    workload, matrices, _ = point.problem
    Plan(recorder, workload, choice, matrices)
    return recorder.bound


def _compile(task: Task) -> Binary:
    point, choice, limits, number = task
    return binary_of(*_kernels(point, choice, limits)[number], limits.target)


def precompile(choices: Sequence[tuple[Point, Choice]], limits: Limits, until: float) -> None:
    tasks: dict[tuple[Source, Any], Task] = {}
    seen: set[tuple[Any, ...]] = set()
    for point, choice in choices:
        tilings = [tiling._replace(splits=min(2, tiling.splits)) for tiling in choice[:2]]
        traits = point.op, point.width, choice.link in ("row", "tile"), choice.loads_weights_first
        if not seen >= (stages := {(at, tiling, *traits) for at, tiling in enumerate(tilings)}):
            seen |= stages
            for number, (source, arguments) in enumerate(_kernels(point, choice, limits)):
                key = source, compilation_key(arguments, limits.target)
                tasks.setdefault(key, (point, choice, limits, number))
    compile_ahead(_compile, tasks, until)
