"""Which library allocates the memory that a call drops on return."""

from collections.abc import Iterable

from credit_numba.dispatch.libraries import Torch, owner_library
from credit_numba.errors import ArgumentError
from credit_numba.gpu import driver
from credit_numba.kernel.buffer import Buffer


def model_for_scratch(buffers: Iterable[Buffer]) -> Buffer:
    """Only PyTorch keeps such memory for a CUDA graph. Elsewhere a replay would write to its next owner."""
    model = max(buffers, key=lambda buffer: buffer.device is not None)
    if model.device is not None and not isinstance(library := owner_library(model), Torch):
        with driver.on_device(model.device):
            if driver.is_capturing(library.stream(model)):
                raise ArgumentError(
                    "a CUDA graph is being captured, and only PyTorch would keep this call's scratch memory "
                    "for it; pass PyTorch tensors, or call it outside the graph"
                )
    return model
