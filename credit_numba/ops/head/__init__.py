"""A linear layer and the row function that follows it, run on one chunk of logits at a time.

The other files here need PyTorch, and are imported by the first call.
"""

from typing import Any

from credit_numba.dispatch.libraries import loaded_type
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.ops.cross_entropy import cross_entropy
from credit_numba.rowwise.frontend.refusals import refusal
from credit_numba.rowwise.frontend.tracer import Tracer
from credit_numba.rowwise.op import Op
from credit_numba.rowwise.schedule import Schedule


class LinearHead:
    """What `linear_head` returns."""

    def __init__(self, row_function: Any) -> None:
        self._row_function = row_function

    def __repr__(self) -> str:
        return f"<linear head of {self._row_function!r}>"

    def __call__(
        self,
        hidden: Any,
        weight: Any,
        /,
        *rest: Any,
        bias: Any = None,
        chunk_size: int | None = None,
        schedule: Schedule | None = None,
        **named: Any,
    ) -> Any:
        if not isinstance(hidden, loaded_type("torch", "Tensor")):
            if isinstance(hidden, Tracer):
                raise refusal("a linear head takes whole matrices, so call it outside the row function")
            raise ArgumentTypeError(
                f"hidden is a {type(hidden).__name__}, and a linear head runs its products in PyTorch; "
                "pass tensors, such as torch.from_dlpack(hidden)"
            )
        from credit_numba.ops.head import entry

        return entry.call(self._row_function, (hidden, weight, bias, chunk_size, *rest), named, schedule)


def linear_head(row_function: Any) -> LinearHead:
    """`row_function(hidden @ weight.T + bias, *rest)`, with no more than a chunk of logits in memory.

    The result is called as `head(hidden, weight, *rest, bias=None, chunk_size=None)`, on PyTorch tensors, and
    hands other keywords on. `reduction="sum"` or `"mean"` reduces a loss that has one value for each row,
    which spares the backward pass from computing the logits again.
    """
    if not isinstance(row_function, Op):
        raise ArgumentTypeError(
            f"row_function is {row_function!r}; pass an op, or a function under credit.rowwise"
        )
    return LinearHead(row_function)


def linear_cross_entropy(
    hidden: Any,
    weight: Any,
    target: Any,
    bias: Any = None,
    class_weight: Any = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    softcap: float | None = None,
    z_loss: float = 0.0,
    *,
    chunk_size: int | None = None,
    schedule: Schedule | None = None,
) -> Any:
    """`cross_entropy(hidden @ weight.T + bias, target)`, holding the logits of at most `chunk_size` rows.

    It takes PyTorch tensors. `class_weight` is `cross_entropy`'s `weight`.
    """
    classes = getattr(weight, "shape", ())[:1]
    if getattr(class_weight, "shape", classes) != classes:
        raise ArgumentError(
            f"class_weight must be an array of one value per class, with shape {tuple(classes)}"
        )
    options = class_weight, ignore_index, reduction, label_smoothing, softcap, z_loss
    return LinearHead(cross_entropy)(
        hidden, weight, target, *options, bias=bias, chunk_size=chunk_size, schedule=schedule
    )
