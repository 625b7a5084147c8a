"""The version of the code that turns a file's bytes into blocks."""

FEATURE_VERSION = 2
"""Part of every block's fingerprint. Increment it when the same file and settings give different blocks.

Workers then encode each older collection again in the background. `tests/unit/vision/test_reference_blocks.py` fails
if the blocks change without an increment.
"""

OLDEST_SERVED_FEATURE_VERSION = 1
"""Models of this feature version or later remain usable for searches and additions until they are upgraded."""
