"""The error that bad input gets."""


class InputError(ValueError):
    """A fault in the data or the settings that were given. Any other `ValueError` is our own.

    Examples
    --------
    >>> issubclass(InputError, ValueError)
    True
    """
