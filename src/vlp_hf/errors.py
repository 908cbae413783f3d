"""The error that users can fix."""


class InputError(ValueError):
    """A mistake in a file, argument or setting. The message names the cause and the fix in one line."""
