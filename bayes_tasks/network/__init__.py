"""Bayesian networks as data: graphs, conditional tables, file formats and diagrams."""
