"""Image decoding for both indexing and queries: from file bytes to upright sRGB pixels, as a viewer renders them."""

from lookalike_vision.decoding.decoder import decode, decode_from_memory

__all__ = ["decode", "decode_from_memory"]
