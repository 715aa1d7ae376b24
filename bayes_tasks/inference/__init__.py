"""Exact and approximate inference in Bayesian networks, on batches of rows."""
