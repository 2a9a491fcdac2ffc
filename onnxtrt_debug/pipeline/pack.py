"""Packs one finding for a public bug report, without the weights, metadata and paths that its failure does not need."""

import json
import platform
import tempfile
import zipfile
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import onnx
from onnx import ModelProto

from onnxtrt_debug import shell
from onnxtrt_debug.backends.cache import Cache
from onnxtrt_debug.backends.command import CheckCommand
from onnxtrt_debug.backends.engines import Engines
from onnxtrt_debug.backends.oracle import Budget, Verdict, ask
from onnxtrt_debug.backends.settings import Settings
from onnxtrt_debug.backends.tensorrt import TensorRT
from onnxtrt_debug.backends.workers import Workers
from onnxtrt_debug.errors import InputError, UnavailableError
from onnxtrt_debug.graph.anonymize import Redactor, with_random_weights, without_metadata
from onnxtrt_debug.graph.cut import whole_model
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.io import weights
from onnxtrt_debug.graph.io.load import load
from onnxtrt_debug.graph.io.saved_inputs import read_inputs, write_inputs
from onnxtrt_debug.graph.io.shape_flags import spell_shapes
from onnxtrt_debug.graph.precision import LOW, low_types
from onnxtrt_debug.graph.samples import Sampler
from onnxtrt_debug.graph.sandbox import time_limit
from onnxtrt_debug.graph.types import infer
from onnxtrt_debug.graph.types.table import TensorTypes
from onnxtrt_debug.graph.values import CannotRun, Values
from onnxtrt_debug.options import Options
from onnxtrt_debug.parity.oracle import ParityOracle
from onnxtrt_debug.parity.profiles import as_ranges, by_model_names
from onnxtrt_debug.parity.subject import BuiltEngine
from onnxtrt_debug.parity.true_values import TrueValues
from onnxtrt_debug.pipeline.oracles import new_workers
from onnxtrt_debug.pipeline.output.folder import inside
from onnxtrt_debug.results.pack import PackedFile, PackResult
from onnxtrt_debug.results.report import ENDS, SCHEMA, Backend, Finding, Report
from onnxtrt_debug.search.identity import fails_as, identity
from onnxtrt_debug.version import __version__

_MODEL, _LOG, _INPUTS = "reproducer.onnx", "tensorrt.log", "inputs.json"
_CONTENTS = {
    "README.txt": "the failure, the command, and the versions of TensorRT, the GPU and the system",
    "finding.json": "the finding, as in report.json",
    _INPUTS: "the input values on which it fails, which come from your --inputs if you gave any",
    _MODEL: "the nodes that fail, under their own names",
    f"{_MODEL}.data": "the reproducer's weights",
    _LOG: "the log of the failure",
}
_WEIGHTS = {"random": "random; it fails the same way with the real ones", "original": "the real ones", "none": "none"}


def pack(
    folder: str | Path, finding: int = 1, output: str | Path | None = None, options: Options | None = None
) -> PackResult:
    """Writes a zip of finding number `finding` (from 1): its reproducer, log, versions and command."""
    folder, options = Path(folder), options or Options()
    report = Report.load(folder)
    if not 1 <= finding <= len(report.findings):
        raise InputError(f"{folder} has {len(report.findings)} findings, so there is no number {finding}.")
    found = report.findings[finding - 1]
    if not found.reproducer:
        raise InputError(f"Finding {finding} has no reproducer, so there is nothing to pack. Choose another.")
    source = inside(folder, found.reproducer)
    output = Path(output or f"{source.stem}.zip")
    if output.exists():
        raise InputError(f"{output} exists. Remove it, or choose another file with -o.")
    graph = load(source)
    samples = read_inputs(inside(folder, found.inputs), graph) if found.inputs else []
    with (
        tempfile.TemporaryDirectory(prefix="onnxtrt-debug-") as scratch,
        new_workers(options, Path(scratch)) as workers,
        time_limit(options.timeout),
    ):
        shared = _most_private(graph, _Retrial(graph.folder, found, samples, options, workers), str(output))
        staged = Path(scratch, "pack")
        staged.mkdir()
        weights.save(shared.model, graph.folder, staged / _MODEL)
        local_folders = [folder, folder.resolve(), Path(scratch), Path.cwd(), Path.home()]
        local_folders += [Path(plugin).parent for plugin in options.plugins]
        redactor = Redactor(graph, [node.name for node in (*found.nodes, *found.context)], local_folders)
        for name, text in _texts(folder, report, found, shared).items():
            (staged / name).write_text(redactor.redact(text), "utf-8")
        (staged / "finding.json").write_text(_finding_json(found, redactor), "utf-8")
        if samples:
            write_inputs(staged / _INPUTS, samples)
        return replace(shared.result, files=_write_zip(staged, output))


