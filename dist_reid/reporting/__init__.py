"""What a person reads: the epoch's record, the pages and the curves."""
