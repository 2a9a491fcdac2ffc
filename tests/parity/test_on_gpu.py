"""Real engines on a real GPU."""

import importlib.util
import json
import zipfile

import numpy as np
import pytest

import onnxtrt_debug
from onnxtrt_debug import Chain, InputError, Options
from tests import kit

pytestmark = [pytest.mark.tensorrt, pytest.mark.gpu]

OVERFLOW = """g (float[4,64] x) => (float[4,64] y) {
    big = Mul(x, k)  square = Mul(big, big)  mean = ReduceMean(square, axes)  root = Sqrt(mean)
    unit = Div(big, root)  y = Tanh(unit) }"""


def overflowing():
    return kit.model(OVERFLOW, k=np.float32(600), axes=[1])


def assert_all_match(report):
    assert report.stages["run"] == "passed", report.to_json()
    assert report.chain.passed
    for segment in report.segments:
        if segment.engine:
            assert segment.parity.passed and segment.parity.samples and segment.parity.latency_ms > 0


@pytest.mark.parametrize("cuda", ["cuda-bindings", "pycuda"])
@pytest.mark.parametrize("name", ["classifier", "detector", "encoder"])
def test_the_samples_match(name, cuda, out):
    if cuda == "pycuda" and not importlib.util.find_spec("pycuda"):
        pytest.skip("needs pycuda")
    assert_all_match(onnxtrt_debug.bisect(kit.MODELS / f"{name}.onnx", out, Options(cuda=cuda)))


def test_a_shape_tensor_is_run_at_each_end_of_its_range(bisect):
    made = kit.model(
        "g (float[8,4] x, int64[1] n) => (float[?,4] y) { s = Slice(x, zero, n, zero)  y = Tanh(s) }", zero=[0]
    )
    report = bisect(made, min_shapes="n:0", opt_shapes="n:3", max_shapes="n:8")
    assert_all_match(report)
    assert report.segments[0].parity.samples == 5


def test_an_output_whose_size_depends_on_data(bisect):
    text = """g (float[1,1,4,4] x) => (int64[?] y) {
        c = Conv(x, w)  a = Abs(c)  m = ReduceMax<keepdims=0>(a)  n = Cast<to=7>(m)  y = Range(zero, n, one) }"""
    assert_all_match(bisect(kit.model(text, w=np.full((1, 1, 1, 1), 4, np.float32), zero=np.int64(0), one=np.int64(1))))


def test_an_engine_that_gets_empty_tensors(bisect):
    text = "g (float[16] x) => (float[1,?] y) { m = Greater(x, k)  i = NonZero(m)  v = Gather(x, i)  y = Tanh(v) }"
    assert_all_match(bisect(kit.model(text, k=np.float32(100))))


def test_doubles_are_fed_as_the_engine_wants_them(bisect):
    assert_all_match(bisect(kit.model("g (double[2,3] x) => (double[2,3] y) { y = Mul(x, x) }")))


def test_random_nodes_are_no_fault_and_the_rest_is_still_compared(bisect):
    text = "g (float[4,8] x) => (float[4,8] y, float[4,8] z) { r = RandomNormalLike(x)  y = Add(x, r)  z = Tanh(x) }"
    report = bisect(kit.model(text))
    assert_all_match(report)
    assert {d.output: d.status for d in report.chain.outputs} == {"y": "random", "z": "match"}


def test_an_fp16_overflow_is_named_and_cured_by_a_mixed_model(bisect, out):
    report = bisect(overflowing(), precision="fp16")
    assert [(f.cause, [n.output for n in f.nodes]) for f in report.findings] == [("fp16-overflow", ["square"])]
    assert {"square"} <= {node.output for node in report.mixed.float32_nodes} <= {"square", "mean", "root"}
    assert_all_match(onnxtrt_debug.verify(out / report.mixed.path, out.with_name("mixed")))
    again = onnxtrt_debug.verify(
        out / report.findings[0].reproducer, out.with_name("again"), Options(inputs=out / report.findings[0].inputs)
    )
    assert again.exit_code == 1


def test_bf16_has_the_range_that_fp16_lacks(bisect):
    assert_all_match(bisect(overflowing(), precision="bf16"))


def test_a_folder_is_built_and_verified_later(out):
    onnxtrt_debug.bisect(kit.MODELS / "encoder.onnx", out, Options(until="parse"))
    report = onnxtrt_debug.verify(out)
    assert (report.exit_code, report.stages["build"]) == (0, "passed")
    assert_all_match(report)
    layers = json.loads((out / report.segments[0].build.layers).read_text())
    assert layers["Layers"] and "Source" not in layers


def test_each_of_several_profiles_runs(tmp_path, out):
    (tmp_path / "two.toml").write_text(
        '[[profiles]]\nshapes = "image:1x3x32x32"\n[[profiles]]\nshapes = "image:5x3x32x32"'
    )
    onnxtrt_debug.build(kit.MODELS / "classifier.onnx", out, Options(config=tmp_path / "two.toml"))
    with Chain(out) as chain:
        for batch in (5, 1, 3):
            image = kit.normal(batch, 3, 32, 32)
            with pytest.warns(UserWarning, match="ran in onnxruntime") if batch == 3 else np.errstate():
                scores = chain(image=image)["scores"]
            np.testing.assert_allclose(
                scores, kit.run_files([kit.MODELS / "classifier.onnx"], {"image": image})["scores"], atol=1e-3
            )


