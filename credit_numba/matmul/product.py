"""One matrix product's kernel, launch and arguments, before anything is bound."""

import math
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError, DeviceError
from credit_numba.intrinsics.convert import FLOAT32
from credit_numba.intrinsics.tensor_map import tensor_map
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import WARP_SIZE, Limits
from credit_numba.matmul.activations import ACTIVATIONS
from credit_numba.matmul.checks import check_layouts
from credit_numba.matmul.kernel import main_loop
from credit_numba.matmul.variant import K_TILE, WORD, Hooks, Tiling, Variant

_HOPPER, _FIRST_WITH_MMA = (9, 0), (8, 0)


def check_gpu(limits: Limits) -> None:
    if limits.capability < _FIRST_WITH_MMA:
        raise DeviceError(f"a matrix product needs sm_80 or later, and the GPU is {limits.arch}")


def has_warpgroups(limits: Limits) -> bool:
    return limits.capability == _HOPPER


def as_words(matrix: Buffer, writable: bool) -> Buffer:
    rows, words = matrix.shape[0], matrix.shape[1] // 2
    # A single row may come with any stride, which a tensor map would refuse.
    strides = matrix.strides[0] if rows > 1 else words * WORD.itemsize, WORD.itemsize
    return matrix._replace(shape=(rows, words), strides=strides, dtype=WORD, writable=writable)


class Product:
    """`c = activation(a @ w.T)`. `portable` uses `mma.sync` on Hopper too."""

    def __init__(
        self,
        limits: Limits,
        a: Buffer,
        w: Buffer,
        c: Buffer,
        tiling: Tiling,
        activation: str | None = None,
        hooks: Hooks | None = None,
        portable: bool = False,
    ) -> None:
        check_layouts(a, w, c)
        if activation is not None and activation not in ACTIVATIONS:
            raise ArgumentError(f"activation is {activation!r}; use None or one of {', '.join(ACTIVATIONS)}")
        check_gpu(limits)
        (m, k), n, splits = a.shape, w.shape[0], tiling.splits
        if splits > (k_tiles := -(-k // K_TILE)):
            raise ArgumentError(f"splits is {splits}, and K of {k} has only {k_tiles} tiles of {K_TILE}")
        shape, uses_warpgroups = (tiling.rows, tiling.columns), has_warpgroups(limits) and not portable
        self.variant = Variant(
            a.dtype, *shape, tiling.stages, splits > 1, activation, uses_warpgroups, hooks or Hooks()
        )
        self._sizes = tuple(map(np.int64, (m, n, k, splits)))
        self._tiles, self._splits = math.prod(tiling.tiles(m, n)), splits

    @property
    def launch(self) -> Launch:
        products = main_loop(self.variant)
        grid, block = (self._tiles * self._splits, 1, 1), (products.warps * WARP_SIZE, 1, 1)
        return Launch(grid, block, shared_bytes=products.shared_end)

    @property
    def scratch(self) -> tuple[Buffer, ...]:
        """The layouts that split-K needs: its partial sums, and its tickets, which start at zero."""
        values = self._tiles * self._splits * self.variant.rows * self.variant.columns
        return (blank((values,), FLOAT32), blank((self._tiles,), WORD)) if self._splits > 1 else ()

    def arguments(self, a: Buffer, w: Buffer, c: Buffer, scratch: Any) -> tuple[Any, ...]:
        """The kernel's, but for the hooks' context."""
        operands: Any = as_words(a, writable=False), as_words(w, writable=False)
        if self.variant.uses_warpgroups:
            operands = zip(operands, map(tensor_map, (self.variant.rows, self.variant.columns)), strict=True)
        return self._sizes, *operands, as_words(c, writable=True), scratch
