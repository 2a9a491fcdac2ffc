"""What `fix` did, for the terminal."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from onnxtrt_debug import shell
from onnxtrt_debug.render.advice import suggestions
from onnxtrt_debug.render.lines import Line, shortened
from onnxtrt_debug.render.parity import parity
from onnxtrt_debug.render.report import backend_name, message_lines, title, written_at
from onnxtrt_debug.render.warnings import warning_lines
from onnxtrt_debug.results.fix import BOUND, NO_INPUT, NO_OUTPUT, Applied, FixResult, IoChange, involved
from onnxtrt_debug.results.precision import Conversion, Products, Reason
from onnxtrt_debug.results.report import Finding, Parity
from onnxtrt_debug.text import count, some

_HEADLINES = {
    "fixed": "Fixed: it builds as one engine and computes the same",
    "healthy": "Nothing to fix: it builds as one engine",
    "unverified": "Unverified: it builds as one engine, but onnxruntime cannot run the original to compare",
    "differs": "Not fixed: the rewritten model computes something else, so it was not written",
    "inconclusive": "Inconclusive: no fault is left, but not every check could be finished",
}
_REASONS: dict[Reason, str] = {
    "overflow": "values come too close to the type's largest",
    "underflow": "values would vanish",
    "digits": "a position, an angle or a rounding needs more digits",
    "accuracy": "the outputs lose too much",
    "body": "bodies and functions are not converted",
    "op": "the op does not take the type",
    "quantized": "a product and its Q/DQ nodes must share a type",
    "tensorrt": "TensorRT refuses them or computes them badly",
}
_STYLES = {0: "bold green", 1: "bold red", 3: "bold yellow"}


def fixed(result: FixResult) -> Iterator[Line]:
    yield [(result.model, "bold"), f"  ·  {backend_name(result.backend)}" if result.backend else ""]
    yield []
    yield [(headline(result), _STYLES[result.exit_code])]
    if result.edits:
        yield []
    for sentence in result.edits:
        yield [sentence]
    for step in result.rewrites:
        yield []
        yield from _applied(step)
    if result.conversion:
        yield from _float32_nodes(result.conversion)
    if result.io_changes:
        yield []
    for change in result.io_changes:
        yield [("changed ", "bold yellow"), f"'{change.name}' {how_it_changed(change)}"]
    for finding in result.remaining:
        yield []
        yield ["remains: ", (finding.cause, "bold red"), title(finding)]
        yield from written_at(finding)
        yield [f"   {finding.explanation}"]
        yield from message_lines(finding)
        names = involved(finding)
        reasons = {each.rewrite: each.reason for each in reversed(result.refused) if each.node in names}
        yield from ([(f"   not {name}: {shortened(reason)}", "dim")] for name, reason in reasons.items())
        yield from _suggested(finding, Path(result.output or result.model))
    yield from _not_applied(result)
    yield []
    yield from warning_lines(result.warnings, result.profile)
    if result.check:
        yield [_against_the_original(result, result.check)]
    yield from _engine(result)
    if result.stages.get("run") == "skipped" and result.stages.get("build") == "passed":
        yield [f"The engine was not run ({result.stages.get('run_reason')})."]
    if result.output:
        advice = f"      next: onnxtrt-debug bisect {shell.quote(result.output)}" if result.remaining else ""
        yield [(result.output, "bold"), advice]
    if result.engine:
        yield [result.engine.command]


def headline(result: FixResult) -> str:
    if result.status == "partial":
        return _not_fixed(result)
    if result.status == "fixed" and any(step.verdict == "approximate" for step in result.rewrites):
        return "Fixed approximately: it builds as one engine, with the error below"
    if result.status == "fixed" and any(step.conditions for step in result.rewrites):
        return f"{_HEADLINES['fixed']}, under the conditions below"
    if result.status == "fixed" and result.edits and not result.rewrites:
        return "Fixed: after the edits below, it builds as one engine"
    if result.status == "unverified" and result.check:
        return "Unverified: it builds as one engine, but no sample tests a rewritten mask or a bound"
    if result.status == "inconclusive" and result.engines == 1 and not result.rewrites:
        return "Inconclusive: it builds as one engine, but see the warnings"
    return _HEADLINES[result.status]


def _not_fixed(result: FixResult) -> str:
    left = "1 fault remains" if len(result.remaining) == 1 else f"{len(result.remaining):,} faults remain"
    if any(advice.id == "time-budget" for advice in result.warnings):
        left = f"at least {left}"
    if result.engines:
        left += f"; the rest builds as {count(result.engines, 'engine')}"
    return f"Not fixed: {left}"


def how_it_changed(change: IoChange) -> str:
    for absent, role in ((NO_INPUT, "input"), (NO_OUTPUT, "output")):
        if change.before == absent:
            return f"is a new {role}, of type {change.after}"
        if change.after == absent:
            return f"is no longer an {role}"
    return f"was {change.before} and is now {change.after}"


def _not_applied(result: FixResult) -> Iterator[Line]:
    """Why `--apply` left nodes as they were. For a node that remains at fault, its finding says so."""
    at_fault = {name for finding in result.remaining for name in involved(finding)}
    nodes: dict[tuple[str, str], list[str]] = {}
    for each in result.refused:
        if each.node not in at_fault:
            nodes.setdefault((each.rewrite, each.reason), []).append(each.node)
    for (name, reason), left in nodes.items():
        yield []
        yield ["not applied: ", (name, "bold yellow"), f"  {some(left)}"]
        yield [f"   {shortened(reason)}"]


def _applied(step: Applied) -> Iterator[Line]:
    yield [(step.rewrite, "bold"), f"  {count(len(step.nodes), 'node')}  {some(step.nodes, 2)}"]
    yield [f"   {step.summary}"]
    yield ["   ", (step.verdict, "green" if step.verdict == "exact" else "yellow"), cost(step)]
    for condition in step.conditions:
        yield [("   condition: ", "yellow"), condition]


def cost(step: Applied) -> str:
    """What follows a rewrite's verdict: its error, and the bytes and nodes that it adds."""
    details = ""
    if step.error and step.verdict != "unverified":
        details += f" (error {step.error:.1e} of the peak)"
    size = step.bytes_added
    details += f", {size / 2**20:+,.1f} MiB" if abs(size) >= 2**20 else f", {size / 2**10:+,.1f} KiB"
    details += f", {step.nodes_added:+,} {'node' if abs(step.nodes_added) == 1 else 'nodes'}"
    if step.note:
        details += f". {shortened(step.note)}"
    return details


