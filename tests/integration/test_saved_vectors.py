"""Vectors, statements and thresholds that a user has saved either keep their meaning across refits, or raise."""

import json

import numpy as np
import pytest
from PIL import ImageOps

from lookalike_core.errors import LookalikeError
from lookalike_core.recipes import Recipe, Reduction
from tests.support.image_factory import QUICK_RECIPE, create_photo, edit_image, encode_jpeg, write_photos

MIN_SELF_RETRIEVAL = 0.97  # The threshold that docs/models.md states for saved vectors.
UNREDUCED_RECIPE = QUICK_RECIPE.model_copy(update={"reduction": Reduction(method="none")})
# This recipe's vectors have the dimension of QUICK_RECIPE, but unrelated features.
EDGE_RECIPE = Recipe(blocks={"edges": {"descriptor": "edge_histogram"}}, reduction=QUICK_RECIPE.reduction)


def get_vectors_by_path(client, collection):
    rows = client.sql(f"SELECT path, embedding::text FROM collections.{collection.name}")
    return {row["path"]: row["embedding"] for row in rows}


def measure_self_retrieval(client, collection, saved_vectors):
    """Return the fraction of `saved_vectors`, keyed by path, whose nearest neighbor is the image at that path."""
    sql = f"""SELECT avg((path = (
            SELECT path FROM collections.{collection.name} ORDER BY embedding <-> vector::halfvec LIMIT 1))::integer)
        FROM unnest(%s::text[], %s::text[]) AS saved (path, vector)"""
    return client.sql(sql, [list(saved_vectors), list(saved_vectors.values())])[0]["avg"]


@pytest.mark.parametrize("recipe", [QUICK_RECIPE, UNREDUCED_RECIPE], ids=["pca", "unreduced"])
def test_saved_vectors_and_statements_survive_fourfold_growth(client, collection, tmp_path, recipe):
    write_photos(tmp_path, range(70))
    assert collection.index(tmp_path, recipe=recipe).notes == []
    saved_vectors, first_model = get_vectors_by_path(client, collection), collection.status().model
    statement, query = collection.statement(edit_image(create_photo(3))), collection.encode(edit_image(create_photo(4)))

    for image_count in (140, 280):
        previous_model = collection.status().model
        write_photos(tmp_path, range(image_count // 2, image_count))
        (note,) = collection.index().notes
        assert f"model {collection.status().model} replaces model {previous_model}" in note

    assert measure_self_retrieval(client, collection, saved_vectors) >= MIN_SELF_RETRIEVAL
    assert client.sql(statement)[0]["path"] == f"{tmp_path}/0003.jpg"
    neighbor_query = f"""SELECT path, model FROM collections.{collection.name}
        ORDER BY embedding <-> lookalike.saved_embedding(%s, %s, %s) LIMIT 1"""
    rows = client.sql(neighbor_query, [collection.name, first_model, str(query)])
    assert rows == [{"path": f"{tmp_path}/0004.jpg", "model": collection.status().model}]


@pytest.mark.parametrize("image_count", [40, 260], ids=["new-vocabularies", "new-projection"])
def test_saved_vectors_survive_refit_without_old_contents(client, collection, tmp_path, image_count):
    write_photos(tmp_path, range(image_count))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    saved_vectors, first_model = get_vectors_by_path(client, collection), collection.status().model
    collection.remove(tmp_path)
    write_photos(tmp_path, range(image_count, image_count + 20))
    collection.index(tmp_path)
    assert collection.status().model != first_model
    assert measure_self_retrieval(client, collection, saved_vectors) >= MIN_SELF_RETRIEVAL


def test_refit_after_few_additions_shifts_vectors_slightly(client, collection, tmp_path):
    write_photos(tmp_path, range(100))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    saved_vectors = get_vectors_by_path(client, collection)
    collection.refit().wait()
    assert get_vectors_by_path(client, collection) == saved_vectors

    write_photos(tmp_path, range(100, 104))
    collection.index()
    collection.refit().wait()
    current_vectors = get_vectors_by_path(client, collection)
    shifts = [
        np.linalg.norm(np.subtract(json.loads(saved_vectors[path]), json.loads(current_vectors[path])))
        for path in saved_vectors
    ]
    assert 0 < np.median(shifts) < 0.3


def test_recipe_change_invalidates_statements_and_aligns_or_rejects_saved_vectors(client, collection, tmp_path):
    write_photos(tmp_path, range(200))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    saved_vectors = get_vectors_by_path(client, collection)
    statement = collection.statement(edit_image(create_photo(3)))
    stored_image_statement = collection.statement(collection.images(limit=1)[0].id)

    reweighted = QUICK_RECIPE.model_dump()
    reweighted["blocks"]["colour"]["weight"] = 1.2
    assert "not aligned" in collection.refit(recipe=Recipe.model_validate(reweighted)).wait().notes[0]
    assert measure_self_retrieval(client, collection, saved_vectors) >= MIN_SELF_RETRIEVAL
    with pytest.raises(LookalikeError, match="cannot be compared"):
        client.sql(statement)

    collection.refit(recipe=EDGE_RECIPE).wait()
    assert collection.status().length == 65  # A trailing zero makes old 64-dimensional vectors incomparable.
    with pytest.raises(LookalikeError, match="different halfvec dimensions"):
        measure_self_retrieval(client, collection, saved_vectors)
    assert client.sql(stored_image_statement)[0]["path"] == f"{tmp_path}/0000.jpg"
    assert len(collection.encode(create_photo(0))) == 65

    collection.refit(recipe=QUICK_RECIPE).wait()
    assert collection.status().length == 64
    assert measure_self_retrieval(client, collection, saved_vectors) >= MIN_SELF_RETRIEVAL


def test_small_addition_causes_refit_only_with_drift(collection, tmp_path):
    """Drift means that the added images, here sepia photos, differ from those that the projection was fitted on."""
    write_photos(tmp_path, range(260))
    collection.index(tmp_path, recipe=QUICK_RECIPE)
    first_model = collection.status().model
    write_photos(tmp_path, range(260, 272))
    assert collection.index().notes == []
    assert collection.status().model == first_model

    for seed in range(300, 310):
        (tmp_path / f"sepia{seed}.jpg").write_bytes(
            encode_jpeg(ImageOps.colorize(create_photo(seed).convert("L"), "#420", "#fd9"))
        )
    assert "was refitted" in collection.index().notes[0]
    assert collection.index().notes == []


@pytest.mark.parametrize("recipe", [QUICK_RECIPE, UNREDUCED_RECIPE], ids=["pca", "unreduced"])
def test_score_is_one_for_identical_and_near_zero_for_unrelated_images(collection, tmp_path, recipe):
    paths = write_photos(tmp_path, range(40))
    collection.index(tmp_path, recipe=recipe)
    scores = [result.score for result in collection.search(paths[0], k=40)]
    assert scores == sorted(scores, reverse=True)
    assert (scores[0], scores[-1]) == (1, 0)
    assert np.median(scores) < 0.1
    assert 0.6 < collection.search(edit_image(create_photo(0)))[0].to_json()["score"] < 1
