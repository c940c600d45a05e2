"""The loop that every rank runs."""
