"""One catalogue of causes and remedies, kept as data in the TOML files of this folder."""

import re
import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path


@dataclass(frozen=True)
class Cause:
    id: str
    explanation: str
    remedy: str
    patterns: tuple[str, ...] = ()  # regular expressions, searched in a message


@cache
def catalogue() -> dict[str, Cause]:
    """Every cause by id. Where the patterns of several match a message, the earlier cause wins."""
    causes = {}
    for file in ("messages.toml", "findings.toml"):
        for key, entry in tomllib.loads(Path(__file__).with_name(file).read_text("utf-8")).items():
            causes[key] = Cause(key, entry["explanation"], entry["remedy"], tuple(entry.get("patterns", ())))
    return causes


@cache
def classify(message: str) -> Cause | None:
    """The cause that an error message of TensorRT shows, if it shows one."""
    return next((c for c in catalogue().values() if any(re.search(p, message) for p in c.patterns)), None)
