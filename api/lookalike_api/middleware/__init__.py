"""ASGI middleware: access control, request limits and metrics."""
