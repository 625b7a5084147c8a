"""The experiments of SIMPLE (Anagnostopoulos et al.): patch descriptors against their global forms and baselines."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, get_args

from pydantic import ValidationError

from lookalike.evaluation.datasets.dataset import Dataset
from lookalike.evaluation.experiments.extraction import BlockExtractor, MessageCallback
from lookalike.evaluation.experiments.measurements import Measurement, name_datasets
from lookalike.source_selection import Location
from lookalike_core.block_config import Block, GlobalBlock, LocalBlock, PatchDescriptor, Weighting
from lookalike_core.errors import InvalidRequest
from lookalike_core.recipes import MAX_DIMENSION, Recipe, Reduction
from lookalike_vision.reduction.block_serialization import get_stored_dimension

# The paper's baselines are conventional local descriptors, each on its own keypoint detector.
DETECTOR_BY_BASELINE = {"sift": "sift", "surf": "surf", "brisk": "brisk", "orb": "orb", "opponent_sift": "sift"}
DESCRIPTORS = (*get_args(PatchDescriptor), *DETECTOR_BY_BASELINE)
VLAD_AGGREGATORS = ("vlad", "weighted_vlad")
REPORTED_SETTINGS = ("descriptor", "sampler", "aggregator", "words", "weighting")


@dataclass(frozen=True)
class Grid:
    """The configurations to score. The default sampler and the default `words` are those of the paper."""

    descriptors: Sequence[str] = DESCRIPTORS
    samplers: Sequence[str] = ("surf",)
    words: Sequence[int] = (32, 128, 512, 2048)
    """The vocabulary sizes of the bag of words."""
    vlad_words: Sequence[int] = (16, 32)
    weightings: Sequence[str] = get_args(Weighting)
    patches: int = 600
    """The maximum number of patches or keypoints in an image."""
    side: int = 320
    """The length in pixels to which the longer side of an image is reduced."""

    def create_block_groups(self) -> list[list[Block]]:
        """Return the blocks to score, in groups that share one extractor. Raise InvalidRequest for an invalid grid."""
        groups: list[list[Block]] = []
        try:
            for descriptor in dict.fromkeys(self.descriptors):
                if descriptor not in DESCRIPTORS:
                    raise InvalidRequest(
                        f"There is no descriptor {descriptor!r}. Choose from: {', '.join(DESCRIPTORS)}."
                    )
                if descriptor in DETECTOR_BY_BASELINE:
                    groups.append(self._create_local_blocks(DETECTOR_BY_BASELINE[descriptor], descriptor))
                else:
                    groups.append([GlobalBlock.model_validate({"descriptor": descriptor, "side": self.side})])
                    groups += [self._create_local_blocks(name, descriptor) for name in dict.fromkeys(self.samplers)]
        except ValidationError as error:
            detail = error.errors()[0]
            raise InvalidRequest(f"Can't use {detail['input']!r} for {detail['loc'][0]}. {detail['msg']}.") from None
        if not groups or not all(groups):
            raise InvalidRequest("The grid is empty. Specify a descriptor, and a vocabulary size for BoVW or VLAD.")
        return groups

    def _create_local_blocks(self, sampler: str, descriptor: str) -> list[Block]:
        """Return a block of `sampler` and `descriptor` for each aggregator, vocabulary size and weighting."""
        # α = 1 disables power normalization, so that only the paper's weighting is applied to the counts.
        aggregations: list[dict[str, Any]] = [
            {"aggregator": "bovw", "words": words, "weighting": weighting, "alpha": 1}
            for words in self.words
            for weighting in self.weightings
        ]
        aggregations += [{"aggregator": name, "words": words} for name in VLAD_AGGREGATORS for words in self.vlad_words]
        extraction = {"sampler": sampler, "descriptor": descriptor, "patches": self.patches, "side": self.side}
        return list(dict.fromkeys(LocalBlock.model_validate(extraction | aggregation) for aggregation in aggregations))


def reproduce_simple(
    datasets: Sequence[Dataset],
    grid: Grid | None = None,
    train: Location | None = None,
    on_message: MessageCallback = lambda _: None,
) -> Iterator[Measurement]:
    """Yield a measurement for each block of `grid` on each of `datasets`, without dimensionality reduction.

    Vocabularies are fitted on the source `train`, or else on each dataset. `on_message` receives progress messages.
    Memory holds the blocks of only one descriptor at a time.
    """
    grid = grid or Grid()
    block_groups = grid.create_block_groups()
    extractor = BlockExtractor(train, on_message)
    for dataset_name, dataset in name_datasets(datasets).items():
        decoded = extractor.decode_dataset(dataset, grid.side)
        for group_number, group in enumerate(block_groups, 1):
            settings = _get_settings(group[0])
            description = f"{settings['descriptor']}, {settings['sampler'] or 'global'}"
            on_message(f"{dataset_name} {group_number}/{len(block_groups)}: {description}")
            blocks = extractor.extract_blocks(decoded, group)
            for block in group:
                if (dimension := get_stored_dimension(block, blocks[block.key][0])) > MAX_DIMENSION:
                    on_message(f"Skipped a block of {dimension:,} dimensions: the maximum is {MAX_DIMENSION:,}.")
                    continue
                recipe = Recipe(blocks={"only": block}, reduction=Reduction(method="none"))
                yield Measurement.from_scores(dataset_name, _get_settings(block), decoded.score_recipe(recipe, blocks))


def _get_settings(block: Block) -> dict[str, Any]:
    return {name: getattr(block, name, None) for name in REPORTED_SETTINGS}
