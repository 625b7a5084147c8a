"""Locates a network's weights in the Hugging Face cache, and downloads them on first use."""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from lookalike_core.errors import ModelUnavailable

WEIGHTS_FILENAME = "model.safetensors"  # Unlike a pickle, this format cannot execute code.
MAX_TIMEOUT_SECONDS = 86_400  # The Hub client's transport raises OverflowError for a timeout above 24 days.


class Weights(NamedTuple):
    path: Path
    sha256: str


class PinnedRevision(NamedTuple):
    commit: str
    sha256: str
    """The hash of the weights file at `commit`."""


# The revisions with which the presets' accuracy was measured.
PINNED_REVISIONS = {
    "timm/vit_small_patch14_reg4_dinov2.lvd142m": PinnedRevision(
        "c04b5193082a8d5b0c4856c7937384a48136c5de", "dca70548ecd7b03ffba6172c4db403014511b5ee6073f9fca72ba9e6e602a25d"
    ),
    "timm/vit_small_patch14_dinov2.lvd142m": PinnedRevision(
        "4610ca143709d58a633b6397a74412c2c3842454", "04d27f3400d059fc0cfd7d17dd1909a75bf3ea8fb3eeb48b97cb99e57ee20081"
    ),
    "timm/mobilenetv3_large_100.ra_in1k": PinnedRevision(
        "96f46a1c52932f27492dff66c72378eb99b443a7", "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85"
    ),
    "timm/vgg16.tv_in1k": PinnedRevision(
        "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f", "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8"
    ),
}


def fetch_weights(repository: str, required_sha256: str = "") -> Weights:
    """Return the weights of `repository` with hash `required_sha256`, or else the pinned revision, or else any.

    Cached weights need no network request. Concurrent processes wait for a single download.
    """
    from huggingface_hub import constants, hf_hub_download  # Slow to import.

    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, MAX_TIMEOUT_SECONDS)
    pin = PINNED_REVISIONS.get(repository)
    expected_sha256 = required_sha256 or (pin.sha256 if pin else "")
    revision = pin.commit if pin and pin.sha256 == expected_sha256 else None
    mismatched_weights = []
    for weights in _iter_cached_weights(repository, revision):
        if expected_sha256 in ("", weights.sha256):
            return weights
        mismatched_weights.append(weights)
    try:
        if expected_sha256 and not revision:
            revision = _find_revision(repository, expected_sha256)
        return _hash_weights(Path(hf_hub_download(repository, WEIGHTS_FILENAME, revision=revision)))
    except ModelUnavailable:
        raise
    except Exception as error:  # The Hub client propagates the exceptions of its HTTP library.
        if mismatched_weights and not required_sha256:  # An offline machine keeps using its cached revision.
            return mismatched_weights[0]
        cause = (str(error) or type(error).__name__).splitlines()[0].rstrip(".")
        if expected_sha256 and not revision:
            remedy = "copy ~/.cache/huggingface from a machine that has encoded this collection"
        else:
            command = f"hf download {repository} {WEIGHTS_FILENAME}" + (f" --revision {revision}" if revision else "")
            remedy = f"run `{command}` on another machine and copy its ~/.cache/huggingface to this machine"
        raise ModelUnavailable(
            f"Can't download the weights {repository} from huggingface.co: {cause}. "
            f"Check the connection and try again, or {remedy}."
        ) from error


def _iter_cached_weights(repository: str, revision: str | None) -> Iterator[Weights]:
    """Yield each cached revision of the weights, starting with `revision`, or with the main branch if it is None."""
    from huggingface_hub import constants, try_to_load_from_cache

    preferred_path = try_to_load_from_cache(repository, WEIGHTS_FILENAME, revision=revision)
    snapshots = Path(constants.HF_HUB_CACHE, f"models--{repository.replace('/', '--')}", "snapshots")
    paths = sorted(snapshots.glob(f"*/{WEIGHTS_FILENAME}"), key=lambda path: (str(path) != preferred_path, path))
    return (_hash_weights(path) for path in paths if path.is_file())


def _hash_weights(path: Path) -> Weights:
    with path.open("rb") as file:
        return Weights(path, hashlib.file_digest(file, "sha256").hexdigest())


def _find_revision(repository: str, sha256: str) -> str:
    """Return the newest commit whose weights have `sha256`, which the hub reports as a large file's ETag."""
    from huggingface_hub import constants, get_hf_file_metadata, hf_hub_url, list_repo_commits
    from huggingface_hub.errors import EntryNotFoundError

    def list_revisions() -> Iterator[str]:
        yield "main"  # It usually matches, and a mirror may not list commits.
        yield from (commit.commit_id for commit in list_repo_commits(repository))

    for revision in list_revisions():
        with suppress(EntryNotFoundError):
            metadata = get_hf_file_metadata(
                hf_hub_url(repository, WEIGHTS_FILENAME, revision=revision), timeout=constants.HF_HUB_ETAG_TIMEOUT
            )
            if metadata.etag == sha256:
                return metadata.commit_hash or revision
    raise ModelUnavailable(
        f"No revision of {repository} has the weights of the collection's model (SHA-256 {sha256[:12]}). Copy "
        "~/.cache/huggingface from a machine that has them, or encode again with `lookalike refit --vocabularies`."
    )
