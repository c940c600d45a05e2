"""Which images are scored against which, and the scoring."""
