"""Conversion of matched contents to the report's groups of files that are present, unchanged and distinct."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain

from lookalike.duplicates.comparer import ContentComparer
from lookalike.duplicates.files import VerifiedFile, get_local_path, get_signature, group_by_identity, verify_file
from lookalike.duplicates.groups import DuplicateGroup, DuplicateImage, DuplicateReport, Link
from lookalike_db.catalog import duplicate_candidates
from lookalike_services.image_reader import get_image_path

MATCHES_PER_QUERY = 1_000
IDENTICAL_REASON = "The files are identical. This one is preferred for its plain, short path."
EQUIVALENT_REASON = "The files hold the same picture and metadata. This one is the oldest."
NOT_REDUNDANT_REASON = (
    "No file is safe to delete: the collections share this picture, but no one file is known to hold all that the "
    "others do. This one is the likeliest original."
)
SAME_FILE_REASON = "No file is safe to delete: both collections list one and the same file, which may be the only copy."

Match = tuple[Sequence[int], Sequence[str] | None]
"""Content ids, and the advantages of the first: noun phrases for what it has and another lacks.

The advantages are None if not all the other contents derive from the first.
"""


def build_report(
    comparer: ContentComparer, matches: Sequence[Match], collection_names: Mapping[int, str]
) -> DuplicateReport:
    """Return a group for each of `matches` that still has several files, after reading and verifying every file.

    `collection_names` maps collection ids to names. With two collections, a group must have a file in each.
    """
    report = DuplicateReport()
    for (content_ids, advantages), files in zip(matches, _verify_files(comparer, matches), strict=True):
        paths_by_file = [paths for same_bytes in _split_by_hash(files) for paths in group_by_identity(same_bytes)]
        if len(collection_names) > 1 and len({file.record.collection_id for file in files}) < len(collection_names):
            continue
        has_best = advantages is not None and any(file.record.content_id == content_ids[0] for file in files)
        group = _build_group(paths_by_file, advantages if has_best else None, collection_names)
        if len(group.images) > 1 and (has_best or len(collection_names) > 1):
            report.append(group)
        else:
            report.links += group.links
    report.sort(key=lambda group: group.images[0].path)
    report.links.sort(key=lambda link: link.path)
    return report


def _verify_files(comparer: ContentComparer, matches: Sequence[Match]) -> Iterator[list[VerifiedFile]]:
    """Yield the verified files of each of `matches`, in the order of its contents. Record the rest as unreadable."""
    for start in range(0, len(matches), MATCHES_PER_QUERY):
        id_lists, files = (
            [content_ids for content_ids, _ in matches[start : start + MATCHES_PER_QUERY]],
            defaultdict(list),
        )
        with comparer.backend.transaction() as db:
            records = duplicate_candidates.list_files(db, list(chain(*id_lists)))
        for record, file in zip(
            records, comparer.pool.map(lambda record: verify_file(record, comparer.image_reader), records), strict=True
        ):
            if file:
                files[record.content_id].append(file)
            else:
                comparer.unreadable_paths.add(get_image_path(record))
        yield from ([file for content_id in content_ids for file in files[content_id]] for content_ids in id_lists)


def _split_by_hash(files: Sequence[VerifiedFile]) -> list[list[VerifiedFile]]:
    """Group `files` by hash. Content ids are unsuitable: two collections have different ids for the same bytes."""
    by_hash = defaultdict(list)
    for file in files:
        by_hash[bytes(file.record.hash)].append(file)
    return list(by_hash.values())


def _build_group(
    paths_by_file: Sequence[Sequence[VerifiedFile]],
    advantages: Sequence[str] | None,
    collection_names: Mapping[int, str],
) -> DuplicateGroup:
    """Return the group for `paths_by_file`, which has the paths of each distinct file, the best file first.

    A file is listed once for each collection that has it, and its other paths become links. If `advantages` is None, or
    if both collections list one file, no file is redundant.
    """
    listed_files: list[VerifiedFile] = []
    links = []
    for target, *other_paths in paths_by_file:
        first_by_collection = {file.record.collection_id: file for file in reversed([target, *other_paths])}
        listed_files += sorted(first_by_collection.values(), key=lambda file: file is not target)
        links += [
            Link(
                file.record.id,
                collection_names[file.record.collection_id],
                file.path,
                file.classify_link(target),
                target.path,
            )
            for file in other_paths
        ]
    has_shared_file = len(listed_files) > len(paths_by_file)
    has_best = advantages is not None and not has_shared_file
    images = [
        _build_image(file, collection_names, redundant=has_best and index > 0)
        for index, file in enumerate(listed_files)
    ]
    signatures = {
        path: get_signature(file.stat_result)
        for file in listed_files
        if file.stat_result and (path := get_local_path(file.record))
    }
    return DuplicateGroup(
        images, SAME_FILE_REASON if has_shared_file else _build_reason(images, advantages), links, signatures
    )


def _build_image(file: VerifiedFile, collection_names: Mapping[int, str], redundant: bool) -> DuplicateImage:
    record = file.record
    properties = record.width, record.height, record.bytes, record.format, bytes(record.hash).hex()
    return DuplicateImage(
        record.id, collection_names[record.collection_id], file.path, *properties, redundant, file.resolved_path
    )


def _build_reason(images: Sequence[DuplicateImage], advantages: Sequence[str] | None) -> str:
    if advantages is None:
        return NOT_REDUNDANT_REASON
    if len({image.content for image in images}) <= 1:
        return IDENTICAL_REASON
    if not advantages:
        return EQUIVALENT_REASON
    *leading, last = advantages
    return f"The others can be derived from it. It has {', '.join(leading)}{' and ' * bool(leading)}{last}."
