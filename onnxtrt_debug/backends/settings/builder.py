"""The builder's settings for one engine: checked against what this TensorRT can do, and told to it or to trtexec."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, NamedTuple

from onnxtrt_debug.backends.features import Features
from onnxtrt_debug.backends.settings import spellings
from onnxtrt_debug.backends.settings.options_file import Table, checked
from onnxtrt_debug.backends.settings.trtexec import CommandLine
from onnxtrt_debug.backends.worker import packages
from onnxtrt_debug.backends.worker.protocol import Message
from onnxtrt_debug.errors import InputError, UnavailableError
from onnxtrt_debug.graph.precision import BF16_OPSET, LOW
from onnxtrt_debug.options import BUILDER_FLAGS, SHAPE_KEYS
from onnxtrt_debug.results.report import Profile, Segment
from onnxtrt_debug.text import count, some


class Interface(NamedTuple):
    """A model's inputs and outputs, in the order in which trtexec lists their formats."""

    inputs: Sequence[str]
    outputs: Sequence[str]


class _Need(NamedTuple):
    """A member of one of TensorRT's enumerations that an option uses."""

    option: str
    enum: str
    member: str


@dataclass(frozen=True)
class Settings:
    """But for `by_casting` and `profiles`, each field is the option of that name. Text is spelt as for trtexec."""

    precision: str | None = None  # None: as the model is typed, with TF32 allowed
    workspace: int | None = None  # bytes
    optimization_level: int | None = None
    compute_capability: tuple[str, ...] = ()
    timing_cache: str | None = None
    strongly_typed: bool = False
    sparsity: str | None = None
    tactic_sources: str | None = None
    hardware_compatibility: str | None = None
    version_compatible: bool = False
    memory_pools: str | None = None
    precision_constraints: str | None = None
    layer_precisions: str | None = None
    layer_output_types: str | None = None
    input_formats: str | None = None
    output_formats: str | None = None
    no_tf32: bool = False
    by_casting: bool = False  # the precision is set in the graph, even if the builder has a flag for it
    profiles: tuple[dict[str, str], ...] = field(default=(), compare=False)  # each holds shape flags, as text

    @classmethod
    def restored(cls, recorded: dict[str, Any]) -> "Settings":
        """From a report. A timing cache is left out, so that a report cannot name a file to write."""
        values = {key: value for key, value in recorded.items() if value is not None and key != "timing_cache"}
        if "workspace" in values:
            values["workspace"] = f"{values['workspace']}B"
        return cls().updated(checked(values, "report.json", Path()), "report.json")

    @classmethod
    def of(cls, segment: Segment) -> "Settings":
        """Those that a segment was built with."""
        return cls.restored(segment.build.options if segment.build else {})

    def recorded(self) -> dict[str, Any]:
        """The options that are set, for a report."""
        values = {}
        for flag in BUILDER_FLAGS:
            value = getattr(self, flag.name)
            if value != flag.default:
                values[flag.name] = list(value) if isinstance(value, tuple) else value
        return values

    def updated(self, values: Table, source: str) -> "Settings":
        """With these options in place of its own. `source` says where they come from, in an error."""
        try:
            settings = replace(self, **_fields_of(values))
            list(settings._needs())  # this reads each text
        except ValueError as error:
            raise InputError(f"{source}: {error}.") from error
        if settings.no_tf32 and settings.precision is None:
            return replace(settings, precision="fp32")
        return settings

    @property
    def without_tf32(self) -> bool:
        return self.precision == "fp32" or (self.no_tf32 and self.precision != "tf32")

    def casts(self, features: Features) -> bool:
        """Whether the precision is set by casting the graph, for want of a builder flag."""
        if self.precision not in LOW:
            return False
        return self.by_casting or self.strongly_typed or self.precision not in features.precision_flags

    def check(self, features: Features, opset: int) -> None:
        """Refuses what this TensorRT would ignore."""
        if self.precision == "bf16" and features.has_bf16 and self.casts(features) and opset < BF16_OPSET:
            raise InputError(f"bf16 needs opset {BF16_OPSET} or later, and the model has {opset}. Export it again.")
        if self.strongly_typed and self._types_layers:
            raise InputError("A strongly typed network takes no layer precisions or constraints. Leave one out.")
        for lack in self._lacks(features):
            raise UnavailableError(f"{features.name} {features.version} {lack}")

    @property
    def _types_layers(self) -> bool:
        return bool(
            self.layer_precisions or self.layer_output_types or self.precision_constraints not in (None, "none")
        )

    def _lacks(self, features: Features) -> Iterator[str]:
        if self.precision == "bf16" and not features.has_bf16:
            yield "has no bf16. Use fp16, or TensorRT 10 or later."
        if (self.without_tf32 or self.precision == "tf32") and "tf32" not in features.precision_flags:
            yield "has no switch for TF32. Leave out --precision and --no-tf32."
        if self.optimization_level is not None and not features.has_levels:
            yield "has no optimization levels. Leave the option out."
        if self.timing_cache and not features.has_timing_cache:
            yield "times no kernels as it builds, so a timing cache does nothing. Leave it out."
        if self.strongly_typed and not features.has_strong_typing:
            yield "has no strongly typed networks. Leave out --strongly-typed."
        if self._types_layers and not features.has_weak_typing:
            yield "takes each layer's type from the model. Leave out the layer precisions and constraints."
        unknown = [target for target in self.compute_capability if target not in features.targets]
        if unknown and features.targets:
            yield f"cannot target compute capability {some(unknown)}. It has {', '.join(features.targets)}."
        elif unknown:
            yield f"cannot target compute capability {some(unknown)}. It builds for the GPU that it runs on."
        for need in self._needs():
            if need.member not in features.enums[need.enum]:
                yield f"has no {need.enum}.{need.member}. Change --{need.option.replace('_', '-')}, or leave it out."

    def _needs(self) -> Iterator[_Need]:
        if self.sparsity == "enable":
            yield _Need("sparsity", "BuilderFlag", "SPARSE_WEIGHTS")
        if self.version_compatible:
            yield _Need("version_compatible", "BuilderFlag", "VERSION_COMPATIBLE")
        if level := spellings.HARDWARE_LEVELS.get(self.hardware_compatibility or ""):
            yield _Need("hardware_compatibility", "HardwareCompatibilityLevel", level)
        for source, is_wanted in spellings.tactic_sources(self.tactic_sources).items():
            if is_wanted:  # one that is not there is already off
                yield _Need("tactic_sources", "TacticSource", source)
        for pool in spellings.memory_pools(self.memory_pools):
            yield _Need("memory_pools", "MemoryPoolType", pool)
        for option in ("layer_precisions", "layer_output_types"):
            for types in spellings.layer_types(getattr(self, option)).values():
                yield from (_Need(option, "DataType", name) for name in types)
        for option in ("input_formats", "output_formats"):
            for wanted in spellings.formats(getattr(self, option)):
                yield _Need(option, "DataType", wanted.type or "FLOAT")
                yield from (_Need(option, "TensorFormat", layout) for layout in wanted.layouts)

    def request(self, features: Features, interface: Interface) -> Message:
        """The settings as the worker takes them, by TensorRT's own names."""
        flags = {need.member: True for need in self._needs() if need.enum == "BuilderFlag"}
        if self.without_tf32 or self.precision == "tf32":
            flags["TF32"] = not self.without_tf32
        if self.precision is not None and self.precision in LOW and not self.casts(features):
            flags[self.precision.upper()] = True
        sources = spellings.tactic_sources(self.tactic_sources)
        hardware = spellings.HARDWARE_LEVELS.get(self.hardware_compatibility or "")
        return {
            "flags": flags,
            "strongly_typed": features.has_strong_typing and (self.by_casting or self.strongly_typed),
            "optimization_level": self.optimization_level,
            "targets": list(self.compute_capability),
            "timing_cache": self.timing_cache,
            "memory_pools": self._pools(),
            "tactic_sources": {name: sources[name] for name in features.enums["TacticSource"] if name in sources},
            "hardware_compatibility": hardware,
            "portable": self.version_compatible or hardware is not None,
            "precision_constraints": self.precision_constraints,
            "layer_precisions": spellings.layer_types(self.layer_precisions),
            "layer_output_types": spellings.layer_types(self.layer_output_types),
            "float32": None,
            "float16": None,
            "input_formats": _formats_by_name(self.input_formats, interface.inputs, "input"),
            "output_formats": _formats_by_name(self.output_formats, interface.outputs, "output"),
        }

    def _pools(self) -> dict[str, int]:
        pools = spellings.memory_pools(self.memory_pools)
        if self.workspace is not None:
            pools["WORKSPACE"] = self.workspace
        return pools

    def command(
        self,
        rtx: bool,
        model: str,
        engine: str | None,
        profiles: list[Profile],
        plugins: list[str],
        typing: Sequence[str] = (),
        version: str = "",
    ) -> str:
        """The trtexec command that builds the same engine, from the output folder.

        `typing` is a verdict's: the flags for the types and formats in this very network. It replaces our own.
        """
        package = packages.RTX if rtx else packages.CLASSIC
        line = CommandLine(package.program, version)
        line.add(f"--onnx={model}")
        if engine:
            line.add(f"--saveEngine={engine}")
        line.add_profiles(profiles)
        has_flag = self.precision in LOW and not (rtx or self.by_casting or self.strongly_typed)
        line.add_typing([*typing, f"--{self.precision}"] if has_flag else typing)
        if self.without_tf32:
            line.turn_tf32_off(by_flag=package.obeys_tf32_flag)
        told = {flag.partition("=")[0] for flag in typing}
        line.add(*(flag for flag in self._trtexec_flags(rtx) if flag.partition("=")[0] not in told))
        for plugin in plugins:
            line.add_plugin(plugin)
        return line.text()

    def _trtexec_flags(self, rtx: bool) -> Iterator[str]:
        if pools := self._pools():
            sizes = (f"{spellings.POOL_NAMES[pool]}:{size / 2**20:.10g}" for pool, size in pools.items())
            yield f"--memPoolSize={','.join(sizes)}"
        if self.optimization_level is not None:
            yield f"--builderOptimizationLevel={self.optimization_level}"
        if self.compute_capability:
            yield f"--computeCapabilities={','.join(self.compute_capability)}"
        if self.timing_cache:
            yield f"--timingCacheFile={self.timing_cache}"
        if self.strongly_typed and not rtx:
            yield "--stronglyTyped"
        if self.version_compatible:
            yield "--versionCompatible"
        for flag, value in (
            ("--sparsity", self.sparsity),
            ("--tacticSources", self.tactic_sources),
            ("--hardwareCompatibilityLevel", self.hardware_compatibility),
            ("--precisionConstraints", self.precision_constraints),
            ("--layerPrecisions", self.layer_precisions),
            ("--layerOutputTypes", self.layer_output_types),
        ):
            if value:
                yield f"{flag}={value}"


