"""Reads a command line with argparse, by the declarations in `commands.py`."""

import argparse
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from onnxtrt_debug.commands import COMMANDS, Command
from onnxtrt_debug.errors import InputError
from onnxtrt_debug.flags import Flag
from onnxtrt_debug.trtexec_command import read_trtexec
from onnxtrt_debug.version import __version__

PROGRAM = "onnxtrt-debug"
_ABOUT = "Finds the nodes of an ONNX model that TensorRT rejects, crashes on or computes wrongly."

# What to do in place of the flags of trtexec that users try here.
_TRTEXEC_HINTS = {
    "--onnx": "give the model's path alone, or the whole command in quotes after --trtexec",
    "--fp16": "use --precision fp16",
    "--bf16": "use --precision bf16",
    "--noTF32": "use --no-tf32",
    "--int8": "a model with Q/DQ nodes needs no flag, and there is no calibration",
    "--memPoolSize": "use --workspace",
    "--builderOptimizationLevel": "use --optimization-level",
    "--timingCacheFile": "use --timing-cache",
    "--saveEngine": "engines go to the folder that -o names",
    "--loadEngine": "use verify --engine",
    "--verbose": "the verbose logs are always kept in the output folder",
}


class _Parser(argparse.ArgumentParser):
    """Raises InputError where argparse would print its usage and exit."""

    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message[0].upper()}{message[1:]}. See '{self.prog} --help'.")


def read_command(words: Sequence[str]) -> Command:
    """The command that the first word names. Ends the process for --help and --version."""
    if words and words[0] in COMMANDS:
        return COMMANDS[words[0]]
    listed = "\n".join(f"  {command.name:8}{command.summary}" for command in COMMANDS.values())
    parser = _Parser(
        prog=PROGRAM,
        usage="%(prog)s COMMAND [options]",
        description=f"{_ABOUT}\n\ncommands:\n{listed}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=__version__)
    if not words:
        parser.exit(2, parser.format_help())
    first = words[0]
    parser.parse_known_args(["--help" if first == "help" else first])
    if first.lower().endswith(".onnx") or first.startswith("-"):
        parser.error(f"A command comes first, as in '{PROGRAM} bisect MODEL'")
    raise InputError(f"{_unknown('command', first, COMMANDS)}. See '{PROGRAM} --help'.")


def read_values(command: Command, words: Sequence[str]) -> dict[str, Any]:
    """The value of each argument and flag of the command, by name. One that is not given has its default."""
    parser = _parser_for(command)
    words = _without_separator(words)
    for word in words:
        spelling = word.partition("=")[0]
        if spelling in _TRTEXEC_HINTS:
            parser.error(f"{spelling} is trtexec's; here, {_TRTEXEC_HINTS[spelling]}")
    found, extra = parser.parse_known_intermixed_args(words)
    for word in extra:
        if _looks_like_flag(word):
            spellings = [spelling for flag in command.flags for spelling in (flag.spelling, *flag.aliases)]
            parser.error(_unknown("option", word.partition("=")[0], spellings))
    if extra:
        parser.error(f"'{extra[0]}' is one argument too many")
    values = {}
    for flag in (*command.arguments, *command.flags):
        try:
            values[flag.name] = _value(flag, getattr(found, flag.name))
        except ValueError as error:
            parser.error(f"{flag.metavar if flag in command.arguments else flag.spelling} {error}")
    if _takes_trtexec(command) and values[command.arguments[0].name] is None:
        model = read_trtexec(values["trtexec"]).model if values["trtexec"] is not None else None
        if model is None:
            lack = ", as the trtexec command has no --onnx" if values["trtexec"] else ""
            parser.error(f"the following arguments are required: {command.arguments[0].metavar}{lack}")
        values[command.arguments[0].name] = Path(model)
    return values


def _takes_trtexec(command: Command) -> bool:
    """Then the model may stand in the trtexec command."""
    return any(flag.name == "trtexec" for flag in command.flags)


def _parser_for(command: Command) -> _Parser:
    parser = _Parser(
        prog=f"{PROGRAM} {command.name}", usage=_usage(command), description=command.summary, allow_abbrev=False
    )
    for argument in command.arguments:
        count = "?" if _takes_trtexec(command) else _count(argument)
        parser.add_argument(argument.name, nargs=count, metavar=argument.metavar, help=_help(argument))
    for flag in command.flags:
        spellings = (flag.spelling, *flag.aliases)
        if flag.kind is bool:
            action = argparse.BooleanOptionalAction if flag.default else "store_true"
            parser.add_argument(*spellings, action=action, default=None, help=_help(flag))
        else:
            help = f"{_help(flag)} Repeatable." if flag.repeatable and not flag.comma_separated else _help(flag)
            parser.add_argument(*spellings, action="append", required=flag.required, metavar=flag.metavar, help=help)
    return parser


def _count(argument: Flag) -> Any:
    """How many words an argument takes, in argparse's notation."""
    if argument.repeatable:
        return "+"
    return None if argument.required else "?"


def _usage(command: Command) -> str:
    words = ["%(prog)s"]
    for argument in command.arguments:
        words.append(f"{argument.metavar}" if argument.required else f"[{argument.metavar}]")
    for flag in command.flags:
        if flag.required:
            shortest = min([flag.spelling, *flag.aliases], key=len)
            words.append(f"{shortest} {flag.metavar}")
    return " ".join([*words, "[options]"])


def _help(flag: Flag) -> str:
    text = flag.help
    if flag.kind is not bool and flag.default not in (None, ()):
        text += f" Default: {flag.default:g}." if flag.kind is float else f" Default: {flag.default}."
    if flag.variable:
        text += f" Or set {flag.variable}."
    return text.replace("%", "%%")


def _looks_like_flag(word: str) -> bool:
    return word.startswith("-") and word != "-"


def _without_separator(words: Sequence[str]) -> list[str]:
    """After `--` come only paths. argparse loses that mark where arguments and options may mix."""
    if "--" not in words:
        return list(words)
    end = words.index("--")
    paths = [f"./{word}" if _looks_like_flag(word) else word for word in words[end + 1 :]]
    return [*words[:end], *paths]


def _unknown(what: str, word: str, known: Iterable[str]) -> str:
    import difflib

    close = difflib.get_close_matches(word, list(known), 1)
    if close:
        return f"There is no {what} '{word}'; the nearest is '{close[0]}'"
    return f"There is no {what} '{word}'"


def _value(flag: Flag, found: Any) -> Any:
    """What argparse found for a flag, as the flag's type. Raises ValueError for a value that it does not allow."""
    if found is None and flag.variable:
        found = os.environ.get(flag.variable) or None
    if found is None:
        return flag.default
    if flag.kind is bool:
        return found
    texts = found if isinstance(found, list) else [found]
    values = [_converted(flag, "--" if text == [] else text) for text in texts]  # argparse reads `--x=--` as []
    return values if flag.repeatable else values[-1]


def _converted(flag: Flag, text: str) -> Any:
    try:
        value = flag.kind(text)
    except ValueError:
        wanted = "a whole number" if flag.kind is int else "a number"
        raise ValueError(f"must be {wanted}, not {text!r:.60}") from None
    if problem := flag.problem(value):
        raise ValueError(problem)
    return value
