"""Sends a pipelined op's call to the launch cache, or to its PyTorch operator if it is being traced."""

from typing import Any

from credit_numba.dispatch.entry_point import entry_point
from credit_numba.dispatch.launch_cache import shortcuts
from credit_numba.dispatch.launch_cache.recording import listening
from credit_numba.dispatch.torch_private import is_loaded, private
from credit_numba.ops.pipelined.call import REQUIRED, Kind, call_in_full


def call(kind: Kind, sync: str, arrays: tuple[Any, ...], *constants: Any) -> Any:
    if is_loaded("torch._dynamo"):
        import torch

        if torch.compiler.is_dynamo_compiling() and _are_tensors(arrays):
            return _as_operator(kind, sync, arrays, constants)
    return _call(kind, sync, arrays, constants)


@entry_point  # Dynamo then skips the lookup too, so a call at a graph break still uses the launch cache
def _call(kind: Kind, sync: str, arrays: tuple[Any, ...], constants: tuple[Any, ...]) -> Any:
    return shortcuts.call((kind, sync, constants), arrays, _routed, (kind, sync, arrays, constants), ())


def _routed(kind: Kind, sync: str, arrays: tuple[Any, ...], constants: tuple[Any, ...]) -> Any:
    """Tracers and dispatch modes get the operator. They would take a plain launch's result for a constant."""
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
    return all(
        [isinstance(each, tensor) or (each is None and at >= REQUIRED) for at, each in enumerate(arrays)]
    )


def _as_operator(kind: Kind, sync: str, arrays: tuple[Any, ...], constants: tuple[Any, ...]) -> Any:
    from credit_numba.ops.pipelined import custom_op  # only those who have imported PyTorch pay for it

    return custom_op.call(kind, sync, arrays, constants)
