"""A call without its arrays, as a parameter of a JAX primitive."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from credit_numba.kernel.buffer import blank
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.rowwise.schedule import Schedule


def is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray | jax.core.Tracer)


def stand_ins(arguments: Arguments) -> Arguments:
    return {name: _stand_in(value) if is_array(value) else value for name, value in arguments.items()}


def _stand_in(array: Any) -> Any:
    return blank(tuple(array.shape), np.dtype(array.dtype))


class StaticCall:
    """Equal calls share JAX's compiled code."""

    def __init__(self, op: OpImpl, arguments: Arguments, schedule: Schedule | None) -> None:
        self.op, self.schedule = op, schedule
        self.names = tuple(name for name, value in arguments.items() if is_array(value))
        self._constants = arguments | dict.fromkeys(self.names)
        self._key = (
            op,
            schedule,
            self.names,
            *[(name, *_exactly(each)) for name, each in self._constants.items()],
        )

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StaticCall) and self._key == other._key

    def __repr__(self) -> str:
        return f"{self.op.name}({', '.join(self.names)})"

    def arguments(self, arrays: Sequence[Any]) -> Arguments:
        return self._constants | dict(zip(self.names, arrays, strict=True))

    def stand_ins(self, arrays: Sequence[Any]) -> Arguments:
        """`arrays` need only shapes and dtypes."""
        return self.arguments([_stand_in(array) for array in arrays])

    def layout(self, arrays: Sequence[Any]) -> Layout:
        return self.op.layout(self.stand_ins(arrays))


def _exactly(value: Any) -> tuple[type, Any]:
    """1 equals 1.0 and True, -0.0 equals 0.0, and NaN equals nothing."""
    return type(value), repr(value) if isinstance(value, float | np.generic | tuple) else value
