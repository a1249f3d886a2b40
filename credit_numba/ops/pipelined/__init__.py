"""Ops made of two matrix products, and perhaps attention between them, whose kernels overlap."""
