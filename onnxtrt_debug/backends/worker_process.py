"""One worker process, seen from its parent. A crash or a hang is an answer, and the end of that worker."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from onnxtrt_debug import process
from onnxtrt_debug.backends.worker import protocol
from onnxtrt_debug.backends.worker.crash import STACK_HEADING
from onnxtrt_debug.backends.worker.protocol import Message
from onnxtrt_debug.errors import InputError, UnavailableError
from onnxtrt_debug.results.report import Failure

NO_TF32 = {"NVIDIA_TF32_OVERRIDE": "0"}

# A build maps and unmaps much memory. With huge pages that takes far fewer page faults. Only glibc reads this.
_HUGE_PAGES = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
_LAUNCH = Path(protocol.__file__).with_name("launch.py")
_VERSION_TIMEOUT = 20.0
_OLDEST_PYTHON = (3, 8)
_LOG_TAIL = 1 << 14  # bytes
_LAST_WORDS = re.compile(
    r"^(?!\[[\d/:-]+\] \[TRT\] \[[VIW]\]).*"
    r"(?:Assertion|what\(\):|terminate called|Error Code|[Ee]rror:|cannot allocate memory|cannot open shared).*$",
    re.MULTILINE,
)
_SYSTEM_LIBRARY = re.compile(r"lib(c|m|pthread|stdc\+\+|gcc_s)[.-]|unknown")


class Lost(Exception):
    """The worker, or a forked copy of it, crashed or hung on a request."""

    def __init__(self, failure: Failure, message: str) -> None:
        super().__init__(message)
        self.failure: Failure = failure


class Placement(NamedTuple):
    """What must be chosen before a worker starts."""

    without_tf32: bool = False
    gpu: int = 0  # its ordinal among the visible GPUs
    malloc_perturb: int = 0  # unless it is 0, glibc fills all new heap memory with the complement of this byte

    def variables(self) -> dict[str, str]:
        variables = dict(NO_TF32) if self.without_tf32 else {}
        if self.gpu:
            visible = os.environ.get("CUDA_VISIBLE_DEVICES")
            variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[self.gpu] if visible else str(self.gpu)
        if self.malloc_perturb:
            variables["MALLOC_PERTURB_"] = str(self.malloc_perturb)
        return variables


class Worker:
    def __init__(self, python: str, placement: Placement) -> None:
        self.placement = placement
        self.process = _spawn(python, [str(_LAUNCH), str(os.getpid())], subprocess.PIPE, placement.variables())
        self.alive = True
        self.loaded: dict[str, Message] = {}  # the engines that it holds
        self.spare_memory: int | None = None  # the bytes that it had left at its peak, if it has a limit

    def call(self, request: Message, blobs: Sequence[bytes], timeout: float) -> tuple[Message, list[bytes]]:
        assert self.process.stdin and self.process.stdout
        with process.deadline(self.process, timeout) as expired:
            try:
                protocol.send(self.process.stdin, request, blobs)
                answer, results = protocol.receive(self.process.stdout)
            except (EOFError, OSError, ValueError):
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(5)
                self.close()
                if expired.is_set():
                    raise Lost("hang", f"TensorRT gave no answer in {timeout:g} s.") from None
                raise Lost("crash", _crash_message(self.process.returncode, Path(request["log"]))) from None
        self.spare_memory = answer["spare_memory"]
        if expired.is_set() or "refused" in answer:
            self.close()
        if answer.get("refused") == "usage":
            raise InputError(answer["message"])
        if "refused" in answer:
            raise UnavailableError(answer["message"])
        if "exit_code" in answer:  # of a forked copy; the worker lives on
            raise Lost("crash", _crash_message(answer["exit_code"], Path(request["log"])))
        return answer, results

    def close(self) -> None:
        if self.alive:
            self.alive = False
            process.end(self.process)


def _crash_message(code: int, log: Path) -> str:
    """Gives the signal, the place and the last words, which together tell one crash from another."""
    before, _, stack = _tail(log).partition(STACK_HEADING)
    message = f"TensorRT crashed with {process.how_it_ended(code)}"
    places = [frame for frame in stack.split() if not _SYSTEM_LIBRARY.match(frame)]
    if places:
        message += f" in {places[0]}"
    last_lines = "\n".join(before.splitlines()[-3:])
    last_words = _LAST_WORDS.findall(last_lines)
    if last_words:
        return f"{message}. It last said: {last_words[-1].rpartition('[TRT] ')[2].strip()[:500]}"
    return f"{message}."


def _tail(log: Path) -> str:
    with contextlib.suppress(OSError), log.open("rb") as file:
        file.seek(max(log.stat().st_size - _LOG_TAIL, 0))
        return file.read().decode(errors="replace")
    return ""


def _spawn(python: str, arguments: list[str], stdin: int, variables: Mapping[str, str]) -> subprocess.Popen[bytes]:
    environment = {**_HUGE_PAGES, **os.environ, **variables}
    if python != sys.executable:  # our own module path means nothing to another Python
        environment.pop("PYTHONPATH", None)
        environment.pop("PYTHONHOME", None)
    try:
        return process.spawn(
            [python, *arguments], env=environment, stdin=stdin, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
    except OSError as error:
        if error.filename is None:  # the system has no room for another process
            raise UnavailableError(f"Cannot start TensorRT's worker: {error.strerror}. Try --jobs 1.") from error
        raise InputError(f"Cannot run {python}: {error.strerror}. Give the path of a Python interpreter.") from error


def find_interpreter(given: str | Path) -> str:
    """A Python, by its path, its name or its environment's folder. Links are kept: they select the environment."""
    candidates = (Path(given) / "bin/python", Path(given) / "Scripts/python.exe", Path(given) / "python.exe", given)
    for candidate in candidates:
        if found := shutil.which(candidate):
            return os.path.abspath(found)
    raise InputError(f"--python {given} is no program. Give a Python interpreter, or the folder of its environment.")


def check_interpreter(python: str) -> None:
    """Refuses a program that cannot be the worker. Asked only after a failed start, so a good run pays nothing."""
    script = "import sys; sys.stdout.write('Python %d.%d' % sys.version_info[:2])"
    child = _spawn(python, ["-c", script], subprocess.DEVNULL, {})
    assert child.stdout
    with child, process.deadline(child, _VERSION_TIMEOUT):
        said = child.stdout.read(1 << 16)
        process.kill(child)
    found = re.search(rb"Python (\d+)\.(\d+)$", said)
    if found is None:
        raise InputError(
            f"{python} does not run as Python. Give a Python interpreter, or the folder of its environment."
        )
    if (int(found[1]), int(found[2])) < _OLDEST_PYTHON:
        raise InputError(f"{python} is {found[0].decode()}. Give an environment with Python 3.8 or later.")
    if found.start():
        first = said.decode(errors="replace").splitlines()[0][:80]
        raise InputError(f"{python} prints {first!r} as it starts. Send that to standard error.")
