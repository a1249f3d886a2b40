"""Drop-in replacements for `torch.nn`'s modules, and `convert`. The ops take tensors without this import."""

from credit_numba.torch.conversion import convert
from credit_numba.torch.modules import CrossEntropyLoss, GroupNorm, LayerNorm, RMSNorm

__all__ = ["CrossEntropyLoss", "GroupNorm", "LayerNorm", "RMSNorm", "convert"]
