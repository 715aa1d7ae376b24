"""Input and output: discovering, reading and writing files and SQL tables as Arrow data."""
