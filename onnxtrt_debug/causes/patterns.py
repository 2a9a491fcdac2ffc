"""Searches text for many expressions in one pass. RE2 keeps the time linear whatever the text holds."""

from collections.abc import Callable, Iterable
from functools import cache
from typing import Any, Generic, TypeVar

import re2

T = TypeVar("T")


def _options(*, bytewise: bool) -> Any:
    options = re2.Options()
    options.log_errors = False
    options.max_mem = 48 << 20  # room for the automaton, which is built as the text calls for it
    if bytewise:
        options.encoding = re2.Options.Encoding.LATIN1  # any bytes are valid
    return options


class PatternSet(Generic[T]):
    """Expressions, each with a label. Case is ignored unless an expression says `(?-i:...)`."""

    def __init__(self, labelled: Iterable[tuple[str, T]]) -> None:
        patterns = re2.Set.SearchSet(_options(bytewise=True))
        self.labels: list[T] = []
        for pattern, label in labelled:
            patterns.Add(f"(?i){pattern}".encode())
            self.labels.append(label)
        patterns.Compile()
        self.indices: Callable[[bytes], list[int] | None] = patterns.Match

    def search(self, text: str) -> set[T]:
        """The labels of all the expressions that occur in `text`."""
        return {self.labels[index] for index in self.indices(text.encode(errors="replace")) or ()}


@cache
def expression(pattern: str) -> Any:
    """One expression with the interface of `re`, for taking text apart."""
    return re2.compile(pattern, _options(bytewise=False))
