"""Reads an options file, however an editor saved it."""

import codecs
import tomllib
from pathlib import Path
from typing import Any

from onnxtrt_debug.errors import InputError

_LARGEST_FILE = 1 << 20
_MOST_DOTS = 500
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u00a0", "\"\"'' ", "\ufeff\u200b")  # what editors put in


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            raw = file.read(_LARGEST_FILE + 1)
        if len(raw) > _LARGEST_FILE:
            raise InputError(f"{path} is over 1 MiB, too large for an options file. Check the path.")
        return _parsed(_decoded(raw).replace("\r\n", "\n").replace("\r", "\n").rstrip("\x1a"))
    except OSError as error:
        raise InputError(f"Cannot read --config {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from error


def _parsed(text: str) -> dict[str, Any]:
    if max(line.count(".") for line in text.split("\n")) > _MOST_DOTS:  # tomllib's memory grows with their square
        raise ValueError(f"a line has more than {_MOST_DOTS:,} dots")
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError:
        return tomllib.loads(text.translate(_TYPOGRAPHY))


def _decoded(raw: bytes) -> str:
    if raw[:4] in (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE):
        return raw.decode("utf-32")
    if raw[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return raw.decode("utf-16")
    if b"\0" in raw[:2]:
        return raw.decode("utf-16-le" if raw[0] else "utf-16-be")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252")
