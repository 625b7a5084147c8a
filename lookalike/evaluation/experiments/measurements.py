"""The result of one experiment of a paper, and functions that filter and group such results."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from lookalike.evaluation.datasets.dataset import Dataset
from lookalike.evaluation.metrics.scores import Scores


@dataclass(frozen=True)
class Measurement:
    """The scores of one configuration on one dataset."""

    dataset: str
    """The name that `name_datasets` gives the dataset."""
    images: int
    settings: Mapping[str, Any]
    """The configuration, such as {"descriptor": "cedd", "words": 32}."""
    map: float
    ns: float | None

    @classmethod
    def from_scores(cls, dataset_name: str, settings: Mapping[str, Any], scores: Scores) -> Self:
        return cls(dataset_name, len(scores.dataset.images), settings, scores.map, scores.ns)

    @property
    def score(self) -> float:
        """The measure that papers report for the dataset: N-S for UKBench, and mAP otherwise."""
        return self.map if self.ns is None else self.ns

    @property
    def measure(self) -> str:
        """The name of `score`."""
        return "mAP" if self.ns is None else "N-S"

    def to_json(self) -> dict[str, Any]:
        scores = {"map": self.map} | ({} if self.ns is None else {"ns": self.ns})
        return {"dataset": self.dataset, "images": self.images, **self.settings, **scores}


def filter_measurements(measurements: Sequence[Measurement], **settings: Any) -> list[Measurement]:
    """Return the `measurements` that have all the given `settings`."""
    return [measurement for measurement in measurements if settings.items() <= measurement.settings.items()]


def list_setting_values(measurements: Sequence[Measurement], setting: str) -> list[Any]:
    """Return the distinct values of `setting` in `measurements`, in order of first occurrence."""
    return list(dict.fromkeys(measurement.settings[setting] for measurement in measurements))


def get_best_measurement(measurements: Sequence[Measurement]) -> Measurement:
    return max(measurements, key=lambda measurement: measurement.score)


def group_by_dataset(measurements: Sequence[Measurement]) -> list[list[Measurement]]:
    groups: dict[str, list[Measurement]] = {}
    for measurement in measurements:
        groups.setdefault(measurement.dataset, []).append(measurement)
    return list(groups.values())


def format_dataset_heading(measurement: Measurement) -> str:
    return f"{measurement.dataset}: {measurement.measure} on {measurement.images:,} images"


def name_datasets(datasets: Sequence[Dataset]) -> dict[str, Dataset]:
    """Return `datasets` by protocol, or by location where several have the same protocol."""
    protocol_counts = Counter(dataset.protocol for dataset in datasets)
    return {
        dataset.protocol if protocol_counts[dataset.protocol] == 1 else dataset.location: dataset
        for dataset in datasets
    }
