"""The methods, on arrays and numbers alone."""
