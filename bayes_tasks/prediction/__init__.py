"""Prediction: from a model and input rows to the posterior table, with decisions and reasons."""
