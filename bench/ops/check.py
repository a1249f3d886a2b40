"""Compare timed outputs with float64 PyTorch, a few rows at a time, on the device."""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from bench.harness.contest import Verdict, WrongAnswerError
from bench.harness.timing import Tensors
from bench.ops.forms import whole_job
from bench.ops.formulas import FORMULAS
from bench.ops.jobs import OPS, Job

CHUNK_ELEMENTS = 1 << 25
# bfloat16 gets its unit roundoff, and a quarter more for the float32 arithmetic before the rounding.
TOLERANCES = {torch.bfloat16: 1.25 * 2**-8, torch.float32: 1e-4}
# A mean error above this is no matter of precision.
GROSS_ERROR = 0.25


def check_job(job: Job, input_sets: Sequence[Tensors], output_sets: Sequence[Tensors]) -> Verdict:
    """Each output's error in its worst element, and whether all are within one rounding."""
    names = OPS[job.op].outputs
    found = [tuple(output.shape) for output in output_sets[0][: len(names)]]
    if found != (expected := [job.shape_of(name) for name in names]):
        raise WrongAnswerError(f"returned shapes {found}, not {expected}")
    chunks: dict[str, list[Tensor]] = {name: [] for name in names}
    for inputs, outputs in zip(input_sets, output_sets, strict=True):
        for name, output, truth in _beside_truth(job, inputs, outputs):
            chunks[name].append(_worst_and_mean_error(output, truth))
    errors = {}
    for name in names:
        # amax keeps a NaN, and a NaN is within no limit.
        errors[name], mean = torch.stack(chunks[name]).amax(0).tolist()
        if not mean <= GROSS_ERROR:
            raise WrongAnswerError(f"{name} has a mean relative error of {mean:.2g}")
    pairs = zip(errors.values(), output_sets[0], strict=False)
    return errors, all(error <= TOLERANCES[output.dtype] for error, output in pairs)


def _worst_and_mean_error(output: Tensor, truth: Tensor) -> Tensor:
    """The worst is relative to the element's size plus the mean size, which allows for cancellation.

    An error in norm would see little of cross-entropy's gradient but the target's element.
    """
    size, difference = truth.abs(), (output - truth).abs_()
    mean_size = size.mean()
    mean_error = difference.mean() / mean_size
    return torch.stack([difference.div_(size.add_(mean_size)).amax(), mean_error])


def _beside_truth(job: Job, inputs: Tensors, outputs: Tensors) -> Iterator[tuple[str, Tensor, Tensor]]:
    op, reference = OPS[job.op], whole_job(job.op, FORMULAS[job.op])
    named = dict(zip((*op.outputs, "upstream"), outputs, strict=False))
    step = max(1, CHUNK_ELEMENTS // math.prod(job.shape[1:]))
    sums: dict[str, Tensor] = {}
    for start in range(0, job.shape[0], step):
        rows = slice(start, start + step)
        chunk = [_in_float64(name, tensor, rows) for name, tensor in zip(op.inputs, inputs, strict=True)]
        for name, truth in zip(op.outputs, reference(*chunk), strict=True):
            if "loss" in op.outputs:
                truth *= len(chunk[0]) / job.shape[0]
            if name == "dlogits" and "upstream" in named:
                truth *= named["upstream"]
            if job.shape_of(name) == job.shape:
                yield name, named[name][rows], truth
            else:
                sums[name] = sums.get(name, 0) + truth
    for name, truth in sums.items():
        yield name, named[name], truth


def _in_float64(name: str, tensor: Tensor, rows: slice) -> Tensor:
    if name == "target":
        return tensor[rows]
    return (tensor if name in ("weight", "bias") else tensor[rows]).double()
