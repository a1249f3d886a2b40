"""Whether a PyTorch tensor's elements are in memory, as they stand, for a kernel to use."""

import sys
from typing import Any

from credit_numba.dispatch import torch_private
from credit_numba.errors import ArgumentTypeError, DeviceError

# A view of freed storage has its offset as its address, and no GPU holds a storage this large.
LARGEST_OFFSET = 2**40


def refuse_nested(name: str, tensor: Any) -> None:
    if tensor.is_nested:
        raise ArgumentTypeError(f"{name} is a nested tensor; pass {name}.values() if it is jagged, or pad it")


def amd_refusal(name: str) -> DeviceError:
    return DeviceError(f"{name} is on an AMD GPU, and ROCm is not supported; use an NVIDIA GPU, or the host")


def is_lazy(tensor: Any) -> bool:
    """Autograd makes such tensors: all zeros with no memory, or with a negation or conjugation pending."""
    return tensor.is_neg() or tensor.is_conj() or torch_private.private.is_zerotensor(tensor)


def resolved(name: str, tensor: Any) -> Any:
    """A lazy tensor's values, in new memory."""
    copy = sys.modules["torch"].zeros(tensor.shape, dtype=tensor.dtype, device=tensor.device)
    if torch_private.private.is_zerotensor(tensor):
        return copy
    check_memory(name, tensor)
    return copy.copy_(tensor.detach())


def has_storage(tensor: Any) -> bool:
    """False for a fake tensor, a wrapper subclass, or one that `torch.func` has wrapped."""
    try:
        storage = tensor.untyped_storage()
        return storage.device.type != "meta" and bool(storage.data_ptr() or not storage.nbytes())
    except (RuntimeError, ValueError):
        return False


def fits_storage(tensor: Any) -> bool:
    """False once its storage has been freed or shrunk."""
    if not tensor.numel():
        return True
    last = sum([(length - 1) * stride for length, stride in zip(tensor.shape, tensor.stride(), strict=True)])
    return (tensor.storage_offset() + last + 1) * tensor.itemsize <= tensor.untyped_storage().nbytes()


def check_memory(name: str, tensor: Any) -> None:
    if not has_storage(tensor):
        is_plain = type(tensor) is sys.modules["torch"].Tensor
        what = "a tensor from torch.func or autograd" if is_plain else f"a {type(tensor).__name__}"
        fix = f"{name}.to_local() or {name}.full_tensor()" if hasattr(tensor, "to_local") else "a real tensor"
        raise ArgumentTypeError(f"{name} is {what}, which has no memory of its own; pass {fix}")
    if not fits_storage(tensor):
        raise ArgumentTypeError(
            f"{name} has no memory for its elements: its storage was resized to "
            f"{tensor.untyped_storage().nbytes()} bytes, as FSDP does to a sharded parameter; "
            "gather or restore it before the call"
        )
