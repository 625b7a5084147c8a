"""Duplicate scans over HTTP whose results are incomplete or stale."""

import shutil

from tests.support.cli_runner import wait_until
from tests.support.image_factory import QUICK_RECIPE, write_photos


def run_scan(http, url):
    assert http.post(url).status_code == 202
    return wait_until(lambda: (scan := http.get(url).json())["state"] != "running" and scan)


def test_group_is_dropped_when_file_is_deleted_after_scan(http, collection, root):
    original, _ = write_photos(root / collection.name, range(2))
    shutil.copy(original, original.with_name("second copy.jpg"))
    collection.index(original.parent, recipe=QUICK_RECIPE)
    url = f"/collections/{collection.name}/duplicates"
    (group,) = run_scan(http, url)["groups"]
    assert (group["best"], group["redundant"]) == (str(original), [str(original.with_name("second copy.jpg"))])
    assert "identical" in group["reason"]
    original.unlink()
    scan = http.get(url).json()
    assert (scan["groups"], scan["total"], len(scan["problems"])) == ([], 0, 1)


def test_incomplete_comparison_fails(http, served_collection, collection, root):
    collection.index(write_photos(root / collection.name, [70, 71])[0].parent, recipe=QUICK_RECIPE)
    scan = run_scan(http, f"/collections/{collection.name}/duplicates?against={served_collection.name}")
    assert scan["state"] == "failed"
    assert "incomplete" in scan["error"]
    assert "that failed: 1" in scan["problems"][0]
