"""The `fix` command."""

import sys
from pathlib import Path
from typing import Annotated

import typer

import onnxtrt_debug as api
from onnxtrt_debug.cli.commands import Model
from onnxtrt_debug.cli.flags import BUILDER, COMPARING, SEARCH, SHAPES, Json, with_options
from onnxtrt_debug.options import Options
from onnxtrt_debug.render.lines import show


@with_options(*SHAPES, *SEARCH, *BUILDER, *COMPARING)
def fix(
    model: Model,
    output: Annotated[Path, typer.Option("--output", "-o", metavar="OUT.onnx", help="The rewritten model.")],
    allow_approximate: Annotated[
        bool, typer.Option("--allow-approximate", help="Also use rewrites that change the results.")
    ] = False,
    allow_io_change: Annotated[
        bool, typer.Option("--allow-io-change", help="Let the types of inputs and outputs change.")
    ] = False,
    rewrites: Annotated[
        list[Path] | None, typer.Option(metavar="FILE.py", help="Load your own rewrites. Repeatable.")
    ] = None,
    apply: Annotated[
        list[str] | None, typer.Option(metavar="NAME", help="Use this rewrite wherever it fits. Repeatable.")
    ] = None,
    as_json: Json = False,
    *,
    options: Options,
) -> None:
    """Rewrite the culprits, and check that the result builds and computes the same."""
    from onnxtrt_debug.render.fix import fixed
    from onnxtrt_debug.render.progress import progress

    try:
        with progress() as listener:
            result = api.fix(
                model,
                output,
                options,
                listener,
                allow_approximate=allow_approximate,
                allow_io_change=allow_io_change,
                rewrites=rewrites or (),
                apply=apply or (),
            )
    except KeyboardInterrupt:
        show([["Stopped. Nothing was written."]], sys.stderr)
        raise typer.Exit(130) from None
    print(result.to_json()) if as_json else show(fixed(result))
    raise typer.Exit(result.exit_code)
