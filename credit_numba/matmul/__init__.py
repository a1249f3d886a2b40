"""Kernels on tensor cores, as stages of a pipeline: matrix products, convolutions and attention."""
