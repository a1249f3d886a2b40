"""The training ops."""

import importlib
from collections.abc import Sequence

from bench.harness.contest import Contest, Form, Verdict
from bench.harness.inductor import MODE, compiled
from bench.harness.inputs import random_tensors
from bench.harness.results import library_of, variant_of
from bench.harness.timing import EAGER_ROUNDS, Tensors
from bench.ops import ours
from bench.ops.check import check_job
from bench.ops.forms import whole_job
from bench.ops.formulas import FORMULAS
from bench.ops.jobs import JOBS, OPS, Job, blanks_of


class Ops(Contest):
    """Time the training ops in bfloat16 beside the ceiling, PyTorch, torch.compile, QuACK and Liger."""

    eager_rounds = EAGER_ROUNDS
    distributions = ("quack-kernels", "liger-kernel", "nvidia-cutlass-dsl")

    def points(self) -> Sequence[Job]:
        return JOBS

    def contenders(self, point: Job) -> Sequence[str]:
        return point.contenders

    def forms(self, point: Job, contender: str) -> list[Form]:
        op, library, variant = point.op, library_of(contender), variant_of(contender)
        if library == "ours":
            config = "" if variant else ours.schedules(op, blanks_of(point))
            return [ours.form(op, variant)._replace(config=config)]
        if library == "torch":
            return [Form(whole_job(op, FORMULAS[op]))]
        if library == "compile":
            forward = compiled(FORMULAS[op], "default" if variant == "default_mode" else MODE)
            return [Form(whole_job(op, forward), tunes=True)]
        # Imported here so that a library loads, and can fail, only where it is used.
        return [importlib.import_module(f"bench.ops.{library}_peer").form(op, variant)]

    def inputs(self, point: Job) -> Tensors:
        return random_inputs(point, self.device)

    def check(self, point: Job, contender: str, inputs: list[Tensors], outputs: list[Tensors]) -> Verdict:
        return check_job(point, inputs, outputs)


def random_inputs(job: Job, device: str) -> Tensors:
    names = OPS[job.op].inputs
    return random_tensors(names, list(map(job.shape_of, names)), "bfloat16", device)
