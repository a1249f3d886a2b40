"""Integer labels, one per row, and the rows that `ignore_index` leaves out."""

from typing import Any, NamedTuple

import numpy as np

from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.ops import checks
from credit_numba.rowwise.frontend.definition import Taken
from credit_numba.rowwise.frontend.tracer import Tracer, lift
from credit_numba.rowwise.functions.elementwise import stop_gradient
from credit_numba.rowwise.runtime.host_values import find


class Label(NamedTuple):
    """One row's label."""

    column: Any  # always inside the row
    is_counted: Any
    is_class: Any

    def gate(self, argument: Any) -> Any:
        """The same value, with a gradient of 0 in an ignored row.

        Masking the result is not enough: 0 times the softmax of a row that is not finite is NaN. The compiler
        drops this selection between equal values, so only the gradient pays for it.
        """
        if not isinstance(argument, Tracer):
            return argument
        return np.where(self.is_counted, argument, stop_gradient(argument))

    def result(self, value: Any) -> Any:
        """The value in a counted row, 0 in an ignored one, and NaN if the label is no class."""
        # A factor, so that a bad label makes the gradient NaN too.
        return self.or_zero(value * np.where(self.is_counted & ~self.is_class, np.nan, 1.0))

    def or_zero(self, value: Any) -> Any:
        return np.where(self.is_counted, value, 0.0)


def label_of(logits: Any, name: str, label: Any, ignore_index: Any, least: int = 0) -> Label:
    """`name` is the label's argument. Labels from `least` to -1 count from the end of the row."""
    classes = len(logits)

    def is_bad(labels: np.ndarray, ignored: np.ndarray) -> Any:
        return ((labels < least) | (labels >= classes)) & (labels != ignored)

    def check_labels(given: Any, ignored: Any) -> None:
        if (bad := find(is_bad, given, ignored)) is not None:
            raise ArgumentError(
                f"{name} holds {bad}, but there are {classes} classes; "
                f"use 0 to {classes - 1}, or ignore_index, {ignored}"
            )

    checks.on_host(check_labels, label, ignore_index)
    label = lift(logits.graph, label)
    if label.dtype.kind not in "iu" or label.size > 1:
        raise ArgumentTypeError(f"{name} is {label!r}; pass one integer for each row")
    label = checks.per_row(label)
    is_counted, is_class = label != ignore_index, (label >= least) & (label < classes)
    return Label(np.where(is_class, label, 0), is_counted, is_class)


def check_ignore_index(arguments: Taken) -> None:
    if not isinstance(arguments["ignore_index"], int):
        raise ArgumentTypeError(f"ignore_index is {checks.shown(arguments['ignore_index'])}; pass an integer")
