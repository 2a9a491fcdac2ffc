"""The valid inputs that are mutated."""

import functools
import tomllib

from tests import kit

MODELS = [
    """g (float[N,3,8,8] x) => (float[N,4] y) <float[4] s = {1,1,2,2}, int64[2] to = {0,-1}> {
        c = Conv<pads=[1,1,1,1], strides=[1,1], dilations=[1,1], group=1>(x, w)
        r = Relu(c)  p = MaxPool<kernel_shape=[2,2], strides=[2,2]>(r)  u = Resize<mode="nearest">(p, , s)
        t = ConvTranspose<strides=[1,1], group=1>(u, w)  d = SpaceToDepth<blocksize=2>(t)
        a = AveragePool<kernel_shape=[2,2]>(c)  m = GlobalAveragePool(a)  y = Reshape(m, to) }""",
    """g (float[2,6] x, int64[2] ids) => (float[?,?] y, int64[?] q)
        <int64 zero = {0}, int64 one = {1}, int64[1] ax = {0}, int64[1] end = {2}, int64[2] reps = {1,2}> {
        s = Shape(x)  n = Gather<axis=0>(s, one)  q = Range(zero, n, one)  k = Unsqueeze(n, ax)
        z = Concat<axis=0>(end, k)  f = ConstantOfShape<value=float[1] {1}>(z)  e = Expand(f, s)
        h = Slice(s, ax, end, ax)  v = Reshape(e, h)  r = Relu(x)  a = Add(r, v)  t = Tile(a, reps)
        o = Div(n, one)  l = Mod(o, one)  i = Mul(ids, l)  y = Gather<axis=1>(t, i) }""",
    """g (float[B,4] x, bool c) => (float[B,4] y, float[?,?,?] all) <int64 n = {3}, bool go = {1}> {
        r = Relu(x)
        i = If(c) <then_branch = a () => (float[B,4] p) { k = Constant<value_float=2.0>() j = Neg(k) p = Mul(r, j) },
                   else_branch = b () => (float[B,4] q) { q = Abs(r) }>
        l, all = Loop(n, go, i) <body = b (int64 it, bool on, float[B,4] v) => (bool more, float[B,4] u, float[B,4] e) {
            more = Identity(on)  u = Add(v, x)  e = Identity(u) }>
        y = Scan(l) <num_scan_inputs=1, body = s (float[4] row) => (float[4] o) { o = Tanh(row) }> }""",
    """g (float[2,4] x) => (float[2,4] y) { a = local.Outer<slope=0.1>(x)  r = Relu(a)  y = local.Inner(r) }
    <domain: "local", opset_import: ["" : 18, "local" : 1]>
    Outer <slope> (p) => (q) { t = LeakyRelu<alpha: float = @slope>(p)  q = local.Inner(t) }
    <domain: "local", opset_import: ["" : 18]>
    Inner (p) => (q) { k = Constant<value=float[1] {2}>()  j = Sqrt(k)  q = Mul(p, j) }""",
    """g (float[1,T,4] x) => (float[?,?,?] y, int64[?,?] z)
        <float[4] s = {1,1,1,1}, int64[2] parts = {2,2}, int64[1] k = {1}, int64[6] pads = {0,1,0,0,1,0},
         float scale = {0.1}, int8 point = {0}, int64 axis = {1}> {
        n = LayerNormalization<axis=-1>(x, s)  t = Transpose<perm=[0,2,1]>(n)  a, b = Split<axis=2>(n, parts)
        e = Einsum<equation="bij,bjk->bik">(t, a)  m = Softmax<axis=-1>(e)  r = Relu(m)  v, i = TopK(r, k)
        p = Pad(v, pads)  q = QuantizeLinear(p, scale, point)  d = DequantizeLinear(q, scale, point)
        c = CumSum(d, axis)  y = ReduceMean<keepdims=1>(c, k)  z = NonZero(b) }""",
    """g (float[3,1,2] x, int64[2,1] at) => (float[?,?] y, float[?,?,?] h, float[?,?] f)
        <float[1,4,2] W = {1,2,3,4,5,6,7,8}, float[1,4,1] R = {1,2,3,4}, int64 depth = {3}, float[2] hot = {0,1}> {
        o, h = LSTM<hidden_size=1>(x, W, R)  r = Relu(x)  n = GatherND<batch_dims=0>(r, at)  u = ScatterND(r, at, n)
        seq = SplitToSequence<axis=0>(u)  j = ConcatFromSequence<axis=0>(seq)  l = Flatten<axis=1>(j)
        c = Cast<to=7>(l)  e = OneHot<axis=-1>(c, depth, hot)  f = Flatten(e)  p = local.Plugin<size=3>(l)
        y = Gemm<transB=1>(p, l) }""",
]
PLAIN = "g (float[N,3] x, int64[N] ids) => (float[N,3] y, int64[N] z) { r = Relu(x)  y = Neg(r)  z = Abs(ids) }"
OPTIONS = """precision = "fp16"
workspace = "2G"
compute-capability = ["8.9"]
timing-cache = "times.bin"
optimization-level = 3
[segments."01-*"]
precision = "fp32"
[[profiles]]
min-shapes = "x:1x3,ids:1"
max-shapes = "x:8x3,ids:8"
"""


@functools.cache
def seed_model(text: str) -> bytes:
    weights = {"w": kit.normal(4, 3, 3, 3)} if "Conv" in text else {}
    return kit.model(text, imports=', "local" : 1', **weights).SerializeToString()


@functools.cache
def seed_logs() -> list[str]:
    return [entry["log"] for entry in tomllib.loads((kit.ROOT / "tests/triage/logs.toml").read_text("utf-8")).values()]
