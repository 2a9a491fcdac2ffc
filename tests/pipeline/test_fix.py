import json
import subprocess
import sys

import numpy as np
import onnx
import pytest

import onnxtrt_debug
from onnxtrt_debug import InputError, Options, rewrite
from onnxtrt_debug.fixes.rules.arithmetic.small_matrices import elimination
from onnxtrt_debug.graph.io import weights
from onnxtrt_debug.render.fix import headline
from onnxtrt_debug.render.html.fix import fix_page
from tests import kit
from tests.fixes.cases import CASES, MASKING, code, f32, graph, i64

pytestmark = pytest.mark.tensorrt

X = {"x": kit.normal(2, 6, 6)}
SEQUENCE = "s = SequenceConstruct(x, x) c = ConcatFromSequence<axis=0>(s)"
PLUGIN = ', "acme" : 1'


@pytest.fixture
def fixed(tmp_path):
    return tmp_path / "fixed.onnx"


@pytest.fixture
def fix(tmp_path, fixed):
    def run(made, options=None, **more):
        return onnxtrt_debug.fix(
            kit.saved(made, tmp_path), fixed, options or Options(until="build", cures=False), **more
        )

    return run


def first(case):
    return CASES[case][1](lambda choice, *others: choice)


def names(result):
    return [step.rewrite for step in result.rewrites]


def assert_same(tmp_path, feeds):
    want, got = (kit.run_files([tmp_path / name], feeds)["y"] for name in ("model.onnx", "fixed.onnx"))
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-5)


def test_the_command_fixes_only_the_culprits_and_leaves_nothing_else_behind(tmp_path, fixed):
    path = kit.saved(graph("float[N,6,6] x", f"{SEQUENCE} y = Relu(c)"), tmp_path)
    before = path.read_bytes()

    done = kit.command("fix", path, "-o", fixed, "--json")

    result = json.loads(done.stdout)
    assert (done.returncode, result["schema"], result["status"], result["engines"]) == (0, 1, "fixed", 1)
    assert [(step["rewrite"], step["verdict"]) for step in result["rewrites"]] == [("sequence-as-tensors", "exact")]
    assert result["check"]["samples"] == 5
    assert kit.tensorrt_says((fixed, result["profile"], True)) == ["ok"]
    assert_same(tmp_path, X)
    old, new = onnx.load(path).graph, onnx.load(fixed).graph
    assert (new.input, new.output, new.node[-1]) == (old.input, old.output, old.node[-1])
    assert path.read_bytes() == before
    assert sorted(file.name for file in tmp_path.iterdir()) == ["fixed.onnx", "model.onnx"]


def test_a_healthy_model_is_written_as_it_is(fix, fixed):
    made = graph("float[2,6,6] x", "y = Relu(x)")
    result = fix(made)
    assert (result.status, result.exit_code, result.rewrites) == ("healthy", 0, [])
    assert onnx.load(fixed).graph == made.graph


def test_what_remains_is_named_and_the_rest_is_fixed(tmp_path, fixed):
    made = graph("float[2,6,6] x", f"{SEQUENCE} y = Det(c)")
    made.graph.node[-1].name = "det\x1b[31m"

    done = kit.command("fix", kit.saved(made, tmp_path), "-o", fixed)

    assert done.returncode == 1
    assert "Not fixed: 1 fault remains" in done.stdout
    assert "not elimination: its matrices are 6 by 6" in done.stdout
    assert "\x1b" not in done.stdout
    assert [node.op_type for node in onnx.load(fixed).graph.node] == ["Concat", "Det"]


def test_what_remains_has_its_message_and_its_advice_once(tmp_path, fixed):
    made = kit.model("g (float[6,6] x) => (float y, float[6,6] z) { y = Det(x) z = acme.Warp(x) }", imports=PLUGIN)
    made.producer_name, made.graph.node[0].name = "pytorch", "/Det"

    done = kit.command("fix", kit.saved(made, tmp_path), "-o", fixed, "--no-cures")

    assert "   TensorRT: Plugin not found" in done.stdout
    assert done.stdout.count("in PyTorch:") == 1


