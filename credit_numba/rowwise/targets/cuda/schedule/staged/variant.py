"""All that one compiled kernel of staged rows depends on."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from credit_numba.rowwise.schedule import Schedule
from credit_numba.rowwise.targets.cuda.schedule.variant import Variant


@dataclass(unsafe_hash=True)
class Staged(Variant):
    """Memory sees only whole vectors, whatever the width. Teams take the copies element by element."""

    staged: tuple[int, ...] = ()  # operands

    def schedule(self, batch_invariant: bool = False) -> Schedule:
        return replace(super().schedule(batch_invariant), keep="shared")

    @property
    def staged_inputs(self) -> tuple[int, ...]:
        return tuple([at for at in self.staged if at < len(self.program.inputs)])

    @property
    def staged_outputs(self) -> tuple[int, ...]:
        return self.staged[len(self.staged_inputs) :]

    @property
    def certain_vectors(self) -> int:
        """An unused element costs as much as a used one, so each count has a kernel of its own."""
        return 0 if self.program.ordered_domains else max(0, self.held_vectors - 1)

    @property
    def barrier_count(self) -> int:
        return int(bool(self.staged_inputs))

    @property
    def may_prefetch(self) -> bool:
        return False

    def copies(self, width: Any) -> Iterator[tuple[str, tuple[Any, ...], np.dtype]]:
        """Their shared arrays."""
        for at in self.staged:
            yield f"rows_{at}", (self.rows_per_block * width,), self.program.operands[at].dtype

    def tile_bytes(self, width: int) -> int:
        return sum([length * dtype.itemsize for _, (length,), dtype in self.copies(width)])
