"""The worker's loop: requests on standard input, answers on standard output, everything else in a log file."""

from __future__ import annotations

import os
import sys
import threading
import time

from . import protocol
from .builder import Builder
from .execute import Runner
from .library import Library
from .protocol import Message, Refusal


class Server:
    def __init__(self, request: Message) -> None:
        self.library = Library(request["backend"], request["plugins"])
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
    threading.Thread(target=_outlive_nobody, args=(os.getppid(),), daemon=True).start()
    server = None
    while True:
        try:
            request, blobs = protocol.receive(requests)
            _redirect(request["log"])
            server = server or Server(request)
            answer, blobs = server.answer(request, blobs)
        except EOFError:
            os._exit(0)  # TensorRT's destructors can crash when they run in the interpreter's order
        except Refusal as refusal:
            answer, blobs = {"refused": refusal.kind, "message": str(refusal)}, []
        except Exception as error:
            answer, blobs = {"refused": "unavailable", "message": f"The TensorRT worker failed: {error!r}"}, []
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


def _outlive_nobody(parent: int) -> None:
    """Ends a worker that is stuck in TensorRT when its parent was killed outright."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(1)