def test_an_engine_that_could_not_be_saved_is_said_to_be_missing(fix, tmp_path):
    (engine := tmp_path / "old.engine").write_bytes(b"old")
    result = fix(graph("float[2,6,6] x", "y = Det(x)"), save_engine=engine)
    assert "engine-not-saved" in [advice.id for advice in result.warnings]
    assert engine.read_bytes() == b"old"


def test_new_and_dropped_outputs_are_called_so(tmp_path, fixed):
    made = graph("float[2,6,6] x", "r = Relu(x) y = Det(r)")
    done = kit.command("fix", kit.saved(made, tmp_path), "-o", fixed, "--outputs", "r")
    assert "'r' is a new output, of type float[" in done.stdout
    assert "'y' is no longer an output" in done.stdout


def test_a_function_with_one_curable_fault_of_two_is_fixed_in_part(fix):
    text = f"""g (float[2,6,6] x) => (float[4] y) {{ y = local.F(x) }}
        <domain: "local", opset_import: ["" : 18]> F (x) => (d) {{ {SEQUENCE} d = Det(c) }}"""
    result = fix(kit.model(text, imports=', "local" : 1'))
    assert names(result) == ["inline-function", "sequence-as-tensors"]
    assert [node.op_type for finding in result.remaining for node in finding.nodes] == ["Det"]


def test_a_build_fault_inside_a_body_is_fixed(fix):
    then = "t () => (float[1,2,4,8] a) { a = Attention(q, k, k) }"
    body = f"y = If<then_branch={then}, else_branch=e () => (float[1,2,4,8] b) {{ b = Neg(q) }}>(c)"
    result = fix(graph("float[1,2,4,8] q, float[1,2,4,8] k, bool c", body, opset=23))
    assert (result.status, names(result)) == ("fixed", ["attention"])


def test_a_neighbour_of_an_incurable_node_is_left_alone(fix):
    body = "g = Gelu(x) m = ReduceMax<keepdims=0>(g) n = Cast<to=7>(m) y = Range(zero, n, one)"
    result = fix(graph("float[4] x", body, "int64 y", 20, zero=np.int64(0), one=np.int64(1)))
    assert (result.status, result.rewrites) == ("partial", [])


def test_a_rewrite_that_cures_nothing_is_dropped(fix, fixed):
    """On a dynamic length, this LSTM and Resize fail together, whatever the LSTM's directions."""
    body = """l = LSTM<hidden_size=1, direction="bidirectional">(x, w, w) t = Transpose<perm=[2,1,3,0]>(l)
        r = Reshape(t, shape) y = Resize(r, "", s)"""
    made = graph("float[N,1,1] x", body, w=kit.normal(2, 4, 1), shape=i64(0, 2, -1), s=f32([1, 1, 2]))

    result = fix(made)

    assert (result.status, result.rewrites) == ("partial", [])
    assert any(each.rewrite == "rnn-one-direction" and "same way" in each.reason for each in result.refused)
    assert onnx.load(fixed).graph == made.graph


def test_a_rewrite_that_cures_nodes_which_fail_together_is_kept_beside_another_fault(fix):
    body = """t = Tanh(x) c = Conv<pads=[2,2]>(t, w, b) s = Shape(c) z = ConstantOfShape(s) y = Add(c, z)
        d = Det(u)"""
    made = graph("float[B,4,N] x, float[6,6] u", body, "float y, float d", w=kit.normal(4, 4, 5), b=kit.normal(4))
    result = fix(made, Options(until="build", min_shapes="x:1x4x2", max_shapes="x:2x4x16"))
    assert names(result) == ["filled-operand"]
    assert [node.op_type for finding in result.remaining for node in finding.nodes] == ["Det"]


def test_types_of_inputs_and_outputs_change_only_when_allowed(fix):
    made = first("narrow_interface")
    refused = fix(made)
    assert (refused.exit_code, refused.rewrites, refused.io_changes) == (1, [], [])
    assert "--allow-io-change" in refused.refused[0].reason

    allowed = fix(made, allow_io_change=True)
    assert allowed.status == "fixed"
    assert [(c.name, c.before[:5], c.after[:5]) for c in allowed.io_changes] == [(n, "int16", "int32") for n in "xy"]