def _fields_of(values: Table) -> dict[str, Any]:
    """The fields that these options set. Raises ValueError."""
    fields = {flag.name: values[flag.name] for flag in BUILDER_FLAGS if flag.name in values}
    for flag in BUILDER_FLAGS:
        if problem := flag.problem(fields.get(flag.name)):
            raise ValueError(f"{flag.name.replace('_', ' ')} {problem}")
    if not 0 <= fields.get("optimization_level", 0) <= 5:
        raise ValueError("the optimization level must be from 0 to 5")
    if "workspace" in fields:
        fields["workspace"] = spellings.size(str(fields["workspace"]))
    elif "WORKSPACE" in spellings.memory_pools(fields.get("memory_pools")):
        fields["workspace"] = None  # an earlier one must not win
    if "compute_capability" in fields:
        given = fields["compute_capability"]
        listed = given if isinstance(given, list | tuple) else [given]
        fields["compute_capability"] = spellings.compute_capabilities(",".join(map(str, listed)))
    if "timing_cache" in fields:
        fields["timing_cache"] = os.path.abspath(fields["timing_cache"])
    shapes = {key: values[key] for key in SHAPE_KEYS if values.get(key)}
    if shapes:
        fields["profiles"] = (shapes, *values.get("profiles", ()))
    elif "profiles" in values:
        fields["profiles"] = tuple(values["profiles"])
    return fields


def _formats_by_name(text: str | None, names: Sequence[str], side: str) -> Message:
    """As for trtexec, there is one format for each tensor, or one for all."""
    formats = spellings.formats(text)
    if len(formats) == 1:
        formats *= len(names)
    if formats and len(formats) != len(names):
        raise InputError(
            f"--{side}-formats lists {len(formats)}, and the model has {count(len(names), side)}. "
            "Give one format for each, or one for all."
        )
    return {name: wanted._asdict() for name, wanted in zip(names, formats, strict=False)}
