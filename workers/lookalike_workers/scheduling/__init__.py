"""Decides which batches run next, and recovers from the failures of workers and of the broker."""
