"""Compare timed outputs with the float64 reference, a few rows at a time, on the device."""

from collections.abc import Sequence

import torch

from bench.harness.failure import Failure
from bench.harness.timing import Tensors
from bench.rows.points import WORKLOADS, Point
from bench.rows.reference import REFERENCES

CHUNK_ELEMENTS = 1 << 24
# Floats: relative error in norm; bfloat16 gets its unit roundoff. int8: how much further than 0.5
# any element is from the exact quotient, so that only a near-tie may round the other way.
TOLERANCES = {torch.float32: 1e-5, torch.bfloat16: 2**-8, torch.int8: 1e-3}


def check_outputs(
    point: Point, input_sets: Sequence[Tensors], output_sets: dict[str, list[Tensors]]
) -> dict[str, list[float] | Failure]:
    """For each contender, the error of each output in its worst chunk, or what is wrong."""
    expected = _layout(point, rows=len(input_sets[0][0]))
    verdicts: dict[str, list[float] | Failure] = {}
    errors: dict[str, list[torch.Tensor]] = {}
    for name, sets in output_sets.items():
        found = [(tuple(output.shape), output.dtype) for output in sets[0]]
        if found == expected:
            errors[name] = []
        else:
            verdicts[name] = Failure(f"returned {found}, not {expected}")

    step = max(1, CHUNK_ELEMENTS // point.width)
    for index, inputs in enumerate(input_sets):
        for start in range(0, len(inputs[0]), step):
            rows = slice(start, start + step)
            exact = REFERENCES[point.workload](*((x[rows] if x.ndim == 2 else x).double() for x in inputs))
            for name, chunks in errors.items():
                pairs = zip(output_sets[name][index], exact, strict=True)
                chunks.append(torch.stack([error_of(output[rows], truth) for output, truth in pairs]))

    limits = [TOLERANCES[dtype] for _, dtype in expected]
    for name, chunks in errors.items():
        # amax keeps a NaN, and a NaN is within no limit.
        worst = torch.stack(chunks).amax(0).tolist()
        within = all(error <= limit for error, limit in zip(worst, limits, strict=True))
        verdicts[name] = worst if within else Failure(f"wrong answer: errors {worst}, limits {limits}")
    return verdicts


def _layout(point: Point, rows: int) -> list[tuple[tuple[int, ...], torch.dtype]]:
    workload = WORKLOADS[point.workload]
    if workload.writes_int8:
        return [((rows, point.width), torch.int8), ((rows,), torch.float32)]
    return [((rows, point.width), getattr(torch, point.dtype))] * workload.matrices_written


def error_of(output: torch.Tensor, truth: torch.Tensor) -> torch.Tensor:
    difference = output.double() - truth
    if output.is_floating_point():
        return torch.linalg.vector_norm(difference) / torch.linalg.vector_norm(truth)
    return (difference.abs().amax() - 0.5).clamp(min=0)
