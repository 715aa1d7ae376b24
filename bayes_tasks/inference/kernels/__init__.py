"""Numba kernels of the exact inference engine, and the buffers that they operate on."""
