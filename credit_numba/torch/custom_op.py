"""Every row op as one `torch.library` operator, for whatever traces or intercepts the dispatcher."""

from typing import Any

import torch
from torch.fx.experimental.proxy_tensor import get_proxy_mode

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.errors import ArgumentError
from credit_numba.kernel.buffer import dense_strides
from credit_numba.kernel.cache import BoundedCache
from credit_numba.rowwise.frontend.outside.watch import OUTSIDE
from credit_numba.rowwise.runtime.layout import Layout
from credit_numba.rowwise.runtime.memory_order import ORDER, order_of, result_axes
from credit_numba.rowwise.runtime.op_impl import Arguments, OpImpl, Results
from credit_numba.rowwise.schedule import Schedule, checked
from credit_numba.torch import backward, lengths, saved
from credit_numba.torch.arrays import (
    as_tensor,
    has_gradient,
    layout_of,
    packable,
    result_shapes,
    stand_ins,
    strided_stand_ins,
    torch_dtype,
)
from credit_numba.torch.backward import TensorCall
from credit_numba.version import __version__

# By the text that stands for each. A traced graph may run at any later time, but other calls run at once.
_traced: dict[str, TensorCall] = {}
_untraced: BoundedCache[TensorCall] = BoundedCache(256)
_dynamic: dict[str, Layout] = {}  # what graphs assume of a user's function at any length of row


def apply(op: OpImpl, arguments: Arguments, schedule: Schedule | None) -> Results:
    results = torch.ops.credit_numba.rowwise.default(*operands(op, arguments, schedule))
    return packable(results, layout_of(op, arguments).pack)


def operands(op: OpImpl, arguments: Arguments, schedule: Schedule | None) -> tuple[str, list[torch.Tensor]]:
    layout = layout_of(op, arguments)
    tensors = {name: as_tensor(arguments[name]) for name in layout.arguments}
    if saved.is_recorded(arguments):  # autograd would not see another library write to them
        tensors |= {name: each.clone() for name, each in tensors.items() if each is not arguments[name]}
    # Decided now, since a compiler may yet change the tensors' strides, and relies on those of the results.
    arguments = dict(arguments)
    order = arguments.pop(ORDER) if ORDER in arguments else order_of(layout, strided_stand_ins(tensors))
    call = TensorCall(op, arguments | dict.fromkeys(tensors) | {ORDER: order}, tuple(tensors), schedule)
    shown = [name if name in tensors else f"{name}={value!r}" for name, value in arguments.items()]
    shown += [f"order={order}"] if order else []
    results = [f"{dtype}{list(labels)}" for labels, dtype in layout.results]
    # Inductor's disk cache and exported programs take this text to other processes. So it has all that
    # compiled code assumes of the results, and calls that share it compute the same.
    key = f"{_identity(op, arguments)}({', '.join(shown)}, {checked(schedule)}) -> {', '.join(results)}"
    is_traced = get_proxy_mode() is not None
    key = key if is_traced else f"untraced {key}"
    while (_traced if is_traced else _untraced).get(key, call) != call:
        key += "+"
    if is_traced:
        _traced[key] = call
    else:
        _untraced.add(key, call)
    return key, list(tensors.values())


def _identity(op: OpImpl, arguments: Arguments) -> str:
    if (origin := op.origin) is not None:
        kind = "value_and_grad" if origin.with_value else "grad"
        return f"{kind}({_identity(origin.op, arguments)}, {origin.wrt!r})"
    if op.watched is None:
        return f"{op.module}.{op.name}@{__version__}"
    _, taken = op.main(stand_ins(arguments), None)
    return f"{op.name}@{taken[OUTSIDE].value.digest[:32]}"


def lookup(key: str) -> TensorCall:
    if (call := _traced.get(key) or _untraced.get(key)) is None:
        raise ArgumentError(
            f"the graph that calls {key} was traced in another process; trace it in this one, "
            "with the same function, outside values and example shapes"
        )
    return call


@entry_point
def _launch(key: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    call = lookup(key)
    results = list(call.op.run(arguments := call.arguments(tensors), call.schedule))
    if (layout := _dynamic.get(key)) is not None:
        lengths.check_promise(call.op, layout, arguments, results)
    return results


def _fake(key: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    call = lookup(key)
    arguments = call.arguments(tensors)
    layout = layout_of(call.op, arguments)
    if lengths.stay_dynamic(call.op, layout, arguments):
        _dynamic[key] = layout
    model = max(tensors, key=lambda tensor: tensor.device.type != "cpu")
    if model.device.type == "meta" and any([tensor.device != model.device for tensor in tensors]):
        raise ArgumentError(f"{call.op.name} got meta tensors beside real ones; move them to one device")
    results = zip(
        result_shapes(layout, arguments), result_axes(layout, arguments[ORDER]), layout.results, strict=True
    )
    return [
        model.new_empty_strided(shape, dense_strides(tuple(shape), 1, axes), dtype=torch_dtype(dtype))
        for shape, axes, (_, dtype) in results
    ]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    ctx.call = lookup(inputs[0])
    ctx.save_for_backward(*inputs[1])
    ctx.set_materialize_grads(False)
    ctx.mark_non_differentiable(*[result for result in output if not has_gradient(result.dtype)])


def _backward(ctx: Any, upstreams: list[torch.Tensor | None]) -> tuple[Any, ...]:
    call = ctx.call
    wrt = tuple([name for name, needed in zip(call.names, ctx.needs_input_grad[1], strict=True) if needed])
    gradients = backward.gradients(apply, call, call.arguments(ctx.saved_tensors), wrt, upstreams)
    return None, [gradients.get(name) for name in call.names]


_library = torch.library.Library("credit_numba", "DEF")
_library.define("rowwise(str call, Tensor[] tensors) -> Tensor[]", tags=(torch.Tag.pt2_compliant_tag,))
_library.impl("rowwise", _launch, "CompositeExplicitAutograd")
torch.library.register_fake("credit_numba::rowwise", _fake, lib=_library)
torch.library.register_autograd("credit_numba::rowwise", _backward, setup_context=_save, lib=_library)
