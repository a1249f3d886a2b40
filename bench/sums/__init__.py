"""The sweep that the model of kernels with column sums is fitted to, and judged by."""
