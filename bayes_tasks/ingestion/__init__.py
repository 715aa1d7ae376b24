"""Ingestion: indexing, deduplicating, splitting and encoding the training rows."""
