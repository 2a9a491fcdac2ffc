"""The command line. Each command is a thin call of a public function; heavy libraries load only when it runs."""

import gc
import io
import signal
import sys
from typing import Annotated

import typer

import onnxtrt_debug
from onnxtrt_debug.cli import commands, fix, service, triage
from onnxtrt_debug.errors import Error
from onnxtrt_debug.text import printable

app = typer.Typer(
    help="Finds the nodes of an ONNX model that TensorRT rejects, crashes on or computes wrongly.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(onnxtrt_debug.__version__)
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    pass


for _command in (
    commands.bisect,
    fix.fix,
    commands.fold,
    commands.build,
    commands.verify,
    commands.pack,
    commands.doctor,
):
    app.command()(_command)
app.command()(triage.triage)
for _command in (service.serve, service.worker, service.submit):
    app.command()(_command)


def main() -> None:
    gc.set_threshold(100_000)  # a large graph is many objects and no garbage
    for name in ("SIGTERM", "SIGHUP"):  # end as on Ctrl-C, so that workers and temporary files go too
        if hasattr(signal, name) and signal.getsignal(getattr(signal, name)) == signal.SIG_DFL:
            signal.signal(getattr(signal, name), signal.default_int_handler)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="onnxtrt-debug")
    except Error as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(error.exit_code)
