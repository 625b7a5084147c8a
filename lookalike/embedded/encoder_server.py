"""A server that keeps models loaded, so that a search for a new image need not import torch and load a network.

`lookalike up` runs it. Each connection to its Unix socket carries one pickled request, (model id, images), and one
response: their vectors, or None if the model no longer exists.
"""

import os
import sys
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Client, Connection, Listener
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Engine

from lookalike_core.errors import LookalikeError
from lookalike_core.settings import load_settings
from lookalike_db.catalog import collections
from lookalike_db.connection import begin_transaction, create_database_engine, translate_database_errors
from lookalike_db.index import models
from lookalike_db.records import ModelRecord
from lookalike_vision.image_types import Pixels

MODEL_POLL_SECONDS = 2  # The interval between checks for newly published models.


def embed_locally(engine: Engine, model: ModelRecord, device: str, images: Sequence[Pixels]) -> NDArray:
    """Return the vectors of `images` under `model` as (image_count, dimension), computed in this process."""
    from lookalike_services.model_loader import load_model  # Imports torch, which a client of the server avoids.

    with translate_database_errors():
        return load_model(engine, model, device).embed_images(images)


def request_embeddings(socket_path: Path, model_id: int, images: Sequence[Pixels]) -> NDArray | None:
    """Return the vectors of `images` from the server at `socket_path`, or None if it is absent or fails."""
    with suppress(OSError, EOFError):
        if socket_path.parent.lstat().st_uid == os.geteuid():  # Never unpickle a response from another user.
            with Client(str(socket_path), "AF_UNIX") as connection:
                connection.send((model_id, images))
                return connection.recv()
    return None


def preload_models(engine: Engine, device: str, loaded_model_ids: set[int]) -> None:
    """Load as many of the newest current models as the cache holds. Skip and extend `loaded_model_ids`."""
    from lookalike_services.model_loader import MODEL_CACHE_SIZE

    with suppress(LookalikeError):
        with begin_transaction(engine) as db:
            current_ids = sorted(record.model_id for record in collections.list_collections(db) if record.model_id)
            new_ids = [model_id for model_id in current_ids[-MODEL_CACHE_SIZE:] if model_id not in loaded_model_ids]
            new_models = [models.get_model(db, model_id) for model_id in new_ids]
        for model in filter(None, new_models):
            loaded_model_ids.add(model.id)
            embed_locally(engine, model, device, [np.zeros((240, 320, 3), np.uint8)])  # A model loads on first use.


def compile_verification_kernels() -> None:
    """Verify a synthetic image, so that Numba compiles the kernels now. The first compilation takes ten seconds."""
    from lookalike_vision.verification.features import extract_local_features
    from lookalike_vision.verification.pair_verification import verify_pair

    noise = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    features = extract_local_features(noise.repeat(8, axis=0).repeat(8, axis=1))
    verify_pair(features, features)


def run_server(socket_path: Path) -> None:
    settings = load_settings()
    assert settings.database_url
    engine = create_database_engine(settings.database_url)
    loaded_model_ids: set[int] = set()
    preload_models(engine, settings.device, loaded_model_ids)

    def handle_request(connection: Connection) -> None:
        # After an error the client encodes locally, and so reports the error itself.
        with connection, suppress(OSError, EOFError, LookalikeError):
            model_id, images = connection.recv()
            with begin_transaction(engine) as db:
                model = models.get_model(db, model_id)
            connection.send(model and embed_locally(engine, model, settings.device, images))

    def poll_models() -> None:
        while True:
            time.sleep(MODEL_POLL_SECONDS)
            preload_models(engine, settings.device, loaded_model_ids)

    threading.Thread(target=poll_models, daemon=True).start()
    socket_path.unlink(missing_ok=True)
    os.umask(0o077)  # Requests are unpickled, so only this user may connect.
    with Listener(str(socket_path), "AF_UNIX", backlog=64) as listener:
        while True:
            threading.Thread(target=handle_request, args=(listener.accept(),), daemon=True).start()


if __name__ == "__main__":
    run_server(Path(sys.argv[1]))
