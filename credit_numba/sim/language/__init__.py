"""What Python, NumPy and Numba's names mean in a simulated kernel."""
