import json
import shutil

import numpy as np
import onnx
import pytest

import onnxtrt_debug
from onnxtrt_debug import Chain, InputError, Options, Report, UnavailableError, build
from onnxtrt_debug.pipeline.stages.engines import as_strict_json
from tests import kit

pytestmark = pytest.mark.tensorrt

CLASSIFIER = kit.MODELS / "classifier.onnx"


@pytest.fixture
def encoder(out):
    """The folder of a parse-only run, moved afterwards."""
    onnxtrt_debug.bisect(
        kit.MODELS / "encoder.onnx",
        out,
        Options(until="parse", min_shapes="input_ids:1x1", max_shapes="input_ids:3x20"),
    )
    return shutil.move(out, out.with_name("moved é"))


def engines(report):
    return [segment for segment in report.segments if segment.engine]


def test_chosen_segments_build_each_with_its_own_options(encoder, tmp_path):
    (config := tmp_path / "options.toml").write_text('[segments.3]\nprecision = "fp16"\nworkspace = "64M"\n')
    assert [segment.name[:2] for segment in engines(build(encoder, segments=["1"]))] == ["01"]
    report = build(encoder, options=Options(config=config))
    first, last = engines(report)
    assert (first.build.cached, first.build.options) == (True, {})
    assert (last.build.cached, last.build.options) == (False, {"precision": "fp16", "workspace": 64 << 20})
    assert report.exit_code == 0 and len(report.findings) == 2 and Report.load(encoder) == report
    assert last.build.size == (encoder / last.engine).stat().st_size
    assert json.loads((encoder / last.build.layers).read_text())["Layers"]
    assert "Engine generation completed" in (encoder / last.build.log).read_text()
    cast = last.build.command.split("--onnx=")[1].split()[0]
    assert onnx.TensorProto.FLOAT16 in {
        a.i for node in onnx.load(encoder / cast).graph.node for a in node.attribute if a.name == "to"
    }
    assert kit.tensorrt_says((encoder / cast, last.profile, True), (encoder / first.path, first.profile, True)) == [
        "ok",
        "ok",
    ]


def test_a_segment_cut_with_unknown_sizes_gets_its_profile_later(out):
    onnxtrt_debug.bisect(kit.MODELS / "detector.onnx", out, Options(until="parse"))
    assert [finding.cause for finding in build(out).findings if finding.command == "build"] == ["limit-exceeded"]


def test_the_cache_knows_content_and_options(tmp_path):
    def cached(weight, folder, **options):
        path = kit.saved(
            kit.model(
                "g (float[1,1100] x) => (float[1,1100] y) { y = MatMul(x, w) }",
                w=np.full((1100, 1100), weight, np.float32),
            ),
            tmp_path,
        )
        return build(path, tmp_path / folder, Options(cache_dir=tmp_path / "cache", **options)).segments[0].build.cached

    assert [cached(1, "a"), cached(1, "b"), cached(2, "b"), cached(1, "b", optimization_level=1)] == [
        False,
        True,
        False,
        False,
    ]


def test_several_profiles_and_a_target_gpu(tmp_path, out):
    (config := tmp_path / "two.toml").write_text(
        '[[profiles]]\nmin_shapes = "image:4x3x32x32"\nmax_shapes = "image:8x3x32x32"\n'
    )
    (segment,) = build(
        CLASSIFIER, out, Options(config=config, shapes="image:1x3x32x32", compute_capability="8.9")
    ).segments
    assert segment.profile["image"]["max"][0] == 1
    assert [profile["image"]["max"][0] for profile in segment.build.more_profiles] == [8]
    assert "--computeCapabilities=89" in segment.build.command and "--profile=1" in segment.build.command


@pytest.mark.parametrize(
    ("options", "says"),
    [({"timing_cache": "t.cache"}, "timing cache"), ({"compute_capability": "3.5"}, "cannot target")],
)
def test_an_option_that_this_tensorrt_would_ignore_is_refused_and_nothing_is_lost(encoder, options, says):
    before = (encoder / "report.json").read_text()
    for run in (lambda o: build(encoder, options=o), lambda o: onnxtrt_debug.bisect(CLASSIFIER, encoder, o)):
        with pytest.raises(UnavailableError, match=says):
            run(Options(**options))
    assert (encoder / "report.json").read_text() == before


def test_a_model_that_does_not_build_whole_points_to_bisect(out):
    report = build(kit.MODELS / "detector.onnx", out)
    assert report.exit_code == 1 and not engines(report)
    assert "Run bisect" in report.findings[0].notes[0]


def test_bisect_finds_what_fails_only_in_the_users_precision(bisect):
    made = kit.model(
        "g (float[1,2,16,32] x) => (float[1,2,16,32] y) { t = Tanh(x)  a = Attention(t, t, t)  y = Abs(a) }", opset=23
    )
    (finding,) = bisect(made, until="build", precision="fp16").findings
    assert (finding.failure, finding.nodes[0].output, finding.options) == ("crash", "a", {"precision": "fp16"})


