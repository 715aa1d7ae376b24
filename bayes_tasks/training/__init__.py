"""The one pipeline from encoded rows to a model, which the estimator calls and the tasks cache."""
