"""The checks of the `check` command: what can be known of a config without running it."""
