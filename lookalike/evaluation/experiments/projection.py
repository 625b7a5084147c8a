"""Projects blocks in memory to the vectors that a collection of the same images would store."""

from lookalike_core.recipes import Recipe
from lookalike_vision.reduction.fusion import Vectors
from lookalike_vision.reduction.projection import Projector

BlocksByKey = dict[str, list[bytes]]
"""By block key, the serialized block of each of `Dataset.views`: the images, then the other queries."""


def fit_and_project(recipe: Recipe, blocks: BlocksByKey, image_count: int) -> Vectors:
    """Fit the projection of `recipe` on the first `image_count` rows of `blocks`, and project all rows.

    The remaining rows are queries that are not indexed, and so must not influence the fit.
    """
    return Projector.fit(recipe, {key: blocks[key][:image_count] for key in recipe.blocks_by_key}).transform(blocks)
