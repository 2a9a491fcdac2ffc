"""Small models for each rewrite.

A case takes `pick`, which chooses one of its arguments. With the first choice everywhere, TensorRT refuses the model.
"""

import numpy as np
from onnx import defs, helper

from tests.kit import model, normal

CASES = {}
# This TensorRT builds the cases of these rewrites as they are, or another rewrite comes first.
FORCED = {
    "large-offset",
    "kernel-shape",
    "explicit-pool-pads",
    "rnn-time-first",
    "trilu-as-mask",
    "compute-in-float32",
    "constant-branch",
}
FORCED |= {"resize-all-axes", "each-axis", "rnn-unrolled", "one-hot", "filled-operand"}
FORCED |= {"if-per-output", "reduce-by-sum", "reduce-by-top-k"}
MS = ', "com.microsoft" : 1'
NEWEST = defs.onnx_opset_version()


def case(rewrite):
    def register(make):
        CASES[make.__name__] = (rewrite, make)
        return make

    return register


def i64(*values):
    return np.array(values, np.int64)


def f32(value):
    return np.array(value, np.float32)


def levels(dtype, *shape, seed=0):
    bounds = np.iinfo(dtype)
    return np.random.default_rng(seed).integers(bounds.min, bounds.max, shape, dtype, endpoint=True)


def code(name):
    return helper.np_dtype_to_tensor_dtype(np.dtype(name))


def graph(inputs, body, outputs="float y", opset=18, imports="", **weights):
    """The outputs get no shapes."""
    outputs = ", ".join(output.replace(" ", "[] ") for output in outputs.split(", "))
    return model(f"g ({inputs}) => ({outputs}) {{ {body} }}", opset, imports, **weights)


@case("fold")
def computed_axes(pick):
    body = f"a = Reshape(k, s) y = {pick('ReduceMean', 'ReduceSum')}(x, a)"
    return graph("float[N,3,4] x", body, k=np.int64(pick(1, -1)), s=i64(1))


@case("fold")
def computed_axes_in_a_branch(pick):
    then = f"t () => (float[2,1] p) {{ p = {pick('ReduceMean', 'ReduceSum')}(x, a) }}"
    other = "e () => (float[2,1] q) { b = Reshape(k, s) q = ReduceMax(x, b) }"
    body = f"a = Reshape(k, s) y = If<then_branch={then}, else_branch={other}>(c)"
    return graph("float[2,3] x, bool c", body, k=np.int64(1), s=i64(1))


@case("quantize-in-float")
def four_bit_pair(pick):
    body = f"q = QuantizeLinear<output_dtype={pick(21, 22)}>(x, s) y = DequantizeLinear(q, s)"
    return graph("float[N,3] x", body, opset=21, s=f32(0.3))


@case("compress-as-gather")
def computed_compress(pick):
    return graph("float[N] x", "g = Greater(x, z) c = Compress(x, g) y = ReduceSum(c)", z=f32(pick(0, 9)))


@case("drop-unused")
def unread_weight(pick):
    return graph("float[2] x", "y = Relu(x)", junk=np.zeros(2, pick(np.uint64, np.int16)))


@case("drop-unused-outputs")
def unread_outputs(pick):
    node = pick("y, i = MaxPool<kernel_shape=[2]>(x)", "y, m, d = LayerNormalization(x, w)")
    return graph("float[1,2,6] x", node, w=normal(6))


@case("inline-function")
def function(pick):
    text = f"""g (float[N,4] x) => (float[N,?] y) {{ a = local.F<axis={pick(1, -1)}>(x) y = local.F<axis=1>(a) }}
        <domain: "local", opset_import: ["" : 18]>
        F <axis> (p) => (q) {{ n = Neg(p) s = SequenceConstruct(p, n) q = ConcatFromSequence<axis: int = @axis>(s) }}"""
    return model(text, imports=', "local" : 1')


@case("function-definition")
def defined_op(pick):
    node = pick("y = CenterCropPad(x, s)", "y = Mish(x)", "y = MeanVarianceNormalization<axes=[1]>(x)")
    return graph("float[4,6] x", node, s=i64(pick(3, 6), 8))


@case("convert-opset")
def old_opset(pick):
    return graph(
        "float[2,3,2] x",
        f"q = QuantizeLinear(x, s, z) d = DequantizeLinear(q, s, z) y = {pick('Softmax', 'Clip<min=0.0>')}(d)",
        opset=10,
        s=f32(0.1),
        z=np.uint8(9),
    )


@case("widen-integers")
def narrow_arithmetic(pick):
    dtype = pick("uint16", "uint8", "int8", "int16", "uint32", "uint64")
    op = pick("Add", "Sub", "Mul", "Div", "Mod", "Greater", "Equal")
    body = f"a = Cast<to={code(dtype)}>(x) b = {op}(a, w) c = Transpose(b) y = Cast<to=1>(c)"
    return graph("int64[N,4] x", body, w=levels(dtype, 4, seed=pick(0, 1, 2)) | 1)


@case("widen-integers")
def narrow_interface(pick):
    dtype = pick("int16", "uint16", "uint32", "uint8")
    return graph(f"{dtype}[N,4] x", "y = Add(x, w)", f"{dtype} y", w=levels(dtype, 4))


@case("widen-integers")
def linear_resize_of_integers(pick):
    dtype = pick("uint8", "int8")
    body = 'y = Resize<mode="linear">(x, "", s)'
    return graph(f"{dtype}[1,2,N,7] x", body, f"{dtype} y", s=f32([1, 1, pick(2, 1.7), pick(0.5, 0.6)]))


