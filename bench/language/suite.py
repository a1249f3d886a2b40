"""Scans, slices, selection, sorting and groups."""

import functools
from collections.abc import Sequence

import torch

import credit_numba as credit
from bench.harness.contest import Contest, Form, Verdict
from bench.harness.first_call import measure_first_call
from bench.harness.inductor import compiled
from bench.harness.results import Record
from bench.harness.schedules import spelled
from bench.harness.suite import Task
from bench.harness.timing import EAGER_ROUNDS, Tensors
from bench.language.jobs import FIRST_CALLS, JOBS, FirstCall, Job
from bench.rows.check import truths_at

_CHECKED_ROWS, _CALLS_PER_REPLAY = 256, 2
_COMPILED_SHAPE = (4096, 4096)


class Language(Contest):
    """Time scans, slices, selection, sorting and groups beside torch.compile, PyTorch and CuPy.

    It also times the first calls of long bodies.
    """

    rounds, eager_rounds, alone = 5, EAGER_ROUNDS, (FirstCall,)
    distributions = ("cupy-cuda13x",)

    def points(self) -> Sequence[Job | FirstCall]:
        return [*JOBS, *FIRST_CALLS]

    def contenders(self, point: Job | FirstCall) -> Sequence[str]:
        if isinstance(point, FirstCall):
            return ["ours"]
        return ["ours", "compile", "torch", *["cupy"] * bool(point.formulas.cupy)]

    def is_timed_eagerly(self, contender: str) -> bool:
        return contender == "ours"

    def forms(self, point: Job, contender: str) -> list[Form]:
        formulas = point.formulas
        if contender == "ours":
            op = credit.rowwise(formulas.row)
            blanks = [torch.empty_like(each, device=self.device) for each in point.inputs("meta")]
            return [Form(op, spelled(op.schedule(*blanks)))]
        if contender == "compile":
            return [Form(compiled(formulas.torch, fullgraph=False), tunes=True)]
        if contender == "cupy":
            return [Form(functools.partial(_through_cupy, point), uses_torch_stream=False)]
        return [Form(formulas.torch)]

    def inputs(self, point: Job) -> Tensors:
        return point.inputs(self.device)

    def input_sets(self, point: Job) -> list[Tensors]:
        """One set is many times the size of the cache."""
        return [self.inputs(point)] * _CALLS_PER_REPLAY

    def check(self, point: Job, contender: str, inputs: list[Tensors], outputs: list[Tensors]) -> Verdict:
        """Against float64, as a share of the largest element of its result in its run of rows."""
        formulas, errors = point.formulas, []
        exact = formulas.torch if contender in ("torch", "compile") else formulas.exact or formulas.torch
        for first in range(0, point.shape[0], _CHECKED_ROWS):
            rows = slice(first, first + _CHECKED_ROWS)
            for output, truth in zip(outputs[0], truths_at(rows, exact, inputs[0]), strict=True):
                errors.append((output[rows].double() - truth).abs().max() / truth.abs().max())
        worst = torch.stack(errors).max().item()
        return {"worst": worst}, worst <= formulas.tolerance

    def measure(self, task: Task) -> list[Record]:
        if not isinstance(task.point, FirstCall):
            return super().measure(task)
        x = torch.randn(_COMPILED_SHAPE, device=self.device)
        return [measure_first_call(task.point.name, credit.rowwise(task.point.row), (x,))]


def _through_cupy(job: Job, *inputs: torch.Tensor) -> torch.Tensor:
    import cupy

    assert job.formulas.cupy is not None
    return torch.from_dlpack(job.formulas.cupy(cupy, *map(cupy.from_dlpack, inputs)))
