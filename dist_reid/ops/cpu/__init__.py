"""Exact top-k search on a CPU."""
