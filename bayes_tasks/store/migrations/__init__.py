"""All code that knows an earlier storage format. The other modules use only the current one.

The ledger is migrated in place by the first transaction that writes. Versions are immutable, so
their files are migrated in a temporary copy whenever a process reads them.
"""
