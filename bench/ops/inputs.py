"""Random arguments for each job."""

import math

import torch

from bench.harness.timing import REPLAY_BYTES, Tensors
from bench.ops.jobs import OPS, Job


def random_inputs(job: Job) -> Tensors:
    generator = torch.Generator(device="cuda")
    generator.seed()
    return tuple(_random_tensor(job, name, generator) for name in OPS[job.op].inputs)


def rotating_inputs(job: Job) -> list[Tensors]:
    """Enough input sets that none is still cached when its turn comes again."""
    return [random_inputs(job) for _ in range(math.ceil(REPLAY_BYTES / job.least_bytes))]


def _random_tensor(job: Job, name: str, generator: torch.Generator) -> torch.Tensor:
    if name == "target":
        return torch.randint(job.shape[-1], job.shape_of(name), device="cuda", generator=generator)
    tensor = torch.empty(job.shape_of(name), dtype=torch.bfloat16, device="cuda")
    if name == "weight":
        return tensor.uniform_(0.5, 1.5, generator=generator)
    if name in ("logits", "teacher"):
        return tensor.normal_(0.0, 2.0, generator=generator)
    # Off zero, so that a mean left out shows in the check.
    return tensor.normal_(0.5, 1.0, generator=generator)
