"""Answers a request in a forked copy of the worker, so that a crash does not cost the start of a new one.

The copy cannot use CUDA, so it can parse but not build.
"""

from __future__ import annotations

import json
import os
import signal
import sys
from typing import Callable

from .protocol import Message

_MOST_SECONDS = 30  # a copy hangs if another thread held a lock at the fork


def in_a_copy(work: Callable[[], Message]) -> Message:
    """The copy's `answer`, or the `exit_code` with which it ended instead. Neither, if there can be no copy."""
    if sys.platform != "linux":
        return {}
    reading, writing = os.pipe()
    with open(reading, "rb") as from_copy:
        with open(writing, "wb") as to_worker:
            try:
                copy = os.fork()
            except OSError:
                return {}
            if copy == 0:
                try:
                    signal.alarm(_MOST_SECONDS)
                    to_worker.write(json.dumps(work()).encode())
                    to_worker.flush()
                    os._exit(0)
                finally:
                    os._exit(1)
        written = from_copy.read()
    _, status = os.waitpid(copy, 0)
    code = -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)
    return {"answer": json.loads(written)} if written and code == 0 else {"exit_code": code}