@dataclass
class _Retrial:
    """Puts a changed reproducer to the test that its finding failed."""

    folder: Path  # of the reproducer's weights
    finding: Finding
    samples: list[Values]
    options: Options
    workers: Workers

    def verdict(self, model: ModelProto) -> Verdict:
        finding, options, workers = self.finding, self.options, self.workers
        graph = Graph(model, self.folder)
        piece = whole_model(graph)
        if finding.stage == "check":
            if not options.check:  # a command in a file is never run unasked
                raise UnavailableError("give the command again with --check")
            cache = Cache(workers.scratch / "cache")
            with CheckCommand(options, self.folder, workers.scratch, cache, Budget()) as command:
                return ask(command, piece)
        ranges = as_ranges(finding.profile)
        settings = Settings.restored(finding.options)
        if settings.casts(workers.features):  # the reproducer holds its casts already
            settings = replace(settings, precision=None)
        builder = TensorRT(workers, self.folder, lambda piece: [ranges], None if finding.stage == "parse" else settings)
        if finding.stage != "run":
            return ask(builder, piece)
        engines = Engines(workers, options.cuda, without_tf32=settings.without_tf32)
        if engines.why_not:
            raise UnavailableError(engines.why_not)
        types = infer.infer(graph)
        truth = TrueValues(graph, TensorTypes(graph, types, Sampler(graph, types, {}, self.samples)), self.samples)
        subject = BuiltEngine(builder, engines, keeps_profile=True)
        return ask(ParityOracle(truth, subject, options.rtol, options.atol), piece)


@dataclass
class _Shared:
    """The form of the reproducer that goes into the zip."""

    model: ModelProto
    result: PackResult
    log: str | None = None  # the path of this form's own log, if it was tried


def _most_private(graph: Graph, retrial: _Retrial, output: str) -> _Shared:
    """The reproducer with as little of the user's in it as still fails in the same way."""
    stripped = without_metadata(graph.model)
    disguised = with_random_weights(stripped, graph.folder)

    def with_real_weights(reason: str) -> PackResult:
        if disguised is None:
            return PackResult(output, "none", None)
        return PackResult(output, "original", reason)

    try:
        original = retrial.verdict(graph.model)
        if original.passed:
            return _Shared(stripped, with_real_weights("it does not fail here at all"))
        failure = identity(graph, original)
        if disguised is not None:
            verdict = retrial.verdict(disguised)
            if fails_as(graph, verdict, failure):
                return _Shared(disguised, PackResult(output, "random", None), verdict.log)
        verdict = retrial.verdict(stripped)
        if fails_as(graph, verdict, failure):
            return _Shared(stripped, with_real_weights("it fails only with them"), verdict.log)
        if not fails_as(graph, retrial.verdict(graph.model), failure):
            return _Shared(stripped, with_real_weights("it does not fail every time"))
    except (UnavailableError, CannotRun) as error:
        return _Shared(stripped, with_real_weights(f"random ones cannot be tried here: {error}"))
    unchanged = replace(with_real_weights("it fails only as it is"), metadata="kept")
    return _Shared(graph.model, unchanged, original.log)


