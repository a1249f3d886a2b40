"""Every row op as one `torch.library` operator, for whatever traces or intercepts the dispatcher."""

from typing import Any

import torch

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.errors import ArgumentError
from credit_numba.rowwise.op import Arguments, Op, Results
from credit_numba.rowwise.schedule import Schedule, checked
from credit_numba.torch import backward
from credit_numba.torch.arrays import (
    as_tensor,
    layout_of,
    packable,
    result_shapes,
    torch_dtype,
)
from credit_numba.torch.backward import TensorCall

_calls: dict[str, TensorCall] = {}


def apply(op: Op, arguments: Arguments, schedule: Schedule | None) -> Results:
    results = torch.ops.credit_numba.rowwise.default(*operands(op, arguments, schedule))
    return packable(results, layout_of(op, arguments).pack)


def operands(op: Op, arguments: Arguments, schedule: Schedule | None) -> tuple[str, list[torch.Tensor]]:
    layout = layout_of(op, arguments)
    tensors = {name: as_tensor(arguments[name]) for name in layout.arguments}
    call = TensorCall(op, arguments | dict.fromkeys(tensors), tuple(tensors), schedule)
    shown = [name if name in tensors else f"{name}={value!r}" for name, value in arguments.items()]
    results = [f"{dtype}{list(labels)}" for labels, dtype in layout.results]
    # Inductor's disk cache keys on this text, so it has all that compiled code assumes of the results.
    key = f"{op._name}({', '.join(shown)}, {checked(schedule)}) -> {', '.join(results)}"
    while _calls.setdefault(key, call) != call:
        key += "+"
    return key, list(tensors.values())


def _lookup(key: str) -> TensorCall:
    if key not in _calls:
        raise ArgumentError(f"the graph that calls {key} was traced in another process; trace it in this one")
    return _calls[key]


@entry_point
def _launch(key: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    call = _lookup(key)
    return list(call.op._run(call.arguments(tensors), call.schedule))


def _fake(key: str, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    call = _lookup(key)
    arguments = call.arguments(tensors)
    layout = layout_of(call.op, arguments)
    model = max(tensors, key=lambda tensor: tensor.device.type != "cpu")
    if model.device.type == "meta" and any([tensor.device != model.device for tensor in tensors]):
        raise ArgumentError(f"{call.op._name} got meta tensors beside real ones; move them to one device")
    return [
        model.new_empty(shape, dtype=torch_dtype(dtype))
        for shape, (_, dtype) in zip(result_shapes(layout, arguments), layout.results, strict=True)
    ]


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[torch.Tensor]) -> None:
    ctx.call = _lookup(inputs[0])
    backward.save(ctx, inputs[1], output)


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
