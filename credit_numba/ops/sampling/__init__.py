"""Filters on a language model's logits, and a draw from what they keep."""

from credit_numba.ops.sampling.ops import filter_logits, sample

__all__ = ["filter_logits", "sample"]