def test_unknown_segments_and_foreign_folders(encoder, tmp_path):
    with pytest.raises(InputError, match="matches no TensorRT segment"):
        build(encoder, segments=["9"])
    with pytest.raises(InputError, match=r"no report\.json"):
        build(tmp_path)
    text = (encoder / "report.json").read_text()
    for old, new, says in (
        ('"schema": 1', '"schema": 99', "newer"),
        ("segments/01", "../01", "outside"),
        ('"findings": [', '"findings": [1,', "damaged"),
    ):
        (encoder / "report.json").write_text(text.replace(old, new))
        with pytest.raises(InputError, match=says):
            build(encoder)


def test_the_chain_runs_from_python_without_a_gpu(encoder):
    feeds = {"input_ids": np.arange(12).reshape(2, 6)}
    with Chain(encoder, use_engines=False) as chain:
        np.testing.assert_allclose(
            chain(feeds)["embedding"], kit.run_files([kit.MODELS / "encoder.onnx"], feeds)["embedding"], atol=1e-6
        )
        with pytest.raises(InputError, match="needs a value for input_ids"):
            chain({})


def test_an_input_that_is_also_an_output_gets_its_profile(bisect, out):
    report = bisect(kit.model("g (float[n] x) => (float[n] x, float[n] y) { y = Tanh(x) }"), until="build")
    assert report.exit_code == 0 and engines(report)
    kit.assert_claims_hold(out, report)


@pytest.mark.parametrize(("most", "warned"), [(3840, []), (3841, [True])])
@pytest.mark.parametrize(
    ("text", "sized"),
    [
        ("g (float[n] x) => (float[?] v, int64[?] i) { k = Shape(x)  v, i = TopK(x, k) }", "x"),
        ("g (float[5000] x, int64[1] k) => (float[?] v, int64[?] i) { v, i = TopK(x, k) }", "k"),
    ],
)
def test_a_top_k_that_passes_the_limit_only_at_the_profiles_maximum(bisect, text, sized, most, warned):
    shapes = {f"{end}_shapes": f"{sized}:{size}" for end, size in (("min", 10), ("opt", 100), ("max", most))}
    report = bisect(kit.model(text), until="build", **shapes)
    said = [notice.text for w in report.warnings if w.id == "profile-end-invalid" for notice in w.details]
    assert ["V: K exceeds" in text for text in said] == warned


def test_engines_of_another_tensorrt_do_not_pass_for_this_ones(encoder):
    report = build(encoder)
    report.backend.version = "0.1"
    (encoder / "report.json").write_text(report.to_json())
    assert [segment.name[:2] for segment in engines(build(encoder, segments=["1"]))] == ["01"]


@pytest.mark.parametrize("until", ["plan", "parse", "build"])
@pytest.mark.parametrize(
    ("op", "options", "largest"),
    [
        ("com.microsoft.QuickGelu", {}, [4, 8]),
        ("my.Plugin", {}, [4, 8]),
        ("my.Plugin", {"cut_shapes": "p:-1x2x4:float32"}, [4, 2, 4]),
        ("my.Plugin", {"cut_shapes": "p:3x2x4:float32"}, None),
    ],
)
def test_a_reopened_folder_knows_the_shapes_behind_an_unknown_op(bisect, out, until, op, options, largest):
    text = f"g (float[n,8] x) => (y) {{ r = Relu(x)  p = {op}(r)  y = Tanh(p) }}"
    made = kit.model(text, imports=', "my" : 1, "com.microsoft" : 1')
    first = bisect(made, until=until, fallback_node="P", min_shapes="x:1x8", max_shapes="x:4x8", **options).segments[-1]
    report = build(out)
    last = report.segments[-1]
    assert report.exit_code == 0 and len(engines(report)) == 2
    assert last.profile.get("p", {}).get("max") == largest
    assert until != "build" or (last.profile == first.profile and last.build.cached)


def test_a_batch_that_is_baked_in_below_the_profiles_maximum_is_warned_of(bisect, out):
    made = kit.model("g (float[n,4] x) => (float[1,4] y) { r = Relu(x)  y = Reshape(r, to) }", to=[1, 4])
    report = bisect(made, until="build", min_shapes="x:1x4", opt_shapes="x:1x4", max_shapes="x:8x4")
    (notice,) = next(advice.details for advice in report.warnings if advice.id == "profile-end-invalid")
    assert "kMAX" in notice.text and "IShuffleLayer Y" in notice.text
    assert "profile-end-invalid" not in build(out, options=Options(shapes="x:1x4")).to_json()


