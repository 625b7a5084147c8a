"""`gps=False` deletes all coordinates, including those that a running job is storing."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psycopg2
from PIL import ExifTags, Image

from tests.support.cli_runner import wait_until
from tests.support.image_factory import QUICK_RECIPE, create_photo, encode_jpeg, write_photos

BLOCKED_SESSIONS_QUERY = "SELECT application_name FROM pg_stat_activity WHERE cardinality(pg_blocking_pids(pid)) > 0"


def test_gps_removal_deletes_coordinates_of_uncommitted_batch(client, collection, tmp_path):
    write_photos(tmp_path, [0])
    collection.index(tmp_path, recipe=QUICK_RECIPE, gps=True)
    collection.freeze()
    exif = Image.Exif()
    exif.get_ifd(ExifTags.IFD.GPSInfo).update({1: "S", 2: (33.0, 30.0, 0.0), 3: "E", 4: (151.0, 15.0, 0.0)})
    for seed in range(1, 5):
        (tmp_path / f"{seed}.jpg").write_bytes(encode_jpeg(create_photo(seed), exif=exif))

    with contextlib.closing(psycopg2.connect(client.database_url)) as connection, ThreadPoolExecutor() as pool:
        # This blocks a batch after it has inserted its contents, and before it commits.
        connection.cursor().execute("LOCK lookalike.blocks IN EXCLUSIVE MODE")
        job = collection.submit()
        wait_until(lambda: client.sql(BLOCKED_SESSIONS_QUERY))
        removal_future = pool.submit(collection.submit, gps=False)
        wait_until(  # "lookalike" is the application_name of the client's sessions.
            lambda: removal_future.done() or {"application_name": "lookalike"} in client.sql(BLOCKED_SESSIONS_QUERY)
        )
        connection.rollback()
        removal_future.result().wait()
    job.wait()

    assert client.sql(f"SELECT latitude, longitude FROM collections.{collection.name}") == 5 * [
        {"latitude": None, "longitude": None}
    ]
