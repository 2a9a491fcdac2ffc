"""Each command's result in words: a line for the job's record, and the summary that the local command prints."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from onnxtrt_debug.render.lines import Line
from onnxtrt_debug.render.report import headline, summary
from onnxtrt_debug.report import Report, restore
from onnxtrt_debug.text import printable


def result_file(command: str) -> str:
    """The file that holds what the command prints with --json."""
    return f"{command if command in ('fix', 'triage') else 'report'}.json"


def conclude(command: str, result: Any, folder: Path) -> str:
    """Completes the job's folder, and gives the verdict."""
    if not (path := folder / result_file(command)).exists():
        path.write_text(json.dumps(result) + "\n")
    report = restore(Report, result)
    return printable(headline(report, [finding for finding in report.findings if finding.command == command]))


def described(command: str, result: Any, folder: Path) -> Iterable[Line]:
    return summary(restore(Report, result), folder)
