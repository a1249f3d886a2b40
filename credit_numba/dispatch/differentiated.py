"""Tells the values whose derivatives PyTorch or JAX would lose if they were read as constants."""

import sys
from typing import Any

from credit_numba.dispatch.libraries import loaded_type
from credit_numba.dispatch.torch_private import may_be_transformed, private


def is_differentiated(value: Any) -> bool:
    if isinstance(value, loaded_type("jax.core", "Tracer")):
        return True
    if not isinstance(value, loaded_type("torch", "Tensor")):
        return False
    if value.requires_grad or not may_be_transformed():
        return value.requires_grad
    unpack_dual = sys.modules["torch"].autograd.forward_ad.unpack_dual
    return private.is_functorch_wrapped_tensor(value) or unpack_dual(value).tangent is not None