def _against_the_original(result: FixResult, check: Parity) -> str:
    is_meant_to_differ = result.status != "differs" and not check.passed
    outcome = parity(check).replace("DIFFERS", "approximate", 1) if is_meant_to_differ else parity(check)
    reference = "the bounded original" if any(step.rewrite == BOUND for step in result.rewrites) else "the original"
    return f"against {reference} in onnxruntime, on {count(check.samples, 'sample')}: {outcome}"


def _float32_nodes(conversion: Conversion) -> Iterator[Line]:
    for reason, words in _REASONS.items():
        nodes = [node for node in conversion.float32 if node.reason == reason]
        if not nodes:
            continue
        names = some([node.name for node in nodes], 4)
        yield [("   in float32: ", "yellow"), f"{count(len(nodes), 'node')}, because {words}: {names}"]
        if nodes[0].tensor is not None:
            yield [(f"      '{nodes[0].tensor}' has a magnitude of {nodes[0].value:.3g}", "dim")]


def _suggested(finding: Finding, model: Path) -> Iterator[Line]:
    for suggestion in suggestions(replace(finding, rewrites=[]), model):  # fix has tried the rewrites
        yield [(f"   {suggestion.label}: ", "bold"), suggestion.text]
        if suggestion.command:
            yield [f"      {suggestion.command}"]


def _engine(result: FixResult) -> Iterator[Line]:
    before = result.products_before
    if before.quantized or before.weights_only:
        yield [f"convolutions and products: {_products(result.products)} (before: {_products(before)})"]
    engine = result.engine
    if engine is None:
        return
    size = f"{engine.size / 1e6:,.1f} MB" if engine.size >= 1e6 else f"{engine.size / 1e3:,.0f} kB"
    yield [f"engine: {size}", f", saved as {engine.path}" if engine.path else ""]
    if engine.parity:
        yield [f"the engine against the written model in onnxruntime: {parity(engine.parity)}"]


def _products(products: Products) -> str:
    kinds = {
        "quantized": products.quantized,
        "with compressed weights": products.weights_only,
        "in float": products.unquantized,
    }
    return ", ".join(f"{number:,} {kind}" for kind, number in kinds.items() if number) or "none"
