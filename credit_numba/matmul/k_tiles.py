"""Where a k tile lies in each operand. A convolution takes all the taps of 64 channels before the next."""

from typing import Any, NamedTuple

from credit_numba.intrinsics.indices import divide
from credit_numba.matmul.variant import FILTER_SIDE, K_TILE_WORDS, Sizes, Variant


class KTile(NamedTuple):
    a_word: Any
    w_word: Any
    tap: tuple[Any, Any]  # the filter's row and column


def count(variant: Variant, sizes: Sizes) -> Any:
    return ((sizes.channels // 2 - 1) // K_TILE_WORDS + 1) * variant.taps


def locate(variant: Variant, sizes: Sizes, k_tile: Any) -> KTile:
    channel_tile, tap = divide(k_tile, variant.taps)
    word = channel_tile * K_TILE_WORDS
    return KTile(word, tap * (sizes.channels // 2) + word, divide(tap, FILTER_SIDE))


def pixel_of(sizes: Sizes, row: Any) -> tuple[Any, Any, Any]:
    """(image, y, x)"""
    line, x = divide(row, sizes.width)
    return *divide(line, sizes.height), x
