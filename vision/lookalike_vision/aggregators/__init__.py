"""Aggregators combine an image's local descriptors into one vector, using a visual vocabulary."""
