"""Finding, decoding, sampling and augmenting images."""
