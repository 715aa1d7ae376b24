"""Schema inference and encoding: from Arrow columns to state codes and numbers."""
