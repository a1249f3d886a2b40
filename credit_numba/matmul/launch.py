"""A matrix product, checked and bound to a backend."""

from typing import Any

import numpy as np
from numba import cuda

from credit_numba.dispatch.libraries import allocate
from credit_numba.dispatch.placement import run
from credit_numba.errors import ArgumentError, DeviceError
from credit_numba.gpu.device import Device
from credit_numba.gpu.tensor_maps import bind_with_maps
from credit_numba.intrinsics.convert import FLOAT32
from credit_numba.intrinsics.tensor_map import tensor_map
from credit_numba.kernel.backend import Backend, Source, leaves
from credit_numba.kernel.buffer import Buffer, blank
from credit_numba.kernel.launch import Launch
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.matmul.activations import ACTIVATIONS
from credit_numba.matmul.checks import check_addresses, check_layouts
from credit_numba.matmul.kernel import main_loop, matmul_source
from credit_numba.matmul.variant import K_TILE, WORD, Hooks, Tiling, Variant

_HOPPER, _FIRST_WITH_MMA = (9, 0), (8, 0)


def clear_tickets(tickets: Any) -> None:
    if cuda.grid(1) < len(tickets):
        tickets[cuda.grid(1)] = 0


_CLEAR_TICKETS = Source(clear_tickets)


def _as_words(matrix: Buffer, writable: bool) -> Buffer:
    rows, words = matrix.shape[0], matrix.shape[1] // 2
    # A single row may come with any stride, which a tensor map would refuse.
    strides = matrix.strides[0] if rows > 1 else words * WORD.itemsize, WORD.itemsize
    return matrix._replace(shape=(rows, words), strides=strides, dtype=WORD, writable=writable)


class Matmul:
    """`c = activation(a @ w.T)`, for arrays laid out like the ones that it was made with."""

    def __init__(
        self,
        backend: Backend,
        a: Buffer,
        w: Buffer,
        c: Buffer,
        tiling: Tiling,
        activation: str | None = None,
        *,
        hooks: Hooks | None = None,
        context: tuple[Any, ...] = (),
        starts_early: bool = False,
        portable: bool = False,
    ) -> None:
        """With `starts_early`, waiting for the previous kernel is left to the hooks.

        `portable` uses `mma.sync` on Hopper too.
        """
        check_layouts(a, w, c)
        if activation is not None and activation not in ACTIVATIONS:
            raise ArgumentError(f"activation is {activation!r}; use None or one of {', '.join(ACTIVATIONS)}")
        if backend.limits.capability < _FIRST_WITH_MMA:
            raise DeviceError(f"a matrix product needs sm_80 or later, and the GPU is {backend.limits.arch}")
        (m, k), n, splits = a.shape, w.shape[0], tiling.splits
        if splits > (k_tiles := -(-k // K_TILE)):
            raise ArgumentError(f"splits is {splits}, and K of {k} has only {k_tiles} tiles of {K_TILE}")
        uses_warpgroups = backend.limits.capability == _HOPPER and not portable
        shape = tiling.rows, tiling.columns, tiling.stages
        self._variant = Variant(a.dtype, *shape, splits > 1, activation, uses_warpgroups, hooks or Hooks())
        self._backend, self._layouts = backend, [matrix[1:4] for matrix in (a, w, c)]
        self._sizes = tuple(map(np.int64, (m, n, k, splits)))
        self._maps = tensor_map(tiling.rows), tensor_map(tiling.columns)
        self.tiles = -(-m // tiling.rows), -(-n // tiling.columns)
        self._scratch: tuple[Buffer, ...] = ()
        if not (tiles := self.tiles[0] * self.tiles[1]):
            return
        if splits > 1:
            partials = blank((tiles * splits * tiling.rows * tiling.columns,), FLOAT32)
            self._scratch = partials, blank((tiles,), WORD)
            warp_each = Launch((-(-tiles // WARP_SIZE), 1, 1), (WARP_SIZE, 1, 1))
            self._clear = backend.bind(_CLEAR_TICKETS, warp_each, self._scratch[1:])
        products = main_loop(self._variant)
        grid, block = (tiles * splits, 1, 1), (products.warps * WARP_SIZE, 1, 1)
        launch = Launch(grid, block, shared_bytes=products.shared_end, starts_early=starts_early)
        source, arguments = matmul_source(self._variant), self._arguments(a, w, c, self._scratch, context)
        if isinstance(backend, Device):
            self._kernel = bind_with_maps(backend, source, launch, arguments)
        else:
            self._kernel = backend.bind(source, launch, arguments)

    def new_scratch(self, like: Buffer, stream: Any = None) -> tuple[Buffer, ...]:
        """What split-K needs. It costs a launch, and then serves any calls that do not overlap."""
        scratch = tuple(allocate(like, each.shape, each.dtype) for each in self._scratch)
        if scratch:
            run(self._backend, self._clear, scratch[1:], stream)
        return scratch

    def __call__(
        self,
        a: Buffer,
        w: Buffer,
        c: Buffer,
        context: tuple[Any, ...] = (),
        scratch: tuple[Buffer, ...] | None = None,
        stream: Any = None,
    ) -> None:
        """On a `stream` other than the arrays' own, pass `scratch`, and keep it until the launch ends."""
        if [matrix[1:4] for matrix in (a, w, c)] != self._layouts:
            raise ArgumentError("a, w and c need the shapes, strides and dtype that the product was made for")
        if c.size:
            check_addresses(a, w, c)
            scratch = self.new_scratch(c, stream) if scratch is None else scratch
            run(self._backend, self._kernel, list(leaves(self._arguments(a, w, c, scratch, context))), stream)

    def _arguments(self, a: Buffer, w: Buffer, c: Buffer, scratch: Any, context: Any) -> tuple[Any, ...]:
        operands: Any = _as_words(a, writable=False), _as_words(w, writable=False)
        if self._variant.uses_warpgroups:
            operands = zip(operands, self._maps, strict=True)
        return self._sizes, *operands, _as_words(c, writable=True), scratch, context
