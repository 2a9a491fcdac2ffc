"""Reads a command line by the signature of the command, whose parameters are annotated with `Flag` or `Argument`."""

import argparse
import inspect
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import UnionType
from typing import Any, NamedTuple, NoReturn, get_args, get_origin

from onnxtrt_debug.errors import InputError

Command = Callable[..., int]  # gives the exit code
PROGRAM = "onnxtrt-debug"
_FOR_TRTEXECS = {
    "--onnx": "give the model's path alone",
    "--fp16": "use --precision fp16",
    "--bf16": "use --precision bf16",
    "--noTF32": "use --precision fp32",
    "--int8": "a model with Q/DQ nodes needs no flag, and there is no calibration",
    "--memPoolSize": "use --workspace",
    "--builderOptimizationLevel": "use --optimization-level",
    "--timingCacheFile": "use --timing-cache",
    "--saveEngine": "engines go to the folder that -o names",
    "--loadEngine": "use verify --engine",
    "--verbose": "the verbose logs are always kept in the output folder",
}


class Argument(NamedTuple):
    metavar: str
    help: str


class Flag(NamedTuple):
    metavar: str | None
    help: str
    spellings: tuple[str, ...] = ()  # by default, the parameter's name
    variable: str | None = None  # of the environment, which counts where the flag is not given
    within: tuple[int, int] | None = None


class _Parser(argparse.ArgumentParser):
    def __init__(self, **settings: Any) -> None:
        super().__init__(allow_abbrev=False, **settings)

    def refusal(self, message: str) -> InputError:
        return InputError(f"{message}. See '{self.prog} --help'.")

    def error(self, message: str) -> NoReturn:
        raise self.refusal(message[0].upper() + message[1:])


def chosen(words: Sequence[str], commands: Mapping[str, Command], about: str, version: str) -> Command:
    """The command that the first word names. Ends the process for --help and --version."""
    if words and words[0] in commands:
        return commands[words[0]]
    listed = "\n".join(f"  {name:8}{command.__doc__}" for name, command in commands.items())
    parser = _Parser(
        prog=PROGRAM,
        usage="%(prog)s COMMAND [options]",
        description=f"{about}\n\ncommands:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=version)
    if not words:
        parser.exit(2, parser.format_help())
    parser.parse_known_args(["--help"] if words[0] == "help" else words[:1])
    if words[0].lower().endswith(".onnx") or words[0].startswith("-"):
        raise parser.refusal(f"A command comes first, as in '{PROGRAM} bisect MODEL'")
    raise parser.refusal(_unknown("command", words[0], commands))


def arguments(command: Command, words: Sequence[str]) -> dict[str, Any]:
    """What to call the command with."""
    parameters = inspect.signature(command).parameters.values()
    needed = " ".join(filter(None, map(_usage, parameters)))
    parser = _Parser(prog=f"{PROGRAM} {command.__name__}", usage=f"%(prog)s {needed} [options]".replace("  ", " "))
    parser.description = command.__doc__
    actions = {parameter.name: _declare(parser, parameter) for parameter in parameters}
    words = _without_separator(words)
    if theirs := next((name for word in words if (name := word.partition("=")[0]) in _FOR_TRTEXECS), None):
        raise parser.refusal(f"{theirs} is trtexec's; here, {_FOR_TRTEXECS[theirs]}")
    found, extra = parser.parse_known_intermixed_args(words)
    if flag := next((word for word in extra if word.startswith("-") and word != "-"), None):
        spellings = [spelling for action in actions.values() for spelling in action.option_strings]
        raise parser.refusal(_unknown("option", flag.partition("=")[0], spellings))
    if extra:
        raise parser.refusal(f"'{extra[0]}' is one argument too many")
    given = {}
    for parameter in parameters:
        try:
            given[parameter.name] = _value(parameter, getattr(found, parameter.name))
        except ValueError as error:
            action = actions[parameter.name]
            raise parser.refusal(f"{next(iter(action.option_strings), action.metavar)} {error}") from None
    return given


def _without_separator(words: Sequence[str]) -> list[str]:
    """After `--` come only paths. argparse loses that mark where arguments and options may mix."""
    end = words.index("--") if "--" in words else len(words)
    return [*words[:end], *(f"./{word}" if word.startswith("-") and word != "-" else word for word in words[end + 1 :])]


def _unknown(what: str, word: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(word, list(known), 1)
    return f"There is no {what} '{word}'" + "".join(f"; the nearest is '{other}'" for other in close)


def _parts(parameter: inspect.Parameter) -> tuple[Any, bool, Argument | Flag]:
    """The type of one value, whether there may be several, and the annotation."""
    kind, spec = get_args(parameter.annotation)
    kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
    several = get_origin(kind) is list
    return get_args(kind)[0] if several else kind, several, spec


def _spellings(parameter: inspect.Parameter, flag: Flag) -> tuple[str, ...]:
    return flag.spellings or (f"--{parameter.name.replace('_', '-')}",)


def _usage(parameter: inspect.Parameter) -> str | None:
    spec, required = _parts(parameter)[2], parameter.default is parameter.empty
    if isinstance(spec, Argument):
        return spec.metavar if required else f"[{spec.metavar}]"
    return f"{_spellings(parameter, spec)[-1]} {spec.metavar}" if required else None


def _declare(parser: argparse.ArgumentParser, parameter: inspect.Parameter) -> argparse.Action:
    kind, several, spec = _parts(parameter)
    default, text = parameter.default, spec.help.replace("%", "%%")
    if isinstance(spec, Argument):
        count = "+" if several else None if default is parameter.empty else "?"
        return parser.add_argument(parameter.name, nargs=count, metavar=spec.metavar, help=text)
    spellings = _spellings(parameter, spec)
    if kind is bool:
        switch = argparse.BooleanOptionalAction if default else "store_true"
        return parser.add_argument(*spellings, dest=parameter.name, action=switch, default=None, help=text)
    if default not in (None, parameter.empty):
        text += f" Default: {default:g}." if isinstance(default, float) else f" Default: {default}."
    text += f" Or set {spec.variable}." if spec.variable else ""
    return parser.add_argument(
        *spellings,
        dest=parameter.name,
        action="append",
        required=default is parameter.empty,
        metavar=spec.metavar,
        help=text,
    )


def _value(parameter: inspect.Parameter, found: Any) -> Any:
    kind, several, spec = _parts(parameter)
    if found is None and isinstance(spec, Flag) and spec.variable:
        found = os.environ.get(spec.variable) or None
    if found is None or kind is bool:
        return parameter.default if found is None else found
    texts = found if isinstance(found, list) else [found]
    values = [_converted("--" if text == [] else text, kind, spec) for text in texts]  # argparse's reading of `--x=--`
    return values if several else values[-1]


def _converted(text: str, kind: Any, spec: Argument | Flag) -> Any:
    try:
        value = kind(text)
    except ValueError:
        raise ValueError(f"must be a {'whole ' * (kind is int)}number, not {text!r:.60}") from None
    if isinstance(spec, Flag) and spec.within and not spec.within[0] <= value <= spec.within[1]:
        raise ValueError(f"must be from {spec.within[0]} to {spec.within[1]}, not {text:.60}")
    return value
