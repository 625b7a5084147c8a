"""Lets a collection copy the models of another, so that SQL can compare the vectors of the two."""

from sqlalchemy import Connection

from lookalike_core.errors import InvalidRequest
from lookalike_core.recipes import Recipe
from lookalike_db.catalog import collections
from lookalike_db.index import models
from lookalike_db.records import CollectionRecord
from lookalike_services.unfinished_jobs import has_running_job, retire_drafts


def share_model(db: Connection, name: str, source_name: str) -> CollectionRecord:
    """Return the collection `name`, which from now on copies each model of `source_name`. Create it if necessary."""
    collections.validate_collection_name(source_name)
    source = collections.get_collection_by_name(db, source_name)
    if source.model_source_id:  # Sharing is never chained: use the collection that fitted the model.
        source = collections.get_collection(db, source.model_source_id)
    shared_model = models.get_current_model(db, source.id)
    if shared_model is None:
        raise InvalidRequest(f"The collection {source_name!r} has no model to share yet. Index images into it first.")
    collection = collections.find_collection(db, name) or collections.create_collection(
        db, name, Recipe.from_stored(shared_model.recipe), source.preset
    )
    if source.id in (collection.id, collection.model_source_id):
        return collection
    if collection.model_id or has_running_job(db, collection.id):
        raise InvalidRequest(
            f"The collection {name!r} has a model of its own, and that of {source_name!r} would invalidate its saved "
            f"vectors. Index into a new collection with -c, or drop {name!r} first."
        )
    retire_drafts(db, collection.id)
    return collections.update_collection(
        db, collection.id, model_source_id=source.id, recipe=shared_model.recipe, preset=source.preset
    )
