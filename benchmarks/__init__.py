"""Each stage timed beside its peers: `python -m benchmarks --help`."""
