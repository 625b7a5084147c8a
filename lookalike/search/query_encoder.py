"""Encodes query images with one model, in this process or through the encoder server that `lookalike up` runs."""

import sys
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from lookalike.backend import Backend
from lookalike_core.recipes import Recipe
from lookalike_db.records import ModelRecord

if TYPE_CHECKING:
    from numpy.typing import NDArray

    from lookalike_vision.image_types import Pixels


class QueryEncoder:
    """Encodes query images with `model`. NumPy and torch are imported when the first image is encoded."""

    def __init__(self, backend: Backend, model: ModelRecord) -> None:
        self._backend = backend
        self._model = model

    @cached_property
    def max_size(self) -> int:
        """The longer side, in pixels, at which images are decoded for this model."""
        return max(block.decoded_max_size for block in Recipe.from_stored(self._model.recipe).blocks.values())

    def embed_images(self, images: Sequence["Pixels"]) -> "NDArray":
        """Return the vectors of `images` as (image_count, dimension).

        The encoder server computes them if it is running and this process has not imported torch, which is slow.
        """
        from lookalike.embedded.encoder_server import embed_locally, request_embeddings

        if "torch" not in sys.modules:
            vectors = request_embeddings(self._backend.servers.encoder_socket, self._model.id, images)
            if vectors is not None:
                return vectors
        return embed_locally(self._backend.engine, self._model, self._backend.settings.device, images)

    def encode_blocks(self, images: Sequence["Pixels"]) -> dict[str, list[bytes]]:
        """Return the serialized features of `images` before projection, keyed by recipe block. Runs in this process."""
        from lookalike_services.model_loader import load_model

        model = load_model(self._backend.engine, self._model, self._backend.settings.device)
        return model.encoder.encode_images(images)