def test_the_chain_is_callable(out):
    onnxtrt_debug.bisect(kit.MODELS / "detector.onnx", out, Options(until="build", precision="fp32"))
    image = kit.normal(1, 3, 360, 360, seed=7)
    with Chain(out) as chain:
        got = chain({"image": image})
    np.testing.assert_allclose(
        got["heatmap"], kit.run_files([kit.MODELS / "detector.onnx"], {"image": image})["heatmap"], atol=2e-3
    )


def test_the_users_own_engine(tmp_path, out):
    text = "g (float[n,8] x) => (float[n,8] y) {{ y = {}(x) }}"
    tanh, relu = (kit.saved(kit.model(text.format(op)), tmp_path, f"{op}.onnx") for op in ("Tanh", "Relu"))
    built = onnxtrt_debug.build(tanh, tmp_path / "built", Options(min_shapes="x:5x8", max_shapes="x:9x8"))
    engine = tmp_path / "built" / built.segments[0].engine
    assert_all_match(onnxtrt_debug.verify(tanh, out, engine=engine))
    report = onnxtrt_debug.verify(relu, out, engine=engine)
    assert report.exit_code == 1 and report.findings[0].failure == "mismatch" and not report.findings[0].nodes
    with pytest.raises(InputError, match="not built from this model"):
        onnxtrt_debug.verify(kit.MODELS / "classifier.onnx", out, engine=engine)
    with pytest.raises(onnxtrt_debug.UnavailableError, match="does not load"):
        onnxtrt_debug.verify(tanh, out, engine=relu)


def test_a_mismatch_is_packed_with_its_inputs(bisect, out, tmp_path):
    bisect(overflowing(), precision="fp16")
    packed = onnxtrt_debug.pack(out, 1, tmp_path / "bug.zip")
    assert "inputs.json" in zipfile.ZipFile(packed.output).namelist()


def test_fp32_really_turns_tf32_off(bisect):
    made = kit.model("g (float[256,256] x) => (float[256,256] y) { y = MatMul(x, w) }", w=kit.normal(256, 256))
    report = bisect(made, precision="fp32")
    assert_all_match(report)
    assert report.chain.outputs[0].max_rel < 3e-5


def test_an_input_that_is_also_an_output(bisect):
    assert_all_match(bisect(kit.model("g (float[n] x) => (float[n] x, float[n] y) { y = Tanh(x) }")))


def test_verifying_one_segment_keeps_the_findings_of_the_others(bisect, out):
    report = bisect(overflowing(), precision="fp16", fallback_node=["UNIT"])
    first, last = (segment.name for segment in report.segments if segment.engine)
    assert kit.blamed(report) == {"square"}
    report = onnxtrt_debug.verify(out, segments=[last])
    assert (kit.blamed(report), report.stages["run"]) == ({"square"}, "failed")
    assert [f.command for f in onnxtrt_debug.verify(out, segments=[first]).findings] == ["verify"]


def test_an_engine_for_another_gpu_is_inconclusive(bisect):
    made = kit.model("g (float[4] x) => (float[4] y) { y = Tanh(x) }")
    backend = onnxtrt_debug.doctor().backend
    if backend.name != "tensorrt_rtx":
        pytest.skip("only TensorRT-RTX builds for another GPU")
    report = bisect(made, compute_capability="8.6" if "8.9" in backend.gpu else "8.9")
    assert (report.findings, report.exit_code) == ([], 0 if report.segments[0].parity else 3)


SHAPES = {"min_shapes": "x:1x8x16", "opt_shapes": "x:2x8x32", "max_shapes": "x:4x8x64"}


def branches(then, otherwise, **weights):
    text = f"""g (float[N,8,L] x, bool c) => (float[?,?,?] y) {{
        y = If<then_branch = t () => (float[?,?,?] a) {{ a = {then} }},
               else_branch = e () => (float[?,?,?] b) {{ b = {otherwise} }}>(c) }}"""
    return kit.model(text, **weights)


def need_rtx_1_6_1(report):
    if not (report.backend.name == "tensorrt_rtx" and report.backend.version.startswith("1.6.1")):
        pytest.skip("the fault is known in TensorRT-RTX 1.6.1")


def test_an_engine_that_reads_uninitialized_memory_is_named_and_fixed_shapes_are_clear(bisect):
    made = branches("Conv(x, w)", "Conv(x, v)", w=kit.normal(8, 8, 3), v=-kit.normal(8, 8, 3))
    report = bisect(made, **SHAPES)
    need_rtx_1_6_1(report)
    assert [(finding.cause, finding.flaky) for finding in report.findings] == [("uninitialized-memory", False)]
    assert kit.blamed(report) == {"y"}
    assert_all_match(bisect(made, shapes="x:2x8x32"))


def test_a_fault_that_needs_the_profile_is_not_put_down_to_tf32(bisect, out, tmp_path):
    np.savez(inputs := tmp_path / "inputs.npz", x=kit.normal(4, 8, 64), c=np.array(True))
    report = bisect(branches("Tanh(x)", "Abs(x)"), inputs=inputs, **SHAPES)
    need_rtx_1_6_1(report)
    assert ([finding.cause for finding in report.findings], kit.blamed(report)) == (["wrong-values"], {"y"})
    packed = onnxtrt_debug.pack(out, 1, tmp_path / "bug.zip")
    readme = zipfile.ZipFile(packed.output).read("README.txt").decode()
    assert "--max-shapes=x:4x8x64" in readme
