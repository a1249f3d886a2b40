"""The sweeps that the cost models are fitted to, and judged by."""

import argparse
import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from bench.harness import ahead
from bench.harness.contest import Contest, Form, Verdict
from bench.harness.gpu_lock import exit_if_hung
from bench.harness.inductor import compiled
from bench.harness.results import Record
from bench.harness.runner import matches
from bench.harness.schedules import spelled
from bench.harness.suite import Task
from bench.harness.timing import Tensors
from bench.model import points, rivals, traffic
from bench.model.functions import FUNCTIONS
from bench.model.points import SWEPT, Case, Point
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

_HANG_SECONDS, _FIRST_POINTS = 30, 40


@dataclass(eq=False)
class _Sweeping(Task):
    binaries: dict[Schedule, Path] = field(default_factory=dict)  # where each will be, once it is compiled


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
        if not self.is_dry:
            # It times while the other cores compile, and is replaced if a kernel breaks it.
            options.workers = 1

    def points(self) -> Sequence[Case]:
        parts = SWEPT | {"softmax": points.SOFTMAX_GIBIBYTE + points.SOFTMAX_HUGE}
        if self.is_dry:
            parts = {
                "fit": [Point("argmax", 12, 9, "float16", run=6, padding=3)],
                "held-out": [Point("rms_norm", 3, 40)],
                "softmax": [Point("softmax", 1, 64)],
            }
        cases = [Case(part, point) for part, shapes in parts.items() for point in shapes]
        return [Case("fit/controls"), *cases, Case("traffic")]

    def contenders(self, point: Case) -> Sequence[str]:
        has_peers = point.part == "softmax" and point.point not in points.SOFTMAX_GIBIBYTE
        return ["ours", "compile", "torch"] if has_peers else ["ours"]

    def tasks(self, point: Case, contenders: list[str]) -> list[Task]:
        return [_Sweeping(point, contenders)] if point.part in SWEPT else super().tasks(point, contenders)

    @contextlib.contextmanager
    def session(self, tasks: Sequence[Task], until: float) -> Iterator[None]:
        if not (swept := [task for task in tasks if isinstance(task, _Sweeping)]):
            yield
            return
        target = target_of(open_device(0))._replace(backend=None)
        kernel_of = functools.partial(rivals.kernel_of, target)
        with ahead.compiling_meanwhile(kernel_of, target.limits.target) as start:
            # The first points' kernels compile while the others' are chosen.
            for some in (swept[:_FIRST_POINTS], swept[_FIRST_POINTS:]):
                chosen = dict(zip(some, rivals.chosen([task.point for task in some], target), strict=True))
                paths = start({(t.point.point, r.schedule): r.kernel for t in some for r in chosen[t]})
                for task, own in chosen.items():
                    task.binaries = {each.schedule: paths[task.point.point, each.schedule] for each in own}
            count = len({path for task in swept for path in task.binaries.values()})
            print(f"{count:,} kernels are compiling", flush=True)
            yield

    def measure(self, task: Task) -> list[Record]:
        if isinstance(task, _Sweeping):
            return [self._sweep(task)]
        if task.point.part == "softmax":
            return super().measure(task)
        figures = {"bytes": traffic.measure()} if task.point.part == "traffic" else self._controls()
        return [Record(task.point.name, "ours", figures)]

    def _sweep(self, task: _Sweeping) -> Record:
        target = target_of(open_device(0))
        plans = rivals.plans_of(task.point.point, target, list(task.binaries))
        failures = {
            plan: reason
            for plan, path in zip(plans, task.binaries.values(), strict=True)
            if (reason := ahead.collect((plan.source, plan.kernel_arguments()), target.limits.target, path))
        }
        with task.suspecting("ours"), exit_if_hung(_HANG_SECONDS):
            record = sweep(task.point, [plan for plan in plans if plan not in failures], self.device)
        record.sweep |= {spelled(plan.schedule): reason for plan, reason in failures.items()}
        return record

    def _controls(self) -> dict[str, Any]:
        """The published model's inputs: the card's rates, and the time that each cluster size adds."""
        target = target_of(device := open_device(0))
        profile, seconds = target.costs.profile, dict[str, dict[str, float]]()
        with stopwatch(device) as watch:
            bench = Bench(device, watch)
            for point in points.PAPER[: 1 if self.is_dry else None]:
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
            return [Form(compiled(softmax), takes_turns=True)]
        return [Form(FUNCTIONS["softmax"].op if contender == "ours" else softmax)]

    def inputs(self, point: Any) -> Tensors:
        return inputs_of(point.point, self.device)

    def check(self, point: Case, contender: str, inputs: list[Tensors], outputs: list[Tensors]) -> Verdict:
        # Eager PyTorch adds up a huge row in one block, and is not held to our tolerance.
        return check_rows(softmax, [torch.float32], inputs, outputs, contender != "torch")

    def stand_ins(self) -> dict[str, Any]:
        from bench.model.dry_run import STAND_INS

        return STAND_INS
