"""The paths that a benchmark part receives: the datasets, the baseline script and the generated inputs."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

DATASET_NAMES = ("holidays", "ukbench", "oxford", "training")
BUNDLED_BASELINE = Path(__file__).with_name("baseline.py")


@dataclass(frozen=True)
class BenchmarkContext:
    data_directory: Path
    """Contains a directory for each of DATASET_NAMES, and the directories `large` and `formats`."""
    baseline_script: Path
    input_directory: Path
    """Caches the generated inputs."""

    def list_photos(self) -> list[Path]:
        return list_jpeg_files(self.data_directory / name for name in DATASET_NAMES)

    def get_or_create_input(self, name: str, populate: Callable[[Path], object]) -> Path:
        """Return the input directory `name`. If it does not exist, `populate` fills it first.

        The directory gets its name only when it is complete, so an interrupted run leaves no partial input.
        """
        directory = self.input_directory / name
        if not directory.exists():
            staging_directory = directory.with_suffix(".new")
            staging_directory.mkdir(parents=True, exist_ok=True)
            populate(staging_directory)
            staging_directory.rename(directory)
        return directory


def list_jpeg_files(directories: Iterable[Path]) -> list[Path]:
    return sorted(path for directory in directories for path in directory.rglob("*.jpg"))
