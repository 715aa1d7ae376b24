"""Selection of a classifier's method and structure, including the comparison that `auto` runs."""