def test_an_approximate_rewrite_needs_its_flag_and_states_its_error(fix):
    body = 'y = Resize<mode="linear", antialias=1>(x, "", s)'
    made = graph("float[1,1,H,W] x", body, s=f32([1, 1, 0.5, 0.5]))
    refused = fix(made)
    assert refused.status == "partial"
    assert any("--allow-approximate" in each.reason for each in refused.refused)

    allowed = fix(made, allow_approximate=True)
    assert (allowed.exit_code, allowed.rewrites[0].verdict) == (0, "approximate")
    assert allowed.rewrites[0].error > 0.01
    assert not allowed.check.passed


@pytest.mark.parametrize(
    ("antialias", "scales"), [(1, [1, 1, 0.5, 0.5]), (0, [1, 1.7, 0.6, 1])], ids=["antialiased", "channels last"]
)
def test_a_resize_of_uint8_in_fixed_point_is_fixed_only_approximately(fix, antialias, scales):
    body = f'y = Resize<mode="linear", antialias={antialias}>(x, "", s)'
    made = graph("uint8[1,12,12,12] x", body, "uint8 y", s=f32(scales))
    assert fix(made).status == "partial"

    result = fix(made, allow_approximate=True)
    assert (result.status, names(result)[0], result.rewrites[0].verdict) == ("fixed", "resize-in-float", "approximate")
    assert result.check.outputs[0].max_abs == pytest.approx(1)


def test_a_rewrite_with_conditions_is_not_called_exact(fix, tmp_path):
    @rewrite("Det")
    def doubting(s):
        s.caution(f"{s.node.name} is finite.")
        return elimination.rule(s)

    result = fix(graph("float[2,2,2] x", "d = Det(x) n = Neg(x) e = Det(n) y = Add(d, e)"), rewrites=[doubting])

    (step,) = result.rewrites
    assert (result.exit_code, step.verdict, step.conditions) == (0, "conditional", ["D is finite.", "E is finite."])
    assert headline(result).endswith("under the conditions below")
    assert b"E is finite." in fix_page(result, tmp_path)


def test_a_mask_of_one_element_is_verified_by_selecting_it(fix):
    result = fix(graph("float[1] x", f"{MASKING} y = ReduceSum<keepdims=0>(v)", z=f32(-1e9)))
    assert (result.status, [step.verdict for step in result.rewrites]) == ("fixed", ["exact"])


def test_a_wrong_rewrite_is_not_kept_although_later_nodes_hide_it(fix, fixed):
    @rewrite("Det")
    def trace(s):
        return s.ReduceSum(s.node.inputs[0], [1, 2], keepdims=0)

    result = fix(graph("float[2,6,6] x", "d = Det(x) y = Mul(d, z)", z=f32(0)), rewrites=[trace])

    assert (result.status, result.rewrites) == ("partial", [])
    assert any(each.rewrite == "trace" and "is off by" in each.reason for each in result.refused)
    assert onnx.load(fixed).graph.node[0].op_type == "Det"


def test_a_rewrite_that_is_right_at_the_usual_size_only_is_not_kept(fix):
    @rewrite("SequenceLength")
    def two(s):
        return s.constant(2, np.int64)

    result = fix(graph("float[N,3] x", "s = SplitToSequence(x) y = SequenceLength(s)", "int64 y"), rewrites=[two])
    assert (result.status, result.rewrites) == ("partial", [])


def test_a_rewrite_that_tensorrt_refuses_is_taken_back_for_the_next(fix):
    @rewrite("Det")
    def enlarged(s):
        if s.dims(s.node.inputs[0])[-1] == 3:
            return s.Det(s.Add(s.Pad(s.node.inputs[0], [0, 0, 0, 0, 3, 3]), np.diag(f32([0, 0, 0, 1, 1, 1]))))
        return None

    result = fix(first("small_matrices"), rewrites=[enlarged])
    assert (result.status, names(result)) == ("fixed", ["elimination"])


def test_a_rewrite_from_a_file_is_unverified_where_onnxruntime_lacks_the_op(tmp_path, fixed):
    (own := tmp_path / "own.py").write_text(
        "import numpy as np, onnx_graphsurgeon as gs\n"
        "from onnxtrt_debug import rewrite\n"
        "@rewrite('acme::Double')\n"
        "def double(site):\n"
        "    two = gs.Constant('two', np.array(2, np.float32))\n"
        "    return site.graph.layer(op='Mul', inputs=[site.node.inputs[0], two], outputs=['doubled'])\n"
    )
    path = kit.saved(graph("float[2,6,6] x", "y = acme.Double(x)", imports=PLUGIN), tmp_path)

    done = kit.command("fix", path, "-o", fixed, "--rewrites", own)

    assert (done.returncode, "Unverified" in done.stdout) == (3, True)
    np.testing.assert_array_equal(kit.run_files([fixed], X)["y"], 2 * X["x"])


