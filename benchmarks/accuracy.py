"""Measures retrieval accuracy through the workers and the database."""

import shutil
import tempfile
from itertools import pairwise
from pathlib import Path
from random import Random

import lookalike
from benchmarks.commands import create_temporary_home
from benchmarks.context import BenchmarkContext
from benchmarks.reporting import get_primary_score, print_result
from lookalike.evaluation import evaluate, load_dataset, score_collection

HELD_OUT_HOLIDAYS = "holidays, queries left out"
# By preset, the minimum score on each dataset. None measures it without a target. The targets of `fast` and `accurate`
# are the scores of the baselines `light` and `usual`.
TARGET_SCORES: dict[str, dict[str, float | None]] = {
    "default": {"holidays": 0.93, "ukbench": 3.97, "oxford": 0.767, HELD_OUT_HOLIDAYS: 0.94},
    "fast": {"holidays": 0.874, "ukbench": 3.95, "oxford": None},
    "accurate": {"holidays": 0.894, "ukbench": 3.93, "oxford": 0.767},
    "simple": {"holidays": 0.72, "ukbench": 3.80, "oxford": None},
}
INCREMENT_BOUNDARIES = (0, 1, 21, 121, None)  # Slice bounds for additions of 1, 20, 100 and the remaining photos.
MAX_INCREMENTAL_DIFFERENCE = {"holidays": 0.01, "ukbench": 0.02}


def measure_presets(context: BenchmarkContext) -> None:
    datasets = {name: load_dataset(name, context.data_directory / name) for name in ("holidays", "ukbench", "oxford")}
    datasets[HELD_OUT_HOLIDAYS] = datasets["holidays"].held_out()
    with create_temporary_home() as home, lookalike.connect(home=home.path) as client:
        for preset, targets in TARGET_SCORES.items():
            for name, target in targets.items():
                score, measure = get_primary_score(evaluate(client, datasets[name], preset=preset))
                print_result(f"{preset}: {name}", score, measure, at_least=target)


def measure_incremental_indexing(context: BenchmarkContext) -> None:
    """Compare the score after indexing 1, 20, 100 and then the remaining photos with that of a single job."""
    with create_temporary_home() as home, lookalike.connect(home=home.path) as client:
        for name, max_difference in MAX_INCREMENTAL_DIFFERENCE.items():
            with tempfile.TemporaryDirectory() as directory:
                paths = sorted((context.data_directory / name).iterdir())
                Random(0).shuffle(paths)
                for start, end in pairwise(INCREMENT_BOUNDARIES):
                    for path in paths[start:end]:
                        shutil.copy(path, directory)
                    client.collection(name).index(directory)
                dataset = load_dataset(name, Path(directory))
                incremental_score, measure = get_primary_score(score_collection(client.collection(name), dataset))
                single_job_score, _ = get_primary_score(evaluate(client, dataset))
            label = f"{name}: {incremental_score:.3f} in steps, {single_job_score:.3f} at once"
            print_result(label, abs(incremental_score - single_job_score), measure, at_most=max_difference)
