"""Duplicate detection through the Python client and the CLI, against real servers."""

import csv
import json
import os
import random
import shutil
from pathlib import Path

import pytest
from PIL import Image, ImageDraw, ImageOps
from sqlalchemy import null

from lookalike.duplicates import candidates
from lookalike.duplicates.groups import DuplicateGroup, DuplicateImage, DuplicateReport, IncompleteCheck
from lookalike.duplicates.reports import render_csv
from lookalike_core.errors import InvalidRequest, NotFound
from lookalike_core.recipes import Recipe
from lookalike_db.catalog import collections
from lookalike_db.queue import jobs
from synthetic.derivations import encode_file, republish_image
from synthetic.format_samples import encode_dng
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, encode_jpeg, load_sample, write_photos

SPECIAL_CHARACTER_NAME = '=<script>"a",b.jpg'
EXPECTED_GROUPS = [
    ["0000.jpg", SPECIAL_CHARACTER_NAME],
    ["0001.jpg", "half.jpg", "poor.jpg"],
    ["0002.jpg", "cropped.jpg"],
]


def get_group_names(groups):
    """Return the file names of each of `groups`: the best first, and then the others sorted."""
    name_lists = ([Path(image.path).name for image in group.images] for group in groups)
    return [[best, *sorted(others)] for best, *others in name_lists]


@pytest.fixture(scope="module")
def album_directory(tmp_path_factory):
    album_directory = tmp_path_factory.mktemp("album")
    write_photos(album_directory, range(10))
    files = {
        SPECIAL_CHARACTER_NAME: encode_jpeg(create_photo(0)),
        "half.jpg": encode_jpeg(ImageOps.scale(create_photo(1), 0.5)),
        "poor.jpg": encode_jpeg(ImageOps.scale(create_photo(1), 0.9), quality=40),
        "cropped.jpg": encode_jpeg(edit_image(create_photo(2))),
        "left.jpg": encode_jpeg(load_sample("motorcycle_left.png")),
        "right.jpg": encode_jpeg(load_sample("motorcycle_right.png")),
        "0003.dng": encode_dng(create_photo(3), preview=create_photo(3)),
    }
    for name, data in files.items():
        (album_directory / name).write_bytes(data)
    return album_directory


@pytest.fixture(scope="module")
def album(client, album_directory):
    collection = client.collection("album")
    assert collection.index(album_directory, recipe=QUICK_RECIPE).indexed == 17
    return collection


def test_copies_are_grouped_but_not_separate_shots_or_raw_and_jpeg(album):
    assert get_group_names(album.duplicates()) == EXPECTED_GROUPS


def test_small_chunks_and_distance_cutoff_find_same_groups(album, monkeypatch):
    monkeypatch.setattr(candidates, "CHUNK_SIZE", 3)
    monkeypatch.setattr(candidates, "MEDIAN_SAMPLE_SIZE", 12)
    progress = []
    assert get_group_names(album.duplicates(on_progress=lambda *counts: progress.append(counts))) == EXPECTED_GROUPS
    assert progress[-1] == (16, 16, 0)  # Two of the 17 images share a content.


