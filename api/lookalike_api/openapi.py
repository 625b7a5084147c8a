"""Completes the OpenAPI document with the public schema names and the token's security scheme."""

import json
from functools import cache
from typing import Any

from fastapi import FastAPI

from lookalike_api.errors import ErrorResponse
from lookalike_api.routes.collections import FailureResponse
from lookalike_api.routes.duplicates import DuplicateGroupResponse, DuplicateScanResponse
from lookalike_api.routes.searches import SearchResponse, StatementResponse
from lookalike_api.routes.server import LimitsResponse
from lookalike_api.schemas import IndexRequestBody

# Generated clients use these names, so they must not follow a class's name. The client's result classes are not
# listed, because their class names are public in Python too.
SCHEMA_NAMES: dict[type, str] = {
    LimitsResponse: "Allowed",
    FailureResponse: "Failure",
    DuplicateScanResponse: "Findings",
    SearchResponse: "Found",
    DuplicateGroupResponse: "Group",
    IndexRequestBody: "Indexing",
    ErrorResponse: "Problem",
    StatementResponse: "Statement",
}


def customize_openapi(app: FastAPI, has_token: bool) -> None:
    """Make `app` serve a document that uses SCHEMA_NAMES and, if `has_token`, declares bearer authentication."""
    generate_default_document = app.openapi

    @cache
    def generate_document() -> dict[str, Any]:
        document = _rename_schemas(generate_default_document())
        if has_token:  # A middleware checks the token, so FastAPI does not know about it.
            document["components"]["securitySchemes"] = {"token": {"type": "http", "scheme": "bearer"}}
            document["security"] = [{"token": []}]
        return document

    app.openapi = generate_document  # type: ignore[method-assign]


def _rename_schemas(document: dict[str, Any]) -> dict[str, Any]:
    public_names = {model.__name__: name for model, name in SCHEMA_NAMES.items()}
    text = json.dumps(document)
    for class_name, name in public_names.items():
        text = text.replace(f'"#/components/schemas/{class_name}"', f'"#/components/schemas/{name}"')
    renamed = json.loads(text)
    schemas = renamed["components"]["schemas"]
    for class_name, name in public_names.items():
        schemas[name] = schemas.pop(class_name) | {"title": name}
    renamed["components"]["schemas"] = dict(sorted(schemas.items()))
    return renamed
