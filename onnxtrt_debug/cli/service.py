"""The commands of the build service. Its libraries are an extra, and load only when one of them runs."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import typer

from onnxtrt_debug.cli.commands import Folder, Segments
from onnxtrt_debug.cli.flags import Json, with_options
from onnxtrt_debug.errors import InputError, UnavailableError
from onnxtrt_debug.options import SHAPE_KEYS, Options
from onnxtrt_debug.service.settings import ENVIRONMENT, PORT, Settings

COMMANDS = ("bisect", "build", "verify", "fix", "triage")

# A job may set only these. A flag belongs here if it cannot run a command, load code or name a path.
_OPTIONS = (
    *("until", *SHAPE_KEYS),
    *("fallback_op", "fallback_node", "min_segment_size", "cut_shapes", "shape_propagation"),
    *("timeout", "jobs", "time_budget", "precision", "workspace", "optimization_level", "compute_capability"),
    *("samples", "rtol", "atol", "cuda"),
)
JOB_FLAGS = (*_OPTIONS, "segment", "allow_io_change", "allow_approximate", "apply")


def _flag(metavar: str, text: str, variable: str | None = None, **more: Any) -> Any:
    return typer.Option(metavar=metavar, help=text, envvar=variable and ENVIRONMENT[variable], **more)


Data = Annotated[Path, _flag("DIR", "This machine's folder: scratch space, and by default the database and store.")]
Database = Annotated[str | None, _flag("URL", "A Postgres database, for workers on other machines.", "database")]
Store = Annotated[
    str | None, _flag("DIR|URL", "A shared folder or s3://bucket/path, for uploads and results.", "store")
]
Token = Annotated[str | None, _flag("TEXT", "The service's secret.", "token")]
KeepFree = Annotated[float, _flag("MiB", "With less free than this, a disk counts as full.")]
JobTime = Annotated[float, _flag("SECONDS", "Stop a job after this long.")]
JobMemory = Annotated[float | None, _flag("MiB", "Stop a job that takes more. Default: 80% of the machine's.")]
Takeover = Annotated[float, _flag("SECONDS", "After this long with no heartbeat, a worker's job goes to another.")]


@contextlib.contextmanager
def _extra() -> Iterator[None]:
    try:
        yield
    except ModuleNotFoundError as error:
        raise UnavailableError(
            f"The service needs {error.name}. Install the extra: in the checkout, pip install '.[service]'."
        ) from error


def _settings(given: dict[str, Any]) -> Settings:
    return Settings(**{field.name: given[field.name] for field in dataclasses.fields(Settings) if field.name in given})


def serve(
    port: Annotated[int, _flag("N", "The port; 0 takes a free one.", min=0, max=65535)] = PORT,
    host: Annotated[str, _flag("ADDRESS", "Where to listen. Any but a loopback address needs a token.")] = "127.0.0.1",
    token: Token = None,
    data: Data = Settings.data,
    database: Database = None,
    store: Store = None,
    workers: Annotated[int, _flag("N", "Workers to start on this machine.", min=0, max=64)] = 1,
    max_upload: Annotated[float, _flag("MiB", "The most that one job may upload.")] = Settings.max_upload,
    max_queue: Annotated[int, _flag("N", "The most jobs that may wait.")] = Settings.max_queue,
    keep_days: Annotated[float, _flag("DAYS", "Delete a job this long after its end.")] = Settings.keep_days,
    keep_free: KeepFree = Settings.keep_free,
    job_time: JobTime = Settings.job_time,
    job_memory: JobMemory = None,
    takeover: Takeover = Settings.takeover,
) -> None:
    """Start the build service: its API, its web page and a worker."""
    settings = _settings(locals())
    with _extra():
        from onnxtrt_debug.service import server
    server.serve(settings, host, port, token, workers)


def worker(
    data: Data = Settings.data,
    database: Database = None,
    store: Store = None,
    keep_free: KeepFree = Settings.keep_free,
    job_time: JobTime = Settings.job_time,
    job_memory: JobMemory = None,
    takeover: Takeover = Settings.takeover,
) -> None:
    """Join a build service, and run its jobs on this machine."""
    settings = _settings(locals())
    with _extra():
        from onnxtrt_debug.service.worker import work
    work(settings)


@with_options(*_OPTIONS, "inputs", "config")
def submit(
    file: Annotated[Path | None, typer.Argument(metavar="MODEL", help="An ONNX model, or for triage a log.")] = None,
    command: Annotated[str, typer.Option("--command", metavar="NAME", help=f"{', '.join(COMMANDS)}.")] = "bisect",
    server: Annotated[str, _flag("URL", "The service.", "server")] = f"http://127.0.0.1:{PORT}",
    token: Token = None,
    wait: Annotated[bool, typer.Option("--wait", help="Show progress, download the results, exit as the job.")] = False,
    output: Folder = None,
    as_json: Json = False,
    tensorrt: Annotated[
        str | None, _flag("VERSION", "Only a worker with this TensorRT, like 10.13 or 'rtx 1.7'.")
    ] = None,
    gpu: Annotated[str | None, _flag("TEXT", "Only a worker with this in its GPU's name.")] = None,
    fresh: Annotated[bool, typer.Option("--fresh", help="Run it even if the cache has the answer.")] = False,
    job: Annotated[str | None, _flag("ID", "build, verify: go on with this job's folder, in place of a model.")] = None,
    segment: Segments = None,
    allow_io_change: Annotated[bool, typer.Option("--allow-io-change", help="As for fix.")] = False,
    allow_approximate: Annotated[bool, typer.Option("--allow-approximate", help="As for fix.")] = False,
    apply: Annotated[list[str] | None, _flag("NAME", "As for fix.")] = None,
    model: Annotated[Path | None, _flag("FILE", "As for triage.")] = None,
    diff: Annotated[Path | None, _flag("LOG", "As for triage.")] = None,
    *,
    options: Options,
) -> None:
    """Send a job to a build service."""
    if (file is None) == (job is None):
        raise InputError("Give either a file, or --job with the id of an earlier job.")
    if output and not wait:
        raise InputError("-o applies to the results, which only --wait downloads. Add --wait.")
    if output and output.suffix == ".onnx":
        raise InputError("-o names a folder here; a fixed model comes as fixed.onnx in it. Give a folder.")
    if model and command != "triage":
        raise InputError("--model applies to --command triage. Give the model as the first argument.")
    with _extra():
        from onnxtrt_debug.pipeline.folder import default_folder
        from onnxtrt_debug.service import submitting
        from onnxtrt_debug.service.client import Client

    own = {"command": command, "tensorrt": tensorrt, "gpu": gpu, "fresh": fresh, "job": job, "segment": segment}
    own.update(allow_io_change=allow_io_change, allow_approximate=allow_approximate, apply=apply)
    asked = {name: value for name, value in own.items() if value}
    asked.update((name, value) for name in _OPTIONS if (value := getattr(options, name)) != getattr(Options, name))
    extras = {name: Path(path) for name in ("inputs", "config") if (path := getattr(options, name))}
    parts = {"model": model, "diff": diff, **extras, "log" if command == "triage" else "model": file}
    client, files = Client(server, token), submitting.files_of(parts)
    if not wait:
        raise typer.Exit(submitting.send(client, files, asked, as_json))
    folder = default_folder(file or Path(str(job)))
    folder = output or (folder.with_suffix(f".{command}{folder.suffix}") if command in ("fix", "triage") else folder)
    raise typer.Exit(submitting.send_and_wait(client, files, asked, folder, as_json))
