"""Failures that name no node: the real builder's, and those of a check command."""

import json
import math
import shlex
import sys

import numpy as np
import onnx
import pytest

from onnxtrt_debug import InputError
from tests import kit

BATCH = {"min_shapes": "x:1x4x8x8", "opt_shapes": "x:2x4x8x8", "max_shapes": "x:4x4x8x8"}


@pytest.fixture
def build(bisect, out):
    def run(made, **options):
        report = bisect(made, until="build", **options)
        kit.assert_claims_hold(out, report)
        assert all(segment.engine for segment in report.segments if segment.target == "tensorrt")
        return report

    return run


@pytest.mark.tensorrt
class TestBuilder:
    def test_a_crash_and_a_refusal_in_one_model(self, build):
        text = """g (float[1,2,64,32] x) => (float[4096] y) {
            t = Tanh(x)  h = Cast<to=10>(t)  a = Attention(h, h, h)  f = Cast<to=1>(a)  r = Reshape(f, flat)
            v, i = TopK(r, k)  y = Abs(v) }"""
        report = build(kit.model(text, opset=23, flat=[-1], k=[4096]))
        found = {(f.failure, f.cause, f.nodes[0].output, f.reproducer_nodes) for f in report.findings}
        assert found == {("crash", "segfault", "a", 1), ("rejected", "limit-exceeded", "v", 1)}

    def test_nodes_that_fail_only_together_are_cut_apart_and_all_stay(self, build, out, tmp_path):
        text = """g (float[b,4,n] x) => (float[b,4,n] y) {
            t = Tanh(x)  c = Conv<pads=[2,2]>(t, w, bias)  s = Shape(c)  z = ConstantOfShape<value = float[1] {0}>(s)
             y = Add(c, z) }"""
        report = build(
            kit.model(text, w=kit.normal(4, 4, 5), bias=kit.normal(4)), min_shapes="x:1x4x2", max_shapes="x:2x4x16"
        )
        (finding,) = report.findings
        assert {node.output for node in finding.nodes + finding.context} == {"c", "s", "z", "y"}
        assert finding.cured_by_cut
        assert [segment.target for segment in report.segments] == ["tensorrt", "tensorrt"]
        kit.assert_chain_equals(tmp_path / "model.onnx", out, report, {"x": kit.normal(1, 4, 5)})

    def test_an_if_is_judged_with_the_shape_that_decides_it(self, build):
        one = """s{i} = Shape({x})  n{i} = Gather(s{i}, axis{i})  c{i} = Equal(n{i}, one)
            i{i} = If(c{i}) <then_branch = t () => (float[] p{i}) {{ p{i} = Squeeze({x}, axes{i}) }},
                             else_branch = e () => (float[] q{i}) {{ q{i} = Identity({x}) }}>
            y{i} = ReduceSum<keepdims=0>(i{i})"""
        text = (
            f"g (float[n,4,8,8] x) => (float y) {{ m = ReduceMean(x, axes1)  {one.format(i=1, x='m')} "
            f" {one.format(i=0, x='x')}  y = Add(y0, y1) }}"
        )
        report = build(kit.model(text, one=1, axis0=0, axis1=1, axes0=[0], axes1=[1]), **BATCH)
        assert [(f.cause, f.nodes[0].output) for f in report.findings] == [("if-branch-mismatch", "i0")]

    def test_a_profile_that_a_node_cannot_take_is_reported_as_that(self, build):
        made = kit.model(
            "g (float[n,4,8,8] x) => (float[1,256] y) { t = Tanh(x)  r = Reshape(t, fixed)  y = Abs(r) }",
            fixed=[1, 256],
        )
        (finding,) = build(made, **BATCH).findings
        assert (finding.cause, finding.nodes[0].output) == ("shape-mismatch", "r")
        assert "profile's min shapes" in finding.notes[0]
        report = build(made)
        assert report.exit_code == 0 and "shape-defaulted" in {advice.id for advice in report.warnings}

    def test_a_size_that_depends_on_data_gets_room_beyond_the_samples(self, build):
        report = build(
            kit.model(
                "g (float[64] x) => (float[1,?] y) { m = Greater(x, k)  i = NonZero(m)  y = Gather(x, i) }",
                k=np.float32(0),
            )
        )
        ends = report.segments[-1].profile["i"]
        assert ends["min"] == [1, 0] and ends["max"][1] >= 64

    def test_a_size_that_follows_a_shape_tensor_stays_dynamic(self, build, out, tmp_path):
        made = kit.model(
            "g (float[4,8] x, int64[1] axes) => (float[32] y) { u = Unsqueeze(x, axes) "
            " r = Reshape(u, flat)  y = Tanh(r) }",
            flat=[32],
        )
        report = build(made)
        for axis in range(3):
            kit.assert_chain_equals(
                tmp_path / "model.onnx", out, report, {"x": kit.normal(4, 8), "axes": np.array([axis])}
            )

    def test_a_wildcard_gives_shapes_to_the_inputs_alone(self, build):
        made = kit.model("g (float[n,4,4] x) => (float[n] y) { t = Tanh(x)  d = Det(t)  y = Abs(d) }")
        report = build(made, min_shapes="*:1x4x4", max_shapes="*:3x4x4")
        assert kit.blamed(report) == {"d"} and report.segments[-1].profile["d"]["max"] == [3]

    def test_a_malformed_profile_blames_no_node(self, bisect, tmp_path):
        (tmp_path / "bad.toml").write_text('[segments.3]\nshapes = "a:1x1x1"')
        made = kit.model("g (float[n,4] x) => (float[n,4] y) { t = Tanh(x)  a = Neg(t)  y = Abs(a) }")
        report = bisect(made, until="build", fallback_op="Neg", config=tmp_path / "bad.toml")
        assert not kit.blamed(report) and report.exit_code == 3
        assert "profile-invalid" in {advice.id for advice in report.warnings}

    def test_every_build_fault_in_a_function_is_named_even_behind_a_parse_fault(self, build):
        text = """g (float[5000] x) => (float[4000] y) { t = Tanh(x)  y = my.F(t) }
            <domain: "my", opset_import: ["" : 18]> F (a) => (b) {
                k = Constant<value = int64[1] {4000}>()  v, i = TopK(a, k)  n = Neg(a)  w, j = TopK(n, k)
                m = IsNaN(a)  z = NonZero(m)  s = Size(z)  f = Cast<to=1>(s)  b = Sum(v, w, f) }"""
        report = build(kit.model(text, imports=', "my" : 1'))
        found = {f.cause: [(n.output, sorted(n.inner)) for n in f.nodes] for f in report.findings}
        assert found == {"unsupported-op": [("y", ["Z"])], "limit-exceeded": [("y", ["V", "W"])]}

    def test_readers_of_a_tensor_whose_rank_varies_stay_outside_with_the_if(self, build, out, tmp_path):
        text = """g (float[n,4] x) => (float[?] y) { t = Tanh(x)  s = Shape(t)  b = Gather(s, zero)  c = Equal(b, one)
            i = If(c) <then_branch = t () => (float[] p) { p = Squeeze(t, first) },
                       else_branch = e () => (float[] q) { q = Identity(t) }>
            r = Relu(i)  f = Reshape(r, flat)  y = Exp(f) }"""
        report = build(kit.model(text, zero=0, one=1, first=[0], flat=[-1]), min_shapes="x:1x4", max_shapes="x:4x4")
        assert kit.blamed(report) == {"i"} and report.complete
        for batch in (1, 3):
            kit.assert_chain_equals(tmp_path / "model.onnx", out, report, {"x": kit.normal(batch, 4)})

    def test_a_size_that_is_the_same_at_every_end_of_the_profile_can_still_vary(self, build, out, tmp_path):
        text = """g (float[n] x) => (float[?] y) {
            s = Shape(x)  m = Mod(s, eight)  rest = Slice(x, zero, m)  r = Relu(rest)  y = Concat<axis=0>(x, r) }"""
        shapes = {"min_shapes": "x:8", "opt_shapes": "x:16", "max_shapes": "x:32"}
        report = build(kit.model(text, eight=[8], zero=[0]), fallback_op="Relu", **shapes)
        kit.assert_chain_equals(tmp_path / "model.onnx", out, report, {"x": kit.normal(12)})

    @pytest.mark.parametrize(("source", "result"), [("uint8", "float"), ("int64", "float"), ("float", "float16")])
    def test_a_custom_ops_type_is_taken_from_its_readers(self, build, source, result):
        text = f"g ({source}[2,4] x) => ({result}[2,4] y) {{ p = my.Pre(x)  r = Relu(p)  y = Sigmoid(r) }}"
        report = build(kit.model(text, imports=', "my" : 1'))
        assert kit.blamed(report) == {"p"} and report.segments[1].nodes == 2
        assert f"'p' is taken to be {result}[2,4]" in report.to_json()

    def test_a_second_run_builds_nothing_again(self, bisect):
        made = kit.model(
            "g (float[4096] x) => (float[4096] y) { t = Tanh(x)  v, i = TopK(t, k)  y = Abs(v) }", k=[4096]
        )
        first, second = bisect(made, until="build"), bisect(made, until="build")
        assert kit.blamed(second) == {"v"} and second.probes < first.probes
        assert [s.build.cached for s in second.segments if s.build] == [True, True]


