"""Scoring a ranking, and re-ranking it."""
