"""The routes for the web page's static files."""

from pathlib import Path

from fastapi import APIRouter, Response

from lookalike_core.errors import NotFound

# `mimetypes` would use the machine's configuration, and a browser rejects a module with the wrong media type.
MEDIA_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}
STATIC_DIRECTORY = Path(__file__).parents[1] / "static"
PATHS_BY_NAME = {path.name: path for path in STATIC_DIRECTORY.iterdir() if path.suffix in MEDIA_TYPES}

router = APIRouter(include_in_schema=False)


@router.get("/", name="home")
def get_home_page() -> Response:
    return get_static_file("index.html")


@router.get("/docs", name="docs")
def get_docs_page() -> Response:
    return get_static_file("docs.html")


@router.get("/page/{name}", name="page_file")
def get_static_file(name: str) -> Response:
    if name not in PATHS_BY_NAME:
        raise NotFound("The page has no such file.")
    return Response(PATHS_BY_NAME[name].read_bytes(), media_type=MEDIA_TYPES[PATHS_BY_NAME[name].suffix])
