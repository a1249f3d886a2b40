"""What the rules need of JAX or PyTorch."""

from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.rowwise.schedule import Schedule


class Framework(Protocol):
    """Every operation is one that the framework can transform further."""

    def apply(self, op: OpImpl, arguments: Arguments, schedule: Schedule | None) -> Sequence[Any]:
        """The call's results, flat."""

    def stand_ins(self, arguments: Arguments) -> Arguments:
        """With a blank `Buffer` in place of each array."""

    def zeros(self, shape: tuple[int, ...], dtype: np.dtype, beside: Arguments) -> Any: ...

    def broadcast(self, array: Any, shape: tuple[int, ...]) -> Any: ...

    def permute(self, array: Any, axes: tuple[int, ...]) -> Any: ...

    def cast(self, array: Any, dtype: np.dtype) -> Any: ...

    def loop(self, function: Callable[[Arguments], Sequence[Any]], arrays: Arguments) -> Sequence[Any]:
        """The stacked results of `function` on each entry of the arrays' first axis, which is not empty."""
