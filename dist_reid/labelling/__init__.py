"""The one pipeline from embeddings, and what is known of them, to labels."""
