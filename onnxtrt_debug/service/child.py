"""Child processes that never outlive us."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import psutil

from onnxtrt_debug.process import spawn

_LAUNCH = Path(__file__).absolute().with_name("launch.py")


@contextlib.contextmanager
def started(module: str, arguments: Sequence[str], **more: Any) -> Iterator[subprocess.Popen[bytes]]:
    """Runs a module as a program. When the block ends, so do the program and all that it started."""
    with spawn([sys.executable, "-P", str(_LAUNCH), module, *arguments], stdin=subprocess.PIPE, **more) as process:
        try:
            yield process
        finally:
            for member in _family(process):
                with contextlib.suppress(psutil.Error):
                    member.kill()


def memory(process: subprocess.Popen[bytes]) -> int:
    """Resident bytes. A limit on address space would not do: CUDA reserves far more than it uses."""
    total = 0
    for member in _family(process):
        with contextlib.suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def _family(process: subprocess.Popen[bytes]) -> list[psutil.Process]:
    with contextlib.suppress(psutil.Error):
        if process.poll() is None:
            parent = psutil.Process(process.pid)
            return [parent, *parent.children(recursive=True)]
    return []
