"""Odd values, and damage to bytes and to JSON."""

from random import Random
from typing import Any

NUMBERS = [0, 0, 1, -1, -1, 2, -2, 3, 5, 9, 64, -100, 1000, 2**16, 2**28, 2**31 - 1, 2**31, 2**40, 2**63 - 1, -(2**63)]
FLOATS = [0.0, -1.0, 0.5, 1e-30, 1e4, 1e9, 1e38, float("inf"), float("nan")]
TEXTS = ["", " ", "x", "a/b", "*", "[", "{}", "<x>", "a,b:c", "'", "\0", "\n", "\x1b[2J", "é漢", "->", "n" * 5000]
VALUES = [*NUMBERS, *FLOATS, *TEXTS, None, True, [], {}, [[]], [None], [1, [2]], {"a": 1}, 10**400, "\ud800"]


def scrambled(rng: Random, data: bytes, words: tuple[bytes, ...] = (b"\xff" * 9, b"\0", b"\x80")) -> bytes:
    """Bytes that were changed, dropped, repeated or cut short."""
    for _ in range(rng.choice([1, 1, 2, 4])):
        at, length = rng.randrange(len(data) + 1), rng.choice([1, 1, 2, 8, 64])
        head, part, tail = data[:at], data[at : at + length], data[at + length :]
        flipped = bytes([part[0] ^ 1 << rng.randrange(8)]) + part[1:] if part else b""
        word = rng.choice(words)
        changes = [flipped] * 4 + [b"", rng.randbytes(len(part)), part * 2, part * 3000, word, word + part, word * 3000]
        data = head if rng.random() < 0.05 else head + rng.choice(changes) + tail
    return data


def reshaped(rng: Random, data: Any) -> Any:
    """JSON with one value replaced or dropped."""
    if not isinstance(data, list | dict) or not data or rng.random() < 0.08:
        return rng.choice(VALUES)
    key = rng.choice(list(data) if isinstance(data, dict) else range(len(data)))
    if rng.random() < 0.08:
        del data[key]
    else:
        data[key] = reshaped(rng, data[key])
    return data
