"""Explanations of predictions: column contributions, reasons, and effects for the report."""
