"""Tunes the weight λ and the exponent α of each block on a collection's stored blocks.

The search uses half of the queries. The other half is held out, to test whether the gain is significant.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lookalike.collection import Collection
from lookalike.evaluation.datasets.dataset import Dataset, Query
from lookalike.evaluation.experiments.projection import fit_and_project
from lookalike.evaluation.experiments.tuning_samples import TuningSample, TuningSampler
from lookalike.evaluation.metrics.ranking import RankingEvaluator
from lookalike_core.errors import InvalidRequest
from lookalike_core.recipes import Recipe

MIN_QUERY_COUNT = 20
MIN_GROUP_COUNT = 20  # With fewer groups, half of them would not represent the collection.
MAX_TRIALS_PER_BLOCK = 12
STEP_SIZES = (0.2, 0.1, 0.05)  # For α, and for λ normalized to a sum of 1.
MIN_ALPHA = 0.05
MIN_MAP_GAIN = 0.001
MIN_Z_SCORE = 1.65  # A one-sided test at the 5% level.


@dataclass(frozen=True)
class Tuning:
    """The result of `tune`. The field names are the keys of `lookalike tune --json`."""

    recipe: Recipe
    """`best` if its gain is significant, and otherwise the current recipe."""
    best: Recipe
    """The recipe with the highest mAP on the search queries."""
    changed: bool
    before: float
    """The mAP of the current recipe on the held-out queries."""
    after: float
    """The mAP of `best` on the held-out queries."""
    standard_error: float
    """The standard error of `after - before`."""
    labels: str
    """The source of the ground truth: a protocol name, "label" or "edited"."""
    images: int
    search_queries: int
    held_out_queries: int
    trials: int
    notes: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        blocks = {name: {"weight": block.weight, "alpha": block.alpha} for name, block in self.recipe.blocks.items()}
        fields = {name: value for name, value in vars(self).items() if name not in ("recipe", "best")}
        return {"gain": self.after - self.before, **fields, "blocks": blocks}


def tune(
    collection: Collection,
    dataset: Dataset | None = None,
    *,
    label: str | None = None,
    on_message: Callable[[str], object] = lambda _: None,
) -> Tuning:
    """Search λ and α for `collection`, without changing it. `collection.refit(recipe=result.recipe)` applies them.

    The ground truth is `dataset`, or the groups of images that share a value of the metadata column `label`. Without
    either, edited copies of the images are the queries. `on_message` receives progress messages.
    """
    if dataset and label:
        raise InvalidRequest("Give a dataset or a label, not both.")
    sampler = TuningSampler(collection)
    if dataset:
        sample = sampler.sample_dataset(dataset)
    elif label:
        sample = sampler.sample_by_label(label)
    else:
        on_message("Encoding edited copies of the collection's images")
        sample = sampler.sample_edited_copies()
    on_message(f"Searching λ and α on {len(sample.dataset.images):,} images")
    return tune_on_sample(Recipe.from_stored(sampler.model.recipe), sample)


def tune_on_sample(current_recipe: Recipe, sample: TuningSample) -> Tuning:
    """Optimize `current_recipe` on half of the queries of `sample`, and test the gain on the other half."""
    dataset, blocks = sample
    if len(dataset.queries) < MIN_QUERY_COUNT:
        raise InvalidRequest(
            f"Tuning needs {MIN_QUERY_COUNT} queries or more, and has {len(dataset.queries)}. "
            "Index or label more images."
        )
    evaluator = RankingEvaluator(dataset)
    group_ids = group_queries(dataset.queries)
    is_held_out = group_ids % 2 == 1

    @cache
    def compute_average_precisions(recipe_json: str) -> NDArray:  # A Recipe is not hashable.
        vectors = fit_and_project(Recipe.model_validate_json(recipe_json), blocks, len(dataset.images))
        return np.array([outcome.average_precision for outcome in evaluator.score_vectors(vectors).outcomes])

    best_recipe = optimize_recipe(
        current_recipe, lambda recipe: compute_average_precisions(recipe.model_dump_json())[~is_held_out].mean()
    )
    precisions_before = compute_average_precisions(current_recipe.model_dump_json())[is_held_out]
    precisions_after = compute_average_precisions(best_recipe.model_dump_json())[is_held_out]
    gains = precisions_after - precisions_before
    standard_error = compute_standard_error(gains, group_ids[is_held_out])
    is_significant = bool(gains.mean() > max(MIN_MAP_GAIN, MIN_Z_SCORE * standard_error))
    return Tuning(
        recipe=best_recipe if is_significant else current_recipe,
        best=best_recipe,
        changed=is_significant,
        before=float(precisions_before.mean()),
        after=float(precisions_after.mean()),
        standard_error=standard_error,
        labels=dataset.protocol,
        images=len(dataset.images),
        search_queries=len(dataset.queries) - len(gains),
        held_out_queries=len(gains),
        trials=compute_average_precisions.cache_info().currsize,
        notes=dataset.notes,
    )


def group_queries(queries: Sequence[Query]) -> NDArray:
    """Return a zero-based group id for each of `queries`.

    Queries for the same object have correlated scores, so they share an id. If that gives fewer than MIN_GROUP_COUNT
    groups, each query is its own group.
    """
    representative_paths = [min(query.path, *query.relevant) for query in queries]
    distinct_paths, group_ids = np.unique(representative_paths, return_inverse=True)
    return group_ids if len(distinct_paths) >= MIN_GROUP_COUNT else np.arange(len(queries))


def compute_standard_error(values: NDArray, group_ids: NDArray) -> float:
    """Return the cluster-robust standard error of the mean of `values`, with `group_ids` as the clusters."""
    group_count = len(set(group_ids))
    group_deviations = np.bincount(group_ids, values - values.mean())
    return float(np.sqrt((group_deviations**2).sum() * group_count / (group_count - 1)) / len(values))


def optimize_recipe(recipe: Recipe, score_recipe: Callable[[Recipe], float]) -> Recipe:
    """Maximize `score_recipe`, which is at most 1, by coordinate ascent over the λ and α of `recipe`.

    Each step that gains more than MIN_MAP_GAIN is kept. A pass with no such step advances to the next of STEP_SIZES.
    """
    best_score = score_recipe(recipe)
    remaining_trials = MAX_TRIALS_PER_BLOCK * len(recipe.blocks)
    step_sizes = list(STEP_SIZES)
    while step_sizes and best_score < 1 - MIN_MAP_GAIN:
        has_improved = False
        for field, block_name in product(("weight", "alpha"), recipe.blocks):
            for candidate in _generate_neighbors(recipe, block_name, field, step_sizes[0]):
                if not remaining_trials:
                    return recipe
                remaining_trials -= 1
                if (score := score_recipe(candidate)) > best_score + MIN_MAP_GAIN:
                    recipe, best_score, has_improved = candidate, score, True
                    break
        if not has_improved:
            del step_sizes[0]
    return recipe


def _generate_neighbors(recipe: Recipe, block_name: str, field: str, step_size: float) -> Iterator[Recipe]:
    """Yield `recipe` with the `field` ("weight" or "alpha") of `block_name` raised and then lowered by `step_size`.

    When a weight changes, the others are rescaled so that the sum is 1. A step that changes nothing is skipped.
    """
    total_weight = sum(block.weight for block in recipe.blocks.values())
    weights = {name: block.weight / total_weight for name, block in recipe.blocks.items()}
    for step in (step_size, -step_size):
        if field == "alpha":
            new_values = {block_name: min(1.0, max(MIN_ALPHA, recipe.blocks[block_name].alpha + step))}
        elif weights[block_name] < 1:
            new_weight = min(1.0, max(0.0, weights[block_name] + step))
            new_values = {name: old * (1 - new_weight) / (1 - weights[block_name]) for name, old in weights.items()}
            new_values[block_name] = new_weight
        else:
            continue
        new_blocks = {
            name: recipe.blocks[name].model_copy(update={field: round(value, 3)}) for name, value in new_values.items()
        }
        if any(block != recipe.blocks[name] for name, block in new_blocks.items()):
            yield recipe.model_copy(update={"blocks": recipe.blocks | new_blocks})
