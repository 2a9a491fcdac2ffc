"""TensorRT's messages, written to standard error as trtexec spells them."""

from __future__ import annotations

import os
import re
import threading
import time
from typing import Any

_LETTERS = "FEWIV"  # by severity
# With a used timing cache, TensorRT 8.6 starts a build with these two errors, and then goes on as usual.
_HARMLESS = re.compile(r"myelinCache\.h::deserializeFromBuffer|The timing cache will not be used")


class Log:
    """Writes each line at once, so that a crash loses none. While `in_batches`, verbose lines wait for `flush`."""

    def __init__(self) -> None:
        self.errors: list[str] = []
        self.last_warning = ""
        self.in_batches = False  # a write for each line takes as long as the parse itself
        self.write_error: OSError | None = None  # a full disk; raising it inside TensorRT would fail the probe
        self._held: list[str] = []
        self._lock = threading.Lock()

    def logger(self, trt: Any) -> Any:
        verbose, hold = trt.ILogger.Severity.VERBOSE, self._held.append

        def log(_: Any, severity: Any, message: str) -> None:
            if self.in_batches and severity == verbose:
                hold(message)
                return
            level = int(severity)
            if level <= 1 and not _HARMLESS.search(message):
                self.errors.append(message)
            elif level == 2:
                self.last_warning = message
            self.flush()
            self._write(_LETTERS[level], [message])

        return type("Logger", (trt.ILogger,), {"log": log})()

    def flush(self) -> None:
        with self._lock:
            lines = self._held[:]
            if lines:
                del self._held[: len(lines)]
                self._write("V", lines)

    def _write(self, letter: str, lines: list[str]) -> None:
        start = f"{time.strftime('[%m/%d/%Y-%H:%M:%S]')} [TRT] [{letter}] "
        try:
            os.write(2, (start + f"\n{start}".join(lines) + "\n").encode("utf-8", "replace"))
        except OSError as error:
            self.write_error = error
