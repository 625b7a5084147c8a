"""Renders the self-contained HTML pages of `evaluate` and `reproduce`."""

import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

from lookalike.evaluation.experiments import plots, tables
from lookalike.evaluation.experiments.measurements import (
    Measurement,
    filter_measurements,
    format_dataset_heading,
    get_best_measurement,
    group_by_dataset,
    list_setting_values,
)
from lookalike.evaluation.metrics.scores import DEFAULT_CUTOFFS, Scores
from lookalike.reports.html import create_data_url, render_template
from lookalike.reports.thumbnails import THUMBNAIL_SIZE, encode_thumbnail
from lookalike_core.box import Box
from lookalike_sources.storage import files
from lookalike_vision.decoding import decode

WORST_QUERY_COUNT = 12
RESULTS_PER_QUERY = 5
CURVE_CUTOFFS = (1, 2, 3, 5, 10, 20, 50, 100)


class DatasetSection(NamedTuple):
    """The part of a `reproduce` report that covers one dataset."""

    heading: str
    tables: Sequence[tables.Table]
    plots: Sequence[str]
    """Images as `data:` URLs."""
    remark: str
    details: Sequence[tables.Table] = ()
    """Tables that are collapsed at first."""


def evaluation_report(scores: Scores, method: str, cutoffs: Sequence[int] = DEFAULT_CUTOFFS) -> str:
    """Return a page with `scores` at each k in `cutoffs`, two plots, and thumbnails of the worst queries.

    `method` describes what was scored, such as "the preset fast".
    """
    curves = {
        "precision": {k: scores.precision(k) for k in CURVE_CUTOFFS},
        "recall": {k: scores.recall(k) for k in CURVE_CUTOFFS},
    }
    average_precisions = [outcome.average_precision for outcome in scores.outcomes]
    worst_outcomes = sorted(scores.outcomes, key=lambda outcome: outcome.average_precision)[:WORST_QUERY_COUNT]
    return render_template(
        "evaluation.html",
        scores=scores,
        method=method,
        table=tables.build_cutoff_table(scores, cutoffs),
        plots=[
            plots.plot_lines(curves, "Precision and recall at k", "k", "mean over the queries", log_x=True),
            plots.plot_histogram(average_precisions, "Average precision by query", "average precision", "queries"),
        ],
        worst_outcomes=[outcome for outcome in worst_outcomes if outcome.average_precision < 1],
        result_count=RESULTS_PER_QUERY,
        get_thumbnail_url=cache(_create_thumbnail_url),
    )


def fusion_report(measurements: Sequence[Measurement]) -> str:
    """Return a page with the `measurements` of `reproduce_fusion`."""
    return _render_paper_report("Weighted VLAD fused with deep features", measurements, _build_fusion_section)


def simple_report(measurements: Sequence[Measurement]) -> str:
    """Return a page with the `measurements` of `reproduce_simple`."""
    return _render_paper_report("SIMPLE", measurements, _build_simple_section)


def _render_paper_report(
    title: str, measurements: Sequence[Measurement], build_section: Callable[[Sequence[Measurement]], DatasetSection]
) -> str:
    sections = [build_section(group) for group in group_by_dataset(measurements)]
    return render_template("reproduction.html", title=title, sections=sections)


def _build_fusion_section(measurements: Sequence[Measurement]) -> DatasetSection:
    measure = measurements[0].measure
    fusion_series = _build_series(filter_measurements(measurements, experiment="fusion"), "reduction", "blocks")
    alpha_series = _build_series(filter_measurements(measurements, experiment="alpha"), "blocks", "alpha")
    remark = "Whitening is plain, as in the paper, if there are twice as many images as values, and floored otherwise."
    return DatasetSection(
        heading=format_dataset_heading(measurements[0]),
        tables=tables.build_fusion_tables(measurements),
        plots=[
            plots.plot_bars(fusion_series, "Fusion", measure),
            plots.plot_lines(alpha_series, "Each block alone", "α", measure),
        ],
        remark=remark,
    )


def _build_simple_section(measurements: Sequence[Measurement]) -> DatasetSection:
    measure = measurements[0].measure
    aggregator_series = {
        aggregator or "global": scores
        for aggregator, scores in _build_series(measurements, "aggregator", "descriptor").items()
    }
    charts = [plots.plot_bars(aggregator_series, "The best of each form", measure)]
    if bovw_measurements := filter_measurements(measurements, aggregator="bovw"):
        size_series = _build_series(bovw_measurements, "descriptor", "words")
        title = "Bag of words, at its best weighting"
        charts.append(plots.plot_lines(size_series, title, "words", measure, log_x=True))
    return DatasetSection(
        heading=format_dataset_heading(measurements[0]),
        tables=tables.build_simple_summary(measurements),
        plots=charts,
        remark="In brackets are the number of words and the weighting that scored best on this dataset.",
        details=tables.build_simple_grids(measurements),
    )


def _build_series(measurements: Sequence[Measurement], label_setting: str, x_setting: str) -> plots.Series:
    """Return, for each value of `label_setting`, the best score at each value of `x_setting`."""
    series: dict[Any, dict[Any, float]] = {}
    for label in list_setting_values(measurements, label_setting):
        trials = filter_measurements(measurements, **{label_setting: label})
        series[label] = {
            x: get_best_measurement(filter_measurements(trials, **{x_setting: x})).score
            for x in list_setting_values(trials, x_setting)
        }
    return series


def _create_thumbnail_url(path: str, box: Box | None = None) -> str | None:
    def create_thumbnail() -> bytes:
        return encode_thumbnail(decode(files.read_file(os.fsencode(path)), THUMBNAIL_SIZE, box), THUMBNAIL_SIZE)

    return create_data_url(create_thumbnail)
