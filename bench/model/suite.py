"""The sweeps that the cost models are fitted to, and judged by."""

import argparse
import contextlib
import functools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from bench.harness import ahead
from bench.harness.contest import Contest, Form, Verdict
from bench.harness.inductor import compiled
from bench.harness.results import Record
from bench.harness.runner import matches
from bench.harness.suite import Task
from bench.harness.timing import Tensors
from bench.model import points, rivals, traffic
from bench.model.functions import FUNCTIONS
from bench.model.points import SWEPT, Case
from bench.model.sweep import inputs_of, sweep
from bench.ops.formulas import softmax
from bench.rows.check import check_rows
from credit_numba import Schedule
from credit_numba.cost.calibrate import Bench
from credit_numba.gpu.device import open_device
from credit_numba.gpu.timing import stopwatch
from credit_numba.rowwise.explain.crossover import paper_variants, rates_of
from credit_numba.rowwise.runtime.plan import target_of
from credit_numba.rowwise.targets.cuda.schedule.memory import shared_bytes


@dataclass(eq=False)
class _Sweeping(Task):
    schedules: Sequence[Schedule] = ()


class Model(Contest):
    """Sweep the ranked schedules, to fit the chooser and to judge it and the published model.

    Its parts are fit (which has the paper's points), held-out, softmax, traffic, and for GPUs other than the
    H100, workloads. `python -m bench.model.rivals` counts their kernels.
    """

    least_calls = 2

    def __init__(self, options: argparse.Namespace) -> None:
        super().__init__(options)
        self.has_ceiling = any(
            each.part == "softmax" and matches(each.name, options.points) for each in self.points()
        )
        options.workers = 1  # for its arena of memory. It is replaced if a kernel breaks it.

    def points(self) -> Sequence[Case]:
        parts = SWEPT | {"softmax": points.SOFTMAX_GIBIBYTE + points.SOFTMAX_HUGE}
        cases = [Case(part, point) for part, shapes in parts.items() for point in shapes]
        return [Case("fit/controls"), *cases, Case("traffic")]

    def contenders(self, point: Case) -> Sequence[str]:
        has_peers = point.part == "softmax" and point.point not in points.SOFTMAX_GIBIBYTE
        return ["ours", "compile", "torch"] if has_peers else ["ours"]

    def tasks(self, point: Case, contenders: list[str]) -> list[Task]:
        return [_Sweeping(point, contenders)] if point.part in SWEPT else super().tasks(point, contenders)

    def session(self, tasks: Sequence[Task], until: float) -> contextlib.AbstractContextManager[None]:
        swept = [task for task in tasks if isinstance(task, _Sweeping)]
        jobs: dict[Hashable, Hashable] = {}  # one for each kernel
        target = target_of(open_device(0))._replace(backend=None)
        for task, own in zip(swept, rivals.chosen([task.point for task in swept], target), strict=True):
            task.schedules = [each.schedule for each in own]
            jobs |= {each.kernel: (task.point.point, each.schedule) for each in own}
        print(f"{len(jobs):,} kernels are compiling", flush=True)
        kernels_of = functools.partial(rivals.kernels_of, target)
        ahead.compile_ahead(kernels_of, list(jobs.values()), target.limits.target, until)
        return contextlib.nullcontext()

    def prepare(self, task: Task) -> None:
        if task.point.part == "softmax":
            super().prepare(task)

    def measure(self, task: Task) -> list[Record]:
        if isinstance(task, _Sweeping):
            plans = rivals.plans_of(task.point.point, target_of(open_device(0)), task.schedules)
            with task.suspecting("ours"):
                return [sweep(task.point, plans, self.device)]
        if task.point.part == "softmax":
            return super().measure(task)
        figures = {"bytes": traffic.measure()} if task.point.part == "traffic" else self._controls()
        return [Record(task.point.name, "ours", figures)]

    def _controls(self) -> dict[str, Any]:
        """The published model's inputs: the card's rates, and the time that each cluster size adds."""
        target = target_of(device := open_device(0))
        profile, seconds = target.costs.profile, dict[str, dict[str, float]]()
        with stopwatch(device) as watch:
            bench = Bench(device, watch)
            for point in points.PAPER:
                problem = point.plan(target).problem
                barriers = 2 * len(problem.program.stages)
                twin = bench.control_seconds(point.rows, 1, 0, barriers)
                added = seconds.setdefault(str(point), {})
                for size, variant in paper_variants(problem, profile, target.limits).items():
                    nbytes = shared_bytes(variant, (point.width,))
                    added[str(size)] = bench.control_seconds(point.rows, size, nbytes, barriers) - twin
        return {"rates": rates_of(profile)._asdict(), "seconds": seconds}

    def forms(self, point: Case, contender: str) -> list[Form]:
        if contender == "compile":
            return [Form(compiled(softmax), tunes=True)]
        return [Form(FUNCTIONS["softmax"].op if contender == "ours" else softmax)]

    def inputs(self, point: Any) -> Tensors:
        return inputs_of(point.point, self.device)

    def check(self, point: Case, contender: str, inputs: list[Tensors], outputs: list[Tensors]) -> Verdict:
        # Eager PyTorch adds up a huge row in one block, and is not held to our tolerance.
        return check_rows(softmax, [torch.float32], inputs, outputs, contender != "torch")
