"""The server follows no symbolic link from a root (a --root directory) to a target outside all roots.

Sources that were indexed without the HTTP API may be outside the roots, and are still served.
"""

import shutil
import zipfile

import pytest

from tests.integration.api.servers import parse_json, wait_for_job
from tests.support.image_factory import QUICK_RECIPE, create_photo, encode_jpeg, write_photos


def write_archive(path, seed):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("a.jpg", encode_jpeg(create_photo(seed)))


@pytest.mark.parametrize("replaced_path", ["album/0000.jpg", "album", "photos.zip"])
def test_indexed_file_replaced_by_symlink_is_not_served(http, root, collection, tmp_path, replaced_path):
    inside_directory, outside_directory = root / collection.name, tmp_path / "outside"
    for directory in inside_directory, outside_directory:
        write_photos(directory / "album", [0])
        write_archive(directory / "photos.zip", 1)
    (alias := tmp_path / "alias").symlink_to(inside_directory)
    collection.index(alias / "album", inside_directory / "photos.zip", recipe=QUICK_RECIPE)
    (image,) = collection.images(f"path~{replaced_path}")
    url = f"/collections/{collection.name}/images/{image.id}"
    assert http.get(f"{url}/thumbnail").status_code == 200

    (inside_directory / replaced_path).rename(tmp_path / "original")
    (inside_directory / replaced_path).symlink_to(outside_directory / replaced_path)

    search_response = http.get(f"/collections/{collection.name}/search", params={"id": image.id, "crop": "0,0,99,99"})
    for response in http.get(f"{url}/thumbnail"), search_response:
        assert response.is_error
        assert "outside the server's roots" in response.json()["detail"]


def test_rescan_of_submitted_source_indexes_only_symlinks_that_resolve_inside_roots(http, root, collection, tmp_path):
    inside_directory = write_photos(root / collection.name, range(3))[0].parent
    collection.index(write_photos(tmp_path / "local", [9])[0], recipe=QUICK_RECIPE)
    wait_for_job(http, http.post(f"/collections/{collection.name}/jobs", json={"sources": [str(inside_directory)]}))
    (outside_image,) = write_photos(tmp_path / "secret", [40])
    shutil.copy(outside_image, outside_image.with_name("private-name.jpg"))
    (inside_directory / "link.jpg").symlink_to(outside_image)
    (inside_directory / "directory").symlink_to(outside_image.parent)
    (inside_directory / "allowed.jpg").symlink_to(write_photos(root / f"{collection.name}-other", [5])[0])

    assert collection.index().indexed == 1  # allowed.jpg
    assert parse_json(http.get(f"/collections/{collection.name}/failures")) == [
        {"path": f"{inside_directory}/link.jpg", "reason": "a symbolic link resolves outside the server's roots"}
    ]
    assert collection.status().contents == 5  # The local photo, the 3 submitted photos and allowed.jpg.


def test_locally_indexed_source_outside_roots_is_served(http, collection, tmp_path):
    write_photos(tmp_path, [0])
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    assert http.get(f"/collections/{collection.name}/images/{collection.images()[0].id}/thumbnail").status_code == 200
