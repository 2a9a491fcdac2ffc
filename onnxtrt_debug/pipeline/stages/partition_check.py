"""Makes sure that the segments together compute the model. Both run in onnxruntime."""

import math
from collections.abc import Iterator

from onnxtrt_debug.graph.types.table import TensorTypes
from onnxtrt_debug.graph.values import CannotRun, Values
from onnxtrt_debug.parity.compare import TOLERANCES, differences, in_words, precision_of, summed_up
from onnxtrt_debug.pipeline.output.recorder import Recorder
from onnxtrt_debug.reference.session import Session, run_chain
from onnxtrt_debug.results.report import Notice
from onnxtrt_debug.search.partition import Partition

_MOST_ELEMENTS = 1 << 30  # in all the tensors of a run at the profile's largest shapes


def check_partition(partition: Partition, recorder: Recorder) -> None:
    graph, parts, report = partition.plan.types.graph, partition.parts, recorder.report
    if len(parts) == 1 and parts[0].piece.model is graph.model:
        return
    recorder.say("checking the segments against the model in onnxruntime")
    samples, wanted = _reference(partition, recorder)
    if not samples:
        return
    try:
        chained = run_chain([part.piece.model for part in parts], graph.folder, samples)
    except CannotRun as error:
        recorder.doubt("partition-differs", f"The chained segments do not run in onnxruntime: {error}")
        return
    # onnxruntime computes float16 nodes in float32 and rounds only at a model's edges, which a cut moves.
    tolerance = TOLERANCES[precision_of(graph.model, "exact")]
    found = [differences(got, want, graph.outputs, tolerance) for got, want in zip(chained, wanted, strict=True)]
    report.partition = summed_up(found)
    if not report.partition.passed:
        notices = [Notice(in_words(each)) for each in report.partition.outputs if each.status == "mismatch"]
        message = "The chained segments differ from the model in onnxruntime; do not rely on them."
        recorder.doubt("partition-differs", message, *notices)


def _reference(partition: Partition, recorder: Recorder) -> tuple[list[Values], list[Values]]:
    """The samples that the user's model runs on, and its outputs for each."""
    types = partition.plan.types
    samples, outputs = [], []
    try:
        session = Session(types.graph.model, types.graph.folder)
        for sample in _samples(types):
            outputs.append(session.run(sample))
            samples.append(sample)
    except CannotRun as error:
        where = " at every size" if samples else ""
        recorder.report.warn("onnxruntime-refuses", f"onnxruntime cannot run the model{where}: {error}")
    return samples, outputs


def _samples(types: TensorTypes) -> Iterator[Values]:
    """One at each end of the profile. The largest is left out if it takes long, and the cuts' shapes came from it."""
    largest = None if types.given else types.observation.runs.get("max")
    is_slow = largest is not None and sum(map(math.prod, largest.shapes.values())) > _MOST_ELEMENTS
    return types.sampler.samples(1, ("min",) if is_slow else ("min", "max"))
