"""The same values at different addresses and strides.

Each layout starts from an aligned buffer, so that a case has the same alignment whenever it is replayed.
"""

from collections.abc import Callable

import numpy as np

from credit_numba.kernel.buffer import aligned_empty
from credit_numba.testing.compare import TOLERANCES


def _blank(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """NaN, or all bits set, so that a read between the elements shows."""
    memory = aligned_empty(shape, dtype)
    memory[...] = np.array(np.nan if dtype in TOLERANCES else -1).astype(dtype)
    return memory


def _offset(array: np.ndarray, elements: int) -> np.ndarray:
    return _blank((array.size + elements,), array.dtype)[elements:].reshape(array.shape)


def _within(array: np.ndarray, more_rows: int = 0, more_columns: int = 0, step: int = 1) -> np.ndarray:
    extra = (*[0] * array.ndim, more_rows, more_columns)[-array.ndim :]
    larger = tuple(length * step + more for length, more in zip(array.shape, extra, strict=True))
    return _blank(larger, array.dtype)[tuple(slice(0, length * step, step) for length in array.shape)]


LAYOUTS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "dense": lambda array: _offset(array, 0),
    "offset by one": lambda array: _offset(array, 1),
    "offset by four": lambda array: _offset(array, 4),
    "padded rows": lambda array: _within(array, more_columns=3),
    "all but the last row": lambda array: _within(array, more_rows=1),
    "every other": lambda array: _within(array, step=2),
    "fortran": lambda array: _offset(array.T, 0).T,
    "reversed columns": lambda array: _offset(array, 0)[..., ::-1],
    "reversed rows": lambda array: _offset(array, 0)[::-1],
}


def lay_out(array: np.ndarray, layout: str) -> np.ndarray:
    """A copy of `array` in one of the `LAYOUTS`."""
    view = LAYOUTS[layout if array.ndim else "dense"](array)
    view[...] = array
    return view


def lay_out_input(array: np.ndarray, kind: str, layout: str) -> np.ndarray:
    """A constant that is not asked to be dense has strides of 0, like the gradient of a sum."""
    if kind == "constant" and layout != "dense" and array.size:
        return np.broadcast_to(lay_out(np.asarray(array.flat[0]), "dense"), array.shape)
    return lay_out(array, layout)
