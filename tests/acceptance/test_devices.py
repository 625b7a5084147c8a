"""`index` and `search` with the default preset, on the compute paths that other tests don't select."""

import os

import pytest
import torch

from lookalike_vision.backends.onednn import NO_PRIVATE_OPS_VARIABLE
from tests.support.cli_runner import Cli
from tests.support.image_factory import create_photo, edit_image, encode_jpeg, write_photos

# Replaces the private operators with ones that raise in each process that imports the encoder, and logs the process.
SITECUSTOMIZE = """
import importlib.abc, importlib.util, pathlib, sys

def raise_error(*args, **kwargs):
    raise AssertionError("A private torch operator was called.")

class PatchingFinder(importlib.abc.MetaPathFinder):
    def find_spec(self, name, path, target=None):
        if name == "lookalike_vision.encoder":
            from lookalike_vision.backends.onednn import PRIVATE_OPS
            for namespace, operator in PRIVATE_OPS:
                setattr(namespace, operator, raise_error)
            with pathlib.Path(__file__).with_name("patched").open("a") as file:
                print(sys.argv[0], file=file)

sys.meta_path.insert(0, PatchingFinder())
"""


def check_index_and_search(cli, directory):
    paths = write_photos(directory / "photos", range(12))
    query_path = directory / "query.jpg"
    query_path.write_bytes(encode_jpeg(edit_image(create_photo(5))))
    assert cli.run_json("index", directory / "photos")[-1]["indexed"] == len(paths)
    assert cli.run_json("search", query_path)[0]["results"][0]["path"] == str(paths[5])


def test_index_and_search_call_no_private_operator_when_disabled(tmp_path):
    (tmp_path / "sitecustomize.py").write_text(SITECUSTOMIZE)
    cli = Cli(home=tmp_path / "home", workers=1, device="cpu")
    python_path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    cli.environment |= {NO_PRIVATE_OPS_VARIABLE: "1", "PYTHONPATH": python_path}
    check_index_and_search(cli, tmp_path)
    assert len(set((tmp_path / "patched").read_text().splitlines())) >= 2  # The worker and the search command.


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_index_and_search_succeed_on_gpu(tmp_path):
    check_index_and_search(Cli(home=tmp_path / "home", workers=2, device="cuda"), tmp_path)
