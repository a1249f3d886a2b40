"""The tiles that a pipelined op may take. Each is a kernel to compile, so there are few."""

import math
from collections.abc import Iterator

from credit_numba.cost.profile import Profile
from credit_numba.intrinsics.convert import FLOAT32
from credit_numba.kernel.limits import KIB
from credit_numba.matmul.patches import patch_bytes
from credit_numba.matmul.stage import CLUSTER_SPLITS, SHARING_ROWS, Shape, has_warpgroups, with_patches
from credit_numba.matmul.variant import K_TILE, PADDED_ROW_WORDS, WORD, Tiling

# Each is (rows, columns, blocks to a multiprocessor), and was the best somewhere on an H100.
_PRODUCT_TILES = (
    (64, 64, 1),
    (64, 128, 1),
    (64, 192, 1),
    (128, 128, 1),
    (128, 192, 1),
    (128, 256, 1),
    (192, 192, 1),
)
# A gated tile gives half as many columns, so a few rows need a wider one to fit in a wave.
_GATED_TILES = (*_PRODUCT_TILES, (64, 256, 1))
# Their splits may be a cluster. A larger tile's sums measured quicker through global memory.
_CLUSTERED_TILES = ((64, 64), (64, 128), (128, 64))
_CONVOLUTION_TILES = (
    *((64, 64, 1), (64, 64, 2), (64, 64, 3), (64, 128, 1), (128, 64, 1), (128, 64, 2), (128, 64, 3)),
    *((128, 128, 1), (192, 64, 1), (192, 64, 2), (192, 128, 1), (128, 256, 1)),
)
# With their splits. Small tiles gain from patches only by splitting, or by sharing a multiprocessor.
_PATCH_TILES = {
    **dict.fromkeys([(64, 64, 1), (128, 64, 1)], CLUSTER_SPLITS[1:]),
    **dict.fromkeys([(128, 64, 2), (192, 64, 1), (192, 64, 2), (192, 128, 1)], (1,)),
}
_ALWAYS_PATCHED = (192, 128)  # it measured 0 to 7% quicker so
_FILTER_STAGES = (12, 8, 6, 4, 3)  # beside patches, whose size follows the image's. Few, to share kernels.
# Without warpgroups, a larger tile would leave no registers for the next k tile.
_PORTABLE_TILES = ((64, 64, 1), (64, 128, 1), (128, 64, 1), (128, 128, 1))
_SPLITS = (1, 2, 3, 4, 6)
# A product of few rows waits on memory, so it wants all the loads in flight that fit.
_MOST_STAGES, _MOST_CONVOLUTION_STAGES = 13, 8
_BYTES_BESIDE_TILES = 2 * KIB + 176  # for the driver, the ring's alignment, and most of its barriers
_BESIDE_PATCHES = 2 * KIB + 64  # the widest table of norms, and a deeper ring's barriers
TILE_ROW_BYTES = 2 * K_TILE


def _bytes_beside_ring(rows: int) -> int:
    return _BYTES_BESIDE_TILES + rows * PADDED_ROW_WORDS * WORD.itemsize


def with_deepest_ring(shape: Shape, rows: int, columns: int, profile: Profile, blocks: int = 1) -> Tiling:
    room = profile.shared_bytes_per_multiprocessor // blocks - _bytes_beside_ring(rows)
    most = _MOST_CONVOLUTION_STAGES if shape.image else _MOST_STAGES
    return Tiling(rows, columns, 1, max(2, min(most, room // ((rows + columns) * TILE_ROW_BYTES))))


def blocks_per_multiprocessor(tiling: Tiling, profile: Profile) -> int:
    return max(1, profile.shared_bytes_per_multiprocessor // _block_bytes(tiling))


def _block_bytes(tiling: Tiling) -> int:
    ring = tiling.stages * (tiling.rows * (not tiling.patches) + tiling.columns) * TILE_ROW_BYTES
    sums = tiling.is_clustered * tiling.rows * tiling.columns * FLOAT32.itemsize
    patches = (patch_bytes(tiling) + sums + _BESIDE_PATCHES) * bool(tiling.patches)
    return ring + patches + _bytes_beside_ring(tiling.rows)


def _patched(shape: Shape, profile: Profile) -> Iterator[Tiling]:
    """Each with the deepest ring that fits beside its patches."""
    for (rows, columns, blocks), counts in _PATCH_TILES.items():
        most = min(shape.channel_tiles, _most_splits(shape, Tiling(rows, columns), profile))
        room = profile.shared_bytes_per_multiprocessor // blocks
        for splits in [count for count in counts if count <= most and _is_useful(shape, rows, columns)]:
            rings = [with_patches(Tiling(rows, columns, splits, stages), shape) for stages in _FILTER_STAGES]
            yield from [each for each in rings if _block_bytes(each) <= room][:1]


def _is_useful(shape: Shape, rows: int, columns: int) -> bool:
    return rows < shape.m + 64 and columns < shape.n + 64


def _most_splits(shape: Shape, tiling: Tiling, profile: Profile) -> int:
    """Splitting pays only while it finds idle multiprocessors, or little more."""
    return max(1, 2 * profile.multiprocessors // math.prod(tiling.tiles(shape.m, shape.n)))


def _split(shape: Shape, tiling: Tiling, profile: Profile, counts: tuple[int, ...]) -> list[Tiling]:
    most = min(shape.k_tiles, _most_splits(shape, tiling, profile))
    return [tiling._replace(splits=splits) for splits in counts if splits <= most]


def _clustered(shape: Shape, profile: Profile) -> Iterator[Tiling]:
    for rows, columns in [tile for tile in _CLUSTERED_TILES if _is_useful(shape, *tile)]:
        tiling = with_deepest_ring(shape, rows, columns, profile)._replace(is_clustered=True)
        yield from _split(shape, tiling, profile, CLUSTER_SPLITS[1:])


def tilings(shape: Shape, profile: Profile, awaits_tiles: bool = False) -> list[Tiling]:
    """A stage that `awaits_tiles` keeps no patches, which reach beyond the pixels that it waits for.

    Nor are its splits a cluster, which would need several places to come free together.
    """
    tiles = _CONVOLUTION_TILES if shape.image else _GATED_TILES if shape.is_gated else _PRODUCT_TILES
    found = []
    for rows, columns, blocks in tiles if has_warpgroups(profile.limits) else _PORTABLE_TILES:
        if _is_useful(shape, rows, columns):
            tiling = with_deepest_ring(shape, rows, columns, profile, blocks)
            found += _split(shape, tiling, profile, _SPLITS if blocks < 3 else (1,))
    if has_warpgroups(profile.limits) and not awaits_tiles:
        if shape.image:
            patched = list(_patched(shape, profile))
            replaced = {each[:3] for each in patched if each[:2] == _ALWAYS_PATCHED}
            found = [each for each in found if each[:3] not in replaced] + patched
        else:
            found += _clustered(shape, profile)
    return list(dict.fromkeys(found))


def bands(shape: Shape, tiling: Tiling, profile: Profile) -> list[int]:
    """For overlapping. Each band reads all the weights, and there must be two for one to be ready early."""
    if shape.image:
        return [tiling.rows]
    rows, columns = tiling.tiles(shape.m, shape.n)
    heights = -(-rows // 2), profile.multiprocessors // (columns * tiling.splits), rows
    return sorted({tiling.rows * max(1, min(height, rows, 8)) for height in heights})


def band_in_order(shape: Shape) -> int:
    """A wave then shares both operands in L2. A convolution's weights stay there anyway."""
    return 1 if shape.image else SHARING_ROWS
