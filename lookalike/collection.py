"""A named set of images that are searched together."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from sqlalchemy import Connection

from lookalike import source_selection
from lookalike.arguments import is_number, parse_filters, to_integer
from lookalike.backend import Backend
from lookalike.background_refits import iterate_background_refits
from lookalike.catalog import Image, get_image, list_images
from lookalike.duplicates.groups import DuplicateReport
from lookalike.jobs import Job, OnProgress, Summary
from lookalike.search.query_image import Example, QueryImage, normalize_location, parse_crop
from lookalike.search.results import Page, Results
from lookalike.search.searcher import Searcher, retry_on_model_change
from lookalike.search.sql_export import build_search_statement
from lookalike.search.types import SearchOptions
from lookalike.source_selection import Location
from lookalike.status import CollectionStatus, load_collection_status
from lookalike_core.box import Box
from lookalike_core.errors import JobFailed, SourceUnavailable, UnreadableImage
from lookalike_core.recipes import Recipe, choose_recipe
from lookalike_db.catalog import collections, images
from lookalike_db.records import CollectionRecord, JobRecord
from lookalike_services import collection_removal, job_submission
from lookalike_services.collection_removal import RemovalTarget
from lookalike_services.image_reader import get_image_path
from lookalike_services.job_submission import ModelRequest

QUERY_CHUNK_SIZE = 32  # The number of queries that are encoded in one batch.


class Failure(NamedTuple):
    """A file that could not be indexed."""

    path: str
    reason: str


class Collection:
    def __init__(self, backend: Backend, name: str) -> None:
        collections.validate_collection_name(name)
        self.name = name
        self.backend = backend

    def index(self, *sources: Location, on_progress: OnProgress | None = None, **options: Any) -> Summary:
        """Call `submit` with `sources` and `options`, then wait for the job and for the small refits that it causes.

        `on_progress` receives each polled JobStatus.
        """
        summary = self.submit(*sources, **options).wait(on_progress)
        for refit in iterate_background_refits(self.backend, self.name, include_large=False):
            try:
                summary.notes.extend(refit.wait(on_progress).notes)
            except JobFailed as error:
                summary.notes.append(f"The background refit did not finish: {error}")
        return summary

    def submit(
        self,
        *sources: Location,
        preset: str | None = None,
        recipe: Recipe | Path | str | None = None,
        train: Location | None = None,
        model_from: str | None = None,
        exclude: Sequence[str] | None = None,
        gps: bool | None = None,
        encoding: str | None = None,
        remove_missing: bool = False,
    ) -> Job:
        """Queue a job that synchronizes the collection with `sources`, or with its stored sources if none is given.

        `preset` or `recipe` selects the features, and `train` an independent set to fit their vocabularies on.
        Alternatively, `model_from` names a collection whose model to share. The `exclude` globs and the `encoding` of
        tables are stored with the sources, and `gps` with the collection, until they are given again.
        `remove_missing` confirms that missing files were deleted, even if their drive seems to be unmounted.
        """
        source_selection.validate_text_encoding(encoding)
        chosen_recipe = choose_recipe(preset, recipe)
        model = ModelRequest(chosen_recipe, preset, source_selection.resolve_training_source(train), model_from)
        specs = source_selection.resolve_sources(self.backend, self.name, sources)
        self.backend.prepare_for_jobs()
        patterns = [exclude] if isinstance(exclude, str) else exclude
        request = replace(
            source_selection.build_index_request(self.backend, self.name, specs, remove_missing),
            model=model,
            exclude=patterns,
            keep_exclusions=bool(patterns) and not sources,
            gps=gps,
            encoding=encoding,
            roots=self.backend.roots if sources else None,
        )
        return self._submit_job(lambda db: job_submission.submit_index_job(db, self.name, request))

    def upload(self, files: Sequence[tuple[str, bytes]], metadata: Mapping[str, Any] | None = None) -> Job:
        """Queue a job that stores `files`, which are (name, bytes), in the database, each with `metadata`."""
        return self._submit_job(lambda db: job_submission.submit_upload_job(db, self.name, files, metadata))

    def refit(
        self,
        *,
        preset: str | None = None,
        recipe: Recipe | Path | str | None = None,
        train: Location | None = None,
        vocabularies: bool = False,
    ) -> Job:
        """Queue a job that fits a new model. `preset`, `recipe` and `train` are as in `submit`.

        The job reuses stored features, unless `vocabularies` makes it fit the vocabularies again and read every file.
        """
        request = ModelRequest(choose_recipe(preset, recipe), preset, source_selection.resolve_training_source(train))
        return self._submit_job(lambda db: job_submission.submit_refit_job(db, self.name, request, vocabularies))

    def retry(self) -> Job:
        """Queue a job that reads the failed files again, and completes the jobs that failed or were cancelled."""
        request = source_selection.build_retry_request(self.backend, self.name)
        return self._submit_job(lambda db: job_submission.submit_retry_job(db, self.name, request))

    def search(self, query: Example | list[Example], k: int = 10, **options: Any) -> Results:
        """Return the `k` images nearest to `query`, which may be a list of examples. `options` go to `search_many`."""
        return next(self.search_many([query], k, **options))

    def search_many(
        self,
        queries: Iterable[Example | list[Example]],
        k: int = 10,
        *,
        crop: Sequence[int] | None = None,
        where: str | Sequence[str] = (),
        offset: int = 0,
        max_distance: float | None = None,
        exact: bool = False,
        expand: bool = False,
        verify: bool = False,
        skip_unreadable: bool = False,
    ) -> Iterator[Results]:
        """Yield the `k` nearest images to each of `queries`, after skipping the first `offset`.

        `crop` is (x, y, width, height) in the upright query's pixels. `where` filters the results, and `max_distance`
        excludes farther ones. `exact` bypasses the approximate index, `expand` searches again with the best results
        added to the query, and `verify` re-ranks by geometric verification. With `skip_unreadable`, an unreadable query
        yields empty results with an `error` instead of raising an exception.
        """
        options = SearchOptions(k, offset, exact, expand, verify, max_distance, parse_filters(where))
        query_iterator = iter(queries)
        while chunk := list(islice(query_iterator, QUERY_CHUNK_SIZE)):
            yield from retry_on_model_change(
                self.backend, self.name, partial(self._search_chunk, chunk, parse_crop(crop), options, skip_unreadable)
            )

    def duplicates(
        self, against: str | None = None, on_progress: Callable[[int, int, int], None] | None = None
    ) -> DuplicateReport:
        """Return the groups of copies, or the images that this collection shares with the collection `against`.

        `on_progress` receives (completed content count, total content count, unreadable file count).
        Raise IncompleteCheck if a comparison with `against` could not cover every image.
        """
        from lookalike.duplicates.finding import find_duplicates

        if against is not None:
            collections.validate_collection_name(against)
        return find_duplicates(self.backend, self.name, against, on_progress)

    def encode(self, image: Example, crop: Sequence[int] | None = None) -> list[float]:
        """Return the vector of `image`, or of its region `crop`, under the current model, for use in SQL."""

        def encode_query(searcher: Searcher) -> list[float]:
            return json.loads(searcher.get_query_vectors(searcher.create_query_images(image, parse_crop(crop)))[0])

        return retry_on_model_change(self.backend, self.name, encode_query)

    def statement(
        self,
        query: Example | list[Example],
        k: int = 10,
        *,
        crop: Sequence[int] | None = None,
        where: str | Sequence[str] = (),
        **options: Any,
    ) -> str:
        """Return SQL on the collection's view that is equivalent to `search` with the same arguments."""
        search_options = SearchOptions(k, filters=parse_filters(where), **options)

        def build_statement(searcher: Searcher) -> str:
            examples = searcher.create_query_images(query, parse_crop(crop))
            return build_search_statement(searcher, self.name, examples, search_options)

        return retry_on_model_change(self.backend, self.name, build_statement)

    def images(self, where: str | Sequence[str] = (), limit: int = 100, offset: int = 0) -> Page[Image]:
        """Return `limit` of the indexed images that match `where`, ordered by path, after the first `offset`."""
        with self.backend.transaction() as db:
            return list_images(db, self._get_record(db).id, parse_filters(where), limit, offset)

    def image(self, image_id: int) -> Image:
        with self.backend.transaction() as db:
            return get_image(db, self._get_record(db).id, image_id)

    def thumbnail(self, image_id: int, side: int = 256) -> bytes:
        """Return a JPEG of the image `image_id`, whose longer side is at most `side` pixels."""
        with self.backend.transaction() as db:
            collection_id = self._get_record(db).id
        return _render_thumbnail(QueryImage(self.backend, collection_id, image_id), to_integer(side, "side", minimum=1))

    def contact_sheet(self, searches: Sequence[Results], fragment: bool = False) -> str:
        """Return a self-contained HTML page of `searches`, or with `fragment`, HTML to embed in another page."""
        from lookalike.reports.html import render_contact_sheet

        return render_contact_sheet(searches, self.thumbnail, fragment)

    def status(self) -> CollectionStatus:
        with self.backend.transaction() as db:
            return load_collection_status(db, self._get_record(db))

    @property
    def recipe(self) -> Recipe:
        with self.backend.transaction() as db:
            return Recipe.from_stored(self._get_record(db).recipe)

    def failures(self, limit: int | None = None, offset: int = 0) -> list[Failure]:
        """Return up to `limit` of the files that could not be indexed, after the first `offset`."""
        limit = None if limit is None else to_integer(limit, "limit", minimum=0)
        offset = to_integer(offset, "offset", minimum=0)
        with self.backend.transaction() as db:
            records = images.list_failures(db, self._get_record(db).id, limit, offset)
            return [Failure(get_image_path(record), record.error) for record in records]

    def freeze(self, frozen: bool = True) -> None:
        """With `frozen`, disable automatic refits, so that the vectors change only on an explicit `refit`."""
        with self.backend.transaction() as db:
            collections.update_collection(db, self._get_record(db).id, frozen=frozen)

    def remove(self, *locations: Location | int) -> int:
        """Remove `locations`, which are image ids, or paths of images, directories or sources. No file is deleted.

        Return the number of removed images.
        """
        targets = [
            RemovalTarget(os.fsencode(self.image(location).path), to_integer(location, "id"))
            if is_number(location)
            else RemovalTarget(normalize_location(location))
            for location in locations
        ]
        return collection_removal.remove_images(self.backend.transaction, self.name, targets)

    def drop(self) -> None:
        """Delete the collection, with its view and its uploads. No file is deleted."""
        collection_removal.drop_collection(self.backend.transaction, self.name)

    def _get_record(self, db: Connection) -> CollectionRecord:
        return collections.get_collection_by_name(db, self.name)

    def _submit_job(self, insert_job: Callable[[Connection], JobRecord]) -> Job:
        return Job(self.backend, self.backend.submit_job(insert_job))

    def _search_chunk(
        self,
        queries: Sequence[Any],
        crop: Box | None,
        options: SearchOptions,
        skip_unreadable: bool,
        searcher: Searcher,
    ) -> list[Results]:
        """Encode `queries` in one batch, and search for each. If one is unreadable, retry them individually."""
        try:
            groups = [searcher.create_query_images(query, crop) for query in queries]
            vectors = iter(searcher.get_query_vectors([example for group in groups for example in group]))
            return [
                Results(
                    " + ".join(example.label for example in group),
                    searcher.search(group, list(islice(vectors, len(group))), options),
                    render=lambda results: self.contact_sheet([results], fragment=True),
                    preview=partial(_render_thumbnail, group[0]),
                )
                for group in groups
            ]
        except (UnreadableImage, SourceUnavailable) as error:
            if not skip_unreadable:
                raise
            if len(queries) == 1:
                return [Results(str(queries[0]) if isinstance(queries[0], str | Path) else "image", error=str(error))]
            return [self._search_chunk([query], crop, options, True, searcher)[0] for query in queries]


def _render_thumbnail(image: QueryImage, max_size: int) -> bytes:
    from lookalike.reports.thumbnails import encode_thumbnail

    return encode_thumbnail(image.decode(max_size), max_size)
