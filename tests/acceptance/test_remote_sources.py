"""Index S3 and HTTP sources with workers that read their credentials from the environment."""

import subprocess

import lookalike
from lookalike.embedded import installer
from tests.support.cli_runner import wait_until
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, encode_jpeg, write_photos
from tests.support.remote_servers import ACCESS_KEY, SECRET_KEY, s3_bucket, web_server  # noqa: F401


def test_s3_and_http_sources_are_indexed_without_leaking_credentials(web_server, s3_bucket, tmp_path):  # noqa: F811
    for seed in range(6):
        s3_bucket.put_object(f"album/{seed}.jpg", encode_jpeg(create_photo(seed)))
    write_photos(web_server.directory, range(6, 12))
    url_list = tmp_path / "urls.txt"
    url_list.write_text("".join(f"{web_server.url}/{seed:04}.jpg\n" for seed in range(6, 13)))

    with lookalike.connect(home=tmp_path / "home", workers=1) as client:
        collection = client.collection()
        summary = collection.index(f"{s3_bucket.url}/album", url_list, recipe=QUICK_RECIPE)
        assert (summary.indexed, summary.failed) == (12, 1)
        assert collection.search(edit_image(create_photo(2)))[0].path == f"{s3_bucket.url}/album/2.jpg"
        assert collection.search(f"{web_server.url}/0008.jpg")[0].distance == 0

        s3_bucket.put_object("album/2.jpg", encode_jpeg(create_photo(20)))
        s3_bucket.client.delete_object(Bucket=s3_bucket.name, Key="album/3.jpg")
        summary = collection.index()
        assert (summary.indexed, summary.unchanged, summary.removed) == (1, 10, 1)

        # While the server returns 503, no image fails: the job waits and reports the cause.
        write_photos(web_server.directory / "late", [30])
        web_server.error_statuses["/late/0030.jpg"] = [503] * 1000
        job = collection.submit(f"{web_server.url}/late/")
        assert "503" in wait_until(lambda: job.status().waiting)
        web_server.error_statuses.clear()
        assert job.wait().indexed == 1
        assert collection.search(edit_image(create_photo(30)))[0].path == f"{web_server.url}/late/0030.jpg"

        dump = subprocess.run(
            [installer.get_program_path("pg_dump"), client.database_url], capture_output=True, check=True
        ).stdout
    persisted_data = dump + b"".join(log.read_bytes() for log in (tmp_path / "home" / "logs").iterdir())
    for secret in (ACCESS_KEY.encode(), SECRET_KEY.encode()):
        assert secret not in persisted_data
        assert secret.hex().encode() not in persisted_data
