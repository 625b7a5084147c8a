"""Labeled datasets, and the readers of their ground truth."""
