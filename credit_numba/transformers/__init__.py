"""One call that makes a Hugging Face model train with row functions. It needs the `transformers` extra."""

from credit_numba.transformers.patching import patch

__all__ = ["patch"]
