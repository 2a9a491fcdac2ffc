"""The optimization profiles of an engine that is built to run certain samples."""

from collections.abc import Container, Sequence

import numpy as np

from onnxtrt_debug.backends.worker.builder import model_name
from onnxtrt_debug.graph.cut import Piece
from onnxtrt_debug.graph.samples import MAX_SHAPE_VALUES, spanning
from onnxtrt_debug.graph.types import infer
from onnxtrt_debug.graph.types.ranges import Range, Ranges
from onnxtrt_debug.graph.values import Values
from onnxtrt_debug.results.report import Profile

InputRanges = dict[str, Ranges]  # one profile


def by_model_names(profile: Profile, inputs: Container[str]) -> Profile:
    """A profile that a build recorded, with the model's names for the inputs in place of the network's."""
    return {model_name(name, inputs): ends for name, ends in profile.items()}


def as_ranges(profile: Profile) -> InputRanges:
    """A profile that a build recorded, for another build. TensorRT again takes each range as shapes or as values."""
    return {name: Ranges(ends, ends) for name, ends in profile.items()}


def profiles_for(piece: Piece, samples: list[Values], given: Sequence[InputRanges]) -> list[InputRanges]:
    """The given profiles that hold a sample's shapes, and one more that spans the samples if some fit none."""
    if not given:
        return [_spanned(piece, samples)]
    declared = {value.name: value.type for value in piece.model.graph.input}
    dynamic = [name for name in piece.inputs if infer.static_dims(declared[name]) is None]
    each_sample = [_spanned(piece, [sample]) for sample in samples]

    def holds_shapes(profile: InputRanges, sample: InputRanges) -> bool:
        return all(name in profile and _holds(profile[name].shape, sample[name].shape) for name in dynamic)

    def holds_values(profile: InputRanges, sample: InputRanges) -> bool:
        may_be_shape_tensors = [name for name in sample if name not in dynamic and sample[name].values]
        limited = [name for name in may_be_shape_tensors if name in profile]
        return all(_holds(profile[name].values, sample[name].values) for name in limited)

    def fits(sample: InputRanges) -> bool:
        return any(holds_shapes(profile, sample) and holds_values(profile, sample) for profile in given)

    kept = [profile for profile in given if any(holds_shapes(profile, sample) for sample in each_sample)]
    return kept if all(map(fits, each_sample)) else [*kept, _spanned(piece, samples)]


def _spanned(piece: Piece, samples: list[Values]) -> InputRanges:
    ranges = {}
    for name in piece.inputs:
        arrays = [np.asarray(sample[name]) for sample in samples]
        by_value = all(a.dtype.kind == "i" and a.size == arrays[0].size <= MAX_SHAPE_VALUES for a in arrays)
        values = spanning([a.ravel().tolist() for a in arrays], arrays[0].ravel().tolist()) if by_value else None
        ranges[name] = Ranges(spanning([list(a.shape) for a in arrays], list(arrays[0].shape)), values)
    return ranges


def _holds(outer: Range | None, inner: Range | None) -> bool:
    if outer is None or inner is None or len(outer["min"]) != len(inner["min"]):
        return False
    ends = zip(outer["min"], inner["min"], inner["max"], outer["max"], strict=True)
    return all(least <= low and high <= most for least, low, high, most in ends)
