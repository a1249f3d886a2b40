"""What `credit check` puts under an unedited Numba CUDA program: a driver and a device, both simulated.

Numba's own arrays, streams and dispatchers stay in place, so they behave as they do on a GPU.
"""
