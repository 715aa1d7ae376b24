"""One Bayesian network whose structure and tables are fitted for conditional likelihood."""
