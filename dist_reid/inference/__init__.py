"""Running a finished network: images in, embeddings out."""
