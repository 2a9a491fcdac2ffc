"""One catalogue of causes, warnings and remedies, kept as data in the TOML files of this folder."""

import tomllib
from dataclasses import dataclass
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, Literal

from onnxtrt_debug.causes.names import blank_names
from onnxtrt_debug.causes.patterns import PatternSet, expression

Phase = Literal["load", "parse", "build", "deserialize", "run"]
Matters = Literal["no", "maybe", "yes"]

# With no GPU, TensorRT-RTX adds this to errors that have nothing to do with CUDA.
_NO_GPU_NOISE = r"\n\[checkMacros\.cpp::catchCudaError::\d+\].*"
_LONGEST_MESSAGE = 16_384


@dataclass(frozen=True)
class Cause:
    """Why a run fails. messages.toml describes the fields."""

    id: str
    explanation: str
    remedy: str
    log_remedy: str | None = None
    phase: Phase | None = None
    patterns: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()
    unless: tuple[str, ...] = ()
    whole_model: tuple[str, ...] = ()


@dataclass(frozen=True)
class WarningKind:
    """Something that TensorRT says and then goes on. warnings.toml describes the fields."""

    id: str
    matters: Matters
    advice: str
    patterns: tuple[str, ...] = ()
    continues: tuple[str, ...] = ()


def _entries(*files: str) -> dict[str, dict[str, Any]]:
    return {
        key: {field: tuple(value) if isinstance(value, list) else value for field, value in entry.items()}
        for file in files
        for key, entry in tomllib.loads(Path(__file__).with_name(file).read_text("utf-8")).items()
    }


@cache
def catalogue() -> dict[str, Cause]:
    """Every cause by id. Where the patterns of several match a message, the earlier cause wins."""
    return {key: Cause(key, **entry) for key, entry in _entries("messages.toml", "findings.toml").items()}


@cache
def warning_kinds() -> dict[str, WarningKind]:
    """Every kind of warning by id."""
    return {key: WarningKind(key, **entry) for key, entry in _entries("warnings.toml").items()}


@cache
def _expressions() -> PatternSet[tuple[str, str]]:
    return PatternSet(
        (pattern, (cause.id, field))
        for cause in catalogue().values()
        for field in ("patterns", "hints", "unless", "whole_model")
        for pattern in getattr(cause, field)
    )


@cache
def _warning_expressions() -> PatternSet[str]:
    return PatternSet((pattern, kind.id) for kind in warning_kinds().values() for pattern in kind.patterns)


def classify_warning(message: str) -> WarningKind:
    found = _warning_expressions().search(message[:_LONGEST_MESSAGE])
    return next((kind for kind in warning_kinds().values() if kind.id in found), warning_kinds()["other"])


@lru_cache(maxsize=1024)
def classify(message: str, *, whole_model: bool = False, known_error: bool = True) -> Cause | None:
    """The cause that an error message of TensorRT shows, if it shows one.

    `whole_model` says that the message is about a user's model rather than a cut of one. Without `known_error` the
    text may be any line of a log, and only unmistakable wording counts.
    """
    text = message[:_LONGEST_MESSAGE].encode(errors="replace").decode()
    found = _expressions().search(blank_names(expression(_NO_GPU_NOISE).sub("", text)))
    named = {key for key, _ in found}
    for cause in (cause for cause in catalogue().values() if cause.id in named):
        hinted = (cause.id, "hints") in found and (cause.id, "unless") not in found
        loosely = hinted or (whole_model and (cause.id, "whole_model") in found)
        if (cause.id, "patterns") in found or (known_error and loosely):
            return cause
    return None
