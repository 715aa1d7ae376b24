"""The parts of a backtest: its periods, the records of each, and their metrics."""
