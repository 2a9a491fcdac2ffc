"""Puts one question to TensorRT, and decides whether to believe the answer.

The machine's trouble, such as a lack of memory, ends the command. A crash or a failure that names no node is believed
only if it comes again in a fresh worker in which a trivial model passes. A search meets the same failure many times,
so that is done once for each kind of failure. It may leave that to a smaller piece, which builds sooner.

Classic TensorRT takes long to start. So once the parser has crashed, each parse goes to a copy of the worker.
"""

import re
from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from onnxtrt_debug.backends import health
from onnxtrt_debug.backends.oracle import Complaint, Verdict
from onnxtrt_debug.backends.timings import add_timings, read_timings
from onnxtrt_debug.backends.worker.protocol import BUILD_STARTED, Message
from onnxtrt_debug.backends.worker_process import Lost, Worker
from onnxtrt_debug.backends.workers import Workers
from onnxtrt_debug.causes import blame
from onnxtrt_debug.causes.machine import Trouble
from onnxtrt_debug.errors import UnavailableError
from onnxtrt_debug.results.report import Stage

_CUDA_NOISE = re.compile(r"\n?^.*Error Code 1: Cuda Runtime .*$", re.MULTILINE)
# The builder's settings that fit only the user's model. A workspace that is too small for it is a finding.
_FOR_ANY_MODEL: Message = {
    "input_formats": {},
    "output_formats": {},
    "float32": None,
    "float16": None,
    "memory_pools": {},
}


class Question(NamedTuple):
    key: str  # the same for any two questions that must have the same answer
    request: Message
    model: bytes
    without_tf32: bool = False
    timing_cache: Path | None = None
    takes_unconfirmed: bool = False  # a refusal is then not repeated, but marked as unconfirmed


class Answer(NamedTuple):
    verdict: Verdict
    is_lasting: bool  # it would be the same in another run, and so may be cached


class _InTrouble(Exception):
    def __init__(self, evidence: health.TroubleSign) -> None:
        super().__init__(evidence.message)
        self.evidence = evidence


def put(workers: Workers, question: Question, with_engine: bool) -> Answer:
    """Raises UnavailableError if the machine is to blame for a failure."""
    with workers.turn(builds=question.request["build"] is not None) as gpu:
        try:
            return _believed(workers, question, with_engine, gpu)
        except _InTrouble as error:
            raise health.error_for(error.evidence, workers, gpu) from None


def _believed(workers: Workers, question: Question, with_engine: bool, gpu: int) -> Answer:
    names = partial(health.names_in, question.model)
    with workers.borrowed(question.without_tf32, gpu) as worker:
        first = _attempt(workers, worker, question, with_engine)
        kind = health.kind_to_repeat(first.verdict, names)
        lost_its_log = first.verdict.failure == "crash" and question.request["log_in_batches"] and not worker.alive
        if kind is None or (kind in workers.repeated and not lost_its_log):
            return first
        worker.close()
    with workers.borrowed(question.without_tf32, gpu, fresh=True) as worker:
        _check_trivial_model(workers, worker, question)
        if question.takes_unconfirmed and first.verdict.failure == "rejected":
            return first._replace(verdict=replace(first.verdict, unconfirmed=True))
        second = first
        if first.verdict.failure != "hang":  # that would take the whole timeout again, and the search does so once
            request = {**question.request, "log_in_batches": False}
            second = _attempt(workers, worker, question._replace(request=request), with_engine)
    if second.verdict.passed:
        workers.unrepeated.append(first.verdict.message)
        return Answer(second.verdict, is_lasting=False)
    workers.repeated.add(health.kind_to_repeat(second.verdict, names))
    return second


def _check_trivial_model(workers: Workers, worker: Worker, question: Question) -> None:
    build = question.request["build"]
    if build is not None:
        level = 0 if workers.features.has_levels else None
        build = {**build, **_FOR_ANY_MODEL, "optimization_level": level}
    request = {**question.request, "build": build, "ranges": []}
    verdict = _attempt(workers, worker, Question("", request, health.trivial_model()), with_engine=False).verdict
    workers.budget.probes -= 1  # it is no question about the user's model
    if not verdict.passed:
        worker.close()
        raise UnavailableError(
            "TensorRT fails even on a trivial model, so no node is blamed. Check the builder options, the plugins and "
            f"--timeout, and run 'doctor'. TensorRT says: {verdict.message}"
        )


