from pathlib import Path

import numpy as np
import pytest
from polygraphy.json import load_json, save_json

from onnxtrt_debug import InputError
from onnxtrt_debug.graph.index import Graph
from onnxtrt_debug.graph.io.saved_inputs import read_inputs, write_inputs
from onnxtrt_debug.graph.samples import Sampler
from onnxtrt_debug.graph.types.infer import infer
from onnxtrt_debug.reference import default_shapes
from onnxtrt_debug.reference.default_shapes import settle
from tests import kit

LOOKUP = """g (int64[batch,length] ids, int64[batch,length] attention_mask) => (float[?,4] y, int64[?,?] m) {
    flat = Reshape(ids, minus)  y = Gather(table, flat)  m = Identity(attention_mask) }"""


def graph_of(made):
    return Graph(made, Path())


def sampler(made, given=None, saved=None):
    graph = graph_of(made)
    return Sampler(graph, infer(graph), given or {}, saved)


def lookup():
    return kit.model(LOOKUP, minus=[-1], table=kit.normal(7, 4))


def test_token_ids_cover_their_table_and_no_more():
    sample = sampler(lookup()).sample("max")
    assert set(sample["ids"].ravel()) == set(range(7))
    assert sample["attention_mask"].all()


def test_a_shape_given_for_one_input_holds_for_the_dimensions_of_that_name():
    ends = {"min": [1, 3], "opt": [1, 5], "max": [2, 9]}
    found = sampler(lookup(), {"ids": ends})
    assert found.profile["attention_mask"] == ends
    assert found.defaulted == ["attention_mask"]


def test_a_decoders_mask_covers_its_cache_and_its_new_tokens():
    text = """g (int64[b,n] input_ids, int64[b,total] attention_mask, float[b,2,s20,4] past_key)
        => (int64[b,n] y) { y = Identity(input_ids) }"""
    profile = sampler(kit.model(text), {"input_ids": {"min": [1, 1], "opt": [1, 2], "max": [1, 3]}}).profile
    assert [profile["past_key"][end][2] for end in ("min", "opt", "max")] == [6, 12, 24]
    assert profile["attention_mask"] == {"min": [1, 7], "opt": [1, 14], "max": [1, 27]}


def test_defaults_narrow_to_the_sizes_at_which_the_model_runs():
    found = sampler(kit.model("g (float[n,4] x) => (float[4] y) { y = Reshape(x, four) }", four=[4]))
    found = settle(found)
    assert found.profile == {"x": {"min": [1, 4], "opt": [1, 4], "max": [1, 4]}}


@pytest.mark.parametrize(("order", "length"), [("0,2,1", 16), ("1,2,0", 16 * 8)], ids=["as the batch", "as the time"])
def test_a_stride_scales_a_leading_length_only_if_the_window_slides_along_it(order, length):
    text = f"""g (float[frames,32,1] x) => (float[?,1,?] y) {{
        t = Transpose<perm=[{order}]>(x)  y = Conv<strides=[8]>(t, w) }}"""
    assert sampler(kit.model(text, w=kit.normal(1, 1, 8))).profile["x"]["opt"] == [length, 32, 1]


@pytest.mark.parametrize(("stride", "sides"), [(1, [32, 40]), (4, [224, 256])])
def test_an_image_is_small_where_each_pixel_is_costly(stride, sides):
    text = f"""g (float[1,3,height,width] x) => (float[1,360,?,?] y) {{
        wide = Conv<strides=[{stride},{stride}]>(x, first)  y = Conv(wide, second) }}"""
    made = kit.model(text, first=kit.normal(360, 3, 1, 1), second=kit.normal(360, 360, 3, 3))
    assert sampler(made).profile["x"]["opt"] == [1, 3, *sides]


def test_a_diffusion_models_time_steps_follow_its_batch():
    text = "g (float[batch,4] x, float[steps] timestep) => (float[batch,4] y) { y = Identity(x) }"
    assert sampler(kit.model(text)).profile["timestep"] == {"min": [1], "opt": [2], "max": [4]}


def test_sizes_that_inference_finds_are_tried_when_the_time_is_up(monkeypatch):
    monkeypatch.setattr(default_shapes, "_MOST_SECONDS", 0.0)
    made = kit.model("g (float[1,n] x) => (float[1,4] y) { y = MatMul(x, w) }", w=kit.normal(37, 4))
    found = settle(sampler(made))
    assert (found.unresolved, found.profile["x"]["opt"]) == ([], [1, 37])


def test_the_numbers_for_a_shape_tensor_are_its_values():
    made = kit.model("g (float[1] x, int64[2] size) => (float[?,?] y) { y = Expand(x, size) }")
    assert sampler(made, {"size": {"min": [1, 1], "opt": [2, 3], "max": [4, 4]}}).sample("opt")["size"].tolist() == [
        2,
        3,
    ]
    with pytest.raises(InputError, match="gives its values: 2 of them"):
        sampler(made, {"size": dict.fromkeys(("min", "opt", "max"), [2])})  # noqa: RUF024


def test_a_profile_that_contradicts_the_model():
    with pytest.raises(InputError, match=r"the model takes int64\[batch,length\]"):
        sampler(lookup(), {"ids": {"min": [1], "opt": [1], "max": [1]}})


def test_saved_inputs_pass_both_ways_with_polygraphy(tmp_path):
    graph = graph_of(lookup())
    samples = [{name: np.full((1, n), 2) for name in graph.inputs} for n in (3, 5)]
    save_json(samples, str(tmp_path / "theirs.json"))
    read = read_inputs(tmp_path / "theirs.json", graph)
    np.testing.assert_equal(read, samples)
    assert sampler(lookup(), saved=read).profile["ids"] == {"min": [1, 3], "opt": [1, 3], "max": [1, 5]}
    write_inputs(tmp_path / "ours.json", read)
    np.testing.assert_equal(load_json(str(tmp_path / "ours.json")), samples)


@pytest.mark.parametrize(
    ("ids", "says"),
    [
        (None, "lacks ids"),
        (np.zeros(3, int), r"has shape \[3\]"),
        (np.full((1, 2), 0.5), "do not fit"),
        (np.array([[{}]]), "Cannot read"),
    ],
)
def test_saved_inputs_that_do_not_fit(tmp_path, ids, says):
    np.savez(tmp_path / "in.npz", attention_mask=np.ones((1, 2), np.int32), **({} if ids is None else {"ids": ids}))
    with pytest.raises(InputError, match=says):
        read_inputs(tmp_path / "in.npz", graph_of(lookup()))


def test_a_shape_given_for_one_input_wins_over_the_samples_of_the_others():
    made = kit.model("g (float[N,8] x, float[N,K] m) => (float[N,8] y) { y = Add(x, m) }")
    saved = [{"x": np.ones((4, 8), np.float32), "m": np.ones((4, 1), np.float32)}]
    given = {"x": {"min": [1, 8], "opt": [2, 8], "max": [8, 8]}}
    assert sampler(made, given, saved).profile["m"] == {"min": [1, 1], "opt": [2, 1], "max": [8, 1]}
