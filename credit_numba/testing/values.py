"""The kinds of values that fill an array, from plain to awkward."""

from collections.abc import Callable

import ml_dtypes
import numpy as np
from numpy.random import Generator

from credit_numba.testing.compare import TOLERANCES

# Each takes standard normal rows, `[rows, N]`, and the dtype that its result is bound for.
Kind = Callable[[Generator, np.ndarray, np.dtype], np.ndarray]
_INTEGER_SPREAD = 40


def _one_element_of(*specials: float) -> Kind:
    def plant(random: Generator, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
        width = rows.shape[1]
        column = random.choice(np.array([0, width - 1, random.integers(width)]))
        rows[random.integers(len(rows)), column] = random.choice(specials)
        return rows

    return plant


def _masked(random: Generator, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Long runs of -inf, so that whole slices are masked. Each row keeps an element."""
    width = rows.shape[1]
    for row in rows:
        kept = random.choice([1, random.integers(1, width + 1)])
        (row if random.integers(2) else row[::-1])[: width - kept] = -np.inf
    return rows


def _zeros(random: Generator, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    rows *= random.integers(0, 2, rows.shape)  # keeps each zero's sign
    rows[random.integers(len(rows))] = 0
    return rows


def _offset(random: Generator, rows: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A half type would lose the spread under a mean of 10,000."""
    return rows + min(1e4, 1 / (8 * float(ml_dtypes.finfo(dtype).eps)))


KINDS: dict[str, Kind] = {
    "normal": lambda random, rows, dtype: rows,
    "positive": lambda random, rows, dtype: random.uniform(0.5, 1.5, rows.shape),
    "ties": lambda random, rows, dtype: np.clip(np.rint(2 * rows), -3, 3) / 2,
    "zeros": _zeros,
    "constant": lambda random, rows, dtype: np.full(rows.shape, rows[0, 0]),
    "offset": _offset,
    "subnormal": lambda random, rows, dtype: rows * (float(ml_dtypes.finfo(dtype).smallest_normal) / 8),
    "masked": _masked,
    "infinity": _one_element_of(np.inf, -np.inf),
    "nan": _one_element_of(np.nan),
}
_FLOAT_ONLY = ("offset", "subnormal", "masked", "infinity", "nan")


def generate(kind: str, shape: tuple[int, ...], dtype: np.dtype, random: Generator) -> np.ndarray:
    """Integers and bools take "normal" in place of a kind that only floats have."""
    if 0 in shape:
        return np.zeros(shape, dtype)
    is_float = dtype in TOLERANCES
    rows = random.standard_normal(shape or 1).reshape(-1, shape[-1] if shape else 1)
    values = KINDS[kind if is_float or kind not in _FLOAT_ONLY else "normal"](random, rows, dtype)
    if dtype.kind == "b":
        values = values > 0
    elif not is_float:
        values = np.clip(np.rint(values * _INTEGER_SPREAD), -127, 127)
        values = np.abs(values) if dtype.kind == "u" else values
    return values.reshape(shape).astype(dtype)


def poison(shape: tuple[int, ...], dtype: np.dtype, random: Generator) -> np.ndarray:
    """What an output holds before a launch, so that an element that is never written shows."""
    if dtype in TOLERANCES:
        return np.full(shape, np.nan, dtype)
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return np.asarray(random.integers(low, high, shape, dtype, endpoint=True))
