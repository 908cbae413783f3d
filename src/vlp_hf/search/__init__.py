"""Finding images for texts: embeddings, a folder's index, and re-ranking by a fusion model."""
