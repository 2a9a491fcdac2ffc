"""What could not be checked is neither a pass nor a finding."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import pytest

from onnxtrt_debug import Options, Report, bisect
from onnxtrt_debug.backends.engines import OutsideProfile, RunFailed, as_input
from onnxtrt_debug.backends.oracle import Complaint, Verdict
from onnxtrt_debug.backends.settings import Config
from onnxtrt_debug.graph.io.shape_flags import given_profile, spell_shapes
from onnxtrt_debug.graph.values import CannotRun
from onnxtrt_debug.parity.oracle import ParityOracle
from onnxtrt_debug.parity.subject import BuiltEngine
from onnxtrt_debug.parity.true_values import TrueValues
from onnxtrt_debug.pipeline.oracles import Oracles, cache_of, new_workers
from onnxtrt_debug.pipeline.output.findings import Findings
from onnxtrt_debug.pipeline.output.recorder import recording
from onnxtrt_debug.pipeline.output.stored import reopen
from onnxtrt_debug.pipeline.stages.engines import planned_segments
from onnxtrt_debug.pipeline.stages.run import Comparison, recorded_profiles, run_stage
from onnxtrt_debug.pipeline.stages.run_segment import Variants, compare_segment
from onnxtrt_debug.results.report import Backend
from onnxtrt_debug.search.cutter import Cutter
from onnxtrt_debug.search.plan import CutPlan
from tests import kit
from tests.parity.planted import Planted, quantized, rounded

TANH = "g (float[8] x) => (float[8] y, float[8] z) { y = Tanh(x)  z = Abs(y) }"


@pytest.fixture
def stage(tmp_path, out):
    """Plans a model, does some work on its segments, and returns the report."""

    def run(made, work, **more):
        options = Options(until="plan", **more)
        bisect(kit.saved(made, tmp_path), out, options)
        model, report, parts = reopen(out, None, options, Config(options), "verify")
        workers = new_workers(options, out / ".work")
        oracles = Oracles(workers, cache_of(options, out), model.types)
        with recording(report, model.types, workers, options, None) as recorder, recorder.saving():
            work(planned_segments(parts, report, Config(options)), oracles, recorder)
        return Report.load(out)

    return run


@pytest.fixture
def compared(stage):
    def run(made, subject, wrap=lambda run: run, backend=None, most_steps=None, precision=None, **variants):
        def work(planned, oracles, recorder):
            types = oracles.types
            oracle = ParityOracle(
                TrueValues(types.graph, types, types.sampler.samples(2)), subject, most_steps=most_steps
            )
            (only,) = planned
            started = wrap(subject.start(only.part.piece, [])[0])
            recorder.report.backend = backend
            others = Variants(**{name: ParityOracle(oracle.truth, each) for name, each in variants.items()})
            compare_segment(only, oracle, recorder, Findings(recorder), started, lambda: None, others)

        return stage(made, work, precision=precision)

    return run


def whole_stage(planned, oracles, recorder):
    plan = CutPlan(oracles.types.graph, oracles.types)
    run_stage(plan, planned, oracles, recorder, Findings(recorder), Comparison.of(Options()))


def doubts(report):
    return " ".join(
        notice.text for advice in report.warnings if advice.id == "not-compared" for notice in advice.details
    )


def refusing(when):
    def refuses(model):
        if when(model):
            raise RunFailed(Verdict("build", "rejected", [Complaint("No room.")]))

    return refuses


def test_rounding_needs_both_tests_to_run(compared):
    report = compared(quantized(), Planted({"A": rounded}))
    assert (report.exit_code, report.segments[0].parity.outputs[0].status) == (0, "rounding")
    report = compared(quantized(), Planted({"A": rounded}, refuses=refusing(lambda model: len(model.graph.input) > 1)))
    assert (report.exit_code, report.findings, report.segments[0].parity.passed) == (3, [], False)
    assert "whether that is rounding does not run: No room." in doubts(report)


def test_an_output_that_the_engine_lacks(compared):
    report = compared(kit.model(TANH), Planted(), lambda run: lambda feeds: {"y": run(feeds)["y"]})
    assert report.exit_code == 3 and "no output 'z'" in doubts(report)


def test_a_skipped_second_test_of_rounding_is_told(compared):
    built = []
    report = compared(quantized(), Planted({"A": rounded}, refuses=built.append), most_steps=0)
    assert (report.exit_code, len(built), [advice.id for advice in report.warnings]) == (0, 1, ["rounding-by-noise"])


def test_no_sample_fits(compared):
    def outside(feeds):
        raise OutsideProfile("too large")

    report = compared(kit.model(TANH), Planted(), lambda run: outside)
    assert report.exit_code == 3 and "no sample fits" in doubts(report)


def test_one_value_that_does_not_fit_the_engines_type(compared):
    ids = iter([1, 2**31])

    def narrowed(run):
        return lambda feeds: run({**feeds, "ids": as_input("ids", [next(ids)], "INT32")})

    report = compared(kit.model(TANH), Planted(), narrowed)
    assert (report.exit_code, report.segments[0].parity.samples) == (3, 1)
    assert "'ids' holds 2147483648" in doubts(report)


def test_a_search_whose_pieces_do_not_build_says_so(compared):
    whole = iter([True])
    subject = Planted({"Y": np.negative}, refuses=refusing(lambda model: not next(whole, False)))
    report = compared(kit.model(TANH), subject)
    assert (report.exit_code, report.complete, kit.blamed(report)) == (1, False, set())
    assert "do not build" in doubts(report) and "could not be finished" in report.findings[0].notes[0]


def test_a_match_on_nothing_but_nan_is_pointed_out(compared):
    made = kit.model("g (float[8] x) => (float[8] y, float[8] a) { a = Exp(x)  n = Neg(a)  y = Sqrt(n) }")
    (warning,) = compared(made, Planted()).warnings
    assert (warning.id, [notice.text[-3:] for notice in warning.details]) == ("no-values-compared", ["'y'"])


def off_by_a_tenth(value):
    return value * np.float32(1.1)


def test_a_difference_that_goes_away_without_tf32_blames_no_node(compared):
    report = compared(kit.model(TANH), Planted({"Y": off_by_a_tenth}), without_tf32=Planted())
    assert (report.findings, [advice.id for advice in report.warnings]) == ([], ["tf32-rounding"])
    assert report.segments[0].parity.passed


def test_an_engine_without_tf32_that_does_not_run_is_built_again(compared):
    failures = [RunFailed(Verdict("run", "rejected", [Complaint("No kernel.")]))]

    def fails_once(model):
        if failures:
            raise failures.pop()

    report = compared(kit.model(TANH), Planted({"Y": off_by_a_tenth}), without_tf32=Planted(refuses=fails_once))
    assert (report.findings, [advice.id for advice in report.warnings]) == ([], ["tf32-rounding"])


@pytest.mark.parametrize(("wrong", "blamed"), [({}, set()), ({"Z": np.negative}, {"z"})])
def test_with_no_engine_without_tf32_only_a_reproducer_that_differs_without_it_is_blamed(compared, wrong, blamed):
    without_tf32 = Planted(wrong, refuses=refusing(lambda model: len(model.graph.node) > 1))
    report = compared(kit.model(TANH), Planted({"Y": off_by_a_tenth, **wrong}), without_tf32=without_tf32)
    assert (kit.blamed(report), report.exit_code) == (blamed, 1 if blamed else 3)
    assert "TF32 rounding is not ruled out" in doubts(report)


def test_the_search_of_an_engine_that_does_not_run_blames_no_tf32_rounding(compared):
    def does_not_run(run):
        def fail(feeds):
            raise RunFailed(Verdict("run", "rejected", [Complaint("No kernel.")]))

        return fail

    report = compared(kit.model(TANH), Planted({"Y": off_by_a_tenth}), does_not_run, without_tf32=Planted())
    assert [(finding.message, finding.nodes) for finding in report.findings] == [("No kernel.", [])]


def test_tf32_does_not_excuse_a_users_engine_that_is_further_off_than_ours(compared):
    def negated(run):
        return lambda feeds: {name: -value for name, value in run(feeds).items()}

    for ours in (Planted(), Planted({"Y": off_by_a_tenth})):
        report = compared(kit.model(TANH), ours, negated, without_tf32=Planted())
        assert (report.exit_code, kit.blamed(report)) == (1, set())


def test_a_fault_is_searched_for_without_tf32(compared):
    wrong = {"Z": np.negative}
    report = compared(kit.model(TANH), Planted({"Y": off_by_a_tenth, **wrong}), without_tf32=Planted(wrong))
    assert kit.blamed(report) == {"z"}


@pytest.mark.parametrize("at_level_0", [{}, {"Y": np.negative}, {"Z": np.negative}])
def test_only_what_the_users_optimization_level_shows_is_blamed(compared, at_level_0):
    report = compared(kit.model(TANH), Planted({"Z": np.negative}), quick=Planted(at_level_0))
    assert kit.blamed(report) == {"z"}


def test_a_culprit_of_level_0_spares_the_build_of_the_whole_segment_without_tf32(compared):
    wrong, built = Planted({"Z": np.negative}), []
    without_tf32 = Planted({"Z": np.negative}, refuses=built.append)
    report = compared(kit.model(TANH), wrong, without_tf32=without_tf32, quick=wrong)
    assert kit.blamed(report) == {"z"}
    assert [len(model.graph.node) for model in built] == [1]


def test_a_search_at_level_0_that_cannot_go_on_loses_no_finding(compared):
    def refuse(model):
        raise CannotRun("no true values")

    wrong = Planted({"Z": np.negative})
    report = compared(kit.model(TANH), wrong, without_tf32=wrong, quick=Planted(refuses=refuse))
    assert kit.blamed(report) == {"z"}


def test_a_fault_of_level_0_alone_does_not_turn_tf32_rounding_into_a_finding(compared):
    wrong = Planted({"Z": lambda value: value * np.float32(1.1)})
    report = compared(kit.model(TANH), wrong, without_tf32=Planted(), quick=wrong)
    assert (report.findings, [advice.id for advice in report.warnings]) == ([], ["tf32-rounding"])


@pytest.mark.parametrize(("version", "cause"), [("8.6.0", "int64-clamped"), ("10.3.0", "wrong-values")])
def test_a_clamped_constant_is_named_as_the_cause_on_tensorrt_8(compared, version, cause):
    made = kit.model(
        """g (int64[8] x) => (int64[7] y)
        <int64[1] first = {1}, int64[1] last = {9223372036854775807}, int64 big = {10000000000}> {
            t = Slice(x, first, last)  s = Add(t, big)  y = Div(s, big)
        }"""
    )
    clamping = Planted({"S": lambda value: np.minimum(value, 2**31 - 1)})
    (finding,) = compared(made, clamping, backend=Backend("tensorrt", version)).findings
    assert (finding.cause, [node.output for node in finding.nodes]) == (cause, ["s"])
    assert ("y" in [node.output for node in finding.context]) == (cause == "int64-clamped")
    assert any("'big' holds 10000000000" in note for note in finding.notes) == (cause == "int64-clamped")


def test_a_segment_with_no_engine_leaves_the_stage_incomplete(stage):
    report = stage(kit.model(TANH), whole_stage)
    assert (report.exit_code, report.stages["run"], report.chain) == (3, "incomplete", None)
    assert "no engine" in doubts(report)


def test_a_new_comparison_replaces_the_doubts_of_the_last(stage):
    def work(planned, oracles, recorder):
        recorder.report.warn("not-compared", "From an earlier run.")
        whole_stage(planned, oracles, recorder)

    report = stage(kit.model(TANH), work, fallback_op=["Tanh", "Abs"])
    assert (report.exit_code, report.stages["run"], report.warnings) == (0, "passed", [])
    assert (report.chain.samples, [found.status for found in report.chain.outputs]) == (3, ["match", "match"])


@dataclass(frozen=True)
class UnderTheFlag(Planted):
    """The model stays in float32. A build lowers the nodes that are not held, if `lowers` says so for that build."""

    lowers: Callable = lambda: True
    float16: frozenset = frozenset()

    picks_precisions = True

    def by_flags_alone(self, precision):
        return self

    def in_float16(self, tensors):
        return replace(self, float16=tensors)

    def judged(self, piece):
        return piece.model

    def start(self, piece, samples):
        left = set() if self.lowers() else {node.output[0] for node in piece.model.graph.node} - self.float16
        run, built = Planted(self.errors, "fp16", self.float32 | left).start(piece, samples)
        built.typing = [f"--layerPrecisions={','.join(sorted(self.float32))}"]
        return run, built


OVERFLOW = """g (float[64] x) => (float[64] y) <float k = {600}> {
    big = Mul(x, k)  square = Mul(big, big)  root = Sqrt(square)  y = Div(root, k) }"""
FLAGS = "It matches with these flags of trtexec: --fp16 --noTF32 --layerPrecisions=root,square"


def test_an_overflow_under_the_flag_comes_with_the_flags_that_cure_it(compared):
    (finding,) = compared(kit.model(OVERFLOW), UnderTheFlag(precision="fp16"), precision="fp16").findings
    assert (finding.cause, [node.output for node in finding.nodes]) == ("fp16-overflow", ["square"])
    assert FLAGS in finding.notes


def test_an_overflow_that_the_next_build_lacks_is_named_all_the_same(compared):
    first = iter([True])
    fickle = UnderTheFlag(precision="fp16", lowers=lambda: next(first, False))
    (finding,) = compared(kit.model(OVERFLOW), fickle, precision="fp16").findings
    assert (finding.cause, [node.output for node in finding.nodes]) == ("fp16-overflow", ["square"])
    assert FLAGS in finding.notes
    assert (finding.options["layer_precisions"], finding.reproducer_nodes) == ("*:fp16", 1)


def test_an_engine_that_escapes_an_overflow_by_chance_gets_a_warning_with_the_flags(compared):
    report = compared(kit.model(OVERFLOW), UnderTheFlag(precision="fp16", lowers=lambda: False), precision="fp16")
    (warning,) = report.warnings
    assert (report.findings, warning.id) == ([], "fp16-near-miss")
    assert warning.details[0].text.endswith("arise at SQUARE.") and warning.details[1].text.endswith(FLAGS)


def test_an_overflow_that_changes_no_result_gets_no_warning(compared):
    made = kit.model("g (float[64] x) => (float[64] y) <float k = {60000}> { big = Mul(x, k)  y = Tanh(big) }")
    report = compared(made, UnderTheFlag(precision="fp16", lowers=lambda: False), precision="fp16")
    assert (report.findings, report.warnings) == ([], [])


def test_flags_include_a_wrong_node_that_the_overflow_passes_through_and_claim_no_match(compared):
    made = kit.model(OVERFLOW.replace("root = Sqrt(square)", "same = Abs(square)  root = Sqrt(same)"))
    wrong, overflow = compared(made, UnderTheFlag({"SAME": lambda x: x / 2}, "fp16"), precision="fp16").findings
    assert (wrong.cause, overflow.cause) == ("wrong-values", "fp16-overflow")
    (flags,) = (note for note in overflow.notes if "trtexec" in note)
    assert flags.startswith("The other faults prevent a check") and flags.endswith("=root,same,square")


def test_an_experiment_that_does_not_build_is_no_loss_of_precision(compared):
    class RefusesMixtures(Planted):
        def start(self, piece, samples):
            if 0 < len(self.float32) < len(piece.nodes):
                raise RunFailed(Verdict("build", "rejected", [Complaint("No kernel.")]))
            return super().start(piece, samples)

    report = compared(kit.model(OVERFLOW), RefusesMixtures(precision="fp16"), precision="fp16")
    assert [(finding.cause, finding.nodes) for finding in report.findings] == [("wrong-values", [])]
    assert "with nodes held in float32: No kernel." in doubts(report)


@pytest.mark.parametrize(
    ("shapes", "wanted"),
    [
        ({}, {"min": [4], "opt": [4], "max": [4]}),
        ({"min_shapes": "x:1", "opt_shapes": "x:2", "max_shapes": "x:8"}, {"min": [1], "opt": [2], "max": [8]}),
        ({"min_shapes": "x:1", "opt_shapes": "x:2", "max_shapes": "x:3"}, {"min": [4], "opt": [4], "max": [4]}),
    ],
)
def test_a_piece_is_built_with_the_users_profile_if_that_holds_their_samples(stage, tmp_path, shapes, wanted):
    np.savez(inputs := tmp_path / "inputs.npz", x=np.ones(4, np.float32))
    profiles = []

    def work(planned, oracles, recorder):
        types, (only,) = oracles.types, planned
        truth = TrueValues(types.graph, types, types.sampler.samples(1))
        subject = BuiltEngine(oracles.builder(only.settings), oracles.engines, types.sampler.has_profile_beyond_samples)
        for piece in (only.part.piece, Cutter(types.graph, types).piece({1})):
            _, verdict = subject.in_float32(frozenset()).start(piece, truth.of(piece.inputs))
            profiles.append(verdict.profile)

    made = kit.model("g (float[N] x) => (float[N] z) { y = Tanh(x)  z = Abs(y) }")
    stage(made, work, inputs=inputs, **shapes)
    assert profiles == [{"x": wanted}, {"y": wanted}]


def test_a_fault_that_needs_the_engines_own_profile_is_not_put_down_to_tf32(compared):
    wrong = Planted({"Y": np.negative})
    report = compared(kit.model(TANH), wrong, without_tf32=Planted(), tf32_control=wrong)
    assert (report.exit_code, kit.blamed(report), report.warnings) == (1, set(), [])


def test_a_stored_engines_profiles_can_be_given_again_as_shape_flags(tmp_path, out):
    made = kit.model("g (float[N] x, float[N] m) => (float[N] x, float[N] y) { y = Add(x, m) }")
    made.graph.input[1].name = made.graph.node[0].input[1] = "it's:0"
    (config := tmp_path / "build.toml").write_text('[[profiles]]\nshapes = "*:2"\n[[profiles]]\nshapes = "*:9"\n')
    bisect(kit.saved(made, tmp_path), out, Options(until="build", config=config))
    _, report, parts = reopen(out, None, Options(), Config(Options()), "verify")
    (only,) = planned_segments(parts, report, Config(Options()))
    names = ["x", "it's:0"]
    read = [given_profile({"shapes": spell_shapes(each, "opt")}, names) for each in recorded_profiles(only)]
    assert [[profile[name]["opt"] for name in names] for profile in read] == [[[2], [2]], [[9], [9]]]
