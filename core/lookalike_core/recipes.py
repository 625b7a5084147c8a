"""Recipes: which blocks describe an image, and how they are fused and reduced."""

import tomllib
from pathlib import Path
from typing import Any, Literal, Self

import tomli_w
from pydantic import Field, ValidationError, model_validator

from lookalike_core.block_config import Block, LocalBlock, StrictModel
from lookalike_core.errors import ModelUnavailable, RecipeError

PRESET_DIRECTORY = Path(__file__).with_name("presets")
MAX_DIMENSION = 16_000  # pgvector's limit for halfvec.
MAX_RECIPE_BYTES = 100_000  # A real recipe has fewer than 1,000 bytes.

StoredRecipe = dict[str, Any]
"""A recipe as JSON values, as the database stores it. Compare two with `is_same_recipe`."""


class Reduction(StrictModel):
    """The dimensionality reduction from the fused blocks to the stored vector."""

    method: Literal["pca", "none"] = "pca"
    length: int = Field(256, ge=2, le=MAX_DIMENSION)
    block_length: int | None = Field(
        None, ge=2, le=MAX_DIMENSION, description="The dimension of a block with its own PCA. None means `length`."
    )
    whitening: Literal["floored", "plain", "none"] = "floored"
    fit_on: Literal["collection", "training"] = "collection"


class Recipe(StrictModel):
    """Typed, validated settings for a collection. Blocks are fused in the order of their names."""

    blocks: dict[str, Block] = Field(min_length=1, max_length=16)
    reduction: Reduction = Field(default_factory=Reduction)

    @model_validator(mode="after")
    def _check_weights(self) -> Self:
        if not any(block.weight for block in self.blocks.values()):
            raise ValueError("at least one block needs a weight above 0")
        return self

    @property
    def blocks_by_key(self) -> dict[str, Block]:
        """The distinct blocks to extract, by `key`, in the order of their names."""
        return {block.key: block for _, block in sorted(self.blocks.items())}

    @property
    def vocabulary_keys(self) -> set[str]:
        """The keys of the blocks that need a vocabulary."""
        return {key for key, block in self.blocks_by_key.items() if isinstance(block, LocalBlock)}

    @classmethod
    def from_stored(cls, settings: object) -> Self:
        """Parse the `settings` stored in the database. Raise ModelUnavailable if a later version wrote them."""
        try:
            return cls.model_validate(settings)
        except ValidationError as error:
            raise ModelUnavailable(
                "This version of Lookalike can't read the collection's recipe. Upgrade Lookalike."
            ) from error

    def to_toml(self) -> str:
        return tomli_w.dumps(self.model_dump(mode="json", exclude_defaults=True))


def is_same_recipe(first: StoredRecipe | None, second: StoredRecipe | None) -> bool:
    """Compare stored recipes after parsing, since those of an earlier Lookalike version lack newer fields."""
    if first == second:
        return True
    try:
        return Recipe.model_validate(first) == Recipe.model_validate(second)
    except ValidationError:  # Either recipe is None, or was written by a later version.
        return False


def list_preset_names() -> list[str]:
    return sorted(path.stem for path in PRESET_DIRECTORY.glob("*.toml"))


def load_preset(name: str) -> Recipe:
    if name not in list_preset_names():
        raise RecipeError(f"There is no preset {name!r}. Choose one of: {', '.join(list_preset_names())}.")
    return load_recipe(PRESET_DIRECTORY / f"{name}.toml")


def load_recipe(path: Path) -> Recipe:
    """Read the TOML file at `path`. Raise RecipeError if it is unreadable or invalid."""
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise RecipeError(f"{path} is over {MAX_RECIPE_BYTES:,} bytes, too large for a recipe. Check the path.")
        return Recipe.model_validate(tomllib.loads(path.read_text(encoding="utf-8-sig")))
    except OSError as error:
        raise RecipeError(f"Can't read the recipe {path}: {error.strerror}. Check the path.") from error
    except (tomllib.TOMLDecodeError, UnicodeError, RecursionError) as error:
        raise RecipeError(f"The recipe {path} is not valid TOML in UTF-8: {error}. See docs/recipes.md.") from error
    except ValidationError as error:
        details = "; ".join(f"{_format_setting_name(detail['loc'])}: {detail['msg']}" for detail in error.errors())
        raise RecipeError(f"The recipe {path} is not valid. {details}. See docs/recipes.md.") from error


def _format_setting_name(location: tuple[int | str, ...]) -> str:
    """Return pydantic's error `location` as a dotted name, without its labels for the branches of a union."""
    parts = map(str, location)
    return ".".join(part for part in parts if not part.endswith(" block") and not part.startswith("literal["))


def choose_recipe(preset: str | None, recipe: Recipe | Path | str | None) -> Recipe | None:
    """Return the recipe of `preset`, or `recipe`, which may be the path of a TOML file. None if both are None."""
    if preset and recipe:
        raise RecipeError("Give a preset or a recipe, not both.")
    if preset:
        return load_preset(preset)
    return load_recipe(Path(recipe)) if isinstance(recipe, str | Path) else recipe
