"""Models, their vector tables, and nearest-neighbor search."""
