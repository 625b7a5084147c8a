"""Exact ranking and the measures of retrieval accuracy."""
