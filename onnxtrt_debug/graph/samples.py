"""The range of each model input, and valid sample values within it."""

import copy
import math
import re
import zlib
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from onnx import TensorProto

from onnxtrt_debug.errors import InputError
from onnxtrt_debug.graph import ops, walk
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.inputs import uses
from onnxtrt_debug.graph.inputs.dimensions import MASK, Dimensions, plain_type
from onnxtrt_debug.graph.inputs.outline import InputShapes, Outline
from onnxtrt_debug.graph.io.weights import Array
from onnxtrt_debug.graph.types import infer
from onnxtrt_debug.graph.values import Values, check_size, dtype_of
from onnxtrt_debug.results.report import ENDS, Profile

MAX_SHAPE_VALUES = 64  # the most elements that TensorRT allows a shape tensor
_LENGTH = re.compile("(?i)len")
_LOOSE_NUMBERS = 4  # a float input of no more elements is a scale, a speed or a rate

Setting = dict[str, int]  # a value for each input that decides an If


class RefusedSize(NamedTuple):
    """A size that a default profile leaves out, because the model does not run with it."""

    input: str
    axis: int
    size: int
    reason: str


class Sampler:
    """Holds the profile of one model, and draws inputs within it.

    The ranges of a new sampler are first guesses. `reference.default_shapes.settle` gives one whose ranges run.
    """

    def __init__(self, graph: Graph, types: infer.Types, given: Profile, saved: list[Values] | None = None) -> None:
        self.graph = graph
        self.types = types
        self.saved = saved or []  # the user's own samples
        self.shape_inputs = _shape_inputs(graph)
        self.outline = Outline(graph, self.shape_inputs)
        for name, ends in given.items():
            self._check(name, ends)
        self.given = {**self._with_symbols(self._ranges_of_saved(), self.symbols(given)), **given}
        dimensions = Dimensions(self.outline, self.given)
        self.profile = dimensions.profile({end: dimensions.first_sizes(end) for end in ENDS})
        self.defaulted = [name for name in self.profile if name not in self.given]
        self.unresolved: list[str] = []  # the defaulted inputs for which no shape was found that runs
        self.unresolved_reason = ""
        self.refused: list[RefusedSize] = []
        self.is_settled = False  # whether the default ranges have been tried already
        self._settings: list[Setting] | None = None
        self._uses: dict[str, list[uses.Use]] = {}

    def _check(self, name: str, ends: dict[str, list[int]]) -> None:
        kind = plain_type(self.graph.inputs[name].type)
        if name in self.shape_inputs:
            wanted = math.prod(infer.static_dims(kind) or ())
            if len(ends["opt"]) != wanted:
                raise InputError(
                    f"'{name}' decides a shape, so its profile gives its values: {wanted} of them, not "
                    f"{len(ends['opt'])}."
                )
            return
        for sizes in ends.values():
            if min(sizes, default=0) < 0 or max(sizes, default=0) >= 2**31:
                raise InputError(f"The profile of '{name}' has the shape {sizes}. Give real sizes, from 0 to 2**31.")
            if infer.contradicts(kind, infer.tensor_type(0, sizes)):
                raise InputError(
                    f"The profile of '{name}' has the shape {sizes}, but the model takes {infer.spell(kind)}."
                )

    @property
    def has_profile_beyond_samples(self) -> bool:
        """Whether the user gave samples, and other ranges than those of the samples."""
        return bool(self.saved) and self.given != self._ranges_of_saved()

    def _ranges_of_saved(self) -> Profile:
        if not self.saved:
            return {}
        profile = {}
        for name in self.graph.inputs:
            if name in self.shape_inputs:
                seen = [sample[name].ravel().tolist() for sample in self.saved]
            else:
                seen = [list(sample[name].shape) for sample in self.saved]
            if len({len(sizes) for sizes in seen}) > 1:
                raise InputError(f"--inputs: the samples of '{name}' differ in rank.")
            profile[name] = spanning(seen, seen[0])
        return profile

    def _with_symbols(self, profile: Profile, symbols: dict[str, tuple[int, ...]]) -> Profile:
        """The profile, in which the dimensions of these names have these ranges."""
        changed = copy.deepcopy(profile)
        for name in changed.keys() - self.shape_inputs:
            for axis, size in enumerate(infer.dims(plain_type(self.graph.inputs[name].type)) or ()):
                if isinstance(size, str) and size in symbols:
                    for end, value in zip(ENDS, symbols[size], strict=True):
                        changed[name][end][axis] = value
        return changed

    def symbols(self, profile: Profile) -> dict[str, tuple[int, ...]]:
        """The min, opt and max of each named dimension of the model's inputs."""
        found: dict[str, tuple[int, ...]] = {}
        for name, ends in profile.items():
            if name in self.shape_inputs:
                continue
            for axis, size in enumerate(infer.dims(plain_type(self.graph.inputs[name].type)) or ()):
                if isinstance(size, str):
                    found[size] = tuple(ends[end][axis] for end in ENDS)
        return found

    def with_profile(self, profile: Profile) -> "Sampler":
        """The same sampler, with other ranges for the inputs that the user gave none."""
        other = copy.copy(self)
        other.profile = profile
        return other

    def with_defaulted(self, names: list[str]) -> "Sampler":
        """The same sampler, in which the ranges of these inputs count as our choice and not the user's."""
        other = copy.copy(self)
        other.defaulted = [name for name in names if name in self.profile]
        other.given = {name: ends for name, ends in self.given.items() if name not in other.defaulted}
        return other

    def settled_as(self, earlier: "Sampler") -> "Sampler":
        """For an edited model that has an earlier one's profile: with what was found out about that profile."""
        other = self.with_settings(earlier.settings)
        other.unresolved = [name for name in earlier.unresolved if name in self.profile]
        other.unresolved_reason = earlier.unresolved_reason
        other.refused = [size for size in earlier.refused if size.input in self.profile]
        return other

    def with_settings(self, settings: list[Setting]) -> "Sampler":
        other = copy.copy(self)
        other._settings = settings
        return other

    @property
    def settings(self) -> list[Setting]:
        """The values of the inputs that decide an If. Samples take them in turn, so that each branch runs."""
        if self._settings is None:
            values = {name: self._switch_values(name) for name in self.graph.inputs}
            switches = {name: choices for name, choices in values.items() if choices}
            turns = range(max(map(len, switches.values()), default=1))
            self._settings = [{name: each[turn % len(each)] for name, each in switches.items()} for turn in turns]
        return self._settings

    def _switch_values(self, name: str) -> list[int]:
        kind = self.graph.inputs[name].type
        sizes = infer.static_dims(kind)
        if self.saved or name in self.shape_inputs or sizes is None or math.prod(sizes) != 1:
            return []
        if infer.elem(kind) not in (*ops.INTEGERS, TensorProto.BOOL):
            return []
        return uses.switch_values(self.outline, self._uses_of(name), infer.elem(kind) == TensorProto.BOOL)

    def _uses_of(self, name: str) -> list[uses.Use]:
        if name not in self._uses:
            self._uses[name] = uses.uses_of(self.outline, name)
        return self._uses[name]

    def samples(self, number: int, other_ends: Iterable[str] = ("min", "max")) -> Iterator[Values]:
        """The user's samples, or else `number` at the usual shapes and one at each other end of the profile."""
        if self.saved:
            yield from self.saved
            return
        for seed in range(number):
            yield self.sample("opt", seed)
        for end in other_ends:
            if any(ends[end] != ends["opt"] for ends in self.profile.values()):
                yield self.sample(end, number)

    def sample(self, end: str, seed: int = 0, profile: Profile | None = None) -> Values:
        """A value for each input, at one end of the profile."""
        return self.sample_at({name: ends[end] for name, ends in (profile or self.profile).items()}, seed)

    def sample_at(self, shapes: InputShapes, seed: int = 0) -> Values:
        feeds = self._saved_at(shapes, seed)
        if feeds is None:
            feeds = {name: self._draw(name, shapes, seed) for name in self.graph.inputs}
        for name in self.shape_inputs:
            feeds[name] = np.array(shapes[name], feeds[name].dtype).reshape(feeds[name].shape)
        return feeds

    def _shape_of(self, name: str, shapes: InputShapes) -> list[int]:
        if name in shapes and name not in self.shape_inputs:
            return shapes[name]
        return infer.static_dims(plain_type(self.graph.inputs[name].type)) or []

    def _saved_at(self, shapes: InputShapes, seed: int) -> Values | None:
        wanted = {name: self._shape_of(name, shapes) for name in self.graph.inputs}
        fitting = [each for each in self.saved if all(list(each[name].shape) == wanted[name] for name in wanted)]
        return dict(fitting[seed % len(fitting)]) if fitting else None

    def _draw(self, name: str, shapes: InputShapes, seed: int) -> Array | list[Array]:
        kind = self.graph.inputs[name].type
        dtype = dtype_of(infer.elem(plain_type(kind)))
        check_size(name, self._shape_of(name, shapes), dtype)
        array = np.asarray(self._values(name, shapes, dtype, seed)).astype(dtype)
        return [array, array] if kind.HasField("sequence_type") else array

    def _values(self, name: str, shapes: InputShapes, dtype: np.dtype[Any], seed: int) -> Any:
        shape = self._shape_of(name, shapes)
        random = np.random.default_rng([seed, zlib.crc32(name.encode())])
        setting = self.settings[seed % len(self.settings)]
        if self.saved and self.saved[0][name].size and not _LENGTH.search(name):
            return np.resize(self.saved[0][name], shape)
        if name in setting:
            return np.full(shape, setting[name])
        if dtype.kind != "f" and (MASK.search(name) or uses.is_fused_mask(self.outline, self._uses_of(name))):
            return np.ones(shape)
        if dtype.kind in "bO":
            return random.integers(0, 2, shape).astype(str if dtype.kind == "O" else bool)
        bounds = uses.integer_bounds(self.outline, self._uses_of(name), shapes)
        if dtype.kind in "iu":
            low, high = bounds or self._usual_integers(name, shapes, dtype)
            limits = np.iinfo(dtype)
            low, high = (min(max(bound, limits.min), limits.max, 2**62) for bound in (low, high))
            return random.integers(low, high + 1, shape)
        if bounds is not None:  # floats that are cast to indices, as in exports from Keras
            return random.integers(bounds.low, bounds.high + 1, shape)
        calibrated = uses.quantizer_range(self.outline, self._uses_of(name))
        if calibrated is not None:
            return random.uniform(*calibrated, shape)
        if len(shape) <= 1 and math.prod(shape) <= _LOOSE_NUMBERS:
            return random.uniform(0.75, 1.25, shape)
        return random.standard_normal(shape, np.float32)

    def _usual_integers(self, name: str, shapes: InputShapes, dtype: np.dtype[Any]) -> uses.Bounds:
        """Bounds for an input that indexes nothing: the length that it states, any byte, or else small numbers."""
        length = self._stated_length(shapes) if _LENGTH.search(name) else None
        if length is not None:
            return uses.Bounds(length, length)
        if dtype.itemsize == 1:
            return uses.Bounds(0, np.iinfo(dtype).max)
        return uses.Bounds(1, 3)

    def _stated_length(self, shapes: InputShapes) -> int | None:
        """The shortest of the inputs' first dynamic sizes after the batch, or failing those, of their second sizes."""
        dynamic, second = [], []
        for name, value in self.graph.inputs.items():
            shape = self._shape_of(name, shapes)
            declared = infer.dims(plain_type(value.type)) or []
            pairs = zip(shape[1:], declared[1:], strict=False)
            dynamic += [size for size, dim in pairs if not isinstance(dim, int)][:1]
            second += shape[1:2]
        return min(dynamic or second, default=None)


def spanning(seen: list[list[int]], usual: list[int]) -> dict[str, list[int]]:
    """The smallest range that holds every one of these shapes."""
    columns = list(zip(*seen, strict=True))
    return {"min": list(map(min, columns)), "opt": list(usual), "max": list(map(max, columns))}


def _shape_inputs(graph: Graph) -> set[str]:
    """The integer inputs whose values decide a shape, which TensorRT calls shape tensors."""
    small = set()
    for name, value in graph.inputs.items():
        sizes = infer.static_dims(value.type)
        if infer.elem(value.type) in ops.INTEGERS and sizes is not None and math.prod(sizes) <= MAX_SHAPE_VALUES:
            small.add(name)
    if not small:
        return small
    operands = {name for node in walk.nested(graph.nodes) for name in ops.shape_operands(node)}
    read_for_sizes = {name for n in graph.sizing() for name in graph.reads[n]}
    return small & (operands | read_for_sizes)
