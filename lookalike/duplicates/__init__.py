"""Detection of exact and edited copies, within a collection or between two. `finding.py` is the entry point.

A content is a distinct byte sequence in a collection, which several image paths may share.
"""
