"""Detects changes to what PyTorch's layers compute, which a kernel that replaces a layer would miss."""

from typing import Any

from credit_numba.dispatch.torch_private import find

_STOCK_PACKAGES = "torch.nn.", "transformers.", "credit_numba."
_function_modes = find("get_current_function_mode_stack")


def has_stock_forward(module: Any) -> bool:
    """False if its class's `forward` has been replaced, as some adapter libraries do to `nn.Linear`'s."""
    forward = type(module).forward
    return str(getattr(forward, "__module__", None)).startswith(_STOCK_PACKAGES) and not hasattr(
        forward, "__wrapped__"
    )


def has_function_mode() -> bool:
    """Whether a `TorchFunctionMode` is active, other than the one that sets the default device."""
    return any([type(mode).__name__ != "DeviceContext" for mode in _function_modes()])
