"""A Matplotlib canvas and label fitting. Import these modules lazily: Matplotlib loads slowly."""
