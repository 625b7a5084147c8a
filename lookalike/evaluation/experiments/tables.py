"""Formats scores and measurements as tables, for the terminal and for the HTML reports.

Every `measurements` parameter holds the measurements of a single dataset.
"""

from collections.abc import Sequence
from typing import NamedTuple

from lookalike.evaluation.experiments.measurements import (
    Measurement,
    filter_measurements,
    get_best_measurement,
    list_setting_values,
)
from lookalike.evaluation.metrics.scores import Scores

# The scores of Wang et al. on the complete datasets: unreduced, at 128 dimensions and, for all three blocks, at 256.
PUBLISHED_FUSION_SCORES = {
    "holidays": {
        "texture": (0.658, 0.690),
        "colour": (0.652, 0.670),
        "deep": (0.718, 0.740),
        "texture + colour": (0.770, 0.795),
        "texture + colour + deep": (0.822, 0.831, 0.844),
    },
    "ukbench": {
        "texture": (2.707, 2.627),
        "colour": (3.383, 3.377),
        "deep": (3.438, 3.420),
        "texture + colour": (3.557, 3.477),
        "texture + colour + deep": (3.742, 3.692, 3.722),
    },
    "oxford": {
        "texture": (0.388, 0.405),
        "colour": (0.096, 0.096),
        "deep": (0.215, 0.215),
        "texture + colour": (0.391, 0.407),
        "texture + colour + deep": (0.431, 0.432, 0.446),
    },
}


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def build_cutoff_table(scores: Scores, cutoffs: Sequence[int]) -> Table:
    """Tabulate the precision and the recall of `scores` at each k in `cutoffs`."""
    rows = [[str(k), f"{scores.precision(k):.3f}", f"{scores.recall(k):.3f}"] for k in cutoffs]
    return Table("The first k results", ["k", "precision", "recall"], rows)


def build_fusion_tables(measurements: Sequence[Measurement]) -> list[Table]:
    """Tabulate the `fusion` experiment beside the published scores, and the `vlad` experiment if it was run."""
    table = _build_pivot_table("Fusion", filter_measurements(measurements, experiment="fusion"), "blocks", "reduction")
    if published := PUBLISHED_FUSION_SCORES.get(measurements[0].dataset):
        rows = [[*row, " / ".join(f"{score:.3f}" for score in published.get(row[0], ()))] for row in table.rows]
        table = Table(table.title, [*table.header, "paper, whole dataset: full / 128 / 256"], rows)
    tables = [table]
    if vlad_measurements := filter_measurements(measurements, experiment="vlad"):
        tables.append(_build_pivot_table("Plain against weighted VLAD", vlad_measurements, "blocks", "aggregator"))
    return tables


def build_simple_summary(measurements: Sequence[Measurement]) -> list[Table]:
    """Tabulate, for each descriptor and sampler, the whole-image score and the best score of each aggregator."""
    local_measurements = [measurement for measurement in measurements if measurement.settings["sampler"]]
    aggregators = list_setting_values(local_measurements, "aggregator")
    rows = []
    for descriptor, sampler in _list_local_features(measurements):
        cells = [_format_best_score(filter_measurements(measurements, descriptor=descriptor, sampler=None))]
        for aggregator in aggregators:
            trials = filter_measurements(measurements, descriptor=descriptor, sampler=sampler, aggregator=aggregator)
            cells.append(_format_best_score(trials) + _format_best_settings(trials))
        rows.append([descriptor, sampler, *cells])
    return [Table("The best of each descriptor", ["descriptor", "sampler", "global", *aggregators], rows)]


def build_simple_grids(measurements: Sequence[Measurement]) -> list[Table]:
    """Tabulate, for each descriptor and sampler, every vocabulary size against every weighting and VLAD variant."""
    tables = []
    for descriptor, sampler in _list_local_features(measurements):
        trials = filter_measurements(measurements, descriptor=descriptor, sampler=sampler)
        title = f"{descriptor}, {sampler} sampler"
        if bovw_trials := filter_measurements(trials, aggregator="bovw"):
            tables.append(_build_pivot_table(f"{title}: bag of words", bovw_trials, "words", "weighting"))
        if vlad_trials := [trial for trial in trials if trial.settings["aggregator"] != "bovw"]:
            tables.append(_build_pivot_table(f"{title}: VLAD", vlad_trials, "words", "aggregator"))
    return tables


def _list_local_features(measurements: Sequence[Measurement]) -> list[tuple[str, str]]:
    """Return the distinct (descriptor, sampler) pairs of `measurements`. A global descriptor has no sampler."""
    pairs = ((measurement.settings["descriptor"], measurement.settings["sampler"]) for measurement in measurements)
    return list(dict.fromkeys((descriptor, sampler) for descriptor, sampler in pairs if sampler))


def _build_pivot_table(title: str, measurements: Sequence[Measurement], row_setting: str, column_setting: str) -> Table:
    """Tabulate the best score for each value of `row_setting` and each value of `column_setting`."""
    column_values = list_setting_values(measurements, column_setting)
    rows = []
    for row_value in list_setting_values(measurements, row_setting):
        trials = filter_measurements(measurements, **{row_setting: row_value})
        cells = [_format_best_score(filter_measurements(trials, **{column_setting: value})) for value in column_values]
        rows.append([str(row_value), *cells])
    return Table(title, [row_setting, *map(str, column_values)], rows)


def _format_best_score(measurements: Sequence[Measurement]) -> str:
    return f"{get_best_measurement(measurements).score:.3f}" if measurements else ""


def _format_best_settings(measurements: Sequence[Measurement]) -> str:
    """Return the vocabulary size and the weighting of the best of `measurements`, such as " (512 ltc)"."""
    if not measurements:
        return ""
    settings = get_best_measurement(measurements).settings
    return f" ({settings['words']} {settings['weighting'] or ''}".rstrip() + ")"
