"""Structure learning: scores, constraints and searches. `search.py` is the entry point."""
