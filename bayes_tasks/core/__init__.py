"""Utilities for every layer: errors, settings, array types, kernels, threads and progress."""
