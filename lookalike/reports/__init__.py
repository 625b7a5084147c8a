"""Self-contained HTML reports, and the thumbnails that they embed."""
