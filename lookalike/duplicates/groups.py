"""The public result types of a duplicate scan."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from lookalike_core.errors import LookalikeError

LinkKind = Literal["symlink", "hard link", "same file"]


@dataclass(frozen=True)
class Link:
    """Another path of a listed file. Deleting this path reclaims no space, or deletes the listed file itself."""

    id: int
    collection: str
    path: str
    kind: LinkKind
    """A "symlink" path goes through a symlink. A "same file" path goes through another mount or collection."""
    target: str
    """The path under which the file is listed."""

    @property
    def description(self) -> str:
        return f"Not a copy, but another path ({self.kind}) of {self.target}"


@dataclass(frozen=True)
class DuplicateImage:
    id: int
    collection: str
    path: str
    width: int
    height: int
    bytes: int
    format: str
    content: str
    """The SHA-256 of the file's bytes, which is equal for exact copies."""
    redundant: bool = False
    """Whether this file can be derived from the group's best file, so that deleting it loses no information."""
    resolved_path: str | None = None
    """The real path of the file, if `path` goes through a symlink."""


@dataclass(frozen=True)
class DuplicateGroup:
    images: list[DuplicateImage]
    """The best file comes first."""
    reason: str
    """Why the best file was chosen, or why no file is safe to delete."""
    links: list[Link] = field(default_factory=list)
    signatures: dict[str, tuple[int, ...]] = field(default_factory=dict, compare=False, repr=False)
    """The inode, size and modification time of each local file when it was verified, by path."""

    @property
    def best(self) -> DuplicateImage:
        """The file that the `redundant` images derive from. If there are none, the likeliest original."""
        return self.images[0]

    def to_json(self) -> dict[str, Any]:
        return {
            "paths": [image.path for image in self.images],
            "best": self.best.path,
            "reason": self.reason,
            "redundant": [image.path for image in self.images if image.redundant],
            "images": [asdict(image) for image in self.images],
            "links": [asdict(link) for link in self.links],
        }


class DuplicateReport(list[DuplicateGroup]):
    """The groups, sorted by the path of their first file."""

    def __init__(
        self, groups: Iterable[DuplicateGroup] = (), links: Iterable[Link] = (), problems: Iterable[str] = ()
    ) -> None:
        super().__init__(groups)
        self.links = list(links)
        """The additional paths of files that are in no group."""
        self.problems = list(problems)
        """A sentence for each reason why the groups may be incomplete."""

    @property
    def warning(self) -> str | None:
        return "The check is incomplete. " + " ".join(self.problems) if self.problems else None


class IncompleteCheck(LookalikeError):
    """A comparison of two collections that could not cover all their images. `report` has the partial result."""

    def __init__(self, report: DuplicateReport) -> None:
        super().__init__(report)
        self.report = report

    def __str__(self) -> str:
        return str(self.report.warning)
