"""Learning networks from data: counting, structure search, parameter estimation and imputation."""
