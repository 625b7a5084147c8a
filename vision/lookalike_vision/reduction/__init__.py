"""The conversion of stored blocks to vectors: fusion, PCA and alignment."""
