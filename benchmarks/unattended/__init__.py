"""A simulated lender with daily scoring, and faults to inject into it."""
