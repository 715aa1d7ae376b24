"""The ensemble: four members of different types, pooled geometrically."""
