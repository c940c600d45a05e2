"""The ways in which a job ends early through no fault of the code."""


class UserError(ValueError):
    """A mistake in the input or the settings. Its message names the cause and the remedy."""


class Interrupted(Exception):
    """A run was asked to stop, and has saved. The same command continues it."""
