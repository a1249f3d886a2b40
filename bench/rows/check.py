"""The check of a row function's outputs against float64."""

from collections.abc import Sequence

import torch

from bench.harness.contest import Verdict, WrongAnswerError
from bench.harness.timing import Call, Tensors, as_tuple

CHUNK_ELEMENTS = 1 << 24
# Floats: relative error in norm; half types get their unit roundoff. int8: how much further than 0.5
# any element is from the exact quotient, so that only a near-tie may round the other way.
TOLERANCES = {
    torch.float64: 1e-12,
    torch.float32: 1e-5,
    torch.float16: 2**-11,
    torch.bfloat16: 2**-8,
    torch.int8: 1e-3,
}


def check_rows(
    reference: Call,
    dtypes: Sequence[torch.dtype],
    input_sets: Sequence[Tensors],
    output_sets: Sequence[Tensors],
    is_strict: bool = True,
) -> Verdict:
    """Each output's error in its worst chunk of rows. If strict, a large one is a wrong answer."""
    chunks, step = [], max(1, CHUNK_ELEMENTS // input_sets[0][0].shape[1])
    for inputs, outputs in zip(input_sets, output_sets, strict=True):
        for start in range(0, len(inputs[0]), step):
            rows = slice(start, start + step)
            exact = truths_at(rows, reference, inputs)
            found = [(output.shape, output.dtype) for output in outputs]
            shapes = [(len(inputs[0]), *truth.shape[1:]) for truth in exact]
            if found != (expected := list(zip(shapes, dtypes, strict=True))):
                raise WrongAnswerError(f"returned {found}, not {expected}")
            pairs = zip(outputs, exact, strict=True)
            chunks.append(torch.stack([error_of(output[rows], truth) for output, truth in pairs]))
    # amax keeps a NaN, and a NaN is within no limit.
    worst, limits = torch.stack(chunks).amax(0).tolist(), [TOLERANCES[dtype] for dtype in dtypes]
    is_accurate = all(error <= limit for error, limit in zip(worst, limits, strict=True))
    if is_strict and not is_accurate:
        raise WrongAnswerError(f"errors {worst}, limits {limits}")
    return {str(number): error for number, error in enumerate(worst)}, is_accurate


def truths_at(rows: slice | tuple[slice, ...], reference: Call, inputs: Tensors) -> Tensors:
    """The reference's outputs for some rows, in float64. A vector is shared by all rows."""
    return as_tuple(reference(*((each[rows] if each.ndim > 1 else each).double() for each in inputs)))


def error_of(output: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    difference = output.double() - truth
    if output.is_floating_point():
        return torch.linalg.vector_norm(difference) / torch.linalg.vector_norm(truth)
    return (difference.abs().amax() - 0.5).clamp(min=0)
