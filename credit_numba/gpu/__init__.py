"""Compile, link, load and launch on a CUDA GPU. Importing this starts no driver."""

from credit_numba.gpu import workarounds

# Now, because a user's own `@cuda.jit(device=True)` may be the first thing to load Numba's array support.
workarounds.load_array_support()
