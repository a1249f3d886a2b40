"""Row functions for a Hugging Face model's training and sampling. It needs the `transformers` extra."""

from credit_numba.transformers.patching import patch
from credit_numba.transformers.sampling import SamplingLogitsProcessor

__all__ = ["SamplingLogitsProcessor", "patch"]
