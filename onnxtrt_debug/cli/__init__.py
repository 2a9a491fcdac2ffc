"""The command line. Each command is a thin call of a public function; heavy libraries load only when it runs."""

import gc
import importlib
import io
import os
import signal
import sys
from collections.abc import Sequence

import onnxtrt_debug
from onnxtrt_debug.cli import parser
from onnxtrt_debug.cli.commands import bisect, build, doctor, fold, pack, verify
from onnxtrt_debug.cli.fix import fix
from onnxtrt_debug.cli.service import serve, submit, worker
from onnxtrt_debug.cli.triage import triage
from onnxtrt_debug.errors import Error
from onnxtrt_debug.text import printable

_ABOUT = "Finds the nodes of an ONNX model that TensorRT rejects, crashes on or computes wrongly."
_BLAS_THREADS = "OPENBLAS_NUM_THREADS"
_IN_ORDER: list[parser.Command] = [bisect, fix, fold, build, verify, pack, doctor, triage, serve, worker, submit]
COMMANDS = {command.__name__: command for command in _IN_ORDER}


def run(words: Sequence[str]) -> int:
    command = parser.chosen(words, COMMANDS, _ABOUT, onnxtrt_debug.__version__)
    arguments = parser.arguments(command, words[1:])
    if command in (bisect, fix, fold, build, verify):
        _load_libraries()
    return command(**arguments)


def _load_libraries() -> None:
    """Lets the child load its libraries while we load ours. BLAS gets no threads, which would spin as they start."""
    from onnxtrt_debug.graph.sandbox import sandbox

    sandbox.start()
    if _BLAS_THREADS not in os.environ:
        os.environ[_BLAS_THREADS] = "1"
        importlib.import_module("numpy")
        del os.environ[_BLAS_THREADS]  # the user's own commands and plugins inherit our environment


def main() -> None:
    gc.set_threshold(100_000)  # a large graph is many objects and no garbage
    for name in ("SIGTERM", "SIGHUP"):  # end as on Ctrl-C, so that workers and temporary files go too
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:  # it was closed, and no file of ours may get its number
            setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    message = ""
    try:
        code = run(sys.argv[1:])
        sys.stdout.flush()
    except Error as error:
        message, code = str(error), error.exit_code
    except KeyboardInterrupt:
        code = 130
    except BrokenPipeError:  # the reader has gone, as `head` does
        code = 141
    except OSError as error:
        message, code = f"Cannot go on: {error.strerror or error} ({error.filename or 'writing the result'}).", 3
    _last_words(message)
    gc.freeze()  # or Python walks every object once more as it ends
    sys.exit(code)


def _last_words(error: str) -> None:
    """What a stream does not take is dropped, or Python would end with a complaint and an exit code of its own."""
    said = "error: " + "".join(f"{printable(line)}\n" for line in error.split("\n")) if error else ""
    for stream, text in ((sys.stdout, ""), (sys.stderr, said)):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
