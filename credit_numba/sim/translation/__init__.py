"""Turns Numba's typed IR into Python functions that have the user's lines and names."""
