"""Finds which items of a list a failure needs, knowing only whether a subset fails.

The last needed item is the end of the shortest failing prefix, which binary search finds. Each further one is found
the same way among the items before it, nearest first. Every step keeps a failing set, so the result fails even
where the oracle is not monotonic; a last pass then makes it 1-minimal.
"""

from collections.abc import Callable, Collection, Iterable, Sequence

Fails = Callable[[list[list[int]]], list[bool]]  # whether each of several subsets fails; they may be tried at once
Reorder = Callable[[list[int], list[int]], list[int]]  # the second items, likeliest partners of the first ones first
_CHAIN = 3
_SMALL_WINDOWS = 8  # how many of them a list is divided into; after those it is halved
_QUEUED = 4  # probes for each job where few are expected to fail, so that no job waits for the slowest
_SHORT = 96


def boundary(
    subset: Callable[[int], list[int]], passes: int, fails: int, test: Fails, width: int = 1, hints: Iterable[int] = ()
) -> int:
    """A size at which `subset` fails and one fewer does not, between one that passes and one that fails.

    The sizes in `hints` are tried first.
    """
    untried = list(dict.fromkeys(hints))
    while fails - passes > 1:
        untried = [size for size in untried if passes < size < fails]
        steps = min(width + 1, fails - passes)
        sizes = untried[:width] or [passes + (fails - passes) * i // steps for i in range(1, steps)]
        for size, failed in zip(sizes, test([subset(size) for size in sizes]), strict=True):
            if passes < size < fails:
                passes, fails = (passes, size) if failed else (size, fails)
    return fails


def narrowed(items: list[int], test: Fails, width: int = 1, likely: Collection[int] = ()) -> list[int]:
    """A short list of the items that fails by itself, as far as a few probes find one. Otherwise all of them.

    A build takes as long as its piece is large, so a few short stretches cost less than many long prefixes.
    Those that hold a `likely` item are tried first.
    """
    passing_size = 0  # all windows of this size passed, so no shorter one is worth a probe
    while len(items) > _SHORT:
        for parts in (_SMALL_WINDOWS, 2):
            size = -(-len(items) // parts)
            if size <= passing_size:
                continue
            windows = sorted(_windows(items, size, across_seams=parts == 2), key=set(likely).isdisjoint)
            failing = _first_failing(windows, test, width)
            if failing is not None:
                items = windows[failing]
                break
            passing_size = size
        else:
            return _thinned(items, test, width)
    return items


def _windows(items: list[int], size: int, across_seams: bool) -> list[list[int]]:
    """Stretches that follow one another, and then those that lie across their seams."""
    starts = list(range(0, len(items), size))
    if across_seams:
        starts += range(size // 2, len(items) - size // 2, size)
    return [items[start : start + size] for start in starts]


def _thinned(items: list[int], test: Fails, width: int) -> list[int]:
    """Drops long stretches from a list whose needed items lie far apart. The middle is the likeliest to be spare."""
    while len(items) > _SHORT:
        quarter = len(items) // 4
        gaps = [(1, 3), (2, 3), (1, 2), (3, 4), (0, 1)]  # from which quarter to which
        shorter = [items[: start * quarter] + items[end * quarter :] for start, end in gaps]
        failing = _first_failing(shorter, test, width)
        if failing is None:
            break
        items = shorter[failing]
    return items


def _first_failing(subsets: list[list[int]], test: Fails, width: int) -> int | None:
    """The position of the first subset that fails. `width` of them are tried at once."""
    for start in range(0, len(subsets), width):
        answers = test(subsets[start : start + width])
        if any(answers):
            return start + answers.index(True)
    return None


def partners(
    found: list[int], candidates: Sequence[int], test: Fails, width: int = 1, reorder: Reorder | None = None
) -> list[int]:
    """`found` and those of the candidates, listed likeliest first, that it needs to fail. All together must fail.

    A partner that lay far down the list mostly has the next ones around it, so `reorder` then sorts the rest anew.
    """
    found, rest = list(found), list(candidates)
    while rest:
        is_reordered = False
        if reorder is not None and len(found) > 1 and len(rest) > _SHORT:
            rest, is_reordered = reorder(found, rest), True

        def subset(size: int, rest: list[int] = rest) -> list[int]:
            return found + rest[:size]

        # A few partners are mostly near. Many form a chain, whose next link lies just before the last one found.
        hints = [8, 64]
        if len(found) >= _CHAIN and not is_reordered:
            hints = [len(rest) - 2**i for i in range(len(rest).bit_length())]
        size = boundary(subset, -1, len(rest), test, width, [0, *hints])
        if size == 0:
            break
        found.append(rest[size - 1])
        rest = rest[: size - 1]
    return found


def by_chunks(items: Sequence[int], test: Fails, may_go_on: Callable[[], bool]) -> list[int]:
    """Drops ever smaller runs of items. It can be stopped at any time; left to its end, the result is 1-minimal."""
    kept = list(items)
    size = max(len(kept) // 2, 1)
    while may_go_on():
        before, start = len(kept), 0
        while start < len(kept) and may_go_on():
            without = kept[:start] + kept[start + size :]
            kept, start = (without, start) if without and test([without])[0] else (kept, start + size)
        if size == 1 and len(kept) == before:
            break
        size = max(min(size, len(kept)) // 2, 1)
    return kept


def one_minimal(items: Sequence[int], test: Fails, keep: int | None = None, width: int = 1) -> list[int]:
    """Drops items until none can go, `keep` aside."""
    kept = list(items)
    untried = [item for item in kept if item != keep]
    while untried and len(kept) > 1:
        shorter = [[other for other in kept if other != item] for item in untried]
        failing = _first_failing(shorter, test, width * _QUEUED if width > 1 else 1)
        if failing is None:
            break
        # The items that were needed before may be spare now. They are tried again, after the others.
        kept, untried = shorter[failing], untried[failing + 1 :] + untried[:failing]
    return kept
