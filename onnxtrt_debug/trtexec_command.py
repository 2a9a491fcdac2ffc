"""Reads a trtexec command that the user pastes, or that a log holds, into our own options."""

import os
import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from onnxtrt_debug import shell
from onnxtrt_debug.errors import InputError

_PROGRAM = re.compile(r"(?:.*[/\\])?(?:trtexec|tensorrt_rtx)(?:\.exe)?", re.IGNORECASE)
_VARIABLE = re.compile(r"[A-Z][A-Z0-9_]*=.*")
_SHAPE_ENTRY = re.compile(r"\s*((?:'[^']*'|[^,])+):[^,:]*")
_TYPOGRAPHY = str.maketrans("\u201c\u201d\u2018\u2019\u00a0", "\"\"'' ")  # what web pages and editors put in
_LONG_DASH = re.compile(r"(?<=\s)[\u2013\u2014]-?(?=[a-z])")

# Flags whose values we spell as trtexec does, with the option that takes each.
_SAME_VALUES = {
    "--sparsity": "sparsity",
    "--tacticSources": "tactic_sources",
    "--hardwareCompatibilityLevel": "hardware_compatibility",
    "--memPoolSize": "memory_pools",
    "--workspace": "workspace",
    "--precisionConstraints": "precision_constraints",
    "--layerPrecisions": "layer_precisions",
    "--layerOutputTypes": "layer_output_types",
    "--inputIOFormats": "input_formats",
    "--outputIOFormats": "output_formats",
    "--computeCapabilities": "compute_capability",
}
_SWITCHES = {
    "--noTF32": "no_tf32",
    "--stronglyTyped": "strongly_typed",
    "--versionCompatible": "version_compatible",
    "--vc": "version_compatible",
}
_SHAPES = {"--minShapes": "min_shapes", "--optShapes": "opt_shapes", "--maxShapes": "max_shapes"}
_PLUGINS = ("--plugins", "--staticPlugins", "--dynamicPlugins")
_PRECISIONS = {"--fp16": "fp16", "--best": "fp16", "--bf16": "bf16"}  # the first one given wins
_QUANTIZED = ("--int8", "--fp8", "--int4", "--best")

# These time, log or save a run, or state the default. They decide nothing about whether the model builds.
_HARMLESS = re.compile(
    r"--(?:verbose|saveEngine|skipInference|buildOnly|explicitBatch|help|dump\w+|export\w+|profilingVerbosity|nvtxMode"
    r"|iterations|warmUp|duration|sleepTime|idleTime|avgRuns|percentile|streams|infStreams|threads|exposeDMA"
    r"|(?:use|no)SpinWait|(?:use|no)CudaGraph|(?:no|include)DataTransfers|separateProfileRun|timeDeserialize"
    r"|monitorMemory|timingCacheFile|noBuilderCache|noCompilationCache|avgTiming|minTiming|tempdir)(?:=.*)?"
    r"|--device=0|--useDLACore=-1|--useProfile=0|-v",
    re.DOTALL,
)
_WHY_NOT = {
    "--useDLACore": "engines are built for the GPU, and not for a DLA",
    "--calib": "there is no calibration; quantize the model to Q/DQ nodes",
    "--loadInputs": "give your inputs as an .npz, with --inputs",
    "--loadEngine": "to check an engine, use verify --engine",
    "--device": "choose the GPU with CUDA_VISIBLE_DEVICES",
}


class Unapplied(NamedTuple):
    """A part of the command that may change the outcome, and that our builds do not have."""

    word: str
    why: str


@dataclass
class TrtexecCommand:
    model: str | None = None
    options: dict[str, Any] = field(default_factory=dict)  # values for fields of `Options`
    more_profiles: list[dict[str, str]] = field(default_factory=list)  # the shape flags of those after the first
    quantized: list[str] = field(default_factory=list)  # flags that our builds honour only for Q/DQ nodes
    unapplied: list[Unapplied] = field(default_factory=list)
    harmless: list[str] = field(default_factory=list)  # flags that are left out, and change no outcome

    @property
    def is_all_options(self) -> bool:
        """Whether `options` holds all of the command that bears on a build."""
        return not (self.more_profiles or self.quantized or self.unapplied)


