"""TensorRT's messages, written to standard error as trtexec spells them."""

from __future__ import annotations

import os
import threading
import time
from typing import Any

_LETTERS = "FEWIV"  # by severity


class Log:
    """Writes each line at once, so that a crash loses none. While `in_batches`, verbose lines wait for `flush`."""

    def __init__(self) -> None:
        self.errors: list[str] = []
        self.last_warning = ""
        self.in_batches = False  # a write for each line takes as long as the parse itself
        self._held: list[str] = []
        self._lock = threading.Lock()

    def logger(self, trt: Any) -> Any:
        verbose, hold = trt.ILogger.Severity.VERBOSE, self._held.append

        def log(_: Any, severity: Any, message: str) -> None:
            if self.in_batches and severity == verbose:
                hold(message)
                return
            level = int(severity)
            if level <= 1:
                self.errors.append(message)
            elif level == 2:
                self.last_warning = message
            self.flush()
            _write(_LETTERS[level], [message])

        return type("Logger", (trt.ILogger,), {"log": log})()

    def flush(self) -> None:
        with self._lock:
            if lines := self._held[:]:
                del self._held[: len(lines)]
                _write("V", lines)


def _write(letter: str, lines: list[str]) -> None:
    start = f"{time.strftime('[%m/%d/%Y-%H:%M:%S]')} [TRT] [{letter}] "
    os.write(2, (start + f"\n{start}".join(lines) + "\n").encode("utf-8", "replace"))
