import gzip
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from onnxtrt_debug import InputError, triage_log
from onnxtrt_debug.render.triage import render_triage
from onnxtrt_debug.triage import records, source

ERROR = "[01/02/2025-10:00:00] [E] [TRT] Could not find any implementation for node conv_7.\n"
NOISE = "[01/02/2025-10:00:00] [V] [TRT] Tactic: 0x01 Time: 0.5\n"


@pytest.mark.parametrize(
    ("data", "says"),
    [
        (b"", "is empty"),
        (b" \r\n", "is empty"),
        (random.Random(0).randbytes(5000), "binary file"),
        (bytes(5000), "binary file"),
        (b"\x08\x08\x12\x07pytorch:\x10\n\x01x\x12\x01y\x22\x04Relu", "binary file"),
        (b"PK\x03\x04rest", "is an archive"),
        (b"\x1f\x8b not gzip at all", "is damaged"),
    ],
    ids=["empty", "blank", "random", "zeros", "onnx", "zip", "bad gzip"],
)
def test_what_is_no_log_is_refused(data, says, read):
    with pytest.raises(InputError, match=says):
        read(data)


def test_a_missing_file_and_a_folder_are_refused(tmp_path):
    for path in (tmp_path / "absent.log", tmp_path):
        with pytest.raises(InputError, match="Give the path of a log file"):
            triage_log(path)


def test_the_limit_counts_unpacked_bytes(read, monkeypatch):
    monkeypatch.setattr(source, "LARGEST_LOG", 1 << 20)
    with pytest.raises(InputError, match="limit of 1 MiB"):
        read(gzip.compress(NOISE.encode() * 30_000))


def test_a_broken_gzip_is_read_as_far_as_it_goes_and_never_passes(read):
    tail = "".join(f"[V] {n}\n" for n in range(5000))
    assert read(gzip.compress((ERROR + tail).encode())[:-2000]).cause == "no-implementation"
    answer = read(gzip.compress(("[I] Engine built in 1 sec.\n" + tail).encode())[:-2000])
    assert answer.outcome == "unknown"
    assert "breaks off" in answer.notes[0]


@pytest.mark.parametrize("newline", ["\n", "\r\n", " "])
def test_no_message_is_lost_at_the_seam_of_two_chunks(newline, read, monkeypatch):
    monkeypatch.setattr(source, "CHUNK", 20_000)
    for shift in range(0, 140, 9):
        answer = read(("x" * shift + NOISE * 360 + ERROR + NOISE * 400).replace("\n", newline))
        assert (answer.node, answer.facts.tactics_timed) == ("conv_7", 760)
        assert answer.evidence[0].line == (1 if newline == " " else 361)


def test_a_phrase_is_found_anywhere_in_a_line_with_no_prefixes(read):
    for offset in range(records.LONGEST_RECORD - 300, records.LONGEST_RECORD + 20, 10):
        assert read("x" * offset + " an illegal memory access " + "y" * 40_000).cause == "illegal-memory-access"


def test_records_stay_small_when_a_line_does_not():
    batches = records.batches(b"x" * 100_000 for _ in range(20))
    assert max(len(record) for batch in batches for record in batch.records) == records.LONGEST_RECORD


def test_a_cause_is_found_after_a_flood_of_other_errors(read):
    rng = random.Random(0)
    flood = "".join(f"ERROR: {''.join(rng.choices('ghijklmnop', k=12))}\n" for _ in range(3000))
    assert read(flood + ERROR).cause == "no-implementation"


FRAGMENTS = [
    *(
        "\n",
        "\r",
        " ",
        "[E] ",
        "[W] ",
        "[V] ",
        "ERROR: ",
        "[8] ",
        "\x1b]0;title",
        "\x1b[2J",
        "\x9b",
        "\u202e",
        "9" * 5000,
    ),
    *("&&&& FAILED", "&&&& PASSED", "&&&& RUNNING TensorRT.trtexec # ", "Traceback (most recent call last)", "Killed"),
    *("While parsing node number 1 [", "If", "]", 'name: "', 'op_type: "', '"', "--- Begin node ---", "In function f:"),
    *("In node 1 with name: ", " and operator: X (f): A: ", "Parsing node: ", " [Relu]", "Timing Runner: ", " (Cask)"),
    *("Opset version: ", "Attribute not found: axes", "Original: ", " layers", "Engine built in ", "#0  0x1 in ", "é"),
    *(
        "Could not find any implementation for node ",
        "Skipping tactic 1 due to insufficient memory",
        "failed, try rebuild",
    ),
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=25))
def test_any_text_gets_an_answer_that_is_safe_to_print(read, fragments):
    answer = read("a log\n" + "".join(fragments))
    assert (answer.cause is not None) == (answer.outcome == "failed")
    assert render_triage(answer).replace("\n", "").isprintable()
