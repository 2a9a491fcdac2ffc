"""Thins out a batch of very short records in bulk, since one at a time they cost far more than their size."""

from collections import Counter
from itertools import chain, repeat

from onnxtrt_debug.triage.meaning import is_quiet, meaning_of
from onnxtrt_debug.triage.records import LONGEST_RECORD, Batch

DENSE = 10_000  # records in a batch, from which thinning pays
_BLOCK = 256  # records that are screened as one text
_ZEROS = bytes.maketrans(b"123456789", b"0" * 9)


def without_quiet(batch: Batch, tools: set[str]) -> Batch:
    """Drops the blocks of records in which none tells anything, but for the names of tools, which go to `tools`."""
    kept = []
    for start in range(0, len(batch.records), _BLOCK):
        block = slice(start, start + _BLOCK)
        text = b"\n".join(batch.records[block])
        if len(text) > LONGEST_RECORD or not is_quiet(text, tools):
            kept.append(block)
    if len(kept) * _BLOCK >= len(batch.records):
        return batch
    lines = list(chain.from_iterable(batch.lines[block] for block in kept))
    return Batch(lines, list(chain.from_iterable(batch.records[block] for block in kept)), batch.glued)


def without_repeats(batch: Batch) -> tuple[Batch, dict[bytes, int]]:
    """The first of each set of records that differ only in digits, and the size of each set, by that first.

    The batch stays as it is, unless a repeat of any of its records would do nothing but count.
    """
    keys = list(map(bytes.translate, batch.records, repeat(_ZEROS)))
    counts = Counter(keys)
    if len(counts) > len(keys) // 8:
        return batch, {}
    firsts = [0]
    for key in counts:
        firsts.append(keys.index(key, firsts[-1]))
        each = meaning_of(batch.records[firsts[-1]])
        if not each.only_counts or len(key) > LONGEST_RECORD or (not each.severity and b"0" in key):
            return batch, {}
    records = [batch.records[index] for index in firsts[1:]]
    lines = [batch.lines[index] for index in firsts[1:]]
    return Batch(lines, records, batch.glued), dict(zip(records, counts.values(), strict=True))
