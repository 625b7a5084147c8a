"""Builds fitted encoders without a database or workers."""

import torch

from lookalike_vision.encoder import Encoder
from lookalike_vision.vocabulary import fit_vocabulary

CPU = torch.device("cpu")


def fit_encoder(recipe, images, device=CPU):
    """Return an encoder for `recipe` on `device`, with vocabularies fitted on `images`."""
    samples = Encoder(recipe, {}, device).sample_descriptors(images, recipe.vocabulary_keys)
    vocabularies = {key: fit_vocabulary(recipe.blocks_by_key[key], descriptors) for key, descriptors in samples.items()}
    return Encoder(recipe, vocabularies, device)
