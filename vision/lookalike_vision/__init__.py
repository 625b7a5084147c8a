"""Image decoding, feature extraction and dimensionality reduction, without a database or a queue.

Importing the package itself loads no other module.
"""
