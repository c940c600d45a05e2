"""The error that a user can put right."""


class UserError(ValueError):
    """A mistake in the input or the settings. Its message names the cause and the remedy."""
