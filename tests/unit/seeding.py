"""Deterministic Hypothesis settings."""

from hypothesis import settings


def use_fixed_examples(example_count):
    """Return a decorator that runs the same `example_count` examples every time, without a deadline."""
    return settings(max_examples=example_count, derandomize=True, deadline=None, database=None)