@pytest.mark.parametrize("size", ["0", "1K"])
def test_a_small_workspace_is_no_internal_error(out, size):
    report = build(kit.MODELS / "classifier.onnx", out, Options(workspace=size))
    assert [finding.cause for finding in report.findings] == ["workspace-too-small"]


BLOCK = "g (float[B,T,16] x) => (float[B,T,16] y) {{ a = MatMul(x, w)  b = {}  d = MatMul(b, w)  y = Add(d, x) }}"
DOMAINS = ', "my" : 1, "com.microsoft" : 1'


@pytest.mark.parametrize(
    ("op", "options", "inside"),
    [
        ("com.microsoft.QuickGelu(a)", {}, True),
        ("com.microsoft.QuickGelu(a)", {"cut_shapes": "b:-1x-1x16"}, True),
        ("my.Plugin(a)", {"cut_shapes": "b:-1x-1x16", "min_shapes": "x:1x2x16", "max_shapes": "x:4x9x16"}, True),
        ("com.microsoft.QuickGelu(a)", {"min_shapes": "x:2x2x16", "max_shapes": "x:8x8x16"}, False),
    ],
)
def test_a_residual_add_is_not_blamed_for_the_sizes_at_a_cut(bisect, out, op, options, inside):
    """Where both sizes always go alike, they cannot be told apart, and the Add may have to stay outside."""
    report = bisect(kit.model(BLOCK.format(op), imports=DOMAINS, w=kit.normal(16, 16)), until="build", **options)
    assert kit.blamed(report) == {"b"} and report.complete
    assert report.segments[-1].engine or not inside
    kit.assert_claims_hold(out, report)


def test_a_dynamic_size_given_by_hand_follows_the_input_with_a_warning(bisect):
    made = kit.model("g (float[?,8] x) => (float[?,6] y) { p = my.Plugin(x)  y = Tanh(p) }", imports=DOMAINS)
    report = bisect(made, until="build", cut_shapes="p:-1x6", min_shapes="x:1x8", max_shapes="x:16x8")
    assert report.segments[-1].profile["p"] == {"min": [1, 6], "opt": [16, 6], "max": [16, 6]}
    assert "range-guessed" in [advice.id for advice in report.warnings]


def test_a_plan_with_no_shapes_is_not_built_as_scalars(bisect, out):
    made = kit.model("g (float[2,8] x) => (float[2,8] y) { s = Sigmoid(x)  y = Tanh(s) }")
    bisect(made, until="plan", fallback_op="Sigmoid", shape_propagation=False)
    with pytest.raises(InputError, match="gives 's' no shape"):
        build(out)


def test_building_does_not_settle_what_was_unjudged(bisect, out):
    text = "g (float[2,8] x) => (float[2,4] y) { p = my.Plugin(x)  m = MatMul(p, w)  y = Tanh(m) }"
    assert not bisect(kit.model(text, imports=DOMAINS, w=kit.normal(6, 4)), until="build").complete
    report = build(out)
    assert (report.stages["build"], report.exit_code) == ("incomplete", 3)


def test_new_shapes_become_the_folders(bisect, out):
    bisect(kit.model("g (float[n,8] x) => (float[n,8] y) { y = Tanh(x) }"), until="parse")
    assert [advice.id for advice in build(out).warnings] == ["shape-defaulted"]
    for report in (build(out, options=Options(shapes="x:7x8")), build(out)):
        assert not report.warnings and report.model.profile["x"]["max"] == report.segments[0].profile["x"]["max"] == [
            7,
            8,
        ]


@pytest.mark.parametrize("until", ["plan", "parse"])
def test_segments_that_were_cut_without_a_run_build_later(bisect, out, until):
    text = """g (float[B,T,16] x) => (float[B,T,16] y) {
        n = Shape(x)  join = Abs(n)  r = Reshape(x, split)  s = Softmax(r)  b = Reshape(s, join)
        d = MatMul(b, w)  y = Add(d, x) }"""
    made = kit.model(text, split=[-1, 4], w=kit.normal(16, 16))
    bisect(made, until=until, fallback_node="D")
    report = build(out)
    assert report.exit_code == 0 and all(segment.engine for segment in report.segments if segment.target == "tensorrt")
    cut = next(value for value in onnx.load(out / report.segments[-1].path).graph.input if value.name == "d")
    assert [dim.dim_param for dim in cut.type.tensor_type.shape.dim] == ["B", "T", ""]
    kit.assert_claims_hold(out, report)


def test_an_engines_account_of_its_layers_is_saved_as_strict_json():
    text = as_strict_json('{"Layers": [{"Metadata": "[ONNX Layer: a]\x1e[ONNX Layer: b]"}]}')
    assert json.loads(text)["Layers"] == [{"Metadata": "[ONNX Layer: a]\x1e[ONNX Layer: b]"}]