def test_command_writes_json_csv_and_html_without_modifying_files(cli, album, album_directory, tmp_path):
    bytes_before = {path: path.read_bytes() for path in album_directory.iterdir()}
    lines = cli.run_json("duplicates", "-c", album.name, "--csv", tmp_path / "d.csv", "--html", tmp_path / "d.html")
    assert [line["best"] for line in lines] == [str(album_directory / group[0]) for group in EXPECTED_GROUPS]
    assert all(line["paths"] == [image["path"] for image in line["images"]] for line in lines)
    with (tmp_path / "d.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["path"] for row in rows] == [path for line in lines for path in line["paths"]]
    assert [row["path"] for row in rows if row["best"] == "yes"] == [line["best"] for line in lines]
    assert [row["reason"] for row in rows if row["best"] == "yes"] == [line["reason"] for line in lines]
    assert all(line["redundant"] == line["paths"][1:] for line in lines)
    page = (tmp_path / "d.html").read_text()
    assert "more detail" in lines[1]["reason"]
    assert all(line["reason"] in page for line in lines)
    assert page.count("data:image/jpeg") == sum(map(len, EXPECTED_GROUPS))
    assert "<script>" not in page
    assert {path: path.read_bytes() for path in album_directory.iterdir()} == bytes_before


def test_csv_escapes_formulas_and_numbers():
    group = DuplicateGroup([DuplicateImage(1, "007", "=cmd|x\udcff", 2, 2, 9, "JPEG", "", redundant=True)], "")
    assert render_csv(DuplicateReport([group])).encode().splitlines()[1].startswith(b'1,"no","\'007","\'=cmd|x')


def test_against_compares_collections_with_different_models(album, collection, tmp_path):
    write_photos(tmp_path, [5, 50, 51])
    shutil.copy(tmp_path / "0050.jpg", tmp_path / "only a copy of its own.jpg")
    (tmp_path / "leaked.jpg").write_bytes(encode_jpeg(edit_image(create_photo(6))))
    blocks = {"colour": QUICK_RECIPE.model_dump()["blocks"]["colour"]}
    collection.index(tmp_path, recipe=Recipe.model_validate({"blocks": blocks, "reduction": {"length": 32}}))
    groups = collection.duplicates(against=album.name)
    assert sorted(get_group_names(groups)) == [["0005.jpg", "0005.jpg"], ["0006.jpg", "leaked.jpg"]]
    assert all({image.collection for image in group.images} == {album.name, collection.name} for group in groups)
    assert album.duplicates(against=collection.name) == groups


def test_copies_beyond_initial_neighbor_count_form_one_group(collection, tmp_path):
    for number in range(16):
        (tmp_path / f"{number}.jpg").write_bytes(
            encode_jpeg(create_photo(1), quality=(40, 90)[number % 2]) + bytes(number)
        )
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    assert [len(group.images) for group in collection.duplicates()] == [16]


def test_thumbnail_does_not_merge_groups_of_images_that_differ_in_detail(collection, tmp_path):
    original = create_photo(1, (960, 720))
    marked = original.copy()
    marked.paste("white", (500, 400, 504, 404))
    marked.paste("black", (504, 400, 508, 404))
    for name, image in [("a", ImageOps.scale(original, 0.1)), ("b", original), ("c", marked)]:
        (tmp_path / f"{name}.jpg").write_bytes(encode_jpeg(image))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    assert [len(group.images) for group in collection.duplicates()] == [2]


def test_transparent_image_is_grouped_with_copy_on_black(collection, tmp_path):
    write_photos(tmp_path, range(12))
    mask = Image.new("L", (240, 180))
    ImageDraw.Draw(mask).ellipse((70, 40, 170, 140), 255)
    (tmp_path / "cutout.png").write_bytes(encode_file(Image.merge("RGBA", [*create_photo(40).split(), mask])))
    (tmp_path / "flat.jpg").write_bytes(
        encode_jpeg(Image.composite(create_photo(40), Image.new("RGB", mask.size), mask))
    )
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    (group,) = collection.duplicates()
    assert get_group_names([group]) == [["cutout.png", "flat.jpg"]]
    assert "transparency" in group.reason


def test_oldest_of_equivalent_files_is_best(collection, tmp_path):
    write_photos(tmp_path, range(4))
    for seed, oldest_name in [(20, "plain"), (21, "mirrored")]:
        for name, image in [("plain", create_photo(seed)), ("mirrored", ImageOps.mirror(create_photo(seed)))]:
            (tmp_path / f"{seed} {name}.png").write_bytes(encode_file(image))
        os.utime(tmp_path / f"{seed} {oldest_name}.png", (1e9, 1e9))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    expected = [["20 plain.png", "20 mirrored.png"], ["21 mirrored.png", "21 plain.png"]]
    assert get_group_names(collection.duplicates()) == expected


def test_symlinks_and_hard_links_are_reported_and_never_redundant(cli, collection, tmp_path):
    first, second, third = write_photos(tmp_path / "originals", range(3))
    (tmp_path / "a").symlink_to(tmp_path / "originals")
    (other := tmp_path / "b").mkdir()
    (other / "soft.jpg").symlink_to(first)
    (other / "hard.jpg").hardlink_to(second)
    shutil.copy(third, other / "a real copy with a long name.jpg")
    collection.index(tmp_path / "originals", tmp_path / "a", other, recipe=QUICK_RECIPE)
    report = collection.duplicates()
    (group,) = report
    assert [image.path for image in group.images] == [str(third), str(other / "a real copy with a long name.jpg")]
    assert [(link.path, link.kind) for link in group.links] == [(str(tmp_path / "a" / third.name), "symlink")]
    kinds = {Path(link.path).relative_to(tmp_path).as_posix(): link.kind for link in report.links}
    assert kinds == dict.fromkeys(["a/0000.jpg", "a/0001.jpg", "b/soft.jpg"], "symlink") | {
        "originals/0001.jpg": "hard link"
    }
    table = cli.run("duplicates", "-c", collection.name).stdout
    assert table.count("Not a copy") == 5  # The link of the group, and the 4 links in `kinds`.
    assert group.reason in table


def test_file_in_two_collections_matches_but_is_not_redundant(client, collection, tmp_path):
    write_photos(tmp_path, range(2))
    other = client.collection(f"{collection.name}_other")
    for target in (collection, other):
        target.index(tmp_path, recipe=QUICK_RECIPE)
    groups = collection.duplicates(against=other.name)
    assert [(group.to_json()["redundant"], len(group.images)) for group in groups] == [([], 2)] * 2
    assert [Path(group.best.path).name for group in groups] == ["0000.jpg", "0001.jpg"]
    assert all("No file is safe to delete" in group.reason for group in groups)


@pytest.mark.parametrize("change", ["deleted", "overwritten"])
def test_file_changed_after_indexing_is_not_listed(cli, collection, tmp_path, change):
    for name, seed in [("a", 0), ("bb", 0), ("c", 1), ("dd", 1), ("eee", 1)]:
        (tmp_path / f"{name}.jpg").write_bytes(encode_jpeg(create_photo(seed)))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    for path in (tmp_path / "a.jpg", tmp_path / "c.jpg"):
        original_stat = path.stat()
        path.write_bytes(encode_jpeg(create_photo(9)).ljust(original_stat.st_size)[: original_stat.st_size])
        os.utime(path, ns=(original_stat.st_atime_ns, original_stat.st_mtime_ns))
        if change == "deleted":
            path.unlink()
    assert get_group_names(collection.duplicates()) == [["dd.jpg", "eee.jpg"]]
    assert "missing, changed or unreadable: 2" in cli.run("duplicates", "-c", collection.name).stderr


def test_against_ranks_every_copy_in_large_group(album, album_directory, collection, tmp_path):
    original = Image.open(album_directory / "0005.jpg")
    for width in range(100, 220, 4):
        original.resize((width, width * 3 // 4), Image.Resampling.LANCZOS).save(tmp_path / f"{width}.png")
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    [group] = collection.duplicates(against=album.name)
    assert Path(group.best.path).name == "0005.jpg"
    assert sum(image.redundant for image in group.images) == 30


def test_against_finds_republished_copies_and_marks_none_redundant(cli, client, collection, tmp_path):
    other, rng = client.collection(f"{collection.name}_other"), random.Random(0)
    for target in (collection, other):
        (tmp_path / target.name).mkdir()
        for seed in range(3):
            (tmp_path / target.name / f"{seed}.jpg").write_bytes(
                republish_image(create_photo(seed, (480, 360)), rng).data
            )
        target.index(tmp_path / target.name, recipe=QUICK_RECIPE)
    lines = cli.run_json("duplicates", "-c", collection.name, "--against", other.name, "--csv", tmp_path / "d.csv")
    assert sorted([Path(path).stem for path in line["paths"]] for line in lines) == [["0", "0"], ["1", "1"], ["2", "2"]]
    for line in lines:
        largest = max(line["images"], key=lambda image: image["width"] * image["height"])
        assert (line["best"], line["redundant"]) == (largest["path"], [])
        assert "No file is safe to delete" in line["reason"]
    with (tmp_path / "d.csv").open(encoding="utf-8-sig", newline="") as file:
        assert [row["best"] for row in csv.DictReader(file)] == ["yes", ""] * 3


@pytest.mark.parametrize("cause", ["running", "cancelled", "failed", "missing file", "damaged file"])
def test_incomplete_comparison_raises(album, collection, tmp_path, cause):
    paths = write_photos(tmp_path, [60, 61])
    if cause == "damaged file":
        (tmp_path / "damaged.jpg").write_bytes(b"no image")
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    if cause == "missing file":
        paths[0].unlink()
    with collection.backend.engine.connect() as db:
        job = jobs.list_job_progress(db, collections.get_collection_by_name(db, collection.name).id)[0]
        if "file" not in cause:
            jobs.update_job(db, job.id, state=cause, summary=null())
            db.commit()
            jobs.lock_job(db, job.id)  # The lock keeps the coordinator from finishing the job.
        for first, second in [(album, collection), (collection, album)]:
            with pytest.raises(IncompleteCheck) as raised:
                first.duplicates(against=second.name)
            assert raised.value.report == []
            assert cause.removesuffix(" file").replace("damaged", "failed") in str(raised.value)
    (tmp_path / "damaged.jpg").unlink(missing_ok=True)
    collection.index(tmp_path)
    assert collection.duplicates(against=album.name) == []


def test_command_reports_incomplete_comparison_in_every_output(cli, album, collection, tmp_path):
    write_photos(tmp_path / "drive", [60, 61])
    collection.index(tmp_path / "drive", recipe=QUICK_RECIPE)
    shutil.rmtree(tmp_path / "drive")
    command = "duplicates", "-c", album.name, "--against", collection.name
    table = cli.run(*command, "--csv", tmp_path / "d.csv", "--html", tmp_path / "d.html", status=1).stdout
    error = json.loads(cli.run(*command, "--json", status=1).stdout)["error"]
    for text in (table, error, (tmp_path / "d.csv").read_text(), (tmp_path / "d.html").read_text()):
        assert "The check is incomplete" in text
        assert "No duplicates" not in text


def test_against_requires_different_existing_collection(album):
    with pytest.raises(NotFound):
        album.duplicates(against="nowhere")
    with pytest.raises(InvalidRequest):
        album.duplicates(against=album.name)
