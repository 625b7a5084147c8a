"""Tests of whether one image file can be derived from another. `comparison.py` is the entry point."""
