"""Geometric verification: whether two images show the same scene, and where. This package does not import torch.

`features` extracts local features (`dog_detector`, `binary_descriptor`), `matching` pairs them, `ransac` estimates a
transform, and `pair_verification` decides, with `warping`, `photometric_similarity` and `shared_graphics`.
"""
