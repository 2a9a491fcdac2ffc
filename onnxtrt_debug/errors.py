"""The errors that a user can act on. Each message names the cause and the next step."""

from collections.abc import Iterator
from contextlib import contextmanager


class Error(Exception):
    """Base of every error that this package raises on purpose."""

    exit_code = 2


class InputError(Error):
    """Bad usage, or a file that cannot be read."""


class UnavailableError(Error):
    """This machine cannot do what was asked for."""

    exit_code = 3


@contextmanager
def within_memory() -> Iterator[None]:
    try:
        yield
    except MemoryError as error:
        raise UnavailableError("This machine has too little memory for the model. Give smaller --shapes.") from error
