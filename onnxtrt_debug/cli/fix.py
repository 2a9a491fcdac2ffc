"""The `fix` command."""

import sys
from pathlib import Path
from typing import Annotated

import onnxtrt_debug as api
from onnxtrt_debug.cli.commands import Model
from onnxtrt_debug.cli.flags import BUILDER, COMPARING, OUTPUT, SEARCH, SHAPES, Json, with_options
from onnxtrt_debug.cli.parser import Flag
from onnxtrt_debug.options import Options
from onnxtrt_debug.render.lines import show


@with_options(*SHAPES, *SEARCH, *BUILDER, *COMPARING)
def fix(
    model: Model,
    output: Annotated[Path, Flag("OUT.onnx", "The rewritten model.", OUTPUT)],
    allow_approximate: Annotated[bool, Flag(None, "Also use rewrites that change the results.")] = False,
    allow_io_change: Annotated[bool, Flag(None, "Let the types of inputs and outputs change.")] = False,
    rewrites: Annotated[list[Path] | None, Flag("FILE.py", "Load your own rewrites. Repeatable.")] = None,
    apply: Annotated[list[str] | None, Flag("NAME", "Use this rewrite wherever it fits. Repeatable.")] = None,
    as_json: Json = False,
    *,
    options: Options,
) -> int:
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
        return 130
    print(result.to_json()) if as_json else show(fixed(result))
    return result.exit_code