CHECK = """import json, pathlib, sys, time
data, log = pathlib.Path(sys.argv[1]).read_bytes(), pathlib.Path(sys.argv[2])
with log.open("a") as file:
    file.write(".")
calls = log.stat().st_size
has = lambda *numbers: all(f"node_{i:03}".encode() in data for i in numbers)
sys.exit(int(eval(sys.argv[3])))
"""


def chain(length):
    lines = " ".join(f"[node_{i:03}] t{i + 1} = Tanh(t{i})" for i in range(length))
    return kit.model(f"g (float[2] t0) => (float[2] t{length}) {{ {lines} }}")


@pytest.fixture
def check(bisect, tmp_path):
    (script := tmp_path / "the check.py").write_text(CHECK)

    def run(fails, length=200, **options):
        command = (
            shlex.join([sys.executable, "-SI", str(script)]) + " {} " + shlex.join([str(tmp_path / "calls"), fails])
        )
        return bisect(chain(length), check=command, **options)

    return run


def numbers(report):
    return sorted(int(node.name[-3:]) for finding in report.findings for node in finding.nodes + finding.context)


class TestCheckCommand:
    def test_independent_culprits_take_few_probes(self, check, tmp_path):
        report = check("has(0) or has(77) or has(199)")
        assert numbers(report) == [0, 77, 199]
        assert report.probes == (tmp_path / "calls").stat().st_size <= 1.5 * math.log2(math.comb(200, 3)) + 8
        assert (report.stages["check"], report.exit_code) == ("failed", 1)

    @pytest.mark.parametrize("jobs", [1, 3])
    def test_nodes_that_fail_together_get_a_minimal_reproducer_and_a_cut(self, check, out, jobs):
        report = check("has(10, 90, 150)", jobs=jobs)
        assert numbers(report) == [10, 90, 150]
        assert [node.name for node in onnx.load(out / report.findings[0].reproducer).graph.node] == [
            "node_010",
            "node_090",
            "node_150",
        ]
        assert [segment.target for segment in report.segments] == ["tensorrt", "tensorrt"]

    def test_a_pair_on_both_sides_of_another_culprit_is_found(self, check):
        assert numbers(check("has(50) or has(20, 80)", length=100)) == [20, 50, 80]

    def test_a_passing_model_is_asked_about_once(self, check):
        report = check("False")
        assert (report.exit_code, report.probes) == (0, 1)

    def test_a_hang_is_a_finding(self, check):
        (finding,) = check("has(1) and time.sleep(60) or False", length=2, timeout=2).findings
        assert (finding.failure, finding.nodes[0].name) == ("hang", "node_001")

    def test_a_flaky_failure_is_called_flaky(self, check):
        report = check("has(13) and calls % 2", length=20, retries=1)
        assert numbers(report) == [13] and report.findings[0].flaky

    def test_a_command_that_always_fails_blames_nothing(self, check):
        report = check("True")
        assert report.exit_code == 1 and not kit.blamed(report)

    def test_the_time_budget_keeps_the_best_so_far_and_the_search_resumes(self, check, out, tmp_path):
        fails = "time.sleep(60) if calls == 5 else has(40)"
        report = check(fails, time_budget=4)
        assert not report.complete and report.stages["check"] == "incomplete"
        assert not report.findings[0].minimal and not report.findings[0].nodes
        assert json.loads((out / "report.json").read_text())["complete"] is False
        resumed = check(fails)
        assert numbers(resumed) == [40] and resumed.complete
        assert check(fails).probes == resumed.probes + report.probes

    @pytest.mark.parametrize(("command", "says"), [("true", "needs {}"), ("no-such-program {}", "cannot be run")])
    def test_a_command_that_cannot_work(self, bisect, command, says):
        with pytest.raises(InputError, match=says):
            bisect(chain(3), check=command)
