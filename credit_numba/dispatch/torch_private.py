"""Every private name of PyTorch's that the package uses, and what stands in for one that a release drops.

A stand-in asks a public function, or gives the cautious answer. So calls get slower, and stay right.
"""

import operator
import sys
from typing import Any


def _torch() -> Any:
    return sys.modules["torch"]


def _is_wrapped(tensor: Any) -> bool:
    return _torch().func.debug_unwrap(tensor, recurse=False) is not tensor


# By the last part of each name: its path from `torch`, and its stand-in. Without one there are no shortcuts.
_NAMES: dict[str, tuple[str, Any]] = {
    path.rpartition(".")[2].lstrip("_"): (path, stand_in)
    for path, stand_in in {
        "_C._are_functorch_transforms_active": lambda: True,
        "_C._autograd._get_current_graph_task_keep_graph": lambda: True,
        "_C._autograd._top_saved_tensors_default_hooks": lambda ignore_is_tracing: (),
        "_C._cuda_getCurrentRawStream": lambda device: _torch().cuda.current_stream(device).cuda_stream,
        "_C._dispatch_tls_is_dispatch_key_excluded": None,
        "_C._dynamo.eval_frame.get_eval_frame_callback": lambda: True,
        "_C._dynamo.guards.TensorGuards": None,
        "_C._dynamo.guards._empty_strided_cuda": None,
        "_C._functorch.is_functorch_wrapped_tensor": _is_wrapped,
        "_C._functorch.is_legacy_batchedtensor": lambda tensor: False,  # then refused, as having no memory
        "_C._increment_version": lambda tensors: _torch().autograd.graph.increment_version(tensors),
        "_C._is_tracing": lambda: _torch().jit.is_tracing(),
        "_C._len_torch_dispatch_stack": lambda: 1,
        "_C.DispatchKey.Negative": None,
        "_add_batch_dim": None,
        "_remove_batch_dim": None,
        "_check": bool,  # on symbolic sizes, this too adds a guard
        "Tensor._is_zerotensor": lambda tensor: False,  # it is then refused, as having no memory
        "autograd.forward_ad._current_level": 0,
        "overrides._get_current_function_mode_stack": lambda: [None],
    }.items()
}


def find(name: str) -> Any:
    """What PyTorch has under that name now, or else the stand-in."""
    path, stand_in = _NAMES[name]
    try:
        return operator.attrgetter(path)(_torch())
    except AttributeError:
        return stand_in


def missing() -> list[str]:
    """The full names that the imported PyTorch lacks."""
    absent = []
    for name, (path, _) in _NAMES.items():
        try:
            operator.attrgetter(path)(_torch())
        except AttributeError:
            if name != "cuda_getCurrentRawStream" or _torch().backends.cuda.is_built():
                absent.append(f"torch.{path}")
    return absent


class _Functions:
    """`find` for the functions of a warm call. Each is looked up once."""

    def __getattr__(self, name: str) -> Any:
        if name not in _NAMES:
            raise AttributeError(name)
        if (function := find(name)) is not _NAMES[name][1]:
            setattr(self, name, function)
        return function


private = _Functions()


def is_loaded(module: str) -> bool:
    return sys.modules.get(module) is not None


# `torch.compiler.assume_constant_result`, without importing PyTorch. It keeps Dynamo from walking
# `sys.modules`, which fails if another thread imports meanwhile.
vars(is_loaded)["_dynamo_marked_constant"] = True


def has_saved_tensor_hooks() -> bool:
    """Whether checkpointing or offloading may take what autograd saves."""
    return private.top_saved_tensors_default_hooks(True) is not None


def may_be_transformed() -> bool:
    """Whether `torch.func` or forward-mode differentiation may be active."""
    forward_level = getattr(_torch().autograd.forward_ad, "_current_level", 0)
    return forward_level >= 0 or private.are_functorch_transforms_active()
