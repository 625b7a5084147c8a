"""Sources on loopback HTTP and S3 servers: listing, error classification, credentials and URL encoding."""

import base64
import os
import traceback

import pytest

from lookalike_core.errors import SourceError, SourceUnavailable, UnreadableImage
from lookalike_sources import EmptySourceError
from lookalike_sources.storage import files, http, s3, throttling
from tests.support.remote_servers import SECRET_KEY, WebServer
from tests.unit.sources.source_factory import (
    create_source,
    get_file_attributes,
    list_keys,
    read_contents,
    scan_location,
    write_archive,
    write_files,
)

IMAGE_NAMES = ["a.jpg", "sub/b c+%.png", "sub/deep/é#?.jpg"]
PERSISTENT_ERROR_COUNT = 9  # More than `throttling.MAX_ATTEMPT_COUNT`, so that every retry fails too.


@pytest.fixture(autouse=True)
def disable_retry_delay(monkeypatch):
    monkeypatch.setattr(throttling, "RETRY_DELAY_SECONDS", 0)


@pytest.fixture(params=["web_server", "s3_bucket"])
def base_url(request, tmp_path):
    """Return the URL of an HTTP or S3 directory that contains a source of every kind."""
    server = request.getfixturevalue(request.param)
    directory = getattr(server, "directory", tmp_path)
    write_files(directory / "photos", *IMAGE_NAMES, "a.mov", "@eaDir/a.jpg")
    write_files(directory, "photos-other/c.jpg")
    for name in ("0.tar", "1.tar", "a.tgz", "a.zip"):
        write_archive(directory / name, {"x.jpg": name.encode(), "x.txt": b"caption"})
    (directory / "photos/t.csv").write_text("path,sku\nsub/b c+%.png,007\n/photos/a.jpg,1\nmissing.jpg,2\n")
    if request.param == "s3_bucket":
        server.put_object("photos/sub/", b"")
        for path in directory.rglob("*.*"):
            server.put_object(str(path.relative_to(directory)), path.read_bytes())
    return server.url


def test_all_source_kinds_are_listed_and_read_remotely(base_url, monkeypatch):
    monkeypatch.setattr(s3, "PAGE_KEY_COUNT", 2)
    source = create_source(f"{base_url}/photos/")
    entries = list(source.scan_entries())
    assert (source.is_remote, source.skipped_count) == (True, 3)
    assert sorted(read_contents(f"{base_url}/photos").values()) == [name.encode() for name in IMAGE_NAMES]
    assert all(entry.size and entry.version_tag and entry.modified for entry in entries)
    assert list_keys(f"{base_url}/photos", ["sub"]) == list_keys(f"{base_url}/photos/*.jpg") == ["a.jpg"]
    assert read_contents(f"{base_url}/photos/a.jpg") == {"a.jpg": b"a.jpg"}

    first, second, missing = scan_location(f"{base_url}/photos/t.csv")
    assert (first.metadata, bool(missing.error)) == ({"sku": "007"}, True)
    assert list(map(get_file_attributes, [second, first])) == list(map(get_file_attributes, entries[:2]))
    assert read_contents(f"{base_url}/photos/t.csv")["sub/b c+%.png"] == b"sub/b c+%.png"

    for name in ("0.tar", "a.tgz", "a.zip"):
        assert read_contents(f"{base_url}/{name}") == {"x.jpg": name.encode()}
    for pattern in ("{0..1}.tar", "*.tar"):
        assert read_contents(f"{base_url}/{pattern}") == {"0.tar::x.jpg": b"0.tar", "1.tar::x.jpg": b"1.tar"}


def test_missing_and_oversized_remote_files_raise_errors(base_url, monkeypatch):
    source = create_source(f"{base_url}/photos")
    with pytest.raises(UnreadableImage, match=r"404|no such"):
        source.read_entry(b"missing.jpg", None, None)
    for name in ("missing", "missing.zip", "missing.csv", "missing/*.jpg"):
        with pytest.raises(SourceUnavailable):
            scan_location(f"{base_url}/{name}")
    for module in (http, s3):
        monkeypatch.setattr(module, "MAX_BYTES", 4)
    with pytest.raises(UnreadableImage, match="limit"):
        source.read_entry(b"a.jpg", None, None)


def test_scan_sends_only_head_requests_for_images(web_server):
    write_files(web_server.directory, "a.jpg")
    scan_location(web_server.url)
    assert [method for method, path in web_server.requests if path == "/a.jpg"] == ["HEAD"]


def test_transient_error_is_retried(web_server, monkeypatch):
    monkeypatch.setattr(throttling, "INITIAL_BACKOFF_SECONDS", 0.01)
    write_files(web_server.directory, "a.jpg")
    web_server.error_statuses["/a.jpg"] = [503, 429]
    assert create_source(web_server.url).read_entry(b"a.jpg", None, None) == b"a.jpg"


