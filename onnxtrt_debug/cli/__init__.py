"""The command line. Each command is a thin call of a public function; heavy libraries load only when it runs."""

import sys

import typer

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


@app.callback()
def _root() -> None:
    pass


def main() -> None:
    try:
        app(prog_name="onnxtrt-debug")
    except Error as error:
        print("error:", "\n".join(map(printable, str(error).split("\n"))), file=sys.stderr)
        sys.exit(error.exit_code)
