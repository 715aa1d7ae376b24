"""Parsing of single values, whatever their file or type: missing values, numbers, labels, dates."""