def _texts(folder: Path, report: Report, finding: Finding, shared: _Shared) -> dict[str, str]:
    """The README and the log, by their names in the zip."""
    texts = {"README.txt": _readme(report, finding, shared)}
    if shared.log:
        texts[_LOG] = Path(shared.log).read_text("utf-8", "replace")
    elif finding.log and inside(folder, finding.log).is_file():
        texts[_LOG] = inside(folder, finding.log).read_text("utf-8", "replace")
    return texts


def _finding_json(finding: Finding, redactor: Redactor) -> str:
    def redacted(value: Any) -> Any:
        if isinstance(value, str):
            return redactor.redact(value)
        if isinstance(value, list | tuple):
            return [redacted(item) for item in value]
        if isinstance(value, dict):
            return {key: redacted(item) for key, item in value.items()}
        return value

    public = replace(finding, reproducer=_MODEL, log=finding.log and _LOG, inputs=finding.inputs and _INPUTS)
    public.nodes = [replace(node, source=None) for node in finding.nodes]
    public.context = [replace(node, source=None) for node in finding.context]
    return json.dumps({"schema": SCHEMA, **redacted(asdict(public))}, indent=1)


def _write_zip(staged: Path, output: Path) -> list[PackedFile]:
    paths = sorted(staged.iterdir())
    try:
        with zipfile.ZipFile(output, "x", zipfile.ZIP_DEFLATED) as archive:
            for path in paths:
                archive.write(path, path.name)
    except OSError as error:
        if not isinstance(error, FileExistsError):  # that file is someone else's
            output.unlink(missing_ok=True)
        raise InputError(f"Cannot write {output}: {error}. Choose another file with -o.") from error
    return [PackedFile(path.name, path.stat().st_size, _CONTENTS[path.name]) for path in paths]


def _command(backend: Backend, finding: Finding, model: ModelProto) -> str:
    """The command with which a reader of the bug report sees the failure."""
    settings = Settings.restored(finding.options)
    if finding.stage == "check":
        return backend.version.replace("{}", _MODEL)  # the user's command stands in the version's place
    if finding.stage == "run":
        command = f"onnxtrt-debug verify {_MODEL} --inputs {_INPUTS}"
        if settings.precision and not low_types(model):
            command += f" --precision {settings.precision}"
        if any(ends["min"] != ends["max"] for ends in finding.profile.values()):
            profile = by_model_names(finding.profile, [value.name for value in model.graph.input])
            command += " " + shell.join([f"--{end}-shapes={spell_shapes(profile, end)}" for end in ENDS])
        return command
    has_precision_flags = backend.name == "tensorrt" and backend.version.startswith(("8.", "9.", "10."))
    typing = []
    if has_precision_flags and finding.stage == "build" and low_types(model) and settings.precision not in LOW:
        typing.append("--fp16" if backend.version.startswith("8.") else "--stronglyTyped")
    settings = replace(settings, by_casting=not has_precision_flags)
    return settings.command(backend.name == "tensorrt_rtx", _MODEL, None, [finding.profile], [], typing)


def _readme(report: Report, finding: Finding, shared: _Shared) -> str:
    backend = report.backend or Backend("unknown", "")
    nodes = ", ".join(f"{node.label} [{node.op_type}]" for node in finding.nodes[:20])
    system = f"{platform.platform()}, Python {platform.python_version()}, onnx {onnx.__version__}"
    lines = {
        "Failure": f"{finding.failure} at the {finding.stage} stage ({finding.cause})",
        "Message": finding.message,
        "Nodes": nodes or "none was singled out",
        "Command": _command(backend, finding, shared.model),
        "Backend": f"{backend.name} {backend.version}",
        "GPU": backend.gpu or "none",
        "System": f"{system}, opset {report.model.opset}",
        "Weights": _WEIGHTS[shared.result.weights],
        "Made by": f"onnxtrt-debug {__version__}",
    }
    return "".join(f"{key + ':':9}{value}\n" for key, value in lines.items())
