"""Top-k search and attention on each kind of hardware."""
