"""Fixtures for the HTTP tests: an indexed collection, and `lookalike serve` processes that serve it."""

import os
import shutil
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from types import SimpleNamespace

import pytest

from tests.integration.api.servers import TOKEN, run_server
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, encode_jpeg, write_photos


@pytest.fixture(scope="session")
def root(tmp_path_factory):
    """The directory that `server` is given as --root."""
    return tmp_path_factory.mktemp("root")


@pytest.fixture(scope="session")
def served_collection(client, root):
    """Twelve photos with metadata, a copy, a resized copy, an edit, a name that isn't UTF-8, and a broken file."""
    directory = root / "served"
    paths = write_photos(directory, range(12))
    shutil.copy(paths[0], directory / "copy.jpg")
    (directory / "large.jpg").write_bytes(encode_jpeg(create_photo(20, (640, 480))))
    (directory / "small.jpg").write_bytes(encode_jpeg(create_photo(20, (640, 480)).resize((400, 300))))
    (directory / "edited.jpg").write_bytes(encode_jpeg(edit_image(create_photo(1))))
    (directory / "broken.jpg").write_text("not an image")
    special_name_path = directory / ("caf\udce9 'x' 100%.jpg" if os.uname().sysname == "Linux" else "café 'x' 100%.jpg")
    special_name_path.write_bytes(encode_jpeg(create_photo(21)))
    rows = [f"{path.name},{['red', 'blue'][seed % 2]},{seed}" for seed, path in enumerate(paths)]
    (root / "served" / "rows.csv").write_text("\n".join(["path,color,price", *rows]))
    collection = client.collection("Served photos")
    collection.index(directory / "rows.csv", directory, recipe=QUICK_RECIPE)
    return collection


@pytest.fixture(scope="session")
def url_root():
    """A URL that `server` is given as --root. Its local web server has no files and records each requested path."""
    requests = []

    class Handler(BaseHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with HTTPServer(("127.0.0.1", 0), Handler) as web_server:
        Thread(target=web_server.serve_forever, daemon=True).start()
        yield SimpleNamespace(url=f"http://127.0.0.1:{web_server.server_port}/photos", requests=requests)
        web_server.shutdown()


@pytest.fixture(scope="session")
def server(served_collection, home, root, url_root):
    with run_server("--root", root, "--root", url_root.url, home=home) as server:
        yield server


@pytest.fixture(scope="session")
def strict_server(served_collection, home):
    """A server with a token, an allowed host name, small limits and no --root."""
    settings = {"token": TOKEN, "allowed_hosts": "photos.example", "max_upload_bytes": 200_000, "max_requests": 3}
    with run_server(home=home, **settings) as server:
        yield server


@pytest.fixture
def http(server):
    """An HTTP client for `server`."""
    return server.http


@pytest.fixture(scope="session")
def collection_url(served_collection):
    return f"/collections/{served_collection.name}"


@pytest.fixture(scope="session")
def image_ids(server, collection_url):
    """The ids of the served collection's images, by file name."""
    return {
        image["path"].rpartition("/")[2]: image["id"] for image in server.http.get(f"{collection_url}/images").json()
    }
