"""The paper's shapes at each batch size, others that the model is not fitted to, and the contenders."""

import re
from collections.abc import Callable
from typing import Any, NamedTuple

from bench.harness.suite import dimensions
from credit_numba import ops
from credit_numba.intrinsics.convert import BFLOAT16
from credit_numba.kernel.buffer import blank
from credit_numba.matmul.variant import Tiling
from credit_numba.ops.pipelined import attention_block, conv_pair, mlp
from credit_numba.ops.pipelined.call import Problem
from credit_numba.ops.pipelined.workload import Choice, Link

HEADS = 12
_WIDTH = 12288
_CHANNELS = {56: 64, 28: 128, 14: 256, 7: 512}
_POSE: dict[str, Callable[..., Problem]] = {
    "mlp": mlp.pose,
    "gated_mlp": lambda x, w1, w2, w_up: mlp.pose(x, w1, w2, "silu", w_up=w_up),
    "attention_block": attention_block.pose,
    "conv_pair": conv_pair.pose,
}


class Point(NamedTuple):
    op: str
    batch: int  # rows, tokens or images
    side: int = 0  # of an image
    width: int = 0  # or channels, where they are not the paper's
    is_fitted: bool = False  # the model is fitted to it, though it is not one of the paper's

    @property
    def name(self) -> str:
        size = f"{self.side}x{self.side}x{self.shapes[0][-1]}/" if self.side else ""
        own = f"{'fitted' if self.is_fitted else 'unfitted'}/{self.op}/{dimensions(self.shapes[0])}"
        return own if self.width else f"{self.op}/{size}{self.batch}"

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        if self.op == "conv_pair":
            channels = self.width or _CHANNELS[self.side]
            return [(self.batch, self.side, self.side, channels), *[(channels, 3, 3, channels)] * 2]
        width = self.width or _WIDTH
        if self.op == "gated_mlp":  # in Llama's proportions
            hidden = width * 7 // 2
            return [(self.batch, width), (hidden, width), (width, hidden), (hidden, width)]
        if self.op == "mlp":
            hidden = reduced = 4 * self.width or 6144
        else:
            hidden, reduced = 3 * (self.width or 1536), self.width or 1536
        return [(self.batch, width), (hidden, width), (width, reduced)]

    @property
    def constants(self) -> tuple[Any, ...]:
        return (self.width // 128 or HEADS,) if self.op == "attention_block" else ()

    def call(self, *arguments: Any, **options: Any) -> Any:
        """Our op."""
        if self.op == "gated_mlp":
            return ops.mlp(*arguments[:3], activation="silu", w_up=arguments[3], **options)
        return getattr(ops, self.op)(*arguments, **options)

    @property
    def problem(self) -> Problem:
        return _POSE[self.op](*(blank(shape, BFLOAT16) for shape in self.shapes), *self.constants)


_SMALL = [2**power for power in range(8)]
POINTS = [
    *(Point("mlp", batch) for batch in (*_SMALL, *range(256, 2049, 128))),
    *(Point("attention_block", batch) for batch in (*_SMALL, *range(256, 2049, 256))),
    *(Point("conv_pair", batch, side) for side in _CHANNELS for batch in (1, *range(4, 33, 4))),
]
# No width here is among the unfitted ones of its op.
_OTHERS = [
    *(Point("gated_mlp", batch, width=width) for width in (2048, 5120) for batch in (5, 48, 100, 320, 900)),
    *(
        Point("mlp", batch, width=width)
        for width in (512, 1024, 1600, 3072, 5120)
        for batch in (12, 90, 160, 260, 450, 1000, 2500)
    ),
    *(Point("attention_block", batch, width=width) for width in (768, 2048) for batch in (60, 400, 1200)),
    *(Point("conv_pair", batch, side, _CHANNELS[side]) for side in _CHANNELS for batch in (64, 128)),
    *(
        Point("conv_pair", batch, side, channels)
        for side, channels in ((32, 128), (16, 256), (80, 64), (10, 512))
        for batch in (3, 20)
    ),
    *(Point("gated_mlp", 2**power, width=4096) for power in range(12)),
    *(Point("mlp", batch, width=width) for width in (768, 2048, 4096) for batch in (24, 200, 700, 3000)),
    *(Point("attention_block", batch, width=width) for width in (1024, 4096) for batch in (100, 600, 1500)),
    *(
        Point("conv_pair", batch, side, channels)
        for side, channels in ((40, 128), (20, 256), (64, 64))
        for batch in (2, 48)
    ),
]
FITTED = [each._replace(is_fitted=True) for each in _OTHERS]
UNFITTED = [
    *(Point("gated_mlp", batch, width=width) for width in (1536, 3584) for batch in (3, 70, 230, 600)),
    *(Point("mlp", batch, width=width) for width in (1280, 2560, 6144) for batch in (30, 180, 800, 2800)),
    *(Point("attention_block", batch, width=width) for width in (1280, 3072) for batch in (90, 700, 1400)),
    *(
        Point("conv_pair", batch, side, channels)
        for side, channels in ((48, 128), (24, 256), (72, 64))
        for batch in (2, 40)
    ),
]

LINKS: tuple[Link, ...] = ("stream", "dependent", "row", "tile")
# "ours" is sync="auto". "best" has the quickest tiles of a sweep for each link, and "fixed" has one tile.
OTHERS_CONTENDERS = ("ours", "ours:stream", "torch", "best:stream", "best:dependent")
CONTENDERS = (
    *OTHERS_CONTENDERS[:3],
    *(f"{tiles}:{link}" for tiles in ("best", "fixed") for link in LINKS),
    "fixed:weights_last",  # tile semaphores, with the weights loaded after the wait
    "streams",  # row semaphores between streams, in place of dependent launch
    "streams:wait_kernel",  # the same, with a wait kernel where one wave makes it needless
)


def spelled(choice: Choice) -> str:
    """Each product's rows x columns / splits / stages and any patches, the rows in a band, and the link.

    A product without patches ends in "c" if its splits are a cluster.
    """
    first, second = (
        "/".join(map(str, filter(None, each[:-1]))).replace("/", "x", 1)
        + "c" * (each.is_clustered and not each.patches)
        for each in choice[:2]
    )
    return f"{first} {second} {choice.band} {choice.link}"


def _parsed_tiling(text: str) -> Tiling:
    rows, columns, splits, stages, patches, band, *_ = *map(int, re.findall(r"\d+", text)), 0, 0
    return Tiling(rows, columns, splits, stages, patches, band, splits > 1 and (patches > 0 or "c" in text))


def parsed(text: str) -> Choice:
    first, second, band, link = text.split()
    return Choice(_parsed_tiling(first), _parsed_tiling(second), int(band), link)  # type: ignore[arg-type]
