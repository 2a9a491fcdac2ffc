"""Lets other machines build some of a run's engines into its cache."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar

# Is given the number of nodes in each segment, and a function that builds those at some positions. Whatever is
# not in the cache when it returns is built as usual, so it can change the time of a run but not the result.
Divider = Callable[[Sequence[int], Callable[[Sequence[int]], object]], None]

divider: ContextVar[Divider | None] = ContextVar("divider", default=None)
