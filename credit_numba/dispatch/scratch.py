"""Memory that a call drops on return, which a CUDA graph must not go on using."""

from collections.abc import Iterable

from credit_numba.dispatch.libraries import Torch, model_among, owner_library
from credit_numba.errors import ArgumentError
from credit_numba.gpu import driver
from credit_numba.kernel.buffer import Buffer


def model_for_scratch(buffers: Iterable[Buffer]) -> Buffer:
    check_scratch(model := model_among(buffers))
    return model


def check_scratch(model: Buffer) -> None:
    """Only PyTorch keeps such memory for a CUDA graph. Elsewhere a replay would write to its next owner."""
    if model.device is not None and not isinstance(library := owner_library(model), Torch):
        with driver.on_device(model.device):
            if driver.is_capturing(library.stream(model)):
                raise ArgumentError(
                    "a CUDA graph is being captured, and only PyTorch would keep this call's scratch memory "
                    "for it; pass PyTorch tensors, or call it outside the graph"
                )
