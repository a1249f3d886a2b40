"""Kernels for images whose channels lie together in memory. `tiling` describes how they divide the work."""
