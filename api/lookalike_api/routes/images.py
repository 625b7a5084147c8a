"""The routes that list, upload, remove and display images."""

import json
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Query, Request, Response

from lookalike import catalog
from lookalike.jobs import JobStatus
from lookalike.reports.thumbnails import encode_thumbnail
from lookalike_api.dependencies import CollectionDependency, StateDependency
from lookalike_api.forms import describe_form_request, read_form
from lookalike_api.responses import AsciiJSONResponse
from lookalike_api.routes.jobs import submit_job
from lookalike_api.schemas import (
    ImageId,
    ImageListParameters,
    PreviewParameters,
    ThumbnailParameters,
    UploadParameters,
    reject_repeated_query_parameters,
)
from lookalike_api.settings import MAX_UPLOAD_FILES
from lookalike_core.errors import InvalidRequest, UnreadableImage
from lookalike_vision.decoding import decode

IMAGES_PATH = "/collections/{name}/images"
JPEG_ROUTE_OPTIONS: dict[str, Any] = {"response_class": Response, "responses": {200: {"content": {"image/jpeg": {}}}}}
THUMBNAIL_CACHE_CONTROL = "private, max-age=3600"  # Bounded, since a file that is modified in place keeps its id.

router = APIRouter(tags=["Images"], dependencies=[Depends(reject_repeated_query_parameters)])


@router.get(IMAGES_PATH, name="list_images", response_model=list[catalog.Image])
async def list_images(
    state: StateDependency, collection: CollectionDependency, parameters: Annotated[ImageListParameters, Query()]
) -> AsciiJSONResponse:
    """Indexed images, by path. The header `Lookalike-Notes` holds any hints on the filters, as a JSON array."""
    page = await state.executors.lookups.run(collection.images, parameters.where, parameters.limit, parameters.offset)
    return AsciiJSONResponse(page, headers={"Lookalike-Notes": json.dumps(page.notes)} if page.notes else None)


@router.post(
    IMAGES_PATH,
    name="upload_images",
    status_code=202,
    response_model=JobStatus,
    openapi_extra=describe_form_request(UploadParameters, MAX_UPLOAD_FILES),
)
async def upload_images(
    request: Request, state: StateDependency, collection: CollectionDependency
) -> AsciiJSONResponse:
    """Queue images that the database is to keep. A new collection gets the default preset."""
    async with read_form(request, UploadParameters, MAX_UPLOAD_FILES) as (parameters, files):
        if not files:
            raise InvalidRequest("Send at least one file in the field `image`.")
        # A generator, so that the files are read in the executor and not in the event loop.
        uploads = ((upload.filename or "image", upload.file.read()) for upload in files)
        return await submit_job(state, lambda: collection.upload(list(uploads), parameters.metadata))


@router.get(IMAGES_PATH + "/{image_id}", name="get_image", response_model=catalog.Image)
async def get_image(state: StateDependency, collection: CollectionDependency, image_id: ImageId) -> AsciiJSONResponse:
    """An image's path, size and metadata."""
    return AsciiJSONResponse(await state.executors.lookups.run(collection.image, image_id))


@router.delete(IMAGES_PATH + "/{image_id}", name="remove_image", status_code=204)
async def remove_image(state: StateDependency, collection: CollectionDependency, image_id: ImageId) -> None:
    """Take an image out of the collection. A file is not touched, and returns when its source is indexed again."""
    await state.executors.changes.run(collection.remove, image_id)
    state.duplicate_scans.discard_scans(collection.name)


@router.get(IMAGES_PATH + "/{image_id}/thumbnail", name="get_thumbnail", **JPEG_ROUTE_OPTIONS)
async def get_thumbnail(
    request: Request,
    state: StateDependency,
    collection: CollectionDependency,
    image_id: ImageId,
    parameters: Annotated[ThumbnailParameters, Query()],
) -> Response:
    """An upright JPEG of an indexed image."""
    image = await state.executors.lookups.run(collection.image, image_id)
    headers = {"Cache-Control": THUMBNAIL_CACHE_CONTROL, "ETag": f'"{image.content[:32]}-{parameters.side}"'}
    if headers["ETag"] in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    jpeg = await state.executors.thumbnails.run(collection.thumbnail, image_id, parameters.side)
    return Response(jpeg, headers=headers, media_type="image/jpeg")


@router.post(
    "/preview", name="preview", openapi_extra=describe_form_request(PreviewParameters, 1), **JPEG_ROUTE_OPTIONS
)
async def create_preview(request: Request, state: StateDependency) -> Response:
    """An upload as a search sees it, also where a browser can't show it. `Image-Size` is its full `WIDTHxHEIGHT`."""
    async with read_form(request, PreviewParameters, 1) as (parameters, files):
        if not files:
            raise InvalidRequest("Send a file in the field `image`.")
        return await state.executors.thumbnails.run(lambda: _render_preview(files[0].file.read(), parameters.side))


def _render_preview(data: bytes, max_size: int) -> Response:
    try:
        image = decode(data, max_size)
    except UnreadableImage as error:
        raise UnreadableImage(f"Can't read the image: {error}.") from error
    size = f"{image.metadata.width}x{image.metadata.height}"
    return Response(encode_thumbnail(image, max_size), headers={"Image-Size": size}, media_type="image/jpeg")