@case("match-operand-types")
def mixed_floats(pick):
    return graph("float[2,4] x", f"y = {pick('PRelu', 'Pow')}(x, w)", w=np.full(4, pick(2, 3), np.float16))


@case("compute-in-float32")
def half_node(pick):
    return graph("float16[2,4] x", f"y = {pick('Sin', 'Relu')}(x)", "float16 y")


@case("booleans-as-integers")
def boolean_reduction(pick):
    body = f"b = Greater(x, z) y = {pick('ReduceMax', 'ReduceMin')}(b, a)"
    return graph("float[N,2] x", body, "bool y", 20, z=f32(0), a=i64(1))


@case("bit-shift")
def shift(pick):
    dtype = pick("uint32", "uint64", "uint8")
    body = f'a = Cast<to={code(dtype)}>(x) b = BitShift<direction="{pick("RIGHT", "LEFT")}">(a, w) y = Cast<to=7>(b)'
    return graph("int64[N,4] x", body, "int64 y", w=np.array([0, 1, 5, 8 * np.dtype(dtype).itemsize - 1], dtype))


@case("bitwise")
def bits(pick):
    dtype = pick("int32", "int64", "uint8", "int16", "uint64")
    node = pick("BitwiseAnd(x, w)", "BitwiseOr(x, w)", "BitwiseXor(x, w)", "BitwiseNot(x)")
    return graph(f"{dtype}[N,4] x", f"y = {node}", f"{dtype} y", w=levels(dtype, 4))


@case("quantize-in-float")
def zero_point(pick):
    dtype, shape = pick(np.uint8, np.int8), pick((), (3,))
    body = "q = QuantizeLinear(x, s, z) y = DequantizeLinear(q, s, z)"
    return graph("float[N,3,4] x", body, opset=pick(13, 19), s=np.full(shape, 0.01, "f4"), z=np.full(shape, 7, dtype))


@case("quantize-in-float")
def quantized_weights(pick):
    body = "w = DequantizeLinear<axis=1>(q, s, z) y = MatMul(x, w)"
    dtype = pick(np.uint8, np.int8)
    return graph("float[N,64] x", body, q=levels(dtype, 64, 32), s=abs(normal(32)), z=levels(dtype, 32))


@case("dynamic-quantize")
def dynamic_quantization(pick):
    body = f"a = {pick('Identity', 'Abs', 'Sub')}(x) q, s, z = DynamicQuantizeLinear(a) y = DequantizeLinear(q, s, z)"
    return graph("float[N,8] x", body.replace("Sub(x)", "Sub(x, x)"), opset=pick(13, 11))


@case("integer-product-in-int8")
def integer_product(pick):
    node, shape = pick(("MatMulInteger", (6, 5)), ("ConvInteger<pads=[1,1,1,1]>", (3, 2, 3, 3)))
    body = f"y = {node}(x, w{pick(', a, b', ', a', '')})"
    return graph("uint8[N,2,6,6] x", body, "int32 y", w=levels(np.uint8, *shape), a=np.uint8(9), b=np.uint8(100))


@case("integer-product")
def deep_integer_product(pick):
    node, inputs, shape = pick(("MatMulInteger", "N,900", (900, 2)), ("ConvInteger", "N,99,3,4", (2, 99, 3, 3)))
    return graph(f"uint8[{inputs}] x", f"y = {node}(x, w)", "int32 y", w=levels(np.uint8, *shape))


@case("integer-product")
def integer_product_of_dynamic_depth(pick):
    return graph(f"uint8[2,3,K] x, uint8[{pick('2,', '')}K,4] w", "y = MatMulInteger(x, w)", "int32 y")


@case("fused-integer-product")
def fused_integer_product(pick):
    body = pick(
        "y = com.microsoft.DynamicQuantizeMatMul(x, w, s, z, b)",
        "q, t, p = DynamicQuantizeLinear(x) y = com.microsoft.MatMulIntegerToFloat(q, w, t, s, p, z, b)",
    )
    weights = {"w": levels(np.uint8, 8, 4), "s": abs(normal(4)), "z": levels(np.uint8, 4), "b": normal(4)}
    return graph("float[N,8] x", body, imports=MS, **weights)


def _between_quantizers(inputs, node, **weights):
    body = f"q = QuantizeLinear(x, s, z) r = {node} y = DequantizeLinear(r, t, z)"
    return graph(inputs, body, imports=MS, s=f32(0.031), t=f32(0.047), u=f32(0.0043), z=np.uint8(120), **weights)


@case("qlinear-product")
def qlinear_product(pick):
    node, shape = pick(
        ("QLinearConv<pads=[1,0,1,0]>(q, s, z, w, u, z, t, z, b)", (3, 2, 3, 3)),
        ("QLinearMatMul(q, s, z, w, u, z, t, z)", (6, 4)),
    )
    return _between_quantizers("float[N,2,6,6] x", node, w=levels(np.uint8, *shape), b=np.int32([-900, 5, 4000]))


@case("qgemm")
def qgemm(pick):
    node = f"com.microsoft.QGemm<transB={pick(1, 0)}, alpha=0.5>(q, s, z, w, u, z, b, t, z)"
    return _between_quantizers("float[N,3] x", node, w=levels(np.uint8, 3, 3), b=np.int32([-900, 5, 4000]))


@case("qlinear-op")
def qlinear_op(pick):
    node = pick(
        "Add(q, s, z, w, u, z, t, z)",
        "Mul(q, s, z, w, u, z, t, z)",
        "Sigmoid(q, s, z, t, z)",
        "LeakyRelu<alpha=0.13>(q, s, z, t, z)",
        "GlobalAveragePool<channels_last=0>(q, s, z, t, z)",
        "Concat<axis=1>(t, z, q, s, z, q, u, z)",
    )
    return _between_quantizers("float[N,2,3,3] x", f"com.microsoft.QLinear{node}", w=levels(np.uint8, 3))


