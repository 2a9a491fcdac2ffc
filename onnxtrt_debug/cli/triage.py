"""The `triage` command."""

import sys
from pathlib import Path
from typing import Annotated

import onnxtrt_debug as api
from onnxtrt_debug.cli.flags import OUTPUT
from onnxtrt_debug.cli.parser import Argument, Flag
from onnxtrt_debug.errors import InputError
from onnxtrt_debug.render.lines import show
from onnxtrt_debug.text import slug

_EXIT_CODES = {"passed": 0, "failed": 1, "unknown": 3}


def triage(
    logs: Annotated[list[str], Argument("LOG...", "Log files; - is standard input.")],
    model: Annotated[
        Path | None, Flag("FILE", "The ONNX model of the run, to map the log's names to its nodes.")
    ] = None,
    output: Annotated[
        Path | None,
        Flag("PATH", "With --model: the folder, or .onnx file, for the suspect subgraph. Default: here.", OUTPUT),
    ] = None,
    diff: Annotated[str | None, Flag("LOG", "A log that passed, to compare with.")] = None,
    html: Annotated[Path | None, Flag("FILE", "Also write the answer as a web page.")] = None,
    as_json: Annotated[bool, Flag(None, "Print one JSON object a line for each log.", ("--json",))] = False,
) -> int:
    """Explain TensorRT logs: the outcome, the root cause, the node and the next step."""
    from onnxtrt_debug.render.triage import triaged

    if [*logs, diff].count("-") > 1 or (diff == "-" and len(logs) > 1):
        raise InputError("Standard input can be read only once. Save the log to a file.")
    codes = set()
    answers = []
    for position, log in enumerate(logs, 1):
        subgraph = _subgraph_path(output, log, position if len(logs) > 1 else None) if model or output else None
        try:
            answer = api.triage_log(log, model=model, subgraph=subgraph, diff=diff)
        except InputError as error:
            if len(logs) == 1:
                raise
            show([[f"error: {error}"]], sys.stderr)  # the other logs are still read
            codes.add(error.exit_code)
            continue
        codes.add(_EXIT_CODES[answer.outcome])
        answers.append(answer)
        if as_json:
            print(answer.to_json(), flush=True)
        else:
            show([*[[""]] * (position > 1), *triaged(answer)])
    if html and answers:
        from onnxtrt_debug.render.html.triage import write_triage_page

        write_triage_page(answers, html)
    return min(codes, key=(2, 1, 3, 0).index)


def _subgraph_path(output: Path | None, log: str, position: int | None) -> Path:
    if output and output.suffix == ".onnx":
        return output.with_stem(f"{output.stem}-{position}") if position else output
    stem = "-".join(filter(None, [str(position or ""), slug(Path(log).stem), "suspect"]))
    return (output or Path()) / f"{stem}.onnx"
