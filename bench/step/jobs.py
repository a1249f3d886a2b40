"""What each worker does."""

from collections.abc import Collection
from typing import NamedTuple

from bench.step.results import CONTENDERS

_BATCHES = (8, 1)  # in sequences


class Job(NamedTuple):
    model: str
    contender: str
    batches: tuple[int, ...]
    is_toy: bool

    def __str__(self) -> str:
        return f"{self.contender} on {self.model}, batches of {' and '.join(map(str, self.batches))}"


def jobs_of(models: Collection[str], contenders: Collection[str], is_toy: bool) -> list[Job]:
    """torch.compile compiles each size apart, so each has a worker."""
    return [
        Job(model, contender, batches, is_toy)
        for contender in CONTENDERS
        if contender in {"stock", *contenders}
        for model in models
        for batches in ([(each,) for each in _BATCHES] if contender == "torch.compile" else [_BATCHES])
    ]
