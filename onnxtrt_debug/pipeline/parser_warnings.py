"""The warnings in the parser's logs, each tied to the node that was being parsed."""

import re

from onnxtrt_debug.report import Notice, Report

_WARNING = "] [TRT] [W] "
_PARSING = "] [TRT] [V] Parsing node: "
_KNOWN = {
    "int64-binding": "has Int64 binding",
    "int32-clamped": "outside the range of INT32",
    "int64-cast-down": "Attempting to cast down to INT32",
}


def note_parser_warnings(report: Report, log: str) -> None:
    found: dict[str, list[Notice]] = {}
    at = log.find(_WARNING)
    while at >= 0:
        text = re.sub(r"^\w+\.[ch]pp:\d+: ", "", _rest_of_line(log, at + len(_WARNING)))
        start = log.rfind(_PARSING, 0, at)
        node = _rest_of_line(log, start + len(_PARSING)).rpartition(" [")[0] if start >= 0 else None
        if node and log.find(" outputs: [", start, at) >= 0:  # that node was done by then
            node = None
        key = next((key for key, words in _KNOWN.items() if words in text), "parser-warning")
        found.setdefault(key, []).append(Notice(text, node, True if key == "int64-binding" else None))
        at = log.find(_WARNING, at + 1)
    for key, notices in found.items():
        report.warn(key, f"The parser warns: {notices[0].text}", *notices)


def _rest_of_line(log: str, start: int) -> str:
    end = log.find("\n", start)
    return log[start : end if end >= 0 else None]
