"""The worker's loop: requests on standard input, answers on standard output, everything else in a log file."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time

from . import protocol
from .builder import Builder
from .execute import Runner
from .library import Library, installed
from .log import Log
from .protocol import Message, Refusal


class Server:
    def __init__(self, request: Message, log: Log) -> None:
        self.library = Library(request["backend"], request["plugins"], log)
        self.builder = Builder(self.library)
        self.runner = Runner(self.library)

    def answer(self, request: Message, blobs: list[bytes]) -> tuple[Message, list[bytes]]:
        op = request["op"]
        if op == "hello":
            return self.library.describe(), []
        if op == "gpu":
            return self.runner.check(request["cuda"]), []
        if op == "probe":
            return self.builder.probe(request, blobs[0]), []
        if op == "load":
            return self.runner.load(request), []
        if op == "run":
            return self.runner.run(request, blobs)
        raise Refusal("usage", f"The worker has no request '{op}'.")


def serve() -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _forbid_core_dumps()
    log = Log()
    threading.Thread(target=_watch, args=(os.getppid(), log), daemon=True).start()
    server = None
    while True:
        try:
            request, blobs = protocol.receive(requests)
            _redirect(request["log"])
            log.in_batches = request.get("log_in_batches", False)
            if request["op"] == "installed":
                answer: Message = {"backends": installed()}
            else:
                server = server or Server(request, log)
                answer, blobs = server.answer(request, blobs)
        except EOFError:
            os._exit(0)  # TensorRT's destructors can crash when they run in the interpreter's order
        except Refusal as refusal:
            answer, blobs = {"refused": refusal.kind, "message": str(refusal)}, []
        except Exception as error:
            answer, blobs = {"refused": "unavailable", "message": f"The TensorRT worker failed: {error!r}"}, []
        with contextlib.suppress(OSError):  # a full disk is no crash of TensorRT's
            log.flush()
        sys.stdout.flush()
        sys.stderr.flush()
        _redirect(os.devnull)
        protocol.send(answers, answer, blobs)


def _redirect(path: str) -> None:
    """Sends both streams, native writes included, to a file. Unbuffered, so that a crash loses nothing."""
    log = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.close(log)


def _forbid_core_dumps() -> None:
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


def _watch(parent: int, log: Log) -> None:
    """For a worker that is stuck in TensorRT: keeps its log up to date, and ends it if its parent was killed."""
    while os.getppid() == parent:
        time.sleep(0.5)
        with contextlib.suppress(OSError):  # a full disk
            log.flush()
    os._exit(1)
