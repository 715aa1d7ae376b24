"""Network file formats, one per module. `files.py` selects the module by suffix."""