@pytest.mark.parametrize(
    ("status", "expected_error"),
    [
        (403, UnreadableImage),
        (410, UnreadableImage),
        (401, SourceUnavailable),
        (503, SourceUnavailable),
        (None, SourceUnavailable),
    ],
)
def test_http_status_is_classified_as_file_or_server_error(status, expected_error, web_server, monkeypatch):
    """If `status` is None, the server never responds."""
    monkeypatch.setattr(http, "READ_TIMEOUT_SECONDS", 20 if status else 0.05)
    web_server.error_statuses["/a.jpg"] = [status] * PERSISTENT_ERROR_COUNT
    with pytest.raises(expected_error, match=str(status or "timed out")):
        create_source(web_server.url).read_entry(b"a.jpg", None, None)


def test_index_page_403_fails_directory_and_500_fails_scan(web_server):
    write_files(web_server.directory, "a.jpg", "sub/b.jpg")
    web_server.error_statuses["/sub/"] = [403]
    assert read_contents(web_server.url) == {"a.jpg": b"a.jpg", "sub": "can't list the directory: HTTP 403"}
    web_server.error_statuses["/sub/"] = [500] * PERSISTENT_ERROR_COUNT
    with pytest.raises(SourceUnavailable, match="500"):
        scan_location(web_server.url)


def test_manifest_scan_continues_past_unreachable_host(web_server, tmp_path):
    write_files(web_server.directory, "a.jpg")
    stopped_server = WebServer(tmp_path)
    stopped_server.stop()
    (tmp_path / "t.txt").write_text(f"{stopped_server.url}/a.jpg\n{web_server.url}/a.jpg")
    assert list(read_contents(tmp_path / "t.txt").values()) == ["can't connect to the server", b"a.jpg"]
    with pytest.raises(SourceUnavailable):
        create_source(tmp_path / "t.txt").read_entry(f"{stopped_server.url}/a.jpg".encode(), None, None)


@pytest.mark.parametrize(
    ("unreachable_url_counts", "local_file_count", "is_unavailable"),
    [
        ([1], 0, True),
        ([2, 2], 3, True),
        ([100], 900, True),
        ([99], 100, False),
        ([100, 100], 900, False),
    ],
)
def test_manifest_is_unavailable_when_major_host_or_most_files_are_unreachable(
    unreachable_url_counts, local_file_count, is_unavailable, web_server, tmp_path
):
    """`unreachable_url_counts` is per host. A major host has at least 100 files and 10% of the manifest."""
    stopped_servers = [WebServer(tmp_path) for _ in unreachable_url_counts]
    for server in stopped_servers:
        server.stop()
    urls = [
        f"{server.url}/{number}.jpg"
        for server, count in zip(stopped_servers, unreachable_url_counts, strict=True)
        for number in range(count)
    ]
    write_files(tmp_path, "a.jpg")
    (tmp_path / "t.txt").write_text("\n".join(urls + ["a.jpg"] * local_file_count))
    if is_unavailable:
        with pytest.raises(SourceUnavailable, match=f"{stopped_servers[0].url}: can't connect"):
            scan_location(tmp_path / "t.txt")
    else:
        assert sum(bool(entry.error) for entry in scan_location(tmp_path / "t.txt")) == len(urls)


def test_remote_manifest_cannot_reference_local_files(web_server, tmp_path):
    write_files(tmp_path, "private.jpg")
    (web_server.directory / "t.txt").write_text(f"{tmp_path}/private.jpg\nfile://{tmp_path}/private.jpg")
    assert set(read_contents(f"{web_server.url}/t.txt").values()) == {"HTTP 404"}


def test_archive_is_rejected_when_server_lacks_range_support(web_server):
    web_server.supports_ranges = False
    write_archive(web_server.directory / "a.tar", {"a.jpg": b"A"})
    with pytest.raises(SourceError, match="doesn't support range requests"):
        scan_location(f"{web_server.url}/a.tar")


def test_credentials_are_read_from_netrc(web_server, tmp_path, monkeypatch):
    write_files(web_server.directory, "a.jpg")
    web_server.authorization = "Basic " + base64.b64encode(b"me:hunter2").decode()
    with pytest.raises(SourceUnavailable, match="401"):
        scan_location(web_server.url)
    (tmp_path / "netrc").write_text("machine 127.0.0.1 login me password hunter2")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    assert read_contents(web_server.url) == {"a.jpg": b"a.jpg"}


def test_traceback_omits_signature_from_redirect(web_server):
    signed_path = "/b.jpg?Signature=" + os.urandom(8).hex()
    web_server.redirects["/a.jpg"] = signed_path
    web_server.error_statuses[signed_path] = [500] * PERSISTENT_ERROR_COUNT
    with pytest.raises(SourceUnavailable, match="500") as exc_info:
        create_source(web_server.url).read_entry(b"a.jpg", None, None)
    assert signed_path[-16:] not in "".join(traceback.format_exception(exc_info.value))


