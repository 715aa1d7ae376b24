"""Log odds as sums of table entries, which discriminative networks and ensembles share."""