def _nbits(depth, bits, zero, opset):
    blocks = -(-depth // 32)
    weights = {"w": levels(np.uint8, 8, blocks, 4 * bits), "s": normal(8 * blocks)}
    weights["z"] = levels(np.uint8, 8 * -(-blocks * bits // 8))
    node = f"y = com.microsoft.MatMulNBits<K={depth}, N=8, bits={bits}, block_size=32>(x, w, s{zero})"
    return graph(f"float[N,{depth}] x", node, opset=opset, imports=MS, **weights)


@case("matmul-nbits")
def packed_weights(pick):
    return _nbits(pick(64, 96, 40), pick(8, 4), pick(", z", ""), pick(17, 21))


@case("opset-for-int4")
def packed_weights_in_an_old_opset(pick):
    return _nbits(64, 4, "", pick(17, 14))


@case("gather-packed-rows")
def packed_table(pick):
    bits, zero = pick(4, 8), pick("", ", z")
    weights = {"w": levels(np.uint8, 256, 8 * bits), "s": normal(256, 2), "z": levels(np.uint8, 256, bits // 4)}
    body = f"i = Cast<to=7>(x) y = com.microsoft.GatherBlockQuantized<bits={bits}, block_size=32>(w, i, s{zero})"
    return graph("uint8[N,3] x", body, opset=pick(21, 17), imports=MS, **weights)


@case("quantized-attention")
def quantized_attention(pick):
    dtype = pick(np.int8, np.uint8)
    node = f"QAttention<num_heads=2, unidirectional={pick(0, 1)}>(q, w, b, s, t, , z, u)"
    weights = {"w": levels(dtype, 8, 24) // 2, "b": normal(24), "t": f32(0.004), "u": dtype(3)}
    return graph(
        "float[N,5,8] x", f"q, s, z = DynamicQuantizeLinear(x) y = com.microsoft.{node}", imports=MS, **weights
    )


@case("quantized-embedding")
def quantized_embedding(pick):
    dtype = pick(np.uint8, np.int8)
    tables = {
        "w": levels(dtype, 256, 8),
        "p": levels(dtype, 16, 8),
        "g": levels(dtype, 8),
        "b": levels(dtype, 8, seed=1),
    }
    node = "QEmbedLayerNormalization<epsilon=1e-5>(i, , w, p, , g, b, , s, t, , s, t, z, u, , z, u)"
    grids = {"s": f32(0.02), "t": f32(0.01), "z": dtype(100), "u": dtype(7)}
    return graph("uint8[N,5] x", f"i = Cast<to=6>(x) y, m = com.microsoft.{node}", imports=MS, **tables, **grids)


@case("matmul-nbits-as-int4")
def symmetric_packed_weights(pick):
    return _nbits(pick(64, 128), 4, pick("", ", z"), 21)


@case("pool-each-axis")
def large_window(pick):
    more = pick("strides=[320,320]", "strides=[9,30], pads=[1,2,3,4]", "strides=[50,70], ceil_mode=1")
    return graph("float[1,2,330,640] x", f"y = {pick('MaxPool', 'AveragePool')}<kernel_shape=[320,320], {more}>(x)")


@case("crop-by-gathers")
def crop_to_a_computed_box(pick):
    mode = pick('mode="linear"', 'mode="nearest"', 'mode="nearest", nearest_mode="floor"')
    resize = f'Resize<coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0, {mode}>'
    body = f"r = Concat<axis=0>(z, a, o, b) y = {resize}(x, r, , s)"
    sizes = i64(1, 2, pick(11, 1, 2), 4)  # onnxruntime does not crop an axis that keeps its size
    return graph("float[1,2,N,9] x, float[2] a, float[2] b", body, z=f32([0, 0]), o=f32([1, 1]), s=sizes)


@case("count-booleans")
def sum_of_booleans(pick):
    return graph("bool[N,4] x", "c = CumSum(x, a) y = Cast<to=1>(c)", a=np.int64(pick(1, 0)))


@case("gelu")
def gelu(pick):
    node = pick("BiasGelu(x, b)", "Gelu(x)", "FastGelu(x)", "FastGelu(x, b)", "QuickGelu<alpha=1.5>(x)")
    return graph("float[N,3,4] x", f"y = com.microsoft.{node}", opset=pick(17, 11), imports=MS, b=normal(4))


@case("layer-normalization")
def layer_statistics(pick):
    axis, shape = pick((-1, (4,)), (1, (3, 4)))
    node = pick("y, m, d = LayerNormalization<axis={}>(x, w, w)", "y, d = SimplifiedLayerNormalization<axis={}>(x, w)")
    return graph("float[N,3,4] x", node.format(axis), "float y, float d", 17, w=normal(*shape))


@case("skip-layer-normalization")
def skip_normalization(pick):
    op, inputs = pick(("", "w, v, w"), ("", "w"), ("Simplified", "w"), ("Simplified", "w, v"))
    body = f'k = Sin(x) y, "", "", t = com.microsoft.Skip{op}LayerNormalization<epsilon=0.001>(x, k, {inputs})'
    return graph("float[N,3,4] x", body, "float y, float t", pick(17, 13), MS, w=normal(4), v=normal(4, seed=1))


@case("embed-layer-normalization")
def embeddings(pick):
    segments = pick("i, e, p, e", '"", e, p, ""')
    body = f"i = Mod(x, n) y, m = com.microsoft.EmbedLayerNormalization(i, {segments}, w, w)"
    return graph(
        "int32[N,5] x", body, "float y, int32 m", imports=MS, n=np.int32(6), e=normal(6, 4), p=normal(8, 4), w=normal(4)
    )


@case("batch-statistics")
def training_batch_norm(pick):
    body = f"y, m, v = BatchNormalization<training_mode=1, momentum={pick(0.9, 0.5)}>(x, w, w, a, b)"
    return graph("float[2,3,4] x", body, "float y, float m, float v", w=normal(3), a=normal(3), b=abs(normal(3)))


@case("fused-matmul")
def fused_matmul(pick):
    flags = ", ".join(f"{flag}={pick(0, 1)}" for flag in ("transA", "transB", "transBatchA", "transBatchB"))
    return graph(
        "float[3,3,3] x", f"y = com.microsoft.FusedMatMul<alpha=0.3, {flags}>(x, w)", imports=MS, w=normal(3, 3, 3)
    )


@case("fused-activation")
def fused_conv(pick):
    activation = pick('"Relu"', '"LeakyRelu", activation_params=[0.3]', '"Clip", activation_params=[0.0, 0.5]')
    return graph(
        "float[1,2,4,4] x",
        f"y = com.microsoft.FusedConv<activation={activation}>(x, w)",
        imports=MS,
        w=normal(3, 2, 3, 3),
    )


@case("attention")
def attention(pick):
    mask, heads = pick("", "m", "b"), pick(4, 2)
    attributes = f"is_causal={pick(0, 1)}" + pick("", ", softcap=2.0", ", scale=0.3")
    body = f'b = Greater(m, z) y, pk, pv = Attention<{attributes}>(q, k, v, "{mask}", p, p)'
    inputs = f"float[N,4,3,8] q, float[N,{heads},3,8] k, float[N,{heads},3,8] v, float[N,{heads},2,8] p"
    return graph(inputs, body, "float y, float pk, float pv", 23, m=normal(3, 5), z=f32(-0.5))


@case("group-query-attention")
def group_query_attention(pick):
    attributes = f"num_heads=4, kv_num_heads=2, do_rotary={pick(1, 0)}, rotary_interleaved={pick(0, 1)}"
    return graph(
        "float[1,2,64] q, float[1,2,32] k, float[1,2,32] v, float[1,2,3,16] p",
        f"y, ck, cv = com.microsoft.GroupQueryAttention<{attributes}>(q, k, v, p, p, last, total, cos, sin)",
        "float y, float ck, float cv",
        imports=MS,
        last=np.int32([4]),
        total=np.array(5, np.int32),
        cos=np.cos(normal(8, 8)),
        sin=np.sin(normal(8, 8)),
    )


@case("rotary-embedding")
def rotary_embedding(pick):
    return graph(
        pick("float[2,3,16] x", "float[2,2,3,8] x"),
        f"y = com.microsoft.RotaryEmbedding<interleaved={pick(0, 1)}>(x, places, cos, sin)",
        imports=MS,
        places=np.int64([[0, 1, 2], [4, 2, 7]]),
        cos=np.cos(normal(8, 4)),
        sin=np.sin(normal(8, 4)),
    )


@case("contrib-attention")
def contrib_attention(pick):
    attributes, mask = f"num_heads=2, unidirectional={pick(0, 1)}", pick(", m", "")
    node = pick(f"Attention<{attributes}>(x, w, b{mask})", f"MultiHeadAttention<{attributes}>(x, x, x, b{mask})")
    return graph(
        "float[2,3,8] x",
        f"y = com.microsoft.{node}",
        imports=MS,
        w=normal(8, 24),
        b=normal(24),
        m=np.int32([[1, 1, 0], [1, 0, 0]]),
    )


@case("sequence-as-tensors")
def sequences(pick):
    start = pick(
        "SplitToSequence<axis=1>(x, two)",
        "SplitToSequence<axis=1>(x, parts)",
        "SplitToSequence<axis=1>(x)",
        "SequenceConstruct(x, x)",
    )
    edit = pick("SequenceInsert(s, x)", "SequenceInsert(s, x, one)", "SequenceErase(s, one)")
    end = pick("ConcatFromSequence<axis=1>(t)", "SequenceAt(t, last)")
    weights = {"two": np.int64(2), "one": np.int64(1), "last": np.int64(-1), "parts": i64(1, 4)}
    return graph("float[N,5] x", f"s = {start} t = {edit} y = {end}", **weights)


@case("sequence-as-tensors")
def sequence_in_a_branch(pick):
    then = f"t () => (float[] a) {{ s = SequenceConstruct(x, x) a = ConcatFromSequence<axis={pick(1, -1)}>(s) }}"
    body = f"y = If<then_branch={then}, else_branch=e () => (float[] b) {{ n = Neg(x) b = Concat<axis=1>(x, n) }}>(c)"
    return graph("float[2,3] x, bool c", body)


@case("optional-as-tensor")
def optionals(pick):
    source, wrap = pick(("optional(float[2,3]) o", ""), ("float[2,3] p", "o = Optional(p)"))
    branches = (
        "then_branch=t () => (float[] a) { a = OptionalGetElement(o) }, else_branch=e () => (float[] b) { b = Neg(x) }"
    )
    use = pick(f"y = If<{branches}>(h)", "v = OptionalGetElement(o) y = Where(h, v, x)")
    return graph(f"float[2,3] x, {source}", f"{wrap} h = OptionalHasElement(o) {use}")


@case("constant-branch")
def constant_condition(pick):
    branches = "then_branch=t () => (float[] a) { a = Det(x) }, else_branch=e () => (float[] b) { b = Neg(x) }"
    return graph("float[2,2] x", f"y = If<{branches}>(c)", c=np.array(pick(True, False)))


@case("if-per-output")
def several_results(pick):
    then = "t () => (float[] a, float[] b) <float w = {3}> { m = Mul(x, w) b = Relu(m) a = ReduceSum(m, zero) }"
    other = f"e () => (float[] d, float[] f) {{ d = ReduceSum(x, zero) f = {pick('Neg(x)', 'Add(x, d)')} }}"
    body = f"y, z = If<then_branch={then}, else_branch={other}>(c)"
    return graph(f"float[{pick(2, 'N')},3] x, bool c", body, "float y, float z", zero=i64(0))


@case("equal-branch-ranks")
def uneven_branches(pick):
    then = pick("a = ReduceSum<keepdims=0>(x, zero)", "a = Unsqueeze(x, zero)")
    after = pick(
        "r = Relu(v) y = Add(r, big)",
        "y = Reshape(v, flat)",
        "y = ReduceMax<keepdims=0>(v)",
        "r = Softmax(v) m = Mul(r, v) y = Reshape(m, flat)",
    )
    other = "e () => (float[] b) { b = Identity(x) }"
    body = f"v = If<then_branch=t () => (float[] a) {{ {then} }}, else_branch={other}>(c)"
    return graph("float[1,3] x, bool c", f"{body} {after}", zero=i64(0), flat=i64(-1), big=normal(2, 1, 3))


@case("unroll-loop")
def growing_loop(pick):
    step = f"""b (int64 i, bool c, float[?] s) => (bool d, float[?] t, float u)
        {{ d = {pick("Identity(c)", "Greater(one, i)")} m = Sin(s) t = Concat<axis=0>(s, m) u = Cast<to=1>(i) }}"""
    return graph(
        "float[2] x",
        f"y, z = Loop<body={step}>(n, go, x)",
        "float y, float z",
        n=np.int64(pick(3, 1)),
        one=np.int64(1),
        go=np.array(True),
    )


@case("sequence-as-scan-output")
def appending_loop(pick):
    step = """b (int64 i, bool c, seq(float[2,3]) s, float[2,3] h) => (bool d, seq(float[2,3]) t, float[2,3] k)
        { d = Identity(c) k = Sin(h) t = SequenceInsert(s, k) }"""
    join = f"ConcatFromSequence<axis={pick(1, 0, -1)}, new_axis={pick(1, 0)}>(l)"
    body = f"a = Shape(p) n = Squeeze(a) e = SequenceEmpty() l, z = Loop<body={step}>(n, go, e, x) y = {join}"
    return graph("float[2,3] x, float[N] p", body, "float y, float z", go=np.array(True))


@case("merge-axes")
def high_rank(pick):
    perm = pick([0, 2, 1, 4, 3, 6, 5, 8, 7, 9], [9, 8, 7, 6, 5, 4, 3, 2, 1, 0], [0, 1, 3, 2, 4, 5, 6, 7, 8, 9])
    middle = pick(
        "Relu(t)",
        "Mul(t, w)",
        "Softmax<axis=3>(t)",
        "ReduceMax(t, a)",
        "Concat<axis=2>(t, t)",
        "Tile(t, k)",
        "Gather<axis=1>(t, a)",
        "Slice(t, b, e, a)",
    )
    body = f"r = Reshape(x, s) t = Transpose<perm={perm}>(r) m = {middle} y = Flatten<axis=4>(m)"
    return graph(
        "float[N,512] x",
        body,
        s=i64(pick(-1, 0), *[2] * 9),
        w=normal(2, 1, 2, 1),
        a=i64(1, -2),
        b=i64(1, 0),
        e=i64(9, 1),
        k=i64(1, 2, *[1] * 7, 3),
    )


@case("scatter-reduction")
def scatters(pick):
    how = pick("add", "mul", "max", "min")
    node, indices, shape = pick(
        (f'ScatterND<reduction="{how}">', [[1], [-1], [1]], (3, 4)),
        (f'ScatterND<reduction="{how}">', [[[1, 2], [1, 2]], [[0, -1], [2, 0]]], (2, 2)),
        (f'ScatterElements<reduction="{how}", axis=1>', [[1, 1, -1], [0, 3, 3]], (2, 3)),
        (f'ScatterElements<reduction="{how}">', [[1, 1, -1, 0], [1, 2, 2, 0]], (2, 4)),
    )
    return graph(f"float[3,4] x, float{list(shape)} u", f"y = {node}(x, i, u)", i=np.array(indices, np.int64))


def _window(pick):
    pad = pick(1, 0)
    return f"kernel_shape=[{pick(2, 3)},2], strides=[{pick(2, 1, 3)},2], pads=[{pad},0,{pad},{pick(0, 1)}]"


@case("explicit-pool-pads")
def ceil_pooling(pick):
    op = pick("MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, ")
    return graph(f"float[1,2,{pick(7, 6, 'N')},5] x", f"y = {op}ceil_mode=1, {_window(pick)}>(x)", opset=pick(22, 19))


@case("pool-by-slices")
def dilated_pooling(pick):
    op = pick("MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, ", "LpPool<p=3, ")
    return graph(
        f"float[N,2,{pick(9, 8)},7] x",
        f"y = {op}dilations=[2,1], ceil_mode={pick(0, 1)}, {_window(pick)}>(x)",
        opset=22,
    )


@case("pool-by-slices")
def pool_indices(pick):
    body = f"r = Round(x) y, i = MaxPool<storage_order={pick(0, 1)}, {_window(pick)}>(r)"
    return graph("float[N,2,6,5] x", body, "float y, int64 i", pick(17, 12))


@case("max-unpool")
def unpooling(pick):
    window = f"kernel_shape=[2,2], strides=[2,{pick(2, 3)}]"
    return graph("float[N,2,4,8] x", f"p, i = MaxPool<{window}>(x) y = MaxUnpool<{window}>(p, i)")


@case("resize-all-axes")
def resize_axes(pick):
    given = pick('"", s', '"", "", z')
    return graph("float[N,2,4,5] x", f'y = Resize<axes=[3,2], mode="linear">(x, {given})', s=f32([2, 1.5]), z=i64(7, 3))


@case("resize-whole-factors")
def resize_for_nn(pick):
    node = 'Resize<coordinate_transformation_mode="tf_half_pixel_for_nn", nearest_mode="floor">'
    return graph("float[1,2,N,5] x", f"y = {node}(x, r, s)", opset=11, r=f32([]), s=f32([1, 1, pick(2, 3), 2]))


@case("resize-by-taps")
def resize_modes(pick):
    mode = pick(
        'mode="linear", antialias=1',
        'mode="cubic", antialias=1',
        'mode="cubic", exclude_outside=1, coordinate_transformation_mode="half_pixel_symmetric"',
        'mode="nearest", nearest_mode="ceil", coordinate_transformation_mode="half_pixel_symmetric"',
        'mode="linear", coordinate_transformation_mode="tf_crop_and_resize", extrapolation_value=7.0',
    )
    weights = {"r": f32([0, 0, 0.2, 0.3, 1, 1, 0.9, 1.3]), "s": f32([1, 1, 0.6, pick(0.5, 1.7)]), "z": i64(2, 2, 3, 11)}
    return graph("float[2,2,8,7] x", f"y = Resize<{mode}>(x, r, {pick('s', chr(34) * 2 + ', z')})", opset=19, **weights)


@case("resize-whole-factors")
def resize_symmetric(pick):
    node = f'Resize<coordinate_transformation_mode="half_pixel_symmetric", mode="{pick("linear", "cubic")}">'
    return graph("float[1,2,N,5] x", f'y = {node}(x, "", s)', opset=19, s=f32([1, 1, pick(2, 3), 2]))


@case("resize-by-taps")
def resize_to_computed_sizes(pick):
    body = 'h = Shape<end=2>(x) z = Concat<axis=0>(h, t) y = Resize<mode="linear", antialias=1>(x, "", "", z)'
    return graph("float[N,2,8,8] x", body, t=i64(pick(4, 8), 3))


@case("roi-align")
def roi_align(pick):
    mode = pick("half_pixel", "output_half_pixel")
    sizes = f"output_height=2, output_width=3, sampling_ratio={pick(2, 1)}, spatial_scale=0.5"
    body = f'b = Mul(r, k) y = RoiAlign<{sizes}, coordinate_transformation_mode="{mode}">(x, b, i)'
    return graph("float[2,3,6,7] x, float[3,4] r", body, k=f32(9), i=i64(1, 0, 1))


@case("integer-matmul")
def integer_matrices(pick):
    body = "i = Mod(x, n) y = MatMul(i, w)"
    return graph("int32[N,2,4] x", body, "int32 y", n=np.int32(99), w=levels(np.int8, 4, pick(3, 1)).astype(np.int32))


@case("move-into-bodies")
def captured_tensor(pick):
    made, read = pick(
        ("g = Greater(x, z) u = Cast<to=2>(g)", "Cast<to=1>(u)"), ("u = SequenceConstruct(x, x)", "SequenceAt(u, i)")
    )
    branches = f"then_branch=t () => (float[2] a) {{ a = {read} }}, else_branch=e () => (float[2] b) {{ b = Neg(x) }}"
    return graph("float[2] x, bool c", f"{made} y = If<{branches}>(c)", z=f32(0), i=np.int64(1))


@case("resize-by-taps")
def resize_aspect(pick):
    mode = f'mode="{pick("linear", "nearest")}", keep_aspect_ratio_policy="{pick("not_larger", "not_smaller")}"'
    return graph("float[N,2,8,6] x", f'y = Resize<{mode}, axes=[2,3]>(x, "", "", z)', opset=19, z=i64(pick(5, 12), 9))


@case("col2im")
def patches(pick):
    stride, pad, dilation = pick(2, 1, 3), pick(0, 1), pick(1, 2)
    grid = [(size + 2 * pad - dilation - 1) // stride + 1 for size in (6, 7)]
    node = f"Col2Im<strides={[stride] * 2}, pads={[pad] * 4}, dilations={[dilation] * 2}>"
    return graph(f"float[N,8,{np.prod(grid)}] x", f"y = {node}(x, image, block)", image=i64(6, 7), block=i64(2, 2))


@case("trilu-as-mask")
def triangle(pick):
    return graph("float[2,N,4] x", f"y = Trilu<upper={pick(1, 0)}>(x{pick('', ', k')})", k=np.int64(pick(1, -2)))


def reduction(pick, *ops):
    kind = pick("float", "float16")
    body = f"y = {pick(*ops)}<keepdims={pick(1, 0)}>(x, axes)"
    return graph(f"{kind}[2,{pick(3, 'N')},4] x", body, f"{kind} y", axes=pick(i64(1), i64(-1, 1), i64(0, 1, 2)))


@case("reduce-by-sum")
def summing_reduction(pick):
    return reduction(pick, "ReduceMean", "ReduceL1", "ReduceL2", "ReduceSumSquare")


@case("reduce-by-top-k")
def extreme_reduction(pick):
    return reduction(pick, "ReduceMax", "ReduceMin")


@case("axes-as-shape")
def runtime_axes(pick):
    op = pick("ReduceSum", "ReduceMax<keepdims=0>", "ReduceL2<keepdims=0>", "Unsqueeze")
    return graph("float[2,3,N] x, int64[1] axes", f"y = {op}(x, axes)")


@case("squeeze-axes")
def squeeze_all(pick):
    body = "s = Slice(x, zero, one, zero) y = Squeeze(s)"
    return graph(f"float[N,{pick('M,1', '3', '1,M')}] x", body, zero=i64(0), one=i64(1))


@case("squeeze-axes")
def squeeze_of_a_batch(pick):
    body = f"s = Squeeze(x) e = {pick('Softmax', 'Relu')}(s) y = Reshape(e, rows)"
    return graph("float[N,1,6] x", body, rows=i64(-1, 6))


@case("function-definition")
def loss_defined_by_another_loss(pick):
    body = f'y = SoftmaxCrossEntropyLoss<reduction="{pick("none", "sum")}">(x, labels)'
    return graph("float[3,5] x", body, labels=i64(0, 4, 2))


@case("each-axis")
def runtime_axis(pick):
    return graph("float[2,3,4] x, int64 axes", f"y = CumSum<reverse={pick(0, 1)}>(x, axes)")


def _recurrent(op, attributes, directions, layout=False, extras=""):
    gates = {"RNN": 1, "GRU": 3, "LSTM": 4}[op]
    weights = {"w": normal(directions, gates * 2, 3), "r": normal(directions, gates * 2, 2, seed=1)}
    weights.update(
        b=normal(directions, gates * 4), n=np.int32([4, 2]), h=normal(directions, 2, 2), p=normal(directions, 6)
    )
    body = f"y, last = {op}<hidden_size=2, {attributes}>(x, w, r, b{extras})"
    return graph("float[2,4,3] x" if layout else "float[4,2,3] x", body, "float y, float last", **weights)


@case("rnn-time-first")
def batch_first(pick):
    return _recurrent(pick("LSTM", "GRU", "RNN"), "layout=1", 1, layout=True)


@case("rnn-one-direction")
def unlike_directions(pick):
    op, names = pick(("GRU", '"Sigmoid", "Tanh", "Sigmoid", "Relu"'), ("RNN", '"Tanh", "Relu"'))
    return _recurrent(op, f'direction="bidirectional", activations=[{names}]', 2, extras=pick("", ", n, h"))


@case("lstm-coupled-gates")
def coupled_gates(pick):
    return _recurrent("LSTM", "input_forget=1", 1, extras=pick("", ', "", h, h, p'))


@case("rnn-unrolled")
def unrolled_cell(pick):
    op, more = pick(("LSTM", ""), ("GRU", ""), ("GRU", ", linear_before_reset=1"), ("RNN", ""))
    direction = pick("forward", "reverse", "bidirectional")
    extras = pick("", ", n, h" + ", h, p" * (op == "LSTM"))
    return _recurrent(op, f'direction="{direction}"{more}', 1 + (direction == "bidirectional"), extras=extras)


MASKING = "m = Greater(x, z) n = NonZero(m) i = Transpose(n) v = GatherND(x, i)"


@case("mask-as-where")
def masking(pick):
    end = pick(
        "e = Log(v) y = ScatterND(x, i, e)",
        "e = GatherND(r, i) f = Softmax(e) y = ScatterND(r, i, f)",
        "e = Exp(v) y = ReduceSum(e)",
        "e = Neg(v) y = ReduceMax(e)",
        "k = Shape<end=1>(i) f = Reshape(r, flat) e = Slice(f, zero, k) y = ScatterND(x, i, e)",
    )
    return graph(
        "float[N,3] x, float[N,3,2] r", f"{MASKING} {end}", z=f32(pick(0, 1, 9, -9)), flat=i64(-1), zero=i64(0)
    )


@case("mask-as-where")
def masked_columns(pick):
    """PyTorch's x[:, mask] /= w[mask]."""
    select = "m = Greater(w, z) n = NonZero(m) i = Transpose(n) a = Gather<axis=1>(x, i) b = Gather(w, i) d = Div(a, b)"
    place = "r = Mul(i, zero) s = Shape(r) u = Reshape<allowzero=1>(d, s) p = Unsqueeze(r, last)"
    body = f"{select} {place} q = Unsqueeze(i, last) j = Concat<axis=-1>(p, q) y = ScatterND(x, j, u)"
    return graph("float[1,N] x, float[N] w", body, z=f32(pick(0, 9)), zero=i64(0), last=i64(-1))


@case("filled-operand")
def filled_operand(pick):
    fill = f"s = Shape(x) f = ConstantOfShape<value=float[1]{{{pick(0, 1, 2)}}}>(s)"
    return graph("float[N,3] x", f"{fill} y = {pick('Add', 'Sub', 'Mul', 'Div')}({pick('x, f', 'f, x')})")


@case("one-hot")
def one_hot(pick):
    body = f"k = Mod<fmod=1>(x, n) y = OneHot<axis={pick(1, -1, 0)}>(k, d, v)"
    return graph("int64[N,3] x", body, n=np.int64(4), d=f32(4), v=f32([2, 5]))


@case("matmul-of-vectors")
def vector_product(pick):
    return graph("float[4] x, float[2,4,4] w", pick("y = MatMul(x, w)", "y = MatMul(w, x)", "y = MatMul(x, x)"))


@case("elimination")
def small_matrices(pick):
    size = pick(3, 1, 2, 4)
    body = f"a = Add(x, e) y = {pick('Det', 'com.microsoft.Inverse')}(a)"
    return graph(f"float[N,{size},{size}] x", body, imports=MS, e=6 * np.eye(size, dtype="f4"))


@case("dft-as-matmul")
def fourier(pick):
    parts, mode = pick((1, "onesided=1"), (1, "inverse=0"), (2, "inverse=1"), (2, "inverse=0"))
    return graph(f"float[N,6,5,{parts}] x", f"y = DFT<{mode}, axis={pick(1, 2)}>(x{pick('', ', n')})", n=np.int64(8))


@case("compress-as-gather")
def compress(pick):
    return graph(
        "float[3,4] x", f"y = Compress{pick('<axis=1>', '<axis=0>', '')}(x, c)", c=np.array([True, False, True])
    )


@case("top-k-in-rounds")
def long_top_k(pick):
    body = f"r = Round(x) y, i = TopK<largest={pick(1, 0)}>(r, k)"
    return graph("float[2,8000] x", body, "float y, int64 i", k=i64(pick(4000, 8000)))


@case("affine-grid")
def affine_grid(pick):
    n = pick(2, 3)
    return graph(
        f"float[2,{n},{n + 1}] x",
        f"y = AffineGrid<align_corners={pick(0, 1)}>(x, s)",
        opset=20,
        s=i64(2, 1, *[3, 4, 2][:n]),
    )


@case("deform-conv")
def deformable(pick):
    groups, mask = pick(1, 2), pick(", b, m", "")
    inputs = f"float[N,4,6,5] x, float[N,{12 * groups},4,3] o, float[N,{6 * groups},4,3] m"
    node = f"DeformConv<offset_group={groups}, group=2, strides=[2,1], pads=[1,0,1,0]>"
    return graph(inputs, f"y = {node}(x, w, o{mask})", opset=19, w=normal(2, 2, 2, 3), b=normal(2))


@case("float-mod")
def float_remainder(pick):
    return graph("float[N,2] x", "y = Mod(x, w)", opset=NEWEST, w=f32([0.7, pick(-0.4, 3)]))


@case("large-offset")
def large_offset(pick):
    return graph(
        "float[N,4] x",
        f"m = Mul(x, k) i = Cast<to=7>(m) j = Add(i, c) q = {pick('Div', 'Mod')}(j, d) y = Cast<to=1>(q)",
        k=f32(5000),
        c=np.int64(pick(10**10, 2**33 + 7)),
        d=np.int64(pick(1000, 977)),
    )


@case("kernel-shape")
def conv_with_a_computed_kernel(pick):
    return graph("float[N,2,6,6] x", "k = Tanh(w) y = Conv(x, k)", w=normal(3, 2, pick(1, 3), pick(2, 3)))


@case("near-one")
def near_one(pick):
    return graph(
        "float[N,4] x",
        f"a = Tanh(x) b = Mul(a, w) y = {pick('Log1p', 'Expm1')}(b)",
        opset=NEWEST,
        w=f32(pick(0.9, 1e-6)),
    )


@case("cumulative-product")
def cumulative_product(pick):
    node = f"CumProd<exclusive={pick(0, 1)}, reverse={pick(0, 1)}>"
    return graph("float[3,5] x", f"y = {node}(x, a)", opset=26, a=np.int64(pick(-1, 0)))


def _while_loop(step, test="Less(count, end)", first=0, stride=1):
    """A Loop as tf2onnx writes one: it has no trip count, and carries its counter and its limit as state."""
    body = f"""b (int64 i, bool c, int32 k, float[?] h, int32 limit) => (bool d, int32 next, float[?] g, int32 limit,
        float[?] u) {{ next = Add(k, stride) {step} u = Identity(g)
        count = Cast<to=1>(next) end = Cast<to=1>(limit) d = {test} }}"""
    nodes = f"""sizes = Shape(x) length = Gather(sizes, o) n = Cast<to=6>(length) go = Less(first, n)
        start = Gather(x, o) steps, z, same, y = Loop<body={body}>("", go, first, start, n)"""
    numbers = {"first": np.int32(first), "stride": np.int32(stride), "o": np.int64(0), "one": np.int32(1)}
    vectors = {"front": i64(0), "naught": np.int32([0]), "far": np.int32([10**9])}
    return graph("float[N,3] x", nodes, "float y, float z, int32 same", **numbers, **vectors)


@case("loop-trip-count")
def counting_loop(pick):
    test = pick("Less(count, end)", "LessOrEqual(count, end)", "Greater(end, count)", "Less(k, limit)")
    return _while_loop("g = Sin(h)", test, first=pick(0, 2, -3), stride=pick(1, 2, 5))


@case("slice-as-gather")
def indexing_loop(pick):
    after = "k1 = Add(k, one) from = Unsqueeze(k, front) to = Unsqueeze(k1, front)"
    bounds = "starts = Concat<axis=0>(from, naught) ends = Concat<axis=0>(to, far)"
    item = "item = Slice(x, starts, ends) row = Squeeze(item, front)"
    return _while_loop(f"{after} {bounds} {item} g = Add(h, row)", stride=pick(1, 2))


@case("slice-as-gather")
def row_by_row(pick):
    body = f"""b (int64[1] i, bool c) => (bool d, float[?,?] u) {{
        d = Identity(c) j = Add({pick("i, one", "one, i")}) row = Slice(x, i, j, zero) u = Sin(row) }}"""
    nodes = f"sizes = Shape(x) n = Gather(sizes, o) y = Loop<body={body}>(n, go)"
    return graph("float[N,3] x", nodes, o=np.int64(0), zero=i64(0), one=i64(1), go=np.array(True))
