"""Samplers select the keypoints at which an image is described."""
