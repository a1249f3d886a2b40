"""The paper's shapes, and the batch sizes that are timed."""

from collections.abc import Callable
from typing import Any, NamedTuple

from credit_numba.intrinsics.convert import BFLOAT16
from credit_numba.kernel.buffer import blank
from credit_numba.ops.pipelined import attention_block, conv_pair, mlp
from credit_numba.ops.pipelined.call import Problem

HEADS = 12
_WIDTH = 12288
_CHANNELS = {56: 64, 28: 128, 14: 256, 7: 512}
_POSE: dict[str, Callable[..., Problem]] = {
    "mlp": mlp.pose,
    "attention_block": attention_block.pose,
    "conv_pair": conv_pair.pose,
}


class Point(NamedTuple):
    op: str
    batch: int  # rows, tokens or images
    side: int = 0  # of an image

    @property
    def name(self) -> str:
        return f"{self.side}² × {_CHANNELS[self.side]}, {self.batch}" if self.side else f"{self.batch:,}"

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        if self.op == "conv_pair":
            channels = _CHANNELS[self.side]
            return [(self.batch, self.side, self.side, channels), *[(channels, 3, 3, channels)] * 2]
        hidden, reduced = (6144, 6144) if self.op == "mlp" else (3 * 1536, 1536)
        return [(self.batch, _WIDTH), (hidden, _WIDTH), (_WIDTH, reduced)]

    @property
    def constants(self) -> tuple[Any, ...]:
        return (HEADS,) if self.op == "attention_block" else ()

    @property
    def problem(self) -> Problem:
        return _POSE[self.op](*(blank(shape, BFLOAT16) for shape in self.shapes), *self.constants)


_SMALL = [2**power for power in range(8)]
POINTS = [
    *(Point("mlp", batch) for batch in (*_SMALL, *range(256, 2049, 128))),
    *(Point("attention_block", batch) for batch in (*_SMALL, *range(256, 2049, 256))),
    *(Point("conv_pair", batch, side) for side in _CHANNELS for batch in (1, *range(4, 33, 4))),
]
