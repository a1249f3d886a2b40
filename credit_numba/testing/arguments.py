"""Descriptions of the arrays that a check generates."""

import inspect
from collections.abc import Callable, Mapping
from types import EllipsisType
from typing import Any

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.testing.choices import Names, as_dtype, chosen_names
from credit_numba.testing.memory import LAYOUTS, lay_out, lay_out_input
from credit_numba.testing.values import KINDS, generate, poison

Dimension = int | str | EllipsisType | Callable[..., int]
LEADING = "..."  # the name of the size that `...` stands for
CUSTOM = "custom"


def call_with_sizes(function: Callable[..., Any], sizes: Mapping[str, Any]) -> Any:
    """Pass `function` the sizes that its parameters name."""
    parameters = inspect.signature(function).parameters
    for name, parameter in parameters.items():
        if name not in sizes and parameter.default is parameter.empty:
            known = ", ".join(size for size in sizes if size != LEADING) or "none"
            raise ArgumentError(
                f"{function.__name__}{inspect.signature(function)} asks for {name}, which is no size of this "
                f"check (it has {known}); name it in a shape, or in sizes="
            )
    return function(**{name: sizes[name] for name in parameters if name in sizes})


class Generated:
    def __init__(self, shape: tuple[Dimension, ...], dtype: Any, layouts: Names | None) -> None:
        for dimension in shape:
            is_name = isinstance(dimension, str) and dimension.isidentifier()
            is_length = isinstance(dimension, int | np.integer) and dimension >= 0
            if not (is_name or is_length or dimension is ... or inspect.isfunction(dimension)):
                raise ArgumentTypeError(
                    f"a dimension is {dimension!r}; give a length, a name, `...` or a function of names, "
                    f'each as its own argument, as in {type(self).__name__}(..., "N", dtype=np.int32)'
                )
        self._shape = [LEADING if dimension is ... else dimension for dimension in shape]
        self._dtype = None if dtype is None else as_dtype(dtype)
        self.layouts = None if layouts is None else chosen_names("layouts", layouts, LAYOUTS)

    @property
    def size_names(self) -> list[str]:
        return [dimension for dimension in self._shape if isinstance(dimension, str)]

    @property
    def last(self) -> Any:
        """The last dimension, or 1 if it has none of its own."""
        return self._shape[-1] if self._shape and self._shape[-1] != LEADING else 1

    @property
    def functions(self) -> list[Callable[..., Any]]:
        """Those that are called with the sizes."""
        return [dimension for dimension in self._shape if callable(dimension)]

    def shape(self, sizes: Mapping[str, Any]) -> tuple[int, ...]:
        lengths = []
        for dimension in self._shape:
            if dimension == LEADING:
                lengths += sizes[LEADING]
            elif isinstance(dimension, str):
                lengths.append(sizes[dimension])
            else:
                lengths.append(call_with_sizes(dimension, sizes) if callable(dimension) else dimension)
        return tuple(lengths)

    def dtype(self, drawn: np.dtype) -> np.dtype:
        return drawn if self._dtype is None else self._dtype


class In(Generated):
    """An array that is only read.

    shape: lengths; names, which are drawn once for all arguments; `...`; or functions of the names.
    dtype, layouts: by default, the check's.
    values: the names of kinds; a `range` of integers; or a function of `random`, `shape` and the sizes.
    """

    def __init__(
        self,
        *shape: Dimension,
        dtype: Any = None,
        values: Names | range | Callable[..., Any] | None = None,
        layouts: Names | None = None,
    ) -> None:
        super().__init__(shape, dtype, layouts)
        if isinstance(span := values, range):
            if not span:
                raise ArgumentError(f"values is {span}, which is empty; give at least one integer")
            values = lambda random, shape: span.start + span.step * random.integers(len(span), size=shape)  # noqa: E731
        self._make = values if callable(values) else None
        self.kinds = (
            [CUSTOM] if self._make else None if values is None else chosen_names("values", values, KINDS)
        )

    @property
    def functions(self) -> list[Callable[..., Any]]:
        return [*super().functions, *([self._make] if self._make else [])]

    def build(self, sizes: Mapping[str, Any], drawn: np.dtype, random: Any, values: str, layout: str) -> Any:
        shape, dtype = self.shape(sizes), self.dtype(drawn)
        if self._make is None:
            array = generate(values, shape, dtype, random)
        else:
            array = np.asarray(call_with_sizes(self._make, {**sizes, "random": random, "shape": shape}))
            if array.shape != shape:
                raise ArgumentError(f"values made an array of shape {array.shape}; return one of {shape}")
        if isinstance(self, InOut):
            return lay_out(array.astype(dtype), layout)
        return lay_out_input(array.astype(dtype), values, layout)


class InOut(In):
    """An array that a kernel updates in place. The reference takes its old values and returns the new."""


class Out(Generated):
    """An array that a kernel writes. It starts as `fill`, or else as NaN or random integers."""

    def __init__(
        self, *shape: Dimension, dtype: Any = None, fill: float | None = None, layouts: Names | None = None
    ) -> None:
        super().__init__(shape, dtype, layouts)
        if fill is not None and not isinstance(fill, int | float | np.number):
            raise ArgumentTypeError(f"fill is {fill!r}; pass a number, or use InOut for generated values")
        self._fill = fill

    def build(self, sizes: Mapping[str, Any], drawn: np.dtype, random: Any, layout: str) -> Any:
        shape, dtype = self.shape(sizes), self.dtype(drawn)
        start = poison(shape, dtype, random) if self._fill is None else np.full(shape, self._fill, dtype)
        return lay_out(start, layout)
