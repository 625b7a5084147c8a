"""The settings of a recipe's blocks. A block is one feature extractor's part of an image's fused vector.

Field names are part of users' recipe files and of `BaseBlock.key`, so renaming one orphans stored blocks.
"""

import hashlib
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

PatchDescriptor = Literal[
    "scalable_color",
    "color_layout",
    "edge_histogram",
    "cedd",
    "fcth",
    "jcd",
    "opponent_histogram",
    "auto_color_correlogram",
]
KeypointDescriptor = Literal["surf", "sift", "opponent_sift", "orb", "brisk"]
Sampler = Literal["dense", "surf", "sift", "orb", "brisk", "random", "gaussian"]
Weighting = Literal["nnn", "nnc", "ntn", "ntc", "lnn", "lnc", "ltn", "ltc"]  # tf-idf, in SMART notation.


class StrictModel(BaseModel):
    """Immutable settings in which an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


class BaseBlock(StrictModel):
    """The settings of every block: its normalization and weight in the fusion, and its input image size."""

    FUSION_FIELDS: ClassVar[set[str]] = {"alpha", "weight", "weighting", "pca"}
    """The fields that are applied to stored blocks, so that changing them requires no decoding."""

    alpha: float = Field(0.5, gt=0, le=1, description="The exponent of power normalisation, α")
    weight: float = Field(1.0, ge=0, description="The block's share of the fused vector, λ")
    pca: Literal["unwhitened", "whitened", "flattened"] | None = Field(
        None, description="The whitening of the block's own PCA, which precedes fusion"
    )
    side: int = Field(320, ge=16, le=4096, description="The longer side of the downscaled image, in pixels")
    bits: Literal[4, 8] = Field(8, description="The number of bits per stored value")

    @property
    def key(self) -> str:
        """A hash of the extraction settings. Blocks with the same key share vocabularies and stored values.

        Defaults are omitted, so that a new optional field does not orphan stored blocks.
        """
        settings = self.model_dump_json(exclude=self.FUSION_FIELDS, exclude_defaults=True)
        return hashlib.sha256(settings.encode()).hexdigest()[:16]

    @property
    def decoded_max_size(self) -> int:
        """The longer side, in pixels, to which decoding may downscale an image for this block."""
        return self.side


class LocalBlock(BaseBlock):
    """Local features: a sampler selects patches, a descriptor describes each, and an aggregator pools them."""

    sampler: Sampler
    descriptor: PatchDescriptor | KeypointDescriptor | Literal["color_names"]
    aggregator: Literal["vlad", "weighted_vlad", "weighted_vlad_sqrt", "bovw"] = "weighted_vlad"
    words: int = Field(64, ge=2, le=4096, description="The size of the vocabulary")
    weighting: Weighting | None = Field(None, description="For `bovw`: term frequency, document frequency, length")
    patches: int = Field(600, ge=1, le=20_000, description="The maximum number of patches or keypoints")
    scales: tuple[Annotated[int, Field(ge=1, le=64)], ...] = Field(
        (4, 6, 8), min_length=1, max_length=12, description="For dense SURF: the side of a cell at each scale"
    )
    upright: bool = Field(True, description="For dense SURF: false gives invariance to mirroring and 90° rotation")
    focus: float = Field(
        1.0, ge=0.25, le=1, description="For dense SURF: the finest scale's central fraction of a side"
    )
    normalize_words: bool = Field(False, description="For VLAD: scale each word's part to unit length")
    table: str | None = Field(None, description="For `color_names`: a `w2c.mat` to use in place of the built-in table")

    @model_validator(mode="after")
    def _check_combination(self) -> Self:
        if self.weighting and self.aggregator != "bovw":
            raise ValueError('weighting applies only with aggregator = "bovw"')
        if (self.normalize_words or self.bits != 8) and self.aggregator == "bovw":
            raise ValueError('normalize_words and bits apply only with a VLAD, not with aggregator = "bovw"')
        if (self.focus < 1 or not self.upright) and (self.sampler, self.descriptor) != ("dense", "surf"):
            raise ValueError('focus and upright apply only with sampler = "dense" and descriptor = "surf"')
        if self.table and self.descriptor != "color_names":
            raise ValueError('table applies only with descriptor = "color_names"')
        if self.descriptor == "color_names" and self.sampler != "dense":
            raise ValueError('color_names needs sampler = "dense"')
        return self


class GlobalBlock(BaseBlock):
    """One descriptor of the whole image."""

    descriptor: PatchDescriptor


class NetworkBlock(BaseBlock):
    """The features of a timm network."""

    network: str = Field(min_length=1, description="The network's name in timm")
    side: int = Field(224, ge=16, le=4096, description="Images are resized to a square of this side, in pixels")

    @property
    def decoded_max_size(self) -> int:
        return self.side * 4 // 3  # Most photos are 4:3, so that their shorter side then equals `side`.


def _get_block_tag(block: Any) -> str:
    """Return the tag of the class for `block`, which is a dictionary of settings or an instance."""
    fields = block if isinstance(block, dict) else getattr(block, "__dict__", {})
    return "network block" if "network" in fields else "local block" if "sampler" in fields else "global block"


Block = Annotated[
    Annotated[LocalBlock, Tag("local block")]
    | Annotated[GlobalBlock, Tag("global block")]
    | Annotated[NetworkBlock, Tag("network block")],
    Discriminator(_get_block_tag),
]
