"""Where a service keeps its state, and its limits. Each field is the command-line flag of the same name."""

from dataclasses import dataclass
from pathlib import Path

from onnxtrt_debug.errors import InputError

MIB = 2**20
DAY = 86400  # seconds
PORT = 8750
ENVIRONMENT = {name: f"ONNXTRT_DEBUG_{name.upper()}" for name in ("database", "store", "token", "server")}


@dataclass(frozen=True, kw_only=True)
class Settings:
    data: Path = Path("onnxtrt-debug.data")
    database: str | None = None
    store: str | None = None
    keep_free: float = 256  # MiB

    # The server.
    max_upload: float = 8192  # MiB
    max_queue: int = 1000
    keep_days: float = 14

    # A worker.
    job_time: float = 7200  # seconds
    job_memory: float | None = None  # MiB
    takeover: float = 20  # seconds

    def __post_init__(self) -> None:
        for name in ("keep_free", "max_upload", "max_queue", "keep_days", "job_time", "job_memory", "takeover"):
            if (value := getattr(self, name)) is not None and not 0 < value < 10**12:
                raise InputError(f"--{name.replace('_', '-')} must be above 0, not {value}.")
