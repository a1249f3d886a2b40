"""How a call's results relate to its arguments, axis by axis."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from credit_numba.rowwise.frontend.axes import Move
from credit_numba.rowwise.frontend.batch import Labels, is_inside_row


class Layout(NamedTuple):
    """Axes with one label have one length. Labels from 0 are leading axes; negative ones lie in the row."""

    arguments: dict[str, Labels]
    results: list[tuple[Labels, np.dtype]]
    pack: Callable[[Sequence[Any]], Any]  # flat results, as the caller gets them
    shapes: list[tuple[int, ...]]  # of the results
    row_labels: Labels  # of a whole array of rows
    numbers_rows: bool = False  # a result depends on its row's place in the batch, as random numbers do
    flattens_rows: bool = True  # a kernel takes the axes inside a result's row as one
    is_symmetric: bool = False  # it treats all columns alike
    # If the rows do not lie along the last axis: how the arrays become ones where they do.
    argument_moves: Mapping[str, Move] = {}
    result_moves: Sequence[Move] = ()

    def is_full(self, labels: Labels) -> bool:
        return labels == self.row_labels

    def is_rows(self, labels: Labels) -> bool:
        """Whether an array with these labels has some elements for each row, of whatever shape."""
        return any(map(is_inside_row, labels)) and not self.is_summed(labels)

    def is_summed(self, labels: Labels) -> bool:
        """Whether a result with these labels is a sum over some leading axes."""
        return any(label is not None and label >= 0 and label not in labels for label in self.row_labels)
