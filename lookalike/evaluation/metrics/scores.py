"""The measures of retrieval accuracy: mean average precision, the N-S score, and precision and recall at k."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any, NamedTuple

from lookalike.evaluation.datasets.dataset import Dataset, Query

DEFAULT_CUTOFFS = (1, 5, 10, 100)
UKBENCH_GROUP_SIZE = 4


class QueryOutcome(NamedTuple):
    """The ranking of one query, after the removal of its ignored images."""

    query: Query
    ranks: Sequence[int]
    """The zero-based ranks of the relevant images, in ascending order."""
    top_indices: Sequence[int]
    """The first results, as indices into `Dataset.images`."""
    last_relevant_index: int
    """The index in `Dataset.images` of the relevant image that ranks last."""

    @property
    def average_precision(self) -> float:
        """The area under the precision-recall curve by the trapezoid rule, as Holidays and Oxford define it."""
        # Each relevant image adds a trapezoid between the precision before it and the precision after it.
        precision_sums = (
            (hit_count / rank if rank else 1) + (hit_count + 1) / (rank + 1)
            for hit_count, rank in enumerate(self.ranks)
        )
        return sum(precision_sums) / (2 * len(self.ranks))

    def count_hits(self, k: int) -> int:
        """Return the number of relevant images among the first `k` results."""
        return bisect_left(self.ranks, k)


@dataclass(frozen=True, repr=False)
class Scores:
    """The accuracy on a dataset. Each measure is a mean over the queries."""

    dataset: Dataset
    """The dataset as it was scored, without the files that could not be read."""
    outcomes: Sequence[QueryOutcome]

    @property
    def map(self) -> float:
        """The mean average precision."""
        return fmean(outcome.average_precision for outcome in self.outcomes)

    @property
    def ns(self) -> float | None:
        """The number of relevant images among the first four results, or None if the protocol is not `ukbench`.

        A held-out query counts as its own first hit, so that the maximum is still 4.
        """
        if self.dataset.protocol != "ukbench":
            return None
        return fmean(
            outcome.count_hits(UKBENCH_GROUP_SIZE)
            if outcome.query.path in outcome.query.relevant
            else 1 + outcome.count_hits(UKBENCH_GROUP_SIZE - 1)
            for outcome in self.outcomes
        )

    def precision(self, k: int) -> float:
        """Return the fraction of the first `k` results that are relevant."""
        return fmean(outcome.count_hits(k) / k for outcome in self.outcomes)

    def recall(self, k: int) -> float:
        """Return the fraction of the relevant images that are among the first `k` results."""
        return fmean(outcome.count_hits(k) / len(outcome.ranks) for outcome in self.outcomes)

    def to_json(self, cutoffs: Sequence[int] = DEFAULT_CUTOFFS) -> dict[str, Any]:
        """Return all measures, with the precision and the recall at each k in `cutoffs`."""
        return {
            "protocol": self.dataset.protocol,
            "images": len(self.dataset.images),
            "queries": len(self.outcomes),
            "map": self.map,
            **({} if self.ns is None else {"ns": self.ns}),
            "precision": {str(k): self.precision(k) for k in cutoffs},
            "recall": {str(k): self.recall(k) for k in cutoffs},
            "notes": list(self.dataset.notes),
        }

    @property
    def summary(self) -> str:
        ns_text = "" if self.ns is None else f"N-S {self.ns:.3f}, "
        return f"{ns_text}mAP {self.map:.3f} for {len(self.outcomes):,} queries in {len(self.dataset.images):,} images"

    def __repr__(self) -> str:
        return f"<Scores: {self.summary}>"
