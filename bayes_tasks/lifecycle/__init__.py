"""The model lifecycle: when to retrain, and whether a challenger replaces the current version."""
