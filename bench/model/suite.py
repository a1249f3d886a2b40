"""The sweeps that the cost models are fitted to, and judged by."""

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from bench.harness.ahead import compile_ahead
from bench.harness.contest import Contest, Form, Verdict
from bench.harness.gpu_lock import exit_if_hung
from bench.harness.inductor import compiled
from bench.harness.results import Record
from bench.harness.suite import Sharing, Task
from bench.harness.timing import Tensors
from bench.model import points, traffic
from bench.model.functions import FUNCTIONS
from bench.model.points import Case, Point
from bench.model.references import REFERENCES
from bench.model.sweep import inputs_of, kernels_of, sweep
from bench.rows.check import check_rows
from credit_numba.cost.calibrate import Bench
from credit_numba.gpu.device import open_device
from credit_numba.gpu.timing import stopwatch
from credit_numba.rowwise.explain.crossover import paper_variants, rates_of
from credit_numba.rowwise.runtime.plan import target_of
from credit_numba.rowwise.targets.cuda.schedule.memory import shared_bytes

# Taken from the driver once, since kernels are slow for a while after memory is returned to it.
_ARENA_BYTES = 10 << 30
_SWEPT = {"fit": points.FIT, "held-out": points.HELD_OUT}


class Model(Contest):
    """Sweep every ranked schedule, to fit the chooser and to judge it and the published model.

    Its parts are fit (which has the paper's points), held-out, softmax and traffic.
    """

    sharing, least_calls = Sharing.ONE_PROCESS, 2

    def points(self) -> Sequence[Case]:
        parts = _SWEPT | {"softmax": points.SOFTMAX_GIBIBYTE + points.SOFTMAX_HUGE}
        if self.is_dry:
            parts = {"held-out": [Point("rms_norm", 3, 40)], "softmax": [Point("softmax", 1, 64)]}
        cases = [Case(part, point) for part, shapes in parts.items() for point in dict.fromkeys(shapes)]
        return [*cases, Case("fit/controls"), Case("traffic")]

    def contenders(self, point: Case) -> Sequence[str]:
        has_peers = point.part == "softmax" and point.point not in points.SOFTMAX_GIBIBYTE
        return ["ours", "compile", "torch"] if has_peers else ["ours"]

    @contextlib.contextmanager
    def session(self, tasks: Sequence[Task], until: float) -> Iterator[None]:
        self._device = open_device(0)
        self._target, self._stream = target_of(self._device), torch.cuda.Stream()
        swept = [task.point.point for task in tasks if task.point.part in _SWEPT]
        in_workers = self._target._replace(backend=None)
        compile_ahead(functools.partial(kernels_of, in_workers), swept, in_workers.limits.target, until)
        with stopwatch(self._device, self._stream.cuda_stream) as self._watch:
            with torch.cuda.stream(self._stream):
                torch.empty(_ARENA_BYTES * bool(swept), dtype=torch.uint8, device=self.device)
            yield

    def measure(self, task: Task) -> list[Record]:
        case = task.point
        if case.part == "softmax":
            return super().measure(task)
        if case.part in _SWEPT:
            with torch.cuda.stream(self._stream), exit_if_hung():
                return [sweep(case.name, case.point, self._target, self._watch, self.device)]
        figures = {"bytes": traffic.measure()} if case.part == "traffic" else self._controls()
        return [Record(case.name, "ours", figures)]

    def _controls(self) -> dict[str, Any]:
        """The published model's inputs: the card's rates, and the time that each cluster size adds."""
        profile, seconds = self._target.costs.profile, dict[str, dict[str, float]]()
        with stopwatch(self._device) as watch:
            bench = Bench(self._device, watch)
            for point in points.PAPER[: 1 if self.is_dry else None]:
                problem = point.plan(self._target).problem
                barriers = 2 * len(problem.program.stages)
                twin = bench.control_seconds(point.rows, 1, 0, barriers)
                added = seconds.setdefault(str(point), {})
                for size, variant in paper_variants(problem, profile, self._target.limits).items():
                    nbytes = shared_bytes(variant, (point.width,))
                    added[str(size)] = bench.control_seconds(point.rows, size, nbytes, barriers) - twin
        return {"rates": rates_of(profile)._asdict(), "seconds": seconds}

    def forms(self, point: Case, contender: str) -> list[Form]:
        if contender == "compile":
            return [Form(compiled(_softmax), takes_turns=True)]
        return [Form(FUNCTIONS["softmax"].op if contender == "ours" else _softmax)]

    def inputs(self, point: Any) -> Tensors:
        return inputs_of(point.point, self.device)

    def check(self, point: Case, contender: str, inputs: list[Tensors], outputs: list[Tensors]) -> Verdict:
        # Eager PyTorch adds up a huge row in one block, and is not held to our tolerance.
        return check_rows(REFERENCES["softmax"], [torch.float32], inputs, outputs, contender != "torch")

    def stand_ins(self) -> dict[str, Any]:
        from bench.model.dry_run import STAND_INS

        return STAND_INS


def _softmax(x: torch.Tensor) -> torch.Tensor:
    return torch.softmax(x, -1)
