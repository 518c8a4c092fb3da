"""The error that the command line reports as a user's mistake."""


class InputError(ValueError):
    """A file, an option or a data set cannot be used. The message names the cause.

    It is a `ValueError`. The command line prints its message and exits with status 2.
    """


class InputTypeError(InputError, TypeError):
    """An argument of the wrong type."""


class NotFiniteError(InputError):
    """A model made NaN or infinity, as it does when its learning rate is too high."""
