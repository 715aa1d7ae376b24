"""The imputer behind `BayesImputer` and the `impute` flow: an ensemble of small networks."""
