"""A matrix product, bound to a backend."""

from typing import Any

from credit_numba.dispatch.libraries import allocate
from credit_numba.dispatch.placement import run
from credit_numba.dispatch.zeroing import bind_zeroing
from credit_numba.errors import ArgumentError
from credit_numba.kernel.backend import Backend, leaves
from credit_numba.kernel.buffer import Buffer
from credit_numba.matmul.checks import check_addresses
from credit_numba.matmul.kernel import matmul_source
from credit_numba.matmul.product import Product
from credit_numba.matmul.variant import Hooks, Tiling


class Scratch:
    """Makes what split-K needs. That costs a launch, and then serves any calls that do not overlap."""

    def __init__(self, backend: Backend, product: Product) -> None:
        self._backend, self._layouts = backend, product.scratch
        if self._layouts:
            self._clear = bind_zeroing(backend, self._layouts[1])

    def __call__(self, like: Buffer, stream: Any = None) -> tuple[Buffer, ...]:
        scratch = tuple(allocate(like, each.shape, each.dtype) for each in self._layouts)
        if scratch:
            run(self._backend, self._clear, scratch[1:], stream)
        return scratch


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
        portable: bool = False,
    ) -> None:
        self._product = product = Product(backend.limits, a, w, c, tiling, activation, hooks, portable)
        self._backend, self._layouts = backend, [matrix[1:4] for matrix in (a, w, c)]
        if c.size:
            self.new_scratch = Scratch(backend, product)
            arguments = *product.arguments(a, w, c, product.scratch), context
            self._kernel = backend.bind(matmul_source(product.variant), product.launch, arguments)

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
            arguments = *self._product.arguments(a, w, c, scratch), context
            run(self._backend, self._kernel, list(leaves(arguments)), stream)
