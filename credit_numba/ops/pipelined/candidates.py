"""The tiles that a pipelined op may take. Each is a kernel to compile, so there are few."""

from credit_numba.cost.profile import Profile
from credit_numba.kernel.limits import KIB
from credit_numba.matmul.stage import Shape, has_warpgroups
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
_CONVOLUTION_TILES = (
    *((64, 64, 1), (64, 64, 2), (64, 64, 3), (64, 128, 1), (128, 64, 1), (128, 64, 2), (128, 64, 3)),
    *((128, 128, 1), (192, 64, 1), (192, 64, 2), (192, 128, 1), (128, 256, 1)),
)
# Without warpgroups, a larger tile would leave no registers for the next k tile.
_PORTABLE_TILES = ((64, 64, 1), (64, 128, 1), (128, 64, 1), (128, 128, 1))
_SPLITS = (1, 2, 3, 4, 6)
_MOST_STAGES = 8
SHARING_ROWS = 1024
_BYTES_BESIDE_TILES = 2 * KIB + 176  # what the driver keeps, the ring's alignment, and its barriers
TILE_ROW_BYTES = 2 * K_TILE


def _bytes_beside_ring(rows: int) -> int:
    return _BYTES_BESIDE_TILES + rows * PADDED_ROW_WORDS * WORD.itemsize


def with_deepest_ring(rows: int, columns: int, profile: Profile, blocks: int = 1) -> Tiling:
    room = profile.shared_bytes_per_multiprocessor // blocks - _bytes_beside_ring(rows)
    return Tiling(rows, columns, 1, max(2, min(_MOST_STAGES, room // ((rows + columns) * TILE_ROW_BYTES))))


def blocks_per_multiprocessor(tiling: Tiling, profile: Profile) -> int:
    ring = tiling.stages * (tiling.rows + tiling.columns) * TILE_ROW_BYTES
    return max(1, profile.shared_bytes_per_multiprocessor // (ring + _bytes_beside_ring(tiling.rows)))


def tilings(shape: Shape, profile: Profile) -> list[Tiling]:
    tiles = _CONVOLUTION_TILES if shape.image else _GATED_TILES if shape.is_gated else _PRODUCT_TILES
    found = []
    for rows, columns, blocks in tiles if has_warpgroups(profile.limits) else _PORTABLE_TILES:
        if rows < shape.m + 64 and columns < shape.n + 64:
            tiling = with_deepest_ring(rows, columns, profile, blocks)
            down, across = tiling.tiles(shape.m, shape.n)
            # Splitting pays only while it finds idle multiprocessors, or little more.
            most = min(shape.k_tiles, 2 * profile.multiprocessors // (down * across)) if blocks < 3 else 1
            found += [tiling._replace(splits=splits) for splits in _SPLITS if splits <= max(1, most)]
    return found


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
