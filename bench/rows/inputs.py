"""Random arguments for each workload."""

import math

import torch

from bench.harness.timing import Tensors
from bench.rows.points import Point

# A replay moves at least what the ceiling's does: some forty times an H100's L2 cache.
REPLAY_BYTES = 2 << 30

ARGUMENTS = {
    "layer_norm_backward": ("matrix", "matrix", "per_column"),
    "weighted_variance_backward": ("matrix", "weights", "matrix"),
    "pearson_backward": ("matrix", "matrix", "per_row"),
    "softmax_logits_backward": ("matrix", "matrix"),
    "lars_step": ("matrix", "matrix", "matrix"),
    "quantize_rows": ("matrix",),
}


def empty_inputs(point: Point, rows: int | None = None) -> Tensors:
    rows = rows or point.rows
    shapes = {"per_column": (point.width,), "per_row": (rows, 1)}
    return tuple(
        torch.empty(shapes.get(kind, (rows, point.width)), dtype=getattr(torch, point.dtype), device="cuda")
        for kind in ARGUMENTS[point.workload]
    )


def random_inputs(point: Point, rows: int | None = None) -> Tensors:
    generator = torch.Generator(device="cuda")
    generator.seed()
    inputs = empty_inputs(point, rows)
    for kind, tensor in zip(ARGUMENTS[point.workload], inputs, strict=True):
        if kind == "matrix":
            # Off zero, so that a mean left out shows in the check.
            tensor.normal_(0.5, 1.0, generator=generator)
        else:
            tensor.uniform_(0.5, 1.5, generator=generator)
    return inputs


def rotating_inputs(point: Point) -> list[Tensors]:
    """Enough input sets that none is still cached when its turn comes again."""
    return [random_inputs(point) for _ in range(math.ceil(REPLAY_BYTES / point.least_bytes))]
