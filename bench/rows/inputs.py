"""Random arguments for each workload."""

import math
from collections.abc import Sequence

import torch

from bench.harness.timing import REPLAY_BYTES, Tensors
from bench.rows.points import ARGUMENTS, Point, argument_shape


def _shapes(point: Point, rows: int | None) -> list[tuple[int, ...]]:
    return [argument_shape(kind, rows or point.rows, point.width) for kind in ARGUMENTS[point.workload]]


def _empty_tensors(shapes: Sequence[tuple[int, ...]], dtype: str) -> Tensors:
    return tuple(torch.empty(shape, dtype=getattr(torch, dtype), device="cuda") for shape in shapes)


def random_tensors(kinds: Sequence[str], shapes: Sequence[tuple[int, ...]], dtype: str) -> Tensors:
    generator = torch.Generator(device="cuda")
    generator.seed()
    tensors = _empty_tensors(shapes, dtype)
    for kind, tensor in zip(kinds, tensors, strict=True):
        if kind == "matrix":
            # Off zero, so that a mean left out shows in the check.
            tensor.normal_(0.5, 1.0, generator=generator)
        else:
            tensor.uniform_(0.5, 1.5, generator=generator)
    return tensors


def empty_inputs(point: Point) -> Tensors:
    return _empty_tensors(_shapes(point, None), point.dtype)


def random_inputs(point: Point, rows: int | None = None) -> Tensors:
    return random_tensors(ARGUMENTS[point.workload], _shapes(point, rows), point.dtype)


def rotating_inputs(point: Point) -> list[Tensors]:
    """Enough input sets that none is still cached when its turn comes again."""
    return [random_inputs(point) for _ in range(math.ceil(REPLAY_BYTES / point.least_bytes))]
