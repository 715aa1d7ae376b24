"""The counting engine: weighted contingency tables and Gaussian moments of a `Dataset`."""
