"""`evaluate`, `tune` and `reproduce` against collections that the workers index."""

import shutil
import signal

import numpy as np
import pytest
from PIL import Image

from lookalike.evaluation import collection_scoring, evaluate, load_dataset, score_collection
from lookalike.evaluation.experiments import tuning_samples
from lookalike.evaluation.experiments.extraction import BlockExtractor
from lookalike.evaluation.experiments.tuning_samples import TuningSampler
from lookalike.evaluation.tuning import tune
from lookalike.search.searcher import Searcher
from lookalike_core.errors import InvalidRequest
from lookalike_core.recipes import load_recipe
from lookalike_services.model_loader import load_model
from lookalike_services.refit_policy import VOCABULARY_IMAGE_COUNT
from tests.support.cli_runner import wait_until
from tests.support.image_factory import QUICK_RECIPE, create_photo, encode_jpeg, write_photos

GROUP_COUNT = 8  # In UKBench, a group is 4 views of one object.
IMAGE_COUNT = 4 * GROUP_COUNT - 1  # One file is corrupt.
CONTENT_COUNT = IMAGE_COUNT - 2  # Two files are exact copies.


def create_view(group, view):
    """Return crop number `view` of the photo `group`. The crops overlap so little that rankings have errors."""
    left, top = 45 * (view % 2), 35 * (view // 2)
    return create_photo(group).crop((left, top, left + 150 + 10 * view, top + 110))


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    """A dataset in the UKBench layout, with identical files within a group and across groups, and a corrupt file."""
    dataset_directory = tmp_path_factory.mktemp("labeled")
    paths = [
        dataset_directory / f"<object {number // 4}>" / f"ukbench{number:05}.jpg" for number in range(4 * GROUP_COUNT)
    ]
    for number, path in enumerate(paths):
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(encode_jpeg(create_view(*divmod(number, 4))))
    shutil.copy(paths[0], paths[1])
    shutil.copy(paths[4], paths[9])
    paths[-1].write_bytes(b"not a JPEG")
    return dataset_directory


@pytest.fixture(scope="module")
def indexed_collection(client, dataset_directory):
    collection = client.collection("labeled")
    collection.index(dataset_directory, recipe=QUICK_RECIPE)
    return collection


def list_temporary_collections(client):
    return [status.name for status in client.status().collections if status.name.startswith("evaluate-")]


def list_result_paths(results):
    return [path for result in results for path in (result.path, *result.copies)]


def compute_average_precision(ranking, query):
    """Integrate the precision-recall curve of the paths in `ranking`, independently of the code under test."""
    hit_counts = np.cumsum([path in query.relevant for path in ranking if path not in query.ignored])
    return np.trapezoid([1, *(hit_counts / np.arange(1, len(hit_counts) + 1))], [0, *(hit_counts / hit_counts[-1])])


def test_evaluate_matches_exact_search_scores(
    cli, client, indexed_collection, dataset_directory, quick_recipe, tmp_path
):
    (summary,) = cli.run_json(
        "evaluate", "ukbench", dataset_directory, "--recipe", quick_recipe, "--html", tmp_path / "report.html"
    )

    queries = load_dataset("ukbench", dataset_directory).queries[:-1]
    searches = cli.run_json(
        "search", *(query.path for query in queries), "-c", indexed_collection.name, "--exact", "-k", 100
    )
    rankings = [[path for hit in search["results"] for path in (hit["path"], *hit["copies"])] for search in searches]
    pairs = list(zip(rankings, queries, strict=True))
    assert summary["ns"] == pytest.approx(np.mean([len(query.relevant & set(paths[:4])) for paths, query in pairs]))
    assert summary["map"] == pytest.approx(np.mean([compute_average_precision(*pair) for pair in pairs]))
    assert 2 < summary["ns"] < 3.9
    assert (summary["images"], summary["queries"]) == (IMAGE_COUNT, IMAGE_COUNT)
    assert "ukbench00031.jpg" in summary["notes"][0]
    assert not list_temporary_collections(client)

    page = (tmp_path / "report.html").read_text()
    assert "data:image/png" in page
    assert "data:image/jpeg" in page
    assert "<object" not in page


@pytest.mark.parametrize("options", [{}, {"expand": True}, {"verify": True}])
def test_cropped_queries_and_junk_match_search_rankings(indexed_collection, dataset_directory, options):
    """In the Oxford ground truth under gt/, `good` and `ok` images are relevant, and `junk` images are ignored."""
    (dataset_directory / "gt").mkdir(exist_ok=True)
    for number in (8, 12):
        names = [f"ukbench{number + view:05}" for view in range(4)]
        lists = {
            "query": f"oxc1_{names[0]} 60 40 140 100",
            "good": " ".join(names[:2]),
            "ok": names[3],
            "junk": names[2],
        }
        for kind, text in lists.items():
            (dataset_directory / f"gt/landmark_{number}_{kind}.txt").write_text(text)

    scores = score_collection(indexed_collection, load_dataset("oxford", dataset_directory), **options)
    assert len(scores.outcomes) == 2
    for query, outcome in zip(scores.dataset.queries, scores.outcomes, strict=True):
        results = indexed_collection.search(query.path, 100, crop=(60, 40, 80, 60), exact=True, **options)
        assert outcome.average_precision == pytest.approx(compute_average_precision(list_result_paths(results), query))


def test_images_beyond_expanded_results_are_ranked_by_distance(indexed_collection, dataset_directory, monkeypatch):
    monkeypatch.setattr(collection_scoring, "RERANKED_RESULT_COUNT", 2)
    dataset = load_dataset("ukbench", dataset_directory).sampled(3)
    assert score_collection(indexed_collection, dataset, expand=True).recall(IMAGE_COUNT) == 1


def test_held_out_queries_are_not_indexed(client, dataset_directory, tmp_path):
    write_photos(tmp_path, range(100, 106))
    scores = evaluate(
        client, load_dataset("folders", dataset_directory).held_out(), recipe=QUICK_RECIPE, train=tmp_path
    )
    assert (len(scores.outcomes), len(scores.dataset.images)) == (GROUP_COUNT, 3 * GROUP_COUNT - 1)
    assert not {query.path for query in scores.dataset.queries} & set(scores.dataset.images)
    assert scores.map > 0.5


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_evaluation_drops_temporary_collection(
    cli, client, indexed_collection, quick_recipe, tmp_path, signal_number
):
    noise = np.random.default_rng(0).integers(256, size=(800, 8, 8, 3), dtype=np.uint8)
    for index, pixels in enumerate(noise):
        Image.fromarray(pixels).save(tmp_path / f"ukbench{index:05}.bmp")
    status_before = indexed_collection.status()
    command = cli.start("evaluate", "ukbench", tmp_path, "--recipe", quick_recipe)
    wait_until(lambda: list_temporary_collections(client), poll_seconds=0.01)
    command.send_signal(signal_number)
    _, errors = command.communicate()
    assert command.returncode == 130, errors
    assert not list_temporary_collections(client)
    assert indexed_collection.status() == status_before


def test_evaluate_reports_dataset_without_readable_images(client, tmp_path):
    for number in range(2):
        (tmp_path / f"10000{number}.jpg").write_bytes(b"not a JPEG")
    with pytest.raises(InvalidRequest, match=r"could be indexed.*100000\.jpg"):
        evaluate(client, load_dataset("holidays", tmp_path), recipe=QUICK_RECIPE)
    with pytest.raises(InvalidRequest, match="no preset"):
        evaluate(client, load_dataset("holidays", tmp_path), preset="none")
    assert not list_temporary_collections(client)


def test_collection_without_dataset_images_is_rejected(indexed_collection, dataset_directory, tmp_path):
    with pytest.raises(InvalidRequest, match="has no image of"):
        score_collection(
            indexed_collection, load_dataset("ukbench", shutil.copytree(dataset_directory, tmp_path / "copy"))
        )


def test_labeled_tuning_and_refit_read_no_image_files(cli, collection, dataset_directory, tmp_path):
    copy, output = shutil.copytree(dataset_directory, tmp_path / "copy"), tmp_path / "tuned.toml"
    blocks_without_color = QUICK_RECIPE.blocks | {
        "colour": QUICK_RECIPE.blocks["colour"].model_copy(update={"weight": 0.0})
    }
    collection.index(copy, recipe=QUICK_RECIPE.model_copy(update={"blocks": blocks_without_color}))
    for path in copy.rglob("*.jpg"):
        path.write_bytes(b"")

    (summary,) = cli.run_json("tune", "-c", collection.name, "folders", copy, "--output", output)
    assert summary["search_queries"] + summary["held_out_queries"] == summary["images"] == IMAGE_COUNT
    assert summary["blocks"]["colour"]["weight"] == load_recipe(output).blocks["colour"].weight
    assert tune(collection, label="folder").images == IMAGE_COUNT  # The split depends on hashes of temporary paths.
    best = tune(collection, dataset=load_dataset("folders", copy)).best
    assert best.blocks["colour"].weight > 0
    collection.refit(recipe=best).wait()
    assert collection.recipe == best
    with pytest.raises(InvalidRequest, match=f"Originals that can't be read now: {CONTENT_COUNT}"):
        tune(collection)


def test_unlabeled_tuning_uses_edited_copies(indexed_collection):
    tuning = tune(indexed_collection)
    assert tuning.labels == "edited"
    assert tuning.images == tuning.search_queries + tuning.held_out_queries == CONTENT_COUNT
    assert tuning.before > 0.15  # A random ranking scores about 0.08.


def test_tuning_sample_size_is_bounded(indexed_collection, dataset_directory, monkeypatch):
    monkeypatch.setattr(tuning_samples, "SAMPLE_SIZE", 12)
    monkeypatch.setattr(tuning_samples, "MAX_EDITED_COPIES", 5)
    sampler = TuningSampler(indexed_collection)
    for dataset, blocks in [
        sampler.sample_dataset(load_dataset(None, dataset_directory)),
        sampler.sample_by_label("folder"),
        sampler.sample_edited_copies(),
    ]:
        assert 12 <= len(dataset.images) < 12 + 4  # The sample may exceed SAMPLE_SIZE by less than one group.
        assert {len(values) for values in blocks.values()} == {len(dataset.views)}
    with pytest.raises(InvalidRequest, match="values of 'sku'"):
        sampler.sample_by_label("sku")


def test_reproduce_fits_same_vocabularies_as_workers(collection, tmp_path):
    # Uncompressed files have only three distinct sizes here, so every sort key of the sampling order matters.
    for number in range(VOCABULARY_IMAGE_COUNT + 40):
        create_photo(number, (64 + 4 * (number % 3), 48)).save(tmp_path / f"ukbench{number:05}.bmp")
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    backend = collection.backend
    model = load_model(backend.engine, Searcher(backend, collection.name).model, backend.settings.device)

    for train in (None, tmp_path):
        extractor = BlockExtractor(train, on_message=lambda _: None)
        decoded = extractor.decode_dataset(load_dataset("ukbench", tmp_path), model.encoder.max_size)
        for key, block in QUICK_RECIPE.blocks_by_key.items():
            assert np.array_equal(extractor.fit_encoder(decoded, [block]).vocabularies[key], model.vocabularies[key])
