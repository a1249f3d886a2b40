"""Row kernels for a GPU or the simulator."""