def _attempt(workers: Workers, worker: Worker, question: Question, with_engine: bool) -> Answer:
    """Asks this worker once. It is closed if the failure may have left it unfit for the next question."""
    log = workers.temporary(".log")
    engine = str(workers.temporary(".engine")) if with_engine else None
    timings = [read_timings(question.timing_cache)] if question.timing_cache else []
    has_gpu = workers.features.gpu is not None
    try:
        reply, blobs = _call(workers, worker, {**question.request, "engine": engine}, log, [question.model, *timings])
        verdict = _verdict_of(reply, question.request, log, engine, has_gpu)
    except Lost as lost:
        reply, blobs = {}, []
        verdict = _verdict_of_lost(lost, question.request, log)
        if question.request["build"] is None and (crash := _crash_at_a_node(verdict)):
            workers.parser_crashes.add(crash)
    workers.budget.probes += 1

    if verdict.passed:
        if question.timing_cache and blobs:
            add_timings(question.timing_cache, timings[0], blobs[0], lambda *both: _merged(workers, worker, *both))
        return Answer(verdict, is_lasting=True)
    if reply.get("cuda_is_broken") or (has_gpu and health.may_have_spoilt_cuda(verdict)):
        worker.close()
    found = health.trouble_behind(verdict, worker.spare_memory, has_gpu)
    # The parser raises for an op whose plugin library is missing. That keeps this op out, and no other.
    if found and not (found.trouble is Trouble.LIBRARY and reply.get("raised")):
        worker.close()
        raise _InTrouble(found)
    depends_on_this_run = verdict.failure == "hang" or worker.spare_memory is not None or "raised" in reply
    return Answer(verdict, is_lasting=not depends_on_this_run)


def _call(
    workers: Workers, worker: Worker, request: Message, log: Path, blobs: list[bytes]
) -> tuple[Message, list[bytes]]:
    """As `workers.call`. Of a copy's answers, a pass counts, and a crash that a worker had at that node.

    The fork may have caused any other failure, so the worker is then asked.
    """
    if request["build"] is None and workers.parser_crashes:
        try:
            reply, _ = workers.call(worker, {**request, "op": "parse_in_a_copy", "log_in_batches": False}, log, blobs)
            if "answer" in reply and reply["answer"]["failed"] is None:
                return reply["answer"], []
        except Lost as lost:
            if not worker.alive or _crash_at_a_node(_verdict_of_lost(lost, request, log)) in workers.parser_crashes:
                raise
        log.unlink(missing_ok=True)
    return workers.call(worker, request, log, blobs)


def _crash_at_a_node(verdict: Verdict) -> Hashable | None:
    """The kind of a parser's crash, and the node that its log had reached. None if either is unknown."""
    node = verdict.failure == "crash" and blame.last_parsed_node(verdict.log_text())
    return (health.kind_to_repeat(verdict, set), node) if node else None


def _merged(workers: Workers, worker: Worker, ours: bytes, theirs: bytes) -> bytes:
    try:
        return workers.call(worker, {"op": "merge_timings"}, workers.temporary(".log"), [ours, theirs])[1][0]
    except Lost:
        return theirs


def _verdict_of(reply: Message, request: Message, log: Path, engine: str | None, has_gpu: bool) -> Verdict:
    verdict = Verdict(_stage_of(request), profiles=reply.get("profiles", []), log=str(log))
    verdict.typing = reply.get("typing", [])
    if reply["failed"] is None:
        return replace(verdict, seconds=reply["seconds"], engine=engine, layers=reply.get("layers", ""))
    complaints = [Complaint(**error) for error in reply["errors"]]
    if not has_gpu:  # it then adds errors about the missing driver, which mean nothing
        cleaned = [replace(complaint, message=_CUDA_NOISE.sub("", complaint.message)) for complaint in complaints]
        complaints = [complaint for complaint in cleaned if complaint.message] or complaints
    complaints = complaints or [Complaint("TensorRT failed and gave no reason.")]
    return replace(verdict, stage=reply["failed"], failure="rejected", complaints=complaints)


def _verdict_of_lost(lost: Lost, request: Message, log: Path) -> Verdict:
    verdict = Verdict(_stage_of(request), lost.failure, [Complaint(str(lost))], log=str(log))
    if verdict.stage == "build" and BUILD_STARTED not in verdict.log_text():
        verdict.stage = "parse"
    verdict.profiles = [_likely_profile(ranges) for ranges in request["ranges"]]
    return verdict


def _stage_of(request: Message) -> Stage:
    return "parse" if request["build"] is None else "build"


def _likely_profile(ranges: Message) -> Message:
    """The profile that a worker was using when it was lost."""
    chosen = {name: known["shape"] or known["values"] for name, known in ranges.items()}
    return {name: ends for name, ends in chosen.items() if ends}
