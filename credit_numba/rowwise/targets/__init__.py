"""What runs a compiled function: NumPy, or CUDA."""
