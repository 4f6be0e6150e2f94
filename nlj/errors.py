"""The errors that a user can act on."""


class InputError(ValueError):
    """A formula, data set or option that cannot be used; the message names the cause."""


class TooLargeError(InputError):
    """A problem past one of the stated limits; the message gives its size."""
