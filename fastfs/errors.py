"""The error that the command line reports as a user's mistake."""


class InputError(ValueError):
    """A file, option or data set that cannot be used; the message names the cause."""


class InputTypeError(InputError, TypeError):
    """An argument of the wrong type."""
