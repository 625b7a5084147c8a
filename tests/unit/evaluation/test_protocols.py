"""`load_dataset`: the file layout and the ground truth of each protocol."""

from pathlib import Path

import pytest

from lookalike.evaluation import load_dataset
from lookalike_core.box import Box
from lookalike_core.errors import InvalidRequest


def write_files(directory, files):
    """Create `files` under `directory`: a list of names of empty files, or a mapping from name to text."""
    for name in files:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(files[name].encode() if isinstance(files, dict) else b"")
    return directory


def join_stems(paths):
    return " ".join(sorted(Path(path).stem for path in paths))


def get_relevant_stems(dataset):
    """Map the file stem of each query in `dataset` to the space-separated stems of its relevant images."""
    return {Path(query.path).stem: join_stems(query.relevant - query.ignored) for query in dataset.queries}


def test_holidays_query_has_number_ending_in_00_and_relevant_images(tmp_path):
    numbers = [100000, 100001, 100002, 100100, 100201, 100202, 100300, 100301]
    write_files(tmp_path, [f"part{number % 2}/jpg/{number}.jpg" for number in numbers] + ["other.jpg", "._100003.jpg"])
    dataset = load_dataset(None, tmp_path)
    assert (dataset.protocol, len(dataset.images)) == ("holidays", 9)
    assert get_relevant_stems(dataset) == {"100000": "100001 100002", "100300": "100301"}
    assert "no relevant image: 1" in dataset.notes[0]


def test_ukbench_query_is_relevant_to_itself(tmp_path):
    dataset = load_dataset(None, write_files(tmp_path, [f"full/ukbench{number:05}.jpg" for number in range(2, 8)]))
    assert dataset.protocol == "ukbench"
    assert [len(query.relevant - query.ignored) for query in dataset.queries] == [2, 2, 4, 4, 4, 4]
    assert join_stems(query.path for query in dataset.held_out().queries) == "ukbench00002 ukbench00004"


def test_duplicate_image_number_is_rejected(tmp_path):
    with pytest.raises(InvalidRequest, match="100000 could be"):
        load_dataset("holidays", write_files(tmp_path, ["100000.jpg", "100001.jpg", "small/100000.jpg"]))


def write_oxford_lists(directory, prefix="oxc1_"):
    lists = {"query": f"{prefix}q 10.4 20 110.6 70\n", "good": "q\r\na\r\nabsent\r\n", "ok": "b\n\n", "junk": "j"}
    return write_files(directory, {f"tower_1_{kind}.txt": text for kind, text in lists.items()})


@pytest.mark.parametrize(
    ("location", "list_directory", "prefix"),
    [("", "gt", "oxc1_"), ("images", "gt", "oxc1_"), ("images", "", ""), ("images", "images/lists/gt", "")],
)
def test_oxford_lists_are_found_beside_or_under_images(tmp_path, location, list_directory, prefix):
    write_files(tmp_path / "images", ["tower/q.jpg", "tower/a.jpg", "b.jpg", "j.jpg", "x.jpg"])
    write_files(write_oxford_lists(tmp_path / list_directory, prefix), {"._tower_1_query.txt": "\0"})
    dataset = load_dataset(None, tmp_path / location)
    (query,) = dataset.queries
    assert (join_stems(query.relevant), join_stems(query.ignored), query.box) == ("a b q", "j", Box(10, 20, 100, 50))
    assert dataset.notes == ("Ground-truth names without a file: 1 (absent).",)
    assert (join_stems(dataset.held_out().images), get_relevant_stems(dataset.held_out())) == ("a b j x", {"q": "a b"})


@pytest.mark.parametrize("line", ["", "q 1 2 3", "q 1 2 3 four", "q 1 2 3 nan", "q 1 2 3 inf"])
def test_malformed_oxford_query_error_names_file(tmp_path, line):
    write_files(write_oxford_lists(tmp_path), {"q.jpg": "", "tower_1_query.txt": line})
    with pytest.raises(InvalidRequest, match=r"tower_1_query\.txt must contain"):
        load_dataset("oxford", tmp_path)


