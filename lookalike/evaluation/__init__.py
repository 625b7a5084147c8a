"""Scoring against ground truth, recipe tuning, and the experiments of the two papers. See docs/evaluation.md.

The modules `tuning`, `fusion_paper` and `simple_paper` import torch, so this package does not import them.
"""

from lookalike.evaluation.collection_scoring import evaluate, score_collection
from lookalike.evaluation.datasets.dataset import Dataset, Query
from lookalike.evaluation.datasets.protocols import load_dataset
from lookalike.evaluation.metrics.ranking import score_vectors
from lookalike.evaluation.metrics.scores import Scores

__all__ = ["Dataset", "Query", "Scores", "evaluate", "load_dataset", "score_collection", "score_vectors"]
