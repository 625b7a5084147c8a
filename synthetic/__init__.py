"""Seeded synthetic image files, which the tests and the benchmarks share."""
