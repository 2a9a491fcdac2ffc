"""The errors that a user can act on. Each message names the cause and the next step."""


class Error(Exception):
    """Base of every error that this package raises on purpose."""

    exit_code = 2


class InputError(Error):
    """Bad usage, or a file that cannot be read."""


class UnavailableError(Error):
    """This machine cannot do what was asked for."""

    exit_code = 3
