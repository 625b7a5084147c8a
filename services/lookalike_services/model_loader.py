"""Loads a stored model as an encoder (pixels to blocks) and a projector (blocks to vectors). It imports torch."""

import io
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache, partial

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Engine

from lookalike_core.enums import FitProgress
from lookalike_core.errors import ModelUnavailable, NotFound
from lookalike_core.feature_version import FEATURE_VERSION, OLDEST_SERVED_FEATURE_VERSION
from lookalike_core.recipes import Recipe
from lookalike_db.index import models
from lookalike_db.records import ModelRecord
from lookalike_vision.backends.devices import choose_device
from lookalike_vision.encoder import Encoder
from lookalike_vision.image_types import Pixels
from lookalike_vision.reduction.projection import Projector

MODEL_CACHE_SIZE = 8
MODEL_REPLACED_MESSAGE = "The collection's model was replaced meanwhile. Try again."


def serialize_arrays(arrays: Mapping[str, NDArray]) -> dict[str, bytes]:
    """Return each of `arrays` in the .npy format, in which the database stores it."""
    serialized = {}
    for name, array in arrays.items():
        buffer = io.BytesIO()
        np.save(buffer, array, allow_pickle=False)
        serialized[name] = buffer.getvalue()
    return serialized


class LoadedModel:
    """The fitted parts of the model `model_id`, for use on `device`. Each part is loaded on first use."""

    def __init__(self, engine: Engine, model_id: int, device: str) -> None:
        self._engine = engine
        self._device = device
        with engine.begin() as db:
            model = models.get_model(db, model_id)
        if model is None:
            raise NotFound(MODEL_REPLACED_MESSAGE)
        self.model = model
        self.recipe = Recipe.from_stored(model.recipe)
        self._feature_version = models.get_feature_version(model)
        if not OLDEST_SERVED_FEATURE_VERSION <= self._feature_version <= FEATURE_VERSION:
            raise _create_mismatch_error("code")

    @cached_property
    def vocabularies(self) -> dict[str, NDArray]:
        return self._load_arrays("vocabulary")

    @cached_property
    def encoder(self) -> Encoder:
        return self.create_encoder(self.vocabularies)

    @cached_property
    def projector(self) -> Projector:
        return self.load_projector()

    def load_projector(self) -> Projector:
        """Return the stored projection without caching it, since a draft's projection changes when it is aligned."""
        return Projector(self.recipe, self._load_arrays("projection"))

    def list_unfitted_vocabulary_keys(self) -> list[str]:
        """Return the sorted keys of the blocks that need a vocabulary and have none yet."""
        return sorted(self.recipe.vocabulary_keys - self.vocabularies.keys())

    def create_encoder(self, vocabularies: Mapping[str, NDArray]) -> Encoder:
        """Create the model's encoder with `vocabularies`, by block key.

        The first process to do so records its feature version and network weights in the model's signature. Raise
        ModelUnavailable if those of this process differ, since its blocks would not be comparable.
        """
        signature, device = self.model.signature, choose_device(self._device)
        # Until an older model is upgraded, additions to it are stored under its fingerprints and upgraded with it.
        build_encoder = partial(
            Encoder,
            self.recipe,
            vocabularies,
            device,
            signature.get("edition", ""),
            feature_version=self._feature_version,
        )
        encoder = build_encoder(required_weights=signature)
        local_signature = {"code": str(self._feature_version), **encoder.weight_hashes}
        if local_signature.keys() - signature.keys():
            with self._engine.begin() as db:
                signature = models.extend_signature(db, self.model.id, local_signature)
            encoder = build_encoder(required_weights=signature)  # Another worker may have been first.
        for part, value in (local_signature | encoder.weight_hashes).items():
            if signature[part] != value:
                raise _create_mismatch_error(part)
        return encoder

    def embed_images(self, images: Sequence[Pixels]) -> NDArray:
        """Return the vectors of `images`, as indexing would store them, with shape (image_count, dimension)."""
        return self.projector.transform(self.encoder.encode_images(images))

    def _load_arrays(self, part: str) -> dict[str, NDArray]:
        with self._engine.begin() as db:
            serialized = models.load_arrays(db, self.model.id, part)
            if not serialized and not models.get_model(db, self.model.id):
                raise NotFound(MODEL_REPLACED_MESSAGE)
        return {name: np.load(io.BytesIO(data), allow_pickle=False) for name, data in serialized.items()}


def _create_mismatch_error(signature_part: str) -> ModelUnavailable:
    difference = "another version of Lookalike's code" if signature_part == "code" else "other network weights"
    return ModelUnavailable(
        f"This machine has {difference} than the collection's model. Install what the model uses, "
        "or encode the collection again with `lookalike refit --vocabularies`."
    )


def load_model(engine: Engine, model: ModelRecord, device: str) -> LoadedModel:
    """Return `model` for use on `device`, from a cache that is shared within the process."""
    return _load_cached_model(engine, model.id, device, model.fit_progress != FitProgress.SAMPLING)


@lru_cache(MODEL_CACHE_SIZE)
def _load_cached_model(engine: Engine, model_id: int, device: str, _has_vocabularies: bool) -> LoadedModel:
    """`_has_vocabularies` only extends the cache key: a draft is reloaded once its vocabularies are fitted."""
    return LoadedModel(engine, model_id, device)