def test_missing_oxford_list_error_names_file(tmp_path):
    (write_files(write_oxford_lists(tmp_path), ["q.jpg"]) / "tower_1_junk.txt").unlink()
    with pytest.raises(InvalidRequest, match=r"tower_1_junk\.txt"):
        load_dataset("oxford", tmp_path)


def test_subdirectories_are_classes_and_root_images_are_distractors(tmp_path):
    write_files(
        tmp_path, ["pets/cats/a.jpg", "pets/cats/b.png", "wild/cats/c.jpg", "wild/cats/d.jpg", "x.jpg", "y.jpg"]
    )
    dataset = load_dataset("folders", tmp_path)
    assert (get_relevant_stems(dataset), len(dataset.images)) == ({"a": "b", "b": "a", "c": "d", "d": "c"}, 6)
    assert get_relevant_stems(dataset.held_out()) == {"a": "b", "c": "d"}
    assert len(dataset.sampled(3).queries) == 3
    assert dataset.sampled(3) == dataset.sampled(3)


IMAGE_NAMES = ["q/1.jpg", "q/2.jpg", "db/a.jpg", "db/b b.jpg", "db/007.png", "db/x.jpg"]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("t.csv", "query,relevant\nq/1.jpg,db/a.jpg\nq/1.jpg,db/b b.jpg\nq/2.jpg,db/007.png\n"),
        ("t.csv", "\ufeffQuery;Relevant\r\nq\\1.jpg;db\\a.jpg\r\n\r\n1;b b\r\n2;007\r\n"),
        ("t.csv", 'Truth for each query\n\nnote,"relevant" ,"query"\nx,"a.jpg; b b.jpg",1.jpg\n,007.png,2.jpg'),
        ("t.tsv", "query\trelevant 1\trelevant 2\n1\ta\tb b\n2\t007\n"),
        ("t.jsonl", '{"query": "1", "relevant": ["a", "b b"]}\n{"relevant": "007 007.png", "query": "2"}\n'),
    ],
)
def test_table_formats_give_same_ground_truth(tmp_path, name, text):
    write_files(write_files(tmp_path, IMAGE_NAMES), {name: text})
    for location in (tmp_path, tmp_path / name):
        dataset = load_dataset("table", location)
        assert (get_relevant_stems(dataset), len(dataset.images), dataset.notes) == ({"1": "a b b", "2": "007"}, 6, ())


def test_table_accepts_external_images_and_self_relevance(tmp_path):
    write_files(
        write_files(tmp_path, IMAGE_NAMES),
        {"truth/t.csv": "query,relevant\n../q/1.jpg,../q/1.jpg ../db/a.jpg missing.jpg"},
    )
    dataset = load_dataset(None, tmp_path / "truth/t.csv")
    assert (get_relevant_stems(dataset), join_stems(dataset.images)) == ({"1": "1 a"}, "1 a")
    assert "missing.jpg" in dataset.notes[0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1.jpg,a.jpg", "no column named query"),
        ("query,match\n1.jpg,a.jpg", "no relevant image"),
        ("query,relevant\n1.jpg,a.jpg\n,x.jpg", "x.jpg has no query"),
        ("query,relevant\n1.jpg,a.jpg,x.jpg", "line 2 has more cells"),
        ("query,relevant\nmissing.jpg,a.jpg", "no table query to score.*missing.jpg"),
    ],
)
def test_invalid_table_error_gives_cause(tmp_path, text, message):
    with pytest.raises(InvalidRequest, match=message):
        load_dataset("table", write_files(write_files(tmp_path, IMAGE_NAMES), {"t.csv": text}))


@pytest.mark.parametrize(
    ("protocol", "location", "message"),
    [
        ("holiday", "", "Choose one of"),
        ("holidays", "missing", "no directory"),
        ("holidays", "", "no holidays query"),
        ("oxford", "db", "Unpack the ground truth"),
        ("table", "", "holds 0"),
        (None, "db", "Name its protocol"),
    ],
)
def test_invalid_protocol_or_location_is_rejected(tmp_path, protocol, location, message):
    with pytest.raises(InvalidRequest, match=message):
        load_dataset(protocol, write_files(tmp_path, IMAGE_NAMES) / location)
