"""Collections, their sources, their images and the contents of those images."""
