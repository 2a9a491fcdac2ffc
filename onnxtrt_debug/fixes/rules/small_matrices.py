"""The determinant and the inverse of small matrices, by cofactors."""

import functools

from onnxtrt_debug.fixes.rewrite import Tensor, need, rewrite
from onnxtrt_debug.fixes.site import Site

_LARGEST = 4


@rewrite("Det", "com.microsoft::Inverse")
def cofactors(s: Site) -> Tensor:
    """Expands the determinant or inverse of matrices up to 4 by 4."""
    x = s.node.inputs[0]
    size = s.fixed(x, [-1])[0]
    need(size <= _LARGEST, f"its matrices are {size} by {size}")
    cells = [[s.Gather(s.Gather(x, i, axis=-2), j, axis=-1) for j in range(size)] for i in range(size)]

    @functools.cache
    def minor(rows: tuple[int, ...], columns: tuple[int, ...]) -> Tensor:
        if len(rows) == 1:
            return cells[rows[0]][columns[0]]
        total = None
        for k, j in enumerate(columns):
            term = s.Mul(cells[rows[0]][j], minor(rows[1:], _without(columns, j)))
            total = term if total is None else s.op("Sub" if k % 2 else "Add", total, term)
        return total

    every = tuple(range(size))
    if s.node.op == "Det":
        return minor(every, every)
    if size == 1:
        return s.Reciprocal(x)
    signed = [s.Mul(minor(_without(every, j), _without(every, i)), (-1) ** (i + j)) for i in every for j in every]
    adjugate = s.Concat(*(s.Unsqueeze(each, [-1]) for each in signed), axis=-1)
    return s.Reshape(s.Div(adjugate, s.Unsqueeze(minor(every, every), [-1])), s.Shape(x))


def _without(items: tuple[int, ...], item: int) -> tuple[int, ...]:
    return tuple(each for each in items if each != item)
