"""Upgrading the data directory (LOOKALIKE_HOME) of each released version preserves its rows and search results.

A feature upgrade is the refit that recomputes the blocks of an earlier feature version from the image files.
"""

import io
import json
import os
import subprocess
import tarfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import lookalike
from tests.support.cli_runner import Cli, wait_until
from tests.support.image_factory import create_photo, edit_image, encode_jpeg, write_photos

REPOSITORY = Path(__file__).resolve().parents[2]
COMMITS_BY_VERSION = {"0.1.0": "6beeba5", "0.2.0": "4de652b", "0.2.1": "a304c3d"}
IMAGE_COUNT = 24
QUERY_SEED = 5  # The query is an edited copy of this photo.
COPIED_SEED = 7  # This photo is added again as a PNG with the same pixels.
SAME_PIXELS_TOLERANCE = 0.002  # The largest accepted distance between that photo and its PNG copy.
MAX_VECTOR_SHIFT = 0.2  # Between an image's old and new vectors. Unrelated images are about 1.4 apart.
ROW_QUERY = "SELECT id, path, content, embedding::text, width, metadata FROM collections.default ORDER BY id"
RANKING_QUERY = """SELECT origin.id, result.id AS neighbor, result.distance
    FROM collections.default origin, lookalike.neighbors('default', origin.path, 5) result ORDER BY 1, 3, 2"""


def create_release_cli(commit, directory, home):
    """Extract `commit` to `directory`, and return a Cli that runs that code with `home` as its LOOKALIKE_HOME."""
    archive = subprocess.run(["git", "-C", REPOSITORY, "archive", commit], capture_output=True)
    if archive.returncode:
        pytest.skip(f"needs the commit {commit} in the git history")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as tar:
        tar.extractall(directory, filter="data")
    cli = Cli(home=home, workers=1)
    packages = [directory / name for name in ("", "core", "vision", "db", "workers", "api")]
    cli.environment["PYTHONPATH"] = os.pathsep.join(map(str, packages))
    return cli


@pytest.mark.parametrize("version", COMMITS_BY_VERSION)
def test_data_of_released_version_is_preserved_and_features_are_upgraded(version, tmp_path):
    home, directory, query_path = tmp_path / "home", tmp_path / "photos", tmp_path / "query.jpg"
    paths = write_photos(directory, range(IMAGE_COUNT))
    query_path.write_bytes(encode_jpeg(edit_image(create_photo(QUERY_SEED))))
    (table := tmp_path / "table.csv").write_text(f"path,sku\n{paths[0]},007\n")
    released_cli = create_release_cli(COMMITS_BY_VERSION[version], tmp_path / "release", home)
    released_cli.run("index", directory, table)
    released_cli.run("sql", "CREATE VIEW user_view AS SELECT id, embedding FROM collections.default")
    assert released_cli.run_json("sql", "SELECT * FROM lookalike.alembic_version") == [{"version_num": "0001"}]
    old_rows, old_rankings = released_cli.run_json("sql", ROW_QUERY), released_cli.run_json("sql", RANKING_QUERY)

    with lookalike.connect(home=home, workers=1) as client:
        collection = client.collection()
        assert (client.sql(ROW_QUERY), client.sql(RANKING_QUERY)) == (old_rows, old_rankings)
        assert len(client.sql("SELECT * FROM user_view")) == IMAGE_COUNT
        old_model, statement = collection.status().model, collection.statement(query_path)

        # Without the original files, the upgrade fails and the collection is served unchanged.
        directory.rename(tmp_path / "unmounted")
        client.backend.prepare_for_jobs()  # Starts a worker, whose periodic maintenance queues the feature upgrade.
        wait_until(lambda: any(job.kind == "refit" and job.state == "failed" for job in client.jobs()))
        assert client.sql(ROW_QUERY) == old_rows
        assert collection.search(query_path)[0].path == str(paths[QUERY_SEED])

        # With the files restored, the next indexing job completes the upgrade.
        (tmp_path / "unmounted").rename(directory)
        with Image.open(paths[COPIED_SEED]) as image:
            image.save(directory / "copy.png")
        summary = collection.index()
        assert (summary.indexed, summary.removed, summary.failed) == (1, 0, 0)
        assert f"replaces model {old_model}" in summary.notes[-1]

        distances = [result.distance for result in collection.search(paths[COPIED_SEED], k=2)]
        assert distances == pytest.approx([0, 0], abs=SAME_PIXELS_TOLERANCE)
        upgraded_rows = client.sql(ROW_QUERY)[:IMAGE_COUNT]
        for before, after in zip(old_rows, upgraded_rows, strict=True):
            shift = np.subtract(json.loads(before.pop("embedding")), json.loads(after.pop("embedding")))
            assert np.linalg.norm(shift) < MAX_VECTOR_SHIFT
            assert before == after
        assert client.sql(statement)[0]["path"] == str(paths[QUERY_SEED])
