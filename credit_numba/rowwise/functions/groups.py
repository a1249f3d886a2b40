"""An array as a reduction sees it: a run of neighbours for each element of the result."""

import math
from typing import Any, NamedTuple

import numpy as np

from credit_numba.intrinsics.convert import BOOL
from credit_numba.rowwise.frontend import refusals
from credit_numba.rowwise.frontend.promotion import as_working, converted, result_dtype
from credit_numba.rowwise.frontend.tracer import Tracer, lift
from credit_numba.rowwise.functions import elementwise
from credit_numba.rowwise.functions.shapes import Shape, Window, as_row, axes_of, fitted, fixed, read
from credit_numba.rowwise.primitives.group import reduce_groups, repeat
from credit_numba.rowwise.primitives.reduce import identity, reduce


class Groups(NamedTuple):
    """Values "per group" are flat rows, or per-row values if there is one group."""

    values: Any  # flat, with the reduced axes last
    mask: Any  # the elements that count, or None for all
    size: int  # of a group
    shape: Shape  # of the result
    is_per_row: bool  # the result is no row
    selection: Any = None  # of a masked value

    @classmethod
    def of(cls, value: Any, axis: Any = None, keepdims: Any = False, where: Any = True) -> "Groups":
        if value.is_masked:
            axes_of(axis, 1)
            if where is not True:
                value = value[np.ones_like(value, dtype=bool) & where]
            values, shape = value.values, (1,) * bool(fixed(keepdims))
            return cls(
                Tracer(value.graph, values.position), value.mask, values.size, shape, True, value.selection
            )
        own = value.shape
        reduced = sorted(axes_of(axis, len(own))) if own or fixed(axis) not in (0, -1) else []
        kept = [at for at in range(len(own)) if at not in reduced]
        shape = tuple(own[at] if at in kept else 1 for at in range(len(own)) if at in kept or fixed(keepdims))

        def arranged(flat: Tracer) -> Tracer:
            if len(own) < 2 or not flat.is_row:
                return Tracer(flat.graph, flat.position)
            lengths, strides = (tuple(each[at] for at in kept + reduced) for each in Window.dense(own)[1:])
            return read(flat, Window(0, lengths, strides))

        mask = None
        if where is not True:
            if (mask := lift(value.graph, where)).dtype != BOOL:
                raise refusals.refusal(f"where is an array of {mask.dtype}; pass bools, as in x > 0")
            mask = arranged(fitted(mask, own))
            mask = as_row(mask, value.size) if value.is_row else mask.shaped(())
        is_per_row = not value.is_row or not shape or (len(own) == 1 and not kept)
        return cls(arranged(value), mask, math.prod(own[at] for at in reduced), shape, is_per_row)

    @property
    def number(self) -> int:
        return math.prod(self.shape)

    @property
    def count(self) -> Any:
        """The elements that count in each group."""
        if self.selection is not None:
            return self.selection.count
        return self.size if self.mask is None else self._replace(mask=None).fold("add", self.mask)

    @property
    def places(self) -> Any:
        """Each element's place in its group."""
        graph = self.values.graph
        if not self.values.is_row:
            return lift(graph, 0)
        return read(Tracer(graph, graph.columns(self.size)), Window(0, (self.number, self.size), (0, 1)))

    def kept(self, flat: Any, other: Any = 0) -> Any:
        """With `other` in place of the elements that do not count."""
        return flat if self.mask is None else elementwise.where(self.mask, flat, other)

    def fold(self, operation: str, flat: Any) -> Any:
        """Per group. Sums and products of integers are int64."""
        dtype, terms = result_dtype([flat]), as_working(flat)
        if self.mask is not None or not self.size:
            neutral = identity(operation, terms.dtype).item()
            terms = self.kept(terms, neutral)
        if terms.is_row and self.number == 1:
            terms = reduce(operation, terms)
        elif terms.is_row and self.size:
            terms = reduce_groups(operation, terms, self.size)
        elif terms.is_row:
            terms = as_row(converted(lift(flat.graph, neutral), terms.dtype), self.number)
        if operation in ("add", "multiply"):
            return terms
        # The least int64 would be a true bool, and 0 as a narrower integer.
        if dtype.kind != "f" and dtype.itemsize < 8 and (self.mask is not None or not self.size):
            bounds = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
            return converted(np.clip(terms, *bounds), dtype)
        return converted(terms, dtype)

    def repeated(self, per_group: Any) -> Any:
        """For each element, its group's value."""
        return (
            repeat(per_group, self.size) if isinstance(per_group, Tracer) and per_group.is_row else per_group
        )

    def finished(self, per_group: Any) -> Any:
        return (per_group if self.is_per_row else as_row(per_group, self.number)).shaped(self.shape)
