"""Each log of logs.toml gets its answer, however it was saved."""

import bz2
import gzip
import json
import lzma
import tomllib
from pathlib import Path

import pytest

CASES = tomllib.loads(Path(__file__).with_name("logs.toml").read_text("utf-8"))
PASSING = (
    "&&&& RUNNING TensorRT.trtexec # trtexec --onnx=a.onnx\n&&&& PASSED TensorRT.trtexec # trtexec --onnx=a.onnx\n"
)


def prefixed(prefix):
    return lambda log: "".join(prefix + line for line in log.splitlines(keepends=True))


def docker(form):
    def entry(line):
        return json.dumps({"log": form.format(line), "stream": "stderr"}, separators=(",", ":")).replace("<", r"\u003c")

    return lambda log: "".join(entry(line) + "\n" for line in log.splitlines())


WAYS = {
    "crlf": lambda log: log.replace("\n", "\r\n"),
    "cr": lambda log: log.replace("\n", "\r"),
    "newlines as spaces": lambda log: log.replace("\n", " "),
    "newlines dropped": lambda log: log.replace("\n", ""),
    "utf-8 with a mark": lambda log: log.encode("utf-8-sig"),
    "powershell": lambda log: log.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 with no mark": lambda log: log.encode("utf-16-be"),
    "utf-16 appended to utf-8": lambda log: b"the build begins here\n" * 20 + log.encode("utf-16-le"),
    "colours": lambda log: "".join(f"\x1b[38;5;9m{line}\x1b[0m\n" for line in log.splitlines()),
    "pasted colours": lambda log: "".join(f"[1;31m{line}[0m\n" for line in log.splitlines()),
    "curly quotes": lambda log: log.replace(' "', " \u201c").replace('"', "\u201d").replace("...", "\u2026"),
    "markdown": prefixed("> "),
    "compose": prefixed("trt-1  | "),
    "buildkit": prefixed("#14 12.05 "),
    "ci": prefixed("2025-01-02T03:04:05.6789012Z "),
    "docker json": docker("{}\n"),
    "docker json of a terminal": docker("\x1b[31m{}\x1b[0m\r\n"),
    "gzip": lambda log: gzip.compress(log.encode()),
    "gzip of utf-16": lambda log: gzip.compress(log.encode("utf-16")),
    "bzip2": lambda log: bz2.compress(log.encode(), 1),
    "xz": lambda log: lzma.compress(log.encode(), preset=0),
}


def gist(answer):
    return [answer.outcome, answer.phase or "", answer.cause or "", answer.node or "", answer.op or ""]


def counts(answer):
    return {warning.id: warning.count for warning in answer.warnings if warning.id != "other"}


@pytest.mark.parametrize("name", CASES)
def test_answer(name, read):
    case = CASES[name]
    answer = read(case["log"])
    assert gist(answer) == case["wants"]
    assert set(case.get("warnings", ())) <= set(counts(answer))
    assert answer.evidence or answer.outcome == "unknown"
    for shown in answer.evidence:
        assert shown.text in case["log"].splitlines()[shown.line - 1]


@pytest.mark.parametrize("way", WAYS)
def test_a_log_reads_the_same_however_it_is_saved(way, read):
    def reading(log):
        answer = read(log)
        return gist(answer), counts(answer)

    clean = {name: reading(case["log"]) for name, case in CASES.items()}
    assert {name: reading(WAYS[way](case["log"])) for name, case in CASES.items()} == clean


@pytest.mark.parametrize("join", [lambda log: PASSING + log, lambda log: log + "\n" + PASSING], ids=["before", "after"])
def test_a_passing_run_hides_no_failure(join, read):
    failing = {name: case for name, case in CASES.items() if case["wants"][0] == "failed"}
    found = {name: read(join(case["log"])).cause for name, case in failing.items()}
    assert found == {name: case["wants"][2] for name, case in failing.items()}


def test_several_runs_are_listed_and_the_last_failure_is_explained(read):
    first, second = CASES["trtexec-8-plugin"]["log"], CASES["polygraphy-no-kernel"]["log"]
    answer = read(first + second + PASSING)
    assert [run.cause or run.outcome for run in answer.runs] == ["unsupported-op", "no-implementation", "passed"]
    assert answer.cause == "no-implementation"
    assert answer.runs[1].line == first.count("\n") + 1


def test_no_cut_of_a_failing_log_passes(read):
    log = CASES["trtexec-8-plugin"]["log"]
    assert {read(log[:end]).outcome for end in range(1, len(log), 7)} == {"unknown", "failed"}


def test_standard_error_appended_after_the_verdict(read):
    lines = CASES["trtexec-8-plugin"]["log"].splitlines(keepends=True)
    out = [line for line in lines if "[I]" in line or "&&&&" in line]
    answer = read("".join(out + [line for line in lines if line not in out]))
    assert gist(answer) == CASES["trtexec-8-plugin"]["wants"]


def test_lost_standard_error_is_said_and_the_workspace_is_only_a_suspect(read):
    answer = read(CASES["stderr-lost"]["log"])
    assert "2>&1" in answer.notes[0]
    assert [(suspect.line, suspect.text) for suspect in answer.suspects] == [(2, "The workspace is only 16 MiB.")]


def test_an_assertion_suspects_the_last_step_of_the_builder(read):
    answer = read(
        "Verbose: Original: 9 layers\nVerbose: Merging layers: left || right\nInternal: Assertion failed: a == b\n"
    )
    assert (answer.cause, answer.node) == ("internal-error", None)
    assert answer.suspects[0].layers == ("left", "right")


def test_a_backtrace_gives_the_phase_and_a_suspect(read):
    answer = read(
        'Thread 1 "app" received signal SIGSEGV, Segmentation fault.\n'
        "#0  0x00005501 in ?? ()\n"
        "#1  0x00007f02 in nvinfer1::LogStream::Buf::sync() () from /lib/libnvinfer.so.8\n"
        "#2  0x00007f03 in nvinfer1::rt::ExecutionContext::enqueueV2() () from /lib/libnvinfer.so.8\n"
    )
    assert (answer.cause, answer.phase) == ("segfault", "run")
    assert "logger" in answer.suspects[0].text


def test_lines_that_differ_only_in_a_number_are_told_apart(read):
    assert read("child exited with code 137\nchild exited with code 100\n").cause == "out-of-memory"
