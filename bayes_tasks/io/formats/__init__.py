"""Readers of the file formats other than CSV."""
