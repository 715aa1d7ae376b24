"""The public Python API, which works on DataFrames and Arrow tables."""
