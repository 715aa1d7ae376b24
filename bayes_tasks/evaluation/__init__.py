"""Model evaluation: metrics, segments, drift detection and the comparison of two models."""
