"""Parameter estimation for a known structure: priors, EM, updates and credible intervals."""
