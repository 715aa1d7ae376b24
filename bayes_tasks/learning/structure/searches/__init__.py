"""The structure searches that `search.SEARCHES` lists, one per module, and their shared steps."""
