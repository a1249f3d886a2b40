"""From a head's arguments to a checked `HeadCall`, and from there to the route that suits its tensors."""

from collections.abc import Sequence
from typing import Any

import torch

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.torch_private import private
from credit_numba.errors import ArgumentError, ArgumentTypeError
from credit_numba.kernel.integers import as_count
from credit_numba.ops.head import eager, layer, reduction, unchunked
from credit_numba.ops.head.call import HeadCall, Options, blank_logits
from credit_numba.rowwise.function import RowFunction
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl
from credit_numba.rowwise.schedule import Schedule
from credit_numba.torch import saved
from credit_numba.torch.arrays import (
    are_plain,
    are_transformed,
    as_tensor,
    has_gradient,
    layout_of,
    torch_dtype,
)
from credit_numba.torch.backward import TensorCall


@entry_point
def run(op: OpImpl, given: tuple[Any, ...], named: Arguments, schedule: Schedule | None) -> Any:
    """`given` is `hidden`, `weight`, `bias` and `chunk_size`, and then the row function's other arguments."""
    hidden, weight, bias, chunk_size, *rest = given
    if op.origin is not None:
        raise ArgumentError(
            f"{op.name} is a gradient; give linear_head {op.origin.op.name}, and use autograd"
        )
    layer.check(hidden, weight, bias)
    chunk_size = None if chunk_size is None else as_count("chunk_size", chunk_size)
    dtype = layer.logits_dtype(hidden, weight)
    arguments, out, how = reduction.bind(op, (blank_logits(hidden, weight, dtype), *rest), named)
    if out is not None:
        raise ArgumentTypeError("a linear head takes no out=; use the returned value")
    layout = layout_of(op, arguments)
    _check_rows(op, layout, hidden.ndim, how)
    if op.takes_axis and "axis" in arguments:
        arguments["axis"] = -1  # a chunk has two axes, however many the logits have
    names = (op.names[0], *[name for name in layout.arguments if name != op.names[0]])
    arguments |= {name: as_tensor(saved.copy_of(name, arguments[name])) for name in names}
    layer.check_companions(hidden, arguments)

    unit = 0.0 if how == "none" else reduction.unit_upstream(op, arguments, dtype)
    rows = TensorCall(op, arguments | dict.fromkeys(names), names, schedule)
    call = HeadCall(rows, Options(dtype, bias is not None, chunk_size, how != "none", unit))
    tensors = call.named([hidden, weight, *[bias] * (bias is not None), *map(arguments.get, names[1:])])
    results = _results(call, tensors)
    if how == "mean":
        results = [results[0] / reduction.count(op, arguments, tensors, results[0])]
    return layout.pack(results)


def _results(call: HeadCall, tensors: Arguments) -> Sequence[torch.Tensor]:
    if private.is_tracing():
        raise ArgumentTypeError("torch.jit.trace cannot record a linear head; use torch.compile")
    if are_transformed(tensors.values()):
        return unchunked.results(call, tensors)
    wrt = [name for name, tensor in tensors.items() if tensor.requires_grad and torch.is_grad_enabled()]
    if are_plain(tensors.values()):
        return eager.apply(call, tensors, wrt)
    from credit_numba.ops.head import custom_op  # registering it would slow a first call

    return custom_op.apply(call, tensors, wrt)


def _check_rows(op: OpImpl, layout: Layout, rank: int, how: str) -> None:
    """Each row of logits must have results of its own."""
    leading = list(layout.row_labels[:-1])
    is_by_row = leading == [*range(len(leading))] and not any(
        layout.is_summed(each) for each, _ in layout.results
    )
    if not (isinstance(op, RowFunction) and is_by_row):
        raise ArgumentError(
            f"{op.name} does not treat each row of logits by itself here, so a linear head cannot run it on "
            "chunks; use a row function along the last axis"
        )
    if len(leading) >= rank or list(layout.arguments[op.names[0]][:-1]) != leading:
        raise ArgumentError(
            f"{op.name}'s other arguments broadcast to more rows than hidden has; expand hidden to match them"
        )
    (labels, dtype), *others = layout.results
    if how != "none" and (others or list(labels) != leading or not has_gradient(torch_dtype(dtype))):
        raise ArgumentError(
            f"reduction is {how!r}, but {op.name} does not return just one float for each row; "
            "leave reduction out, and reduce the results"
        )
