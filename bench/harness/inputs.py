"""Random arguments, by their kind."""

from collections.abc import Sequence

import torch

from bench.harness.timing import Tensors


def random_tensors(kinds: Sequence[str], shapes: Sequence[Sequence[int]], dtype: str, device: str) -> Tensors:
    generator = torch.Generator(device=device)
    generator.seed()

    def random_tensor(kind: str, shape: Sequence[int]) -> torch.Tensor:
        if kind == "target":
            return torch.randint(shapes[0][-1], shape, device=device, generator=generator)
        tensor = torch.empty(shape, dtype=getattr(torch, dtype), device=device)
        if kind in ("weight", "weights", "per_column", "per_row"):
            return tensor.uniform_(0.5, 1.5, generator=generator)
        if kind in ("logits", "teacher"):
            return tensor.normal_(0.0, 2.0, generator=generator)
        # Off zero, so that a mean left out shows in the check.
        return tensor.normal_(0.5, 1.0, generator=generator)

    return tuple(map(random_tensor, kinds, shapes))
