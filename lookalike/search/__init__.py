"""Nearest-neighbor search, from query images to results."""
