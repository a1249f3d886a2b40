"""A matrix product as a stage of a pipeline."""

import functools
from typing import Any

from credit_numba.intrinsics.definition import macro
from credit_numba.intrinsics.indices import divide
from credit_numba.kernel.backend import Backend, Source
from credit_numba.matmul.kernel import matmul_source, run_thread
from credit_numba.matmul.product import Product
from credit_numba.matmul.variant import Hooks, Tiling, Variant
from credit_numba.sync.handle import Handle, await_tile, post_alone, split, tile
from credit_numba.sync.kernels import stage_source
from credit_numba.sync.orders import Order
from credit_numba.sync.stage import AnyStage, KernelCall


@functools.cache
def _hooks(waits: bool, k_tiles_per_wait: int | None) -> Hooks:
    """Their context is the stage."""

    def wait(stage: Handle, row: Any, k_tile: Any) -> None:
        await_tile(stage, 0, row, divide(k_tile, k_tiles_per_wait)[0] if k_tiles_per_wait else 0)

    return Hooks(
        lambda stage: (*tile(stage), split(stage)), wait if waits else None, post_alone, k_tiles_per_wait
    )


class MatmulStage(AnyStage):
    """`c = activation(a @ w.T)`.

    arguments: the pipeline's names for `a`, `w`, `c` and the scratch.
    waits: whether another stage makes `a`. Its tiles must be as high as these.
    k_tiles_per_wait: those in one of its tiles, or None if a semaphore covers a whole row.
    """

    def __init__(
        self,
        name: str,
        arguments: tuple[str, str, str, str],
        tiles: tuple[int, int],
        tiling: Tiling,
        order: Order,
        activation: str | None = None,
        waits: bool = False,
        k_tiles_per_wait: int | None = None,
    ) -> None:
        self.name, self.arguments, self.tiles, self.order = name, arguments, tiles, order
        self.splits, self._tiling, self._activation = tiling.splits, tiling, activation
        self._hooks = _hooks(waits, k_tiles_per_wait)

    def product(self, backend: Backend, named: dict[str, Any]) -> Product:
        a, w, c = (named[name] for name in self.arguments[:3])
        return Product(backend.limits, a, w, c, self._tiling, self._activation, self._hooks)

    def call(self, backend: Backend, named: dict[str, Any]) -> KernelCall:
        product = self.product(backend, named)
        arguments = product.arguments(*(named[name] for name in self.arguments))
        source = _source(product.variant, backend.limits.has_clusters)
        return KernelCall(source, product.launch, arguments)


@functools.cache
def _source(variant: Variant, has_dependent_launch: bool) -> Source:
    def matmul(stage: Handle, sizes: Any, a: Any, w: Any, c: Any, scratch: Any) -> None:
        run_thread(variant, sizes, a, w, c, scratch, stage)

    # A macro, since only the kernel itself can name a tensor map.
    body = macro(matmul, returns_nothing=True)
    return stage_source(body, matmul_source(variant).options, False, has_dependent_launch)