def test_a_rewrite_that_raises_is_reported_and_changes_nothing(fix, fixed):
    @rewrite("Det")
    def faulty(s):
        return s.Neg(s.node.inputs[0]), 1 / 0

    made = graph("float[2,6,6] x", "y = Det(x)")
    assert any("ZeroDivisionError" in each.reason for each in fix(made, rewrites=[faulty]).refused)
    assert onnx.load(fixed).graph == made.graph


def test_nodes_without_names_are_fixed_in_a_model_with_weights_on_disk(fix, fixed, tmp_path, monkeypatch):
    monkeypatch.setattr(weights, "EMBED_LIMIT", 1 << 20)
    made = graph("float[2,1200] x", f"{SEQUENCE} y = MatMul(c, w)", w=kit.normal(1200, 1200))
    for node in made.graph.node:
        node.name = ""
    assert fix(made).status == "fixed"
    assert fixed.stat().st_size < 1000 < fixed.with_name("fixed.onnx.data").stat().st_size
    assert_same(tmp_path, {"x": kit.normal(2, 1200)})


def test_a_rewrite_that_was_asked_for_and_declines_says_why(tmp_path, fixed):
    made = kit.model("g (float[N,4] x) => (float[] y) { y = ReduceMean(x, axes) }", axes=[1])
    own = tmp_path / "own.py"
    own.write_text(
        "from onnxtrt_debug import rewrite\n@rewrite('ReduceMean')\n"
        "def by_rows(site):\n    site.fixed(site.node.inputs[0], [0])\n"
    )
    done = kit.command("fix", kit.saved(made, tmp_path), "-o", fixed, "--rewrites", own, "--apply", "by-rows")
    assert "not applied: by-rows  Y" in done.stdout and "'x' has a dynamic size" in done.stdout


@pytest.mark.parametrize(
    ("flags", "says"),
    [(["--apply", "nothing"], "Choose from"), (["--rewrites", "missing.py"], "is not a file")],
)
def test_bad_usage_is_refused(flags, says, tmp_path, fixed):
    done = kit.command("fix", kit.saved(first("triangle"), tmp_path), "-o", fixed, *flags)
    assert (done.returncode, says in done.stderr, fixed.exists()) == (2, True, False)


@pytest.mark.parametrize(("text", "says"), [("x = 1", "defines no rewrite"), ("x = (", "SyntaxError")])
def test_a_bad_file_of_rewrites_is_refused(text, says, fix, tmp_path):
    (own := tmp_path / "own.py").write_text(text)
    with pytest.raises(InputError, match=says):
        fix(first("triangle"), rewrites=[own])


def test_the_input_is_never_the_output(tmp_path):
    path = kit.saved(first("triangle"), tmp_path)
    with pytest.raises(InputError, match="would change the input"):
        onnxtrt_debug.fix(path, path)


def test_bisect_names_the_rewrites_without_loading_graphsurgeon(tmp_path, out):
    made = graph("float[2,6,6] x", f"{SEQUENCE} y = acme.Double(c)", imports=PLUGIN)
    code = "import sys, onnxtrt_debug as d; d.bisect(*sys.argv[1:], d.Options(until='parse')); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", code, kit.saved(made, tmp_path), out], capture_output=True, text=True)
    assert "onnxtrt_debug.fixes.catalogue" in done.stdout.split()
    assert "onnx_graphsurgeon" not in done.stdout.split()
    hints = {node.op_type: f.rewrites for f in onnxtrt_debug.Report.load(out).findings for node in f.nodes}
    assert hints == {
        "SequenceConstruct": ["sequence-as-tensors"],
        "ConcatFromSequence": ["sequence-as-tensors"],
        "Double": [],
    }


