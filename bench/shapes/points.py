"""The corners where a row kernel is hardest to keep at the ceiling, and points drawn at random."""

import math
import random
from typing import NamedTuple

from bench.harness.suite import dimensions

ITEM_BYTES = {"float16": 2, "bfloat16": 2, "float32": 4, "float64": 8}
# The arrays of the full shape that each function must read or write. The others are left out of its bytes.
PASSES = {
    **dict.fromkeys(("softmax", "log_softmax", "z_score", "normalise", "min_max_scale", "cumsum"), 2),
    **dict.fromkeys(("logsumexp", "variance", "entropy", "argmax"), 1),
    "cosine": 2,
    "softmax_backward": 3,
}
_GROUP_NORM_PASSES = {"group_norm": 2, "group_norm_gradients": 5}
_SEED, _DRAWN = 0, 100
_LEAST_BYTES, _MOST_BYTES = 2**22, 2**29  # of one input
_NARROWEST, _WIDEST = 8, 2**21


class Point(NamedTuple):
    part: str
    function: str
    dtype: str
    shape: tuple[int, ...]
    axis: int
    layout: str = "C"  # or "F", "channels_last", or "sliced" from an array with a longer last axis

    @property
    def name(self) -> str:
        return "/".join([*self[:3], dimensions(self.shape), f"axis_{self.axis}", self.layout])

    @property
    def least_bytes(self) -> int:
        return math.prod(self.shape) * ITEM_BYTES[self.dtype] * (PASSES | _GROUP_NORM_PASSES)[self.function]


IMAGES = [(16, 512, 128, 128), (2, 320, 64, 64), (1, 128, 1024, 1024)]
CORNERS = [
    Point("corner", "softmax", "float32", (16384, 16384), 0),
    Point("corner", "softmax", "float32", (16, 150, 256, 256), 1),
    *(
        Point("corner", name, "bfloat16", shape, 1, "channels_last")
        for shape in IMAGES
        for name in _GROUP_NORM_PASSES
    ),
    *(Point("corner", "softmax", "float32", (2**28 // 2**power, 2**power), 1) for power in (20, 21, 22, 24)),
    *(Point("corner", name, "bfloat16", (4096, 151936), 1) for name in ("entropy", "argmax")),
    Point("corner", "z_score", "float64", (2048, 60001), 1),
    Point("corner", "z_score", "float32", (8388608, 30), 1),
    Point("corner", "softmax", "bfloat16", (1048576, 197), 1),
]


def _drawn(draw: random.Random) -> Point:
    def between(low: float, high: float) -> int:
        """Even in the logarithm. Half are like real sizes: a small multiple of a power of two."""
        length = int(low * (high / low) ** draw.random())
        return length & -(2 ** max(0, length.bit_length() - 3)) if draw.random() < 0.5 else length

    function = draw.choice(sorted(PASSES))
    dtype = draw.choices(list(ITEM_BYTES), (1, 3, 4, 1))[0]
    elements = between(_LEAST_BYTES, _MOST_BYTES) // ITEM_BYTES[dtype]
    width = between(_NARROWEST, min(_WIDEST, elements // 2))
    shape, rows = [], elements // width
    for _ in range(draw.choice((0, 0, 1, 2))):
        shape.append(between(1, rows))
        rows //= shape[-1]
    shape.append(rows)
    axis = draw.choice((len(shape), draw.randrange(len(shape))))
    shape.insert(axis, width)
    return Point("random", function, dtype, tuple(shape), axis, draw.choice(("C", "C", "F", "sliced")))


# No model is fitted to these.
RANDOM = [_drawn(random.Random(f"{_SEED} {number}")) for number in range(_DRAWN)]
