"""Each column's bias, or its batch norm folded into a scale and a bias.

A block reads them while its first tiles load, and keeps them in shared memory as float32. So a norm is
folded from its present statistics in every call, and no folded copy of the weights can go stale.
"""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from credit_numba.intrinsics.arithmetic import OPERATIONS, add, minimum, multiply, multiply_add
from credit_numba.intrinsics.control import when
from credit_numba.intrinsics.convert import FLOAT32, to_float32
from credit_numba.intrinsics.fragments import Fragment, map_each
from credit_numba.intrinsics.machine import Scalar
from credit_numba.intrinsics.vector import load_vector, store_vector
from credit_numba.intrinsics.views import dynamic_shared
from credit_numba.kernel.limits import WARP_SIZE
from credit_numba.matmul.variant import Variant, Work


def folded(bias: Scalar, weight: Scalar, mean: Scalar, variance: Scalar, eps: Scalar) -> tuple[Any, Any]:
    """(scale, bias). An exact root or division is a call, which would make `wgmma`s run one by one."""
    log2 = OPERATIONS["quick_log2"](add(variance, eps))
    scale = multiply(weight, OPERATIONS["quick_exp2"](multiply(log2, np.float32(-0.5))))
    return scale, OPERATIONS["subtract"](bias, multiply(mean, scale))


def _per_column(variant: Variant) -> int:
    return 2 if variant.has_norm else int(variant.has_bias)


def table_bytes(variant: Variant) -> int:
    return _per_column(variant) * variant.result_columns * FLOAT32.itemsize


class ColumnTable:
    """`vectors` are the bias, and for a norm also its weight, mean and variance, and then its eps."""

    def __init__(self, variant: Variant, work: Work, shared_offset: int, vectors: Any) -> None:
        self._variant, self._work, self._step = variant, work, _per_column(variant)
        self._vectors, self._eps = vectors[:4], vectors[4:]
        self._table = dynamic_shared(shared_offset, (self._step * variant.result_columns,), FLOAT32, "biases")

    def start_loading(self) -> Callable[[], None]:
        """Every writer takes a column or two. Returns what stores them."""
        work, count = self._work, self._variant.result_columns
        thread, last = work.warp * WARP_SIZE + work.lane, minimum(work.left + count, work.sizes.n) - 1
        columns = [thread + step for step in range(0, count, self._variant.writer_warps * WARP_SIZE)]
        loaded = [[each[minimum(work.left + column, last)] for each in self._vectors] for column in columns]

        def store(column: Any, values: Fragment) -> None:
            values = tuple(map(to_float32, values))
            store_vector(
                self._table, column * self._step, folded(*values, *self._eps) if self._eps else values
            )

        def store_all() -> None:
            for column, values in zip(columns, loaded, strict=True):
                when(column < count, functools.partial(store, column, values))

        return store_all

    def applied(self, sums: Fragment, first_column: Any) -> Fragment:
        """To the strip at this column of the tile. A lane has two columns of every 8, in two rows."""
        own, step = first_column + 2 * (self._work.lane & 3), self._step
        pairs = [load_vector(self._table, (own + 8 * at) * step, 2 * step) for at in range(len(sums) // 4)]
        entries = [value for pair in pairs for value in pair * 2]
        if self._eps:
            return map_each(multiply_add, sums, entries[::2], entries[1::2])
        return map_each(add, sums, entries)
