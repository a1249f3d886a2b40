"""`vmap` as one call of a row function, with the samples as the first axis of its batch."""

import math
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np

from credit_numba.errors import CreditError
from credit_numba.kernel.buffer import blank
from credit_numba.rowwise.frontend.axes import from_end
from credit_numba.rowwise.frontend.definition import is_integer_array
from credit_numba.rowwise.frontend.outside.watch import OUTSIDE
from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments
from credit_numba.rowwise.transforms.derivatives import has_gradient
from credit_numba.rowwise.transforms.samples import Samples, chain, own_arguments


def as_leading_axis(samples: Samples, root: RowFunction) -> list[Any] | None:
    """The results, or None if no such call computes what the samples' own calls do."""
    batch = _Batch(samples, root)
    for spread in batch.choices():
        try:
            stand_ins = batch.stand_ins(spread)
            if batch.is_faithful(stand_ins):
                return batch.results(spread, stand_ins)
        except CreditError:  # the op does not take these shapes
            continue
    return None


class _Batch:
    def __init__(self, samples: Samples, root: RowFunction) -> None:
        self._samples, self._root, rules = samples, root, root.definition.rules
        rank, self._own = len(samples.layout.row_labels), own_arguments(samples.op, root, samples.arrays)
        integers = [name for name in rules.per_row_if_integer if is_integer_array(samples.one[name])]
        self._per_row = {*rules.per_row, *integers}
        # The number of axes with which each array would have all of one sample's rows.
        self._ranks = {
            name: rank - (name in self._per_row and len(each.shape) < rank)
            for name, each in self._own.items()
        }
        is_named = root.takes_axis and "axis" in samples.one
        self._axis = {"axis": from_end(samples.one["axis"], rank)} if is_named else {}

    def choices(self) -> Iterator[Collection[str]]:
        """The arrays to give the samples' axis, fewest first. An op may need it on rows and labels."""
        needed = frozenset({*self._samples.mapped, *self._samples.differentiated})
        whole = [name for name, each in self._own.items() if len(each.shape) == self._ranks[name]]
        vectors = [name for name in whole[1:] if self._ranks[name] == 1 and name not in self._per_row]
        yield from dict.fromkeys([needed, needed | ({*whole} - {*vectors}), needed | {*whole}])

    def stand_ins(self, spread: Collection[str]) -> Arguments:
        samples, stand_ins = self._samples, self._samples.one | self._axis

        def place(name: str, rank: int) -> None:
            shape, dtype = samples.one[name].shape, samples.one[name].dtype
            if name in spread:
                stand_ins[name] = blank((samples.size, *[1] * (rank - len(shape)), *shape), dtype)
            elif name in self._per_row and len(shape) == rank > 0:  # or [..., 1] would be taken for [...]
                stand_ins[name] = blank((1, *shape), dtype)

        for name, rank in self._ranks.items():
            place(name, rank)
        for gradient in chain(samples.op):
            if (origin := gradient.origin) is not None:
                shapes = origin.op.layout(own_arguments(samples.op, origin.op, stand_ins)).shapes
                for name, shape in zip(origin.upstream_names(stand_ins), shapes, strict=True):
                    if name in samples.arrays:
                        place(name, len(shape) - 1)
        return stand_ins

    def is_faithful(self, stand_ins: Arguments) -> bool:
        samples, root = self._samples, self._root
        own = [own_arguments(samples.op, root, each) for each in (samples.one, stand_ins)]
        one, whole = map(root.layout, own)
        if not (self._holds(one, whole) and self._holds(samples.layout, samples.op.layout(stand_ins))):
            return False
        if one.numbers_rows or whole.numbers_rows:
            # A sample's only row has the number 0, and so has any row with a seed of its own.
            return not whole.numbers_rows and _rows(one, own[0]) == 1
        if root.watched is None:
            return True
        # A body can tell a 0-d array from one value per row.
        first, second = [root.main(each, None)[1][OUTSIDE].value for each in own]
        return first.computes_as(second)

    def _holds(self, one: Layout, whole: Layout) -> bool:
        """Whether each result has every sample's, and not their sum, at no lower precision."""
        if len(one.results) != len(whole.results):
            return False
        results = zip(one.shapes, one.results, whole.shapes, whole.results, strict=True)
        return all(
            labels[:1] == (0,)
            and stacked == (self._samples.size, *[1] * (len(stacked) - len(shape) - 1), *shape)
            and _can_round(wide, dtype)
            for shape, (_, dtype), stacked, (labels, wide) in results
        )

    def results(self, spread: Collection[str], stand_ins: Arguments) -> list[Any]:
        samples, arrays = self._samples, {}
        for name in samples.arrays:
            array = samples.for_each(name) if name in spread else samples.arguments[name]
            arrays[name] = array.reshape(stand_ins[name].shape)
        results = zip(
            samples.apply(arrays | self._axis), samples.layout.shapes, samples.layout.results, strict=True
        )
        return [
            samples.framework.cast(result.reshape((samples.size, *shape)), dtype)
            for result, shape, (_, dtype) in results
        ]


def _can_round(wide: np.dtype, dtype: np.dtype) -> bool:
    """A parameter for each sample counts as rows, and so may widen a result."""
    return wide == dtype or (has_gradient(wide) and has_gradient(dtype) and wide.itemsize > dtype.itemsize)


def _rows(layout: Layout, stand_ins: Arguments) -> int:
    lengths = {
        label: length
        for name, labels in layout.arguments.items()
        for label, length in zip(labels, stand_ins[name].shape, strict=True)
        if label is not None and label >= 0
    }
    return math.prod(lengths.values())
