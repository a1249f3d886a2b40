"""A matrix product or a convolution as a stage of a pipeline."""

import math
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics.convert import FLOAT32
from credit_numba.intrinsics.tensor_map import tensor_map
from credit_numba.kernel.backend import Backend
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import WARP_SIZE, Limits
from credit_numba.matmul.kernel import main_loop, matmul_source
from credit_numba.matmul.patches import MOST_PATCHES, band_rows, patch_bytes
from credit_numba.matmul.variant import FILTER_SIDE, K_TILE, WORD, Awaits, Epilogue, Sizes, Tiling, Variant
from credit_numba.sync.orders import Order
from credit_numba.sync.stage import AnyStage, KernelCall

_HOPPER = (9, 0)
CLUSTER_SPLITS = (1, 2, 4)  # each divides a tile's warps
SHARING_ROWS = 1024  # in stream order, the tiles of so many rows share one read of the weights


class Shape(NamedTuple):
    """`[m, channels]` to `[m, n]`. With an `image` (height, width), it is a 3 × 3 convolution of pixels.

    If it `is_gated`, `n` counts the rows of both weights, and the result has half as many columns.
    """

    m: int
    n: int
    channels: int
    image: tuple[int, int] | None = None
    is_gated: bool = False

    @property
    def result_columns(self) -> int:
        return self.n // 2 if self.is_gated else self.n

    @property
    def taps(self) -> int:
        return FILTER_SIDE**2 if self.image else 1

    @property
    def channel_tiles(self) -> int:
        return -(-self.channels // K_TILE)

    @property
    def k_tiles(self) -> int:
        return self.channel_tiles * self.taps


class Input(NamedTuple):
    """How a stage waits. One semaphore covers at least `rows` × `columns` of its input."""

    awaits: Awaits = None
    rows: int = 1
    columns: int = 1
    loads_weights_first: bool = True


def has_warpgroups(limits: Limits) -> bool:
    return limits.capability == _HOPPER


def with_patches(tiling: Tiling, shape: Shape) -> Tiling:
    assert shape.image
    count = min(MOST_PATCHES, -(-shape.channel_tiles // tiling.splits))
    band = band_rows(tiling.rows, shape.image[1])
    return tiling._replace(patches=count, band=band, is_clustered=tiling.splits > 1)


def as_words(matrix: Buffer, writable: bool = False) -> Buffer:
    rows, words = matrix.shape[0], matrix.shape[1] // 2
    # A single row may come with any stride, which a tensor map would refuse.
    strides = matrix.strides[0] if rows > 1 else words * WORD.itemsize, WORD.itemsize
    return matrix._replace(shape=(rows, words), strides=strides, dtype=WORD, writable=writable)


def _as_images(words: Buffer, height: int, width: int) -> Buffer:
    (pixels, count), (pitch, step) = words.shape, words.strides
    shape, strides = (
        (pixels // (height * width), height, width, count),
        (height * width * pitch, width * pitch),
    )
    return words._replace(shape=shape, strides=(*strides, pitch, step))


class MatmulStage(AnyStage):
    """`c = epilogue(a @ w.T)`, times `a @ w_up.T` if it is gated.

    The last of a tile's splits to finish posts it, or every block of its cluster.

    arguments: the pipeline's names for the matrices `a`, `w` and `c`, and for an array like `sums_of_splits`.
        Then come those that it needs of `w_up`, the residual, the bias, and a norm's weight, mean and
        variance. No stage may write these, since they are read before any wait.
    """

    takes_tickets, most_consumers = False, 1

    def __init__(
        self,
        name: str,
        arguments: tuple[str, ...],
        shape: Shape,
        tiling: Tiling,
        order: Order,
        epilogue: Epilogue = Epilogue(),  # noqa: B008
        source: Input = Input(),  # noqa: B008
    ) -> None:
        assert tiling.splits <= shape.k_tiles, "every split needs a k tile"
        if tiling.patches:
            assert shape.image and source.awaits != "tiles", "a patch reaches beyond the halo"
            assert tiling == with_patches(tiling, shape) and tiling.splits <= shape.channel_tiles
        assert tiling.cluster in CLUSTER_SPLITS
        self.name, self.arguments, self.order = name, arguments, order
        self.outputs = arguments[2:4]
        self.tiles, self.splits = tiling.tiles(shape.m, shape.n), tiling.splits
        self.own_counters = math.prod(self.tiles) if self.splits > tiling.cluster else 0
        self.posts_per_tile = tiling.cluster
        self.sums_of_splits = blank(
            (self.own_counters * self.splits * tiling.rows * tiling.columns,), FLOAT32
        )
        self._shape, self._tiling, self._epilogue, self._source = shape, tiling, epilogue, source

    def call(self, backend: Backend, named: dict[str, Any]) -> KernelCall:
        a, w, c, sums, *addends = (named[name] for name in self.arguments)
        m, _, channels, image, is_gated = self._shape
        rows, columns, splits, stages, patches, band, is_clustered = self._tiling
        has_bias, eps, has_residual, activation = self._epilogue
        reads_weights_seldom = has_warpgroups(backend.limits) and not image and m <= SHARING_ROWS
        variant = Variant(
            a.dtype,
            rows,
            columns,
            stages,
            is_split=splits > 1,
            is_convolution=image is not None,
            activation=activation,
            awaits=self._source.awaits,
            loads_weights_first=self._source.loads_weights_first,
            uses_warpgroups=has_warpgroups(backend.limits),
            has_dependent_launch=backend.limits.has_clusters,
            is_gated=is_gated,
            has_bias=has_bias,
            has_norm=eps is not None,
            has_residual=has_residual,
            has_patches=patches > 0,
            is_clustered=is_clustered,
            streams_weights=reads_weights_seldom and bool(self._source.awaits),
        )
        n = self._shape.result_columns
        sizes = Sizes(
            m, n, channels, splits, *(image or (1, 1)), self._source.rows, self._source.columns, band
        )
        a = as_words(a)
        weights: list[Any] = [as_words(w), as_words(addends.pop(0))] if is_gated else [as_words(w)]
        if has_residual:
            addends[0] = as_words(addends[0])
        if eps is not None:
            addends.append(np.float32(eps))
        if variant.uses_warpgroups:
            box_rows = min(rows, m) if variant.loads_only_real_rows else rows
            a = _as_images(a, *image) if image and not patches else a, tensor_map(band or box_rows)
            weights = [(each, tensor_map(variant.result_columns, not image)) for each in weights]
        w = tuple(weights) if is_gated else weights[0]
        products = main_loop(variant)
        shared_bytes = products.shared_end + patch_bytes(self._tiling)
        lengths = self.tickets, products.warps * WARP_SIZE, self._tiling.cluster
        grid, block, cluster = [(length, 1, 1) for length in lengths]
        launch = Launch(grid, block, cluster=cluster, shared_bytes=shared_bytes)
        arguments = tuple(map(np.int64, sizes)), a, w, as_words(c, writable=True), sums, tuple(addends)
        return KernelCall(matmul_source(variant), launch, arguments)