def read_trtexec(text: str) -> TrtexecCommand:
    """Whatever stands before the program, such as a prompt or the start of a log's line, is passed over."""
    words = shell.split(_LONG_DASH.sub("--", text.translate(_TYPOGRAPHY)))
    start = next((i for i, word in enumerate(words) if _PROGRAM.fullmatch(word)), -1)
    if start < 0 and not (words and words[0].startswith("--")):
        raise InputError("--trtexec takes a whole command in quotes, like 'trtexec --onnx=model.onnx --fp16'.")
    arguments = _arguments(words[start + 1 :])
    command = TrtexecCommand()
    for variable in filter(_VARIABLE.fullmatch, words[: max(start, 0)]):
        name, _, value = variable.partition("=")
        if variable == "NVIDIA_TF32_OVERRIDE=0":
            arguments.append("--noTF32")
        elif os.environ.get(name) != value:
            command.unapplied.append(Unapplied(variable, "set it for onnxtrt-debug itself"))
    for argument in _take_precision(command, _take_shapes(command, arguments)):
        _take(command, argument)
    return command


def _arguments(words: list[str]) -> list[str]:
    """Each flag with its value, up to where the shell would end the command."""
    arguments: list[str] = []
    for word in words:
        if shell.ENDS_A_COMMAND.match(word):
            break
        if word.startswith("-") or not arguments:
            arguments.append(word)
        elif "=" in arguments[-1]:  # trtexec logs its command without quotes
            arguments[-1] += f" {word}"
        else:
            arguments[-1] += f"={word}"
    return arguments


def _take_shapes(command: TrtexecCommand, arguments: list[str]) -> list[str]:
    """Returns the other arguments."""
    profiles: list[dict[str, str]] = [{}]
    to_run, others = "", []
    for argument in arguments:
        flag, _, value = argument.partition("=")
        if flag in _SHAPES:
            if _SHAPES[flag] in profiles[-1]:
                raise InputError(f"--trtexec: {flag} stands twice in one profile. List all inputs in one, with commas.")
            profiles[-1][_SHAPES[flag]] = value
        elif flag == "--profile":
            profiles.append({})
        elif flag == "--shapes":
            to_run = value
        else:
            others.append(argument)
    first, *command.more_profiles = [profile for profile in profiles if profile] or [{}]
    # trtexec runs at --shapes, and builds for them only where an input has no range.
    usual = {entry[1].strip("'"): entry[0] for entry in _SHAPE_ENTRY.finditer(first.get("opt_shapes", ""))}
    for entry in _SHAPE_ENTRY.finditer(to_run):
        if usual.setdefault(entry[1].strip("'"), entry[0]) != entry[0]:
            command.harmless.append(f"--shapes={entry[0]}")
    if to_run:
        first["opt_shapes"] = ",".join(usual.values()) or to_run
    command.options.update(first)
    return others


def _take_precision(command: TrtexecCommand, arguments: list[str]) -> list[str]:
    """Returns the other arguments."""
    for flag, precision in _PRECISIONS.items():
        if flag in arguments and command.options.setdefault("precision", precision) != precision:
            why = f"a run has one precision, which is {command.options['precision']}"
            command.unapplied.append(Unapplied(flag, why))
    if "--noTF32" in arguments:
        command.options.setdefault("precision", "fp32")
    command.quantized = [flag for flag in _QUANTIZED if flag in arguments]
    return [argument for argument in arguments if argument not in (*_PRECISIONS, *_QUANTIZED)]


def _take(command: TrtexecCommand, argument: str) -> None:
    flag, _, value = argument.partition("=")
    options = command.options
    if not value and flag in ("--onnx", *_PLUGINS, *_SAME_VALUES):
        raise InputError(f"--trtexec: {flag} has no value. Write it as {flag}=VALUE.")
    if flag == "--onnx":
        command.model = os.path.expanduser(value)
    elif flag in _PLUGINS:
        options.setdefault("plugins", []).append(os.path.expanduser(value))
    elif argument == "--sparsity=force":
        options["sparsity"] = "enable"
        command.unapplied.append(Unapplied(argument, "sparse kernels are allowed, but the weights are not pruned"))
    elif flag in _SAME_VALUES:
        options[_SAME_VALUES[flag]] = value
    elif flag in _SWITCHES:
        options[_SWITCHES[flag]] = True
    elif flag == "--builderOptimizationLevel":
        if not re.fullmatch("[0-5]", value):
            raise InputError(f"--trtexec: {flag} must be from 0 to 5, not {value!r:.60}.")
        options["optimization_level"] = int(value)
    elif _HARMLESS.fullmatch(argument):
        command.harmless.append(flag)
    else:
        command.unapplied.append(Unapplied(argument, _WHY_NOT.get(flag, "there is no such option here")))
