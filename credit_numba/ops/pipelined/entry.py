"""The way in for a pipelined op's call, whether or not PyTorch is tracing it."""

from typing import Any

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.dispatch.launch_cache.recording import listening
from credit_numba.dispatch.torch_private import is_loaded, private
from credit_numba.ops.pipelined.call import Kind, call_in_full


def call(kind: Kind, sync: str, arrays: tuple[Any, ...], *constants: Any) -> Any:
    if is_loaded("torch._dynamo"):
        import torch

        if torch.compiler.is_dynamo_compiling() and _are_tensors(arrays):
            return _as_operator(kind, sync, arrays, constants)
    return _call(kind, sync, arrays, constants)


@entry_point  # all of it, so that a call in a compiled function keeps its shortcut
def _call(kind: Kind, sync: str, arrays: tuple[Any, ...], constants: tuple[Any, ...]) -> Any:
    return shortcuts.call((kind, sync, constants), arrays, _routed, (kind, sync, arrays, constants), ())


def _routed(kind: Kind, sync: str, arrays: tuple[Any, ...], constants: tuple[Any, ...]) -> Any:
    """A tracer or a dispatch mode would miss a plain launch, and keep its result as a constant."""
    if is_loaded("torch") and _are_tensors(arrays):
        is_meta = all([each is None or each.is_meta for each in arrays])
        if is_meta or private.len_torch_dispatch_stack() or private.is_tracing():
            if (recording := listening.get()) is not None:
                recording.is_whole = False
            return _as_operator(kind, sync, arrays, constants)
    return call_in_full(kind, sync, arrays, constants)


def _are_tensors(arrays: tuple[Any, ...]) -> bool:
    import torch

    tensor = getattr(torch, "Tensor", ())  # it may be half imported
    return all([isinstance(each, tensor) or (each is None and at > 2) for at, each in enumerate(arrays)])


def _as_operator(kind: Kind, sync: str, arrays: tuple[Any, ...], constants: tuple[Any, ...]) -> Any:
    from credit_numba.ops.pipelined import custom_op  # only those who have imported PyTorch pay for it

    return custom_op.call(kind, sync, arrays, constants)