WRONG = {
    "trilu-as-mask": graph("float[1,4,8,8] x", "r = Tanh(x) t = Trilu(r, k) y = Add(t, x)", k=np.int64(1)),
    "explicit-pool-pads": graph("float[1,4,8,8] x", "y = MaxPool<kernel_shape=[1,1], strides=[2,2], ceil_mode=1>(x)"),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", WRONG)
def test_an_engine_that_is_wrong_is_fixed_unasked(name, fix, tmp_path, out):
    wrong = onnxtrt_debug.bisect(kit.saved(WRONG[name], tmp_path), out).stages["run"] == "failed"
    result = fix(WRONG[name], Options())
    assert (result.exit_code, result.stages["run"], names(result)) == (0, "passed", [name] * wrong)


@pytest.mark.gpu
@pytest.mark.parametrize("name", WRONG)
def test_the_engine_of_the_rewrite_is_right(name, fix):
    result = fix(WRONG[name], Options(), apply=[name])
    assert (names(result), result.stages["run"], result.remaining) == ([name], "passed", [])


@pytest.mark.gpu
@pytest.mark.parametrize(
    "case",
    [
        "narrow_arithmetic",
        "shift",
        "bits",
        "zero_point",
        "quantized_weights",
        "packed_weights",
        "symmetric_packed_weights",
        "scatters",
        "pool_indices",
        "masking",
        "long_top_k",
        "attention",
        "high_rank",
        "patches",
        "unlike_directions",
    ],
)
def test_the_engine_of_a_fixed_model_matches(case, fix):
    result = fix(first(case), Options())
    assert (result.status, result.stages["run"]) == ("fixed", "passed"), result.to_json()


@pytest.mark.parametrize("nested", [False, True])
@pytest.mark.parametrize(
    ("threshold", "status", "verdict"),
    [
        (50, "fixed", "exact"),
        (-50, "fixed", "exact"),
        (1e9, "unverified", "unverified"),
        (-1e9, "unverified", "unverified"),
    ],
)
def test_a_mask_is_verified_only_by_a_sample_that_it_selects_a_part_of(fix, nested, threshold, status, verdict):
    body = f"{MASKING} y = ReduceSum<keepdims=0>(v)"
    if nested:
        then = f"t () => (float p) {{ {MASKING} p = ReduceSum<keepdims=0>(v) }}"
        other = "e () => (float q) { q = Neg(top) }"
        body = f"top = ReduceMax<keepdims=0>(x) c = Equal(top, top) y = If<then_branch={then}, else_branch={other}>(c)"
    result = fix(graph("float[4,5] x", body, z=f32(threshold)))
    assert (result.status, [step.verdict for step in result.rewrites]) == (status, [verdict])


@pytest.mark.parametrize(
    ("dtype", "op"),
    [(dtype, "BitwiseAnd") for dtype in ("int16", "uint16", "uint32", "uint64")]
    + [(dtype, 'BitShift<direction="RIGHT">') for dtype in ("uint32", "uint64")],
)
def test_a_constant_node_of_a_refused_type_is_widened(fix, dtype, op):
    body = f"a = Cast<to={code(dtype)}>(x) k = Constant<value={dtype}{{3}}>() b = {op}(a, k) y = Cast<to=7>(b)"
    result = fix(graph("int64[4] x", body, "int64 y"))
    assert result.status == "fixed", result.to_json()


def test_a_warning_about_the_written_model_is_passed_on(fix):
    made = kit.model("g (float[n] x) => (float[?] v, int64[?] i) { k = Shape(x)  v, i = TopK(x, k) }")
    result = fix(made, Options(until="build", min_shapes="x:10", opt_shapes="x:100", max_shapes="x:4000"))
    assert (result.status, [advice.id for advice in result.warnings]) == ("partial", ["profile-end-invalid"])


def test_the_written_model_loses_the_stale_sizes_of_its_branches(fix, fixed):
    text = """g (float[N,4] x, bool c) => (float[?,4] y) {
        a = If(c) <then_branch = t () => (float[1,4] p) { p = Relu(x) },
                   else_branch = e () => (float[1,4] q) { q = Neg(x) }>
        s = SequenceConstruct(a, a)  y = ConcatFromSequence<axis=0>(s) }"""
    assert fix(kit.model(text)).status == "fixed"
    (branching,) = (node for node in onnx.load(fixed).graph.node if node.op_type == "If")
    assert not any(branch.g.output[0].type.tensor_type.shape.dim[0].dim_value for branch in branching.attribute)
