"""One NumPy call on a block's values, and a list of such calls.

Each value is `[rows, extent]`, with a length of 1 on any axis that it does not vary along.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Values = dict[int, Any]
# NumPy joins short inner loops by copying their operands to a buffer, which pays only for the shortest.
_LONG_LOOP, _BUFFER_SIZE = 1024, 8192


class Step(NamedTuple):
    position: int
    operands: tuple[int, ...]
    # With a buffer it takes the operands' values and that buffer, and otherwise the `Steps`' own arguments.
    function: Callable[..., Any]
    buffer: int | None
    dead: Sequence[int]  # afterwards


@dataclass
class Steps:
    steps: list[Step] = field(default_factory=list)
    buffer_of: dict[int, int] = field(default_factory=dict)

    def run(self, values: Values, buffers: Sequence[np.ndarray], rows: int) -> None:
        for position, operands, function, buffer, dead in self.steps:
            if buffer is None:
                values[position] = function(values, buffers, rows)
            else:
                values[position] = function(*[values[at] for at in operands], out=buffers[buffer])
            for at in dead:
                del values[at]


@contextlib.contextmanager
def numpy_settings(inner: int) -> Iterator[None]:
    """Silences this thread's floating-point errors, and fits its buffer to inner loops of this length."""
    with np.errstate(all="ignore"):  # it restores the buffer's size too
        np.setbufsize(inner - inner % 16 if _LONG_LOOP <= inner < _BUFFER_SIZE else _BUFFER_SIZE)
        yield


def in_full(value: np.ndarray, extent: int, rows: int) -> np.ndarray:
    return value if value.shape == (rows, extent) else np.broadcast_to(value, (rows, extent))
