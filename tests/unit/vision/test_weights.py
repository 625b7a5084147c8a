"""The Hugging Face client against a local hub whose repository receives new commits."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import numpy as np
import pytest
import timm
import torch
from huggingface_hub import constants
from safetensors.torch import save

from lookalike_core.block_config import NetworkBlock
from lookalike_core.errors import ModelUnavailable
from lookalike_core.recipes import Recipe, list_preset_names, load_preset
from lookalike_vision.encoder import Encoder
from lookalike_vision.extractors import registry
from lookalike_vision.extractors.weights import PINNED_REVISIONS, WEIGHTS_FILENAME, PinnedRevision, fetch_weights
from tests.support.image_factory import create_photo

NETWORK = "test_resnet.r160_in1k"  # One of timm's smallest architectures.
REPOSITORY = f"timm/{NETWORK}"


class HubHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        files = self.server.files
        if self.path.startswith(f"/api/models/{REPOSITORY}/commits/"):
            commit = {"authors": [], "date": "2025-01-01T00:00:00.000Z", "title": "", "message": ""}
            self.send_body(200, json.dumps([{"id": commit_id, **commit} for commit_id in reversed(files)]).encode())
            return
        revision = self.path.split("/")[-2]
        commit_id = list(files)[-1] if revision == "main" else revision
        if (data := files[commit_id]) is None:
            self.send_body(404, b"", {"X-Error-Code": "EntryNotFound"})
        else:
            self.send_body(200, data, {"X-Repo-Commit": commit_id, "ETag": f'"{hashlib.sha256(data).hexdigest()}"'})

    do_HEAD = do_GET

    def send_body(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), HubHandler)
        self.files, self.request_count = {}, 0

    def add_commit(self, data):
        """Add a commit whose weights file contains `data`, or is absent if `data` is None, and return its revision."""
        commit_id = f"{len(self.files):040x}"
        self.files[commit_id] = data
        return PinnedRevision(commit_id, hashlib.sha256(data or b"").hexdigest())


@pytest.fixture
def hub(monkeypatch, tmp_path):
    with Hub() as server:
        endpoint = f"http://127.0.0.1:{server.server_port}"
        template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "ENDPOINT", endpoint)
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", endpoint)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 60)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)  # Telemetry would write to HF_HOME.
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def test_all_preset_networks_are_pinned():
    blocks = [block for name in list_preset_names() for block in load_preset(name).blocks.values()]
    networks = {block.network for block in blocks if isinstance(block, NetworkBlock)}
    assert {timm.get_pretrained_cfg(network).hf_hub_id for network in networks} <= PINNED_REVISIONS.keys()


def test_pinned_revision_is_downloaded_once_after_upstream_change(hub, monkeypatch):
    monkeypatch.setitem(PINNED_REVISIONS, REPOSITORY, hub.add_commit(b"pinned"))
    hub.add_commit(b"retrained")
    huggingface_hub.hf_hub_download(REPOSITORY, WEIGHTS_FILENAME)  # Another program caches the main branch.
    weights = fetch_weights(REPOSITORY)
    assert weights.path.read_bytes() == b"pinned"
    hub.request_count = 0
    assert fetch_weights(REPOSITORY) == fetch_weights(REPOSITORY, weights.sha256) == weights
    assert hub.request_count == 0


def test_identical_weights_cached_under_another_commit_need_no_request(hub, monkeypatch):
    hub.add_commit(b"weights")
    cached_path = huggingface_hub.hf_hub_download(REPOSITORY, WEIGHTS_FILENAME)
    monkeypatch.setitem(PINNED_REVISIONS, REPOSITORY, hub.add_commit(b"weights"))
    hub.request_count = 0
    assert str(fetch_weights(REPOSITORY).path) == cached_path
    assert hub.request_count == 0


def test_offline_fetch_uses_cached_revision_unless_another_is_required(hub, monkeypatch):
    old_revision = hub.add_commit(b"old")
    huggingface_hub.hf_hub_download(REPOSITORY, WEIGHTS_FILENAME)
    monkeypatch.setitem(PINNED_REVISIONS, REPOSITORY, pinned_revision := hub.add_commit(b"pinned"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    hub.request_count = 0
    assert (
        fetch_weights(REPOSITORY).sha256 == fetch_weights(REPOSITORY, old_revision.sha256).sha256 == old_revision.sha256
    )
    with pytest.raises(
        ModelUnavailable, match=f"hf download {REPOSITORY} {WEIGHTS_FILENAME} --revision {pinned_revision.commit}"
    ):
        fetch_weights(REPOSITORY, pinned_revision.sha256)
    with pytest.raises(ModelUnavailable, match="from a machine that has encoded this collection"):
        fetch_weights(REPOSITORY, "0" * 64)
    assert hub.request_count == 0


def test_download_succeeds_with_very_large_timeout(hub, monkeypatch):
    hub.add_commit(b"weights")
    monkeypatch.setattr(constants, "HF_HUB_ETAG_TIMEOUT", 1_500_000_000)
    assert fetch_weights(REPOSITORY).path.read_bytes() == b"weights"


def test_required_weights_absent_from_all_revisions_raise(hub):
    hub.add_commit(None)
    hub.add_commit(b"weights")
    with pytest.raises(ModelUnavailable, match=r"No revision of timm/test_resnet.*refit --vocabularies"):
        fetch_weights(REPOSITORY, "0" * 64)


def test_new_worker_loads_revision_recorded_by_model(hub, monkeypatch, tmp_path):
    def publish_weights(seed):
        torch.manual_seed(seed)
        hub.add_commit(save(timm.create_model(NETWORK).state_dict()))

    recipe = Recipe.model_validate({"blocks": {"deep": {"network": NETWORK, "side": 64}}})
    images, cpu = [np.asarray(create_photo(0))], torch.device("cpu")
    monkeypatch.setattr(registry, "_cache", {})
    publish_weights(0)
    first_encoder = Encoder(recipe, {}, cpu)
    expected_hashes, expected_blocks = first_encoder.weight_hashes, first_encoder.encode_images(images)

    publish_weights(1)
    monkeypatch.setattr(registry, "_cache", {})
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "new worker"))
    latest_encoder, restored_encoder = (
        Encoder(recipe, {}, cpu),
        Encoder(recipe, {}, cpu, required_weights=expected_hashes),
    )
    assert latest_encoder.encode_images(images) != expected_blocks
    assert (restored_encoder.weight_hashes, restored_encoder.encode_images(images)) == (
        expected_hashes,
        expected_blocks,
    )
