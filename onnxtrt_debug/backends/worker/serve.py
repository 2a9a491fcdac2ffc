"""The worker's loop: requests on standard input, answers on standard output, everything else in a log file."""

from __future__ import annotations

import contextlib
import os
import sys
import threading
import time
from typing import Callable

from . import machine, packages, protocol
from .builder import Builder
from .crash import log_stack_on_crash
from .execute import Runner
from .fork import in_a_copy
from .library import Library
from .log import Log
from .protocol import CannotServe, Message


class Server:
    """Answers requests. The first one that needs TensorRT must be "hello", which names the backend."""

    def __init__(self, log: Log) -> None:
        self.log = log

    def answer(self, request: Message, blobs: list[bytes]) -> tuple[Message, list[bytes]]:
        op = request["op"]
        if op == "installed":
            return {"backends": packages.installed()}, []
        if op == "hello":
            library = Library(request["backend"], request["plugins"], self.log)
            self.builder = Builder(library)
            self.runner = Runner(library)
            return library.describe(), []
        if op == "probe":
            return self.builder.probe(request, *blobs)
        if op == "parse_in_a_copy":
            return in_a_copy(lambda: self.builder.probe(request, *blobs)[0]), []
        if op == "merge_timings":
            return {}, [self.builder.merge_timings(*blobs)]
        if op == "gpu":
            return self.runner.check(request["cuda"]), []
        if op == "gpu_memory":
            return machine.gpu_memory(), []
        if op == "load":
            return self.runner.load(request), []
        if op == "run":
            return self.runner.run(request, blobs)
        raise CannotServe("usage", f"The worker has no request '{op}'.")

    def answer_into_log(self, request: Message, blobs: list[bytes]) -> tuple[Message, list[bytes]]:
        """Answers while all output goes to the request's log file."""
        _redirect(request["log"])
        self.log.in_batches = request.get("log_in_batches", False)
        self.log.write_error = None
        try:
            answer = self.answer(request, blobs)
        finally:
            self.log.flush()
            with contextlib.suppress(OSError):  # a full disk is no crash of TensorRT's
                sys.stdout.flush()
                sys.stderr.flush()
            _redirect(os.devnull)
        if self.log.write_error:
            raise self.log.write_error
        return answer


def serve(parent: int) -> None:
    requests, answers = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    _forbid_core_dumps()
    log_stack_on_crash()
    log = Log()
    threading.Thread(target=_watch, args=(machine.parent_check(parent), log), daemon=True).start()
    server = Server(log)
    while True:
        try:
            answer, blobs = server.answer_into_log(*protocol.receive(requests))
        except EOFError:
            os._exit(0)  # TensorRT's destructors can crash when they run in the interpreter's order
        except CannotServe as error:
            answer, blobs = {"refused": error.kind, "message": str(error)}, []
        except OSError as error:
            what = f"{error.strerror} ({error.filename or 'its log'})"
            answer, blobs = {"refused": "unavailable", "message": f"TensorRT's worker cannot go on: {what}."}, []
        except Exception as error:
            answer, blobs = {"refused": "unavailable", "message": f"The TensorRT worker failed: {error!r}"}, []
        protocol.send(answers, {**answer, "spare_memory": machine.spare_memory()}, blobs)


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


def _watch(parent_runs: Callable[[], bool], log: Log) -> None:
    """For a worker that is stuck in TensorRT: keeps its log up to date, and ends it if its parent was killed."""
    while parent_runs():
        time.sleep(0.5)
        log.flush()
    os._exit(1)
