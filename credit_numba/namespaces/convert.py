"""Conversions to and from float16 and bfloat16."""

from credit_numba.intrinsics.convert import to_bfloat16, to_float16, to_float32

__all__ = [
    "to_bfloat16",
    "to_float16",
    "to_float32",
]
