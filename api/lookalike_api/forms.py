"""Parses requests whose parameters are in the query string, a form or both, with files in the field `image`."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any, TypeVar, get_origin

from fastapi import Request
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from lookalike_api.schemas import reject_repeated_names
from lookalike_core.errors import InvalidRequest

FILE_FIELD = "image"
FORM_CONTENT_TYPES = ("multipart/form-data", "application/x-www-form-urlencoded")
MAX_FIELDS = 100
MAX_FIELD_BYTES = 100_000  # Limits an upload's metadata to the maximum size of a sidecar file in an archive.

Model = TypeVar("Model", bound=BaseModel)


@asynccontextmanager
async def read_form(
    request: Request, model: type[Model], max_files: int
) -> AsyncIterator[tuple[Model, list[UploadFile]]]:
    """Yield the parameters, validated as `model`, and up to `max_files` files.

    Large files are spooled to temporary files, which are deleted when the block exits.
    """
    content_type = request.headers.get("content-type")
    if request.method == "POST" and content_type and not content_type.lower().startswith(FORM_CONTENT_TYPES):
        raise HTTPException(415, f"Send multipart/form-data, as `curl -F {FILE_FIELD}=@photo.jpg` does.")
    async with request.form(max_files=max_files, max_fields=MAX_FIELDS, max_part_size=MAX_FIELD_BYTES) as form:
        files, text_fields = [], []
        for name, value in [*request.query_params.multi_items(), *form.multi_items()]:
            if isinstance(value, UploadFile) != (name == FILE_FIELD):
                raise InvalidRequest(
                    f"Send each image as a file in the field `{FILE_FIELD}`, as "
                    f"`curl -F {FILE_FIELD}=@photo.jpg` does. The server opens no path or URL for a caller."
                )
            if isinstance(value, UploadFile):
                files.append(value)
            elif value:
                text_fields.append((name, value))
        yield _validate_fields(model, text_fields), files


def describe_query_request(model: type[BaseModel]) -> dict[str, Any]:
    """Return an `openapi_extra` with the fields of `model` as query parameters, which FastAPI can't infer."""
    fields = model.model_json_schema()["properties"].items()
    return {
        "parameters": [
            {"name": name, "in": "query", "description": field["description"], "schema": field}
            for name, field in fields
        ]
    }


def describe_form_request(model: type[BaseModel], max_files: int) -> dict[str, Any]:
    """Return an `openapi_extra` for a route that calls `read_form` with `model` and `max_files`."""
    files_schema = {
        "type": "array",
        "items": {"type": "string", "format": "binary"},
        "maxItems": max_files,
        "description": "An image file." + (f" Repeat it for up to {max_files}." if max_files > 1 else ""),
    }
    schema = {"type": "object", "properties": {FILE_FIELD: files_schema, **model.model_json_schema()["properties"]}}
    return describe_query_request(model) | {"requestBody": {"content": {FORM_CONTENT_TYPES[0]: {"schema": schema}}}}


def _validate_fields(model: type[Model], text_fields: list[tuple[str, str]]) -> Model:
    reject_repeated_names(name for name, _ in text_fields)
    values: dict[str, Any] = {}
    for name, text in text_fields:
        field = model.model_fields.get(name)
        values[name] = [*values.get(name, ()), text] if field and get_origin(field.annotation) is list else text
    try:
        return model.model_validate(values)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
