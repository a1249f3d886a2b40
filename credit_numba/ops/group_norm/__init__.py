"""Group normalisation: row functions on two views of one image batch, by groups and by channels."""

from credit_numba.ops.group_norm.op import group_norm

__all__ = ["group_norm"]
