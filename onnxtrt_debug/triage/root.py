"""Picks, among a run's errors, the earliest one that explains the failure."""

from dataclasses import replace

from onnxtrt_debug.triage.run import Failure, Run

_VAGUE = (None, "internal-error", "cuda-call-failed")
_AFTERMATH = ("segfault", "cuda-environment")  # these follow other errors without explaining them
_NO_GPU_ECHO = "catchCudaError"  # with no GPU, TensorRT-RTX prints this after errors that have nothing to do with CUDA
_SAME_LAYER = 50  # lines between a tactic skipped for memory and the error about its layer


def find_root(run: Run) -> Failure | None:
    telling = [failure for failure in run.failures if failure.cause or failure.from_tensorrt]
    candidates = [failure for failure in telling if not failure.excused]
    if not candidates:  # what the program tried to get around counts after all, if it never succeeded
        retried = [failure for failure in telling if failure.phase == "deserialize"]
        candidates = [f for f in telling if f.cause != "unsupported-op"] if run.in_trouble else retried
    if not candidates:
        return None
    first = candidates[0]
    if first.cause in _VAGUE:
        first = _sharpen(run, first, candidates[1:])
    return _in_context(run, first, candidates)


def _sharpen(run: Run, first: Failure, later: list[Failure]) -> Failure:
    """A vague error gives way to a later one that says more about the same failure."""
    if run.report_of(first):
        later = [failure for failure in later if failure.report == first.report]
    sharper = [failure for failure in later if failure.cause not in (*_VAGUE, *_AFTERMATH)]
    if first.cause is None:
        sharper += [
            f
            for f in later
            if (f.cause and f.cause in _VAGUE)
            or (f.cause == "cuda-environment" and not f.phase and _NO_GPU_ECHO not in f.message)
        ]
    return sharper[0] if sharper else first


def _in_context(run: Run, root: Failure, failures: list[Failure]) -> Failure:
    """Some messages mean another thing beside certain others."""
    causes = {failure.cause: failure for failure in reversed(failures)}
    if root.cause == "unsupported-op" and not run.reports.nodes:
        phases = {root.entered, *(phase for _, phase in run.endings)}
        if "plugin-not-registered" in causes or ("deserialize" in phases and "parse" not in phases):
            return replace(root, cause="plugin-not-registered", phase="deserialize")
    if "data type: <UNKNOWN>" in root.message and "unsupported-op" in causes:
        return causes["unsupported-op"]  # the input is a sequence or an optional, for the sake of an op that is refused
    if no_kernel := causes.get("workspace-too-small") or causes.get("no-implementation"):
        skip = run.last_skip()
        if root.cause == "out-of-memory" and not root.fatal:
            return replace(no_kernel, cause="workspace-too-small", evidence=root.evidence + no_kernel.evidence)
        if root.cause == "no-implementation" and skip and abs(root.evidence[0].line - skip.line) <= _SAME_LAYER:
            return replace(root, cause="workspace-too-small", evidence=[skip, *root.evidence])
        if root.cause == "no-implementation":
            return no_kernel
    opset = run.sheet.facts.versions.get("Opset", "")
    if "not found: axes" in root.message and opset.isdigit() and int(opset) < 13:
        return replace(root, cause="unsupported-attribute")
    return root
