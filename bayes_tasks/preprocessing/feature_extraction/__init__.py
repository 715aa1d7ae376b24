"""Features that are derived from codes, dates and text."""
