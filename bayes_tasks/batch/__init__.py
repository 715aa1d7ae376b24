"""Batch scoring: selecting inputs, writing outputs, logging predictions and joining outcomes."""
