"""Encoded rows and their variables: the only view of a table that the algorithms have."""
