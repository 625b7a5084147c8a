"""The experiments of Wang et al.: block fusion, plain against weighted VLAD, and accuracy as a function of α."""

from collections.abc import Iterator, Mapping, Sequence

from lookalike.evaluation.datasets.dataset import Dataset
from lookalike.evaluation.experiments.extraction import BlockExtractor, MessageCallback
from lookalike.evaluation.experiments.measurements import Measurement, name_datasets
from lookalike.evaluation.experiments.projection import BlocksByKey
from lookalike.source_selection import Location
from lookalike_core.block_config import Block, LocalBlock
from lookalike_core.recipes import Recipe, Reduction, load_preset

PRESET_BY_PROTOCOL = {"ukbench": "paper-ukbench", "oxford": "paper-oxford", "paris": "paper-oxford"}
ALPHAS = (0.05, 0.1, 0.15, 0.2, 0.25, 0.3, 0.4, 0.5, 0.7, 1.0)
NO_REDUCTION = Reduction(method="none")
# The paper reduces to 128 and 256 dimensions with plain whitening. On a small dataset that masks the differences
# between the blocks, so floored whitening is measured too.
REDUCTIONS = {
    "full": NO_REDUCTION,
    "128": Reduction(length=128, whitening="plain"),
    "256": Reduction(length=256, whitening="plain"),
    "128 floored": Reduction(length=128),
}


def reproduce_fusion(
    datasets: Sequence[Dataset],
    recipe: Recipe | None = None,
    train: Location | None = None,
    on_message: MessageCallback = lambda _: None,
) -> Iterator[Measurement]:
    """Yield a measurement for each configuration of the three experiments on each of `datasets`.

    Without `recipe`, each dataset uses the preset with the paper's α and λ for it. Vocabularies are fitted on the
    source `train`, or else on each dataset. `on_message` receives progress messages.
    """
    extractor = BlockExtractor(train, on_message)
    for dataset_name, dataset in name_datasets(datasets).items():
        base_recipe = recipe or load_preset(PRESET_BY_PROTOCOL.get(dataset.protocol, "paper"))
        max_size = max(block.decoded_max_size for block in base_recipe.blocks.values())
        decoded = extractor.decode_dataset(dataset, max_size)
        blocks: BlocksByKey = {}
        for block_name, block in base_recipe.blocks.items():
            on_message(f"{dataset_name}: extracting {block_name}")
            blocks |= extractor.extract_blocks(decoded, [block, *_create_vlad_variants(block).values()])
        on_message(f"{dataset_name}: scoring")
        for settings, trial_recipe in _generate_trials(base_recipe):
            yield Measurement.from_scores(dataset_name, settings, decoded.score_recipe(trial_recipe, blocks))


def _generate_trials(recipe: Recipe) -> Iterator[tuple[Mapping[str, object], Recipe]]:
    """Yield the settings and the recipe of each configuration that the experiments derive from `recipe`."""
    local_names = tuple(name for name, block in recipe.blocks.items() if isinstance(block, LocalBlock))
    combinations = [*((name,) for name in recipe.blocks), local_names, tuple(recipe.blocks)]
    for names in dict.fromkeys(filter(None, combinations)):
        for reduction_name, reduction in REDUCTIONS.items():
            settings = {"experiment": "fusion", "blocks": " + ".join(names), "reduction": reduction_name}
            yield settings, _create_recipe({name: recipe.blocks[name] for name in names}, reduction)
    for name, block in recipe.blocks.items():
        for aggregator, variant in _create_vlad_variants(block).items():
            yield {"experiment": "vlad", "blocks": name, "aggregator": aggregator}, _create_recipe({name: variant})
        for alpha in ALPHAS:
            variant = block.model_copy(update={"alpha": alpha})
            yield {"experiment": "alpha", "blocks": name, "alpha": alpha}, _create_recipe({name: variant})


def _create_vlad_variants(block: Block) -> dict[str, Block]:
    """Return a copy of `block` for each VLAD aggregator, or nothing if `block` does not use VLAD."""
    if not isinstance(block, LocalBlock) or block.aggregator == "bovw":
        return {}
    return {aggregator: block.model_copy(update={"aggregator": aggregator}) for aggregator in ("vlad", "weighted_vlad")}


def _create_recipe(blocks: dict[str, Block], reduction: Reduction = NO_REDUCTION) -> Recipe:
    """Return a recipe of `blocks`. If all their weights are 0, which a recipe forbids, they become 1."""
    if not any(block.weight for block in blocks.values()):
        blocks = {name: block.model_copy(update={"weight": 1.0}) for name, block in blocks.items()}
    return Recipe(blocks=blocks, reduction=reduction)
