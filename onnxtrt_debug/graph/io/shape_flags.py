"""Reads shapes as trtexec and Polygraphy spell them."""

import difflib
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from onnx import TensorProto, TypeProto

from onnxtrt_debug.errors import InputError
from onnxtrt_debug.graph.types.infer import tensor_type
from onnxtrt_debug.results.report import ENDS, Profile
from onnxtrt_debug.text import some

_SIZE = r"(?:-?\d{1,18}|\?)"
_ENTRY = re.compile(
    rf"""(?:'(?P<single>[^']*)'|"(?P<double>[^"]*)"|(?P<bare>[^,]*?[^,\s]))\s*+:\s*+
    (?:\[(?P<listed>\s*+(?:{_SIZE}\s*+(?:,\s*+{_SIZE}\s*+)*,?\s*+)?)\]|(?P<crossed>{_SIZE}(?:[xX\u00d7]{_SIZE})*)|scalar)
    (?::(?P<type>[A-Za-z]\w*))?(?:\s*+[,;]\s*+|\s++(?=[^\s\d])|\s*+$)""",
    re.VERBOSE,
)
_LONGEST = 65536
_TYPE_NAMES = {"FLOAT32": "FLOAT", "FP32": "FLOAT", "FP16": "FLOAT16", "HALF": "FLOAT16", "FLOAT64": "DOUBLE"}


class _Entry(NamedTuple):
    sizes: list[int]  # -1 is dynamic
    type_name: str | None


def _entries(text: str, flag: str, known: Collection[str], others: Collection[str] = ()) -> dict[str, _Entry]:
    """A flag's entries by tensor name. A name that is spelt out wins over a wildcard."""
    found: dict[str, _Entry] = {}
    rest = text.strip()
    if len(rest) > _LONGEST:
        raise InputError(f"{flag} is longer than {_LONGEST:,} characters. Use '*' in a name to cover many inputs.")
    while rest:
        match = _ENTRY.match(rest)
        if not match:
            raise InputError(f"{flag}: cannot read '{rest[:80]}'. Write it like x:1x3x224x224,mask:1x8.")
        pattern = match["single"] or match["double"] or match["bare"] or ""
        words = re.findall(_SIZE, match["listed"] or match["crossed"] or "")
        sizes = [-1 if word == "?" else int(word) for word in words]
        if pattern in found:
            raise InputError(f"{flag} gives '{pattern}' twice. Keep one.")
        names = [pattern] if pattern in others else _matching(pattern, flag, known)
        for name in names:
            if name == pattern or name not in found:
                found[name] = _Entry(sizes, match["type"])
        rest = rest[match.end() :]
    return found


def _matching(pattern: str, flag: str, known: Collection[str]) -> list[str]:
    if pattern in known:
        return [pattern]
    start, star, end = pattern.partition("*")
    names = [name for name in known if star and name.startswith(start) and name[len(start) :].endswith(end)]
    if not names:
        likely = difflib.get_close_matches(pattern, known) or list(known)
        raise InputError(f"{flag}: the model has no '{pattern}' to give a shape to. It has: {some(likely, 8)}.")
    return names


def given_profile(flags: Mapping[str, str], inputs: Collection[str], others: Collection[str] = ()) -> Profile:
    """The shape flags as one range for each input. As in trtexec, an end that is not given takes the optimum.

    `others` are further tensors that may be named, though not by a wildcard.
    """
    if "shapes" in flags and "opt_shapes" in flags:
        raise InputError("--shapes and --opt-shapes both give the usual shape. Keep one.")
    profile: Profile = {}
    for key, text in flags.items():
        end, flag = "opt" if key == "shapes" else key[:3], "--" + key.replace("_", "-")
        for name, (sizes, type_name) in _entries(text, flag, inputs, others).items():
            if type_name:
                raise InputError(f"{flag}: '{name}' has its type from the model. Leave out ':{type_name}'.")
            profile.setdefault(name, {})[end] = sizes
    for name, ends in profile.items():
        opt = ends.get("opt", ends.get("max", ends.get("min", [])))
        low, _, high = (ends.setdefault(end, opt) for end in ENDS)
        if not len(low) == len(opt) == len(high) or not all(
            a <= b <= c for a, b, c in zip(low, opt, high, strict=True)
        ):
            raise InputError(f"The profile of '{name}' needs min <= opt <= max, all of one rank: {low}, {opt}, {high}.")
        profile[name] = {end: ends[end] for end in ENDS}
    return profile


class _AnyName(frozenset[str]):
    def __contains__(self, name: object) -> bool:
        return True


def check_spelling(flags: Mapping[str, str]) -> None:
    """Refuses shape flags that no model could take."""
    given_profile(flags, (), _AnyName())


def given_types(text: str | None, tensors: Collection[str]) -> dict[str, TypeProto]:
    """--cut-shapes: `name:1x-1x8:float16`, where -1 or ? is a dynamic size and the type may be left out."""
    types = {}
    for name, (sizes, type_name) in _entries(text or "", "--cut-shapes", tensors).items():
        spelt = (type_name or "UNDEFINED").upper()
        spelt = _TYPE_NAMES.get(spelt, spelt)
        if spelt not in TensorProto.DataType.keys():  # noqa: SIM118 - not a mapping
            raise InputError(f"--cut-shapes: '{type_name}' is not a type. Use float32, float16, int32, int64 or bool.")
        types[name] = tensor_type(TensorProto.DataType.Value(spelt), [None if size < 0 else size for size in sizes])
    return types


def spell_shapes(profile: Profile, end: str) -> str:
    """One end of a profile, as trtexec's flags want it."""
    return ",".join(f"{_quoted(name)}:{'x'.join(map(str, ends[end])) or 'scalar'}" for name, ends in profile.items())


def range_flags(profile: Profile) -> dict[str, str]:
    """The three shape flags, by their options' names, that `given_profile` reads as this profile."""
    return {f"{end}_shapes": spell_shapes(profile, end) for end in ENDS}


def _quoted(name: str) -> str:
    if not re.search("[:,]", name):
        return name
    return f'"{name}"' if "'" in name else f"'{name}'"


def with_wildcards(profile: Profile, inputs: Collection[str]) -> Profile:
    """The profile with one entry for the inputs that differ only by a number, as a decoder's layers do."""
    shorter = {}
    for name, ends in profile.items():
        pattern = re.sub(r"\d+", "*", name, count=1)
        if "*" not in name and pattern not in inputs:
            covered = _matching(pattern, "--shapes", inputs)
            if len(covered) > 1 and all(profile.get(other) == ends for other in covered):
                shorter[pattern] = ends
                continue
        shorter[name] = ends
    return shorter