def test_s3_credential_errors_raise_source_unavailable(web_server, monkeypatch):
    source = create_source("s3://photos")
    # The web server simulates an S3 endpoint that rejects the credentials.
    monkeypatch.setenv("AWS_ENDPOINT_URL", web_server.url)
    with pytest.raises(SourceUnavailable, match="no AWS credentials"):
        source.read_entry(b"a.jpg", None, None)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "wrong")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET_KEY)
    files.create_storage.cache_clear()
    web_server.error_statuses["/photos/a.jpg"] = [403] * PERSISTENT_ERROR_COUNT
    with pytest.raises(SourceUnavailable) as exc_info:
        source.read_entry(b"a.jpg", None, None)
    assert SECRET_KEY not in "".join(traceback.format_exception(exc_info.value))


def test_empty_or_missing_bucket_raises_source_unavailable(s3_bucket):
    with pytest.raises(EmptySourceError):
        scan_location(s3_bucket.url)
    for url in (s3_bucket.url, "s3://no-such-bucket"):
        with pytest.raises(SourceUnavailable):
            create_source(url).read_entry(b"a.jpg", None, None)


@pytest.mark.parametrize(
    "target",
    ["/a.jpg?u=https%3A%2F%2Fx", "/a.jpg?q=%7E%2c+%26=%3D&&tr=w[1]|h{2}", "/a%2Ejpg", "/%61.jpg?ratio=100%"],
)
def test_url_encoding_is_preserved_in_requests_and_redirects(target, web_server):
    write_files(web_server.directory, "a.jpg")
    web_server.redirects["/moved.jpg"] = target
    for url in (web_server.url + target, f"{web_server.url}/moved.jpg"):
        assert files.stat_source_file(url.encode()).size == len(files.read_file(url.encode())) == 5
    assert [path for _, path in web_server.requests if path != "/moved.jpg"] == [target] * 4


def test_only_characters_invalid_in_request_line_are_escaped(web_server):
    write_files(web_server.directory, "é 100%.jpg")
    web_server.redirects["/moved.jpg"] = "sub/../%C3%A9 100%25.jpg"
    for name in ("é 100%.jpg#part", "moved.jpg"):
        assert files.read_file(f"{web_server.url}/{name}".encode()) == "é 100%.jpg".encode()
        assert web_server.requests[-1] == ("GET", "/%C3%A9%20100%25.jpg")


def test_index_page_is_parsed_as_html(web_server):
    names = ["it's.jpg", "bare.jpg", "a&b.jpg", "é.jpg", 'q".jpg', "root.jpg", "full.jpg", "v.jpg", "sub dir/c.jpg"]
    write_files(web_server.directory / "photos", *names, "comment.jpg", "script.jpg")
    web_server.html_pages["/photos/"] = f"""
        <a href="it's.jpg">x</a> <a href="it%27s.jpg?download">the same file</a> <A class=file HREF = bare.jpg>x</A>
        <a title="a > b" href="a&amp;b.jpg">x</a> <a href='&eacute;.jpg#top'>x</a> <a href='q".jpg'>x</a>
        <a
          href=" /photos/root.jpg ">x</a> <a href="{web_server.url}/photos/full.jpg">x</a> <a href="./v.jpg?v=2">x</a>
        <a href="sub dir/">x</a> <a href="../">parent</a> <a href="?C=N;O=D">sort</a> <a href="http://[">broken</a>
        <a href="/elsewhere/a.jpg">x</a> <a href="mailto:me@example.jpg">x</a> <a name=anchor> <a href>
        <!-- <a href="comment.jpg"> --> <script>"<a href='script.jpg'>"</script>"""
    assert sorted(read_contents(f"{web_server.url}/photos/").values()) == sorted(name.encode() for name in names)


def test_signed_link_in_index_page_is_listed_as_error_without_secret(web_server):
    web_server.html_pages["/"] = '<a href="a.jpg?token=hunter2">x</a>'
    (entry,) = scan_location(web_server.url)
    assert "token or signature" in entry.error
    assert "hunter2" not in repr(entry)


@pytest.mark.parametrize(
    "headers",
    [{"Content-Security-Policy": "x" * 9_000}, {"Link": "x" * 100_000}, {f"X-{index}": "x" for index in range(300)}],
    ids=["9 KB", "100 KB", "300 fields"],
)
def test_large_response_headers_are_read(headers, web_server):
    write_files(web_server.directory, "a.jpg")
    web_server.response_headers = headers
    assert read_contents(web_server.url) == {"a.jpg": b"a.jpg"}


def test_oversized_header_error_reports_limit(web_server):
    write_files(web_server.directory, "a.jpg")
    web_server.response_headers = {"Link": "x" * 2 * http.MAX_HEADER_BYTES}
    with pytest.raises(UnreadableImage, match="header over"):
        files.read_file(f"{web_server.url}/a.jpg".encode())


@pytest.mark.parametrize("storage_class", ["GLACIER", "DEEP_ARCHIVE"])
def test_archived_s3_object_error_reports_glacier(storage_class, s3_bucket):
    s3_bucket.client.put_object(Bucket=s3_bucket.name, Key="a.jpg", Body=b"A", StorageClass=storage_class)
    with pytest.raises(UnreadableImage, match=r"Glacier.*restored"):
        read_contents(s3_bucket.url)
