"""The persistent state of runs: model versions, the ledger and the cache of task results."""
