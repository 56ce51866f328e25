"""Steps that networks are made of: convolutions, pools, norms, attention and losses."""

from math import prod

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from shapetensor.dtypes import from_numpy

from . import oracle
from .formulas import OF_POSITIVES, exp, in_f32, kept, log_softmax, mean, normalize, scaled
from .growing import BOOL, FLOATS, require
from .oracle import Variable, constant, moved, smooth

# Around the widths of vectors and of register tiles.
CHANNELS = [1, 2, 3, 4, 6, 8, 16, 17, 24, 32, 33, 64]


def _operand(p, rank, fresh_shape):
    """An earlier float value of this rank, or a new input of a shape such as layers see."""
    earlier = [name for name in p.candidates("f") if len(p[name].shape) == rank and p[name].mid.size]
    if earlier and p.chance(0.7):
        return earlier[-1]
    shapes = [shape for shape in (fresh_shape() for _ in range(20)) if prod(shape) <= p.limit // 2]
    require(shapes)
    return p.new_input(max(shapes[: 20 if p.large else 1], key=prod), p.rng.choice(FLOATS))


def _images(p, spatial):
    def shape():
        return p.rng.choice([1, 2, 3, 8]), p.rng.choice(CHANNELS), *(p.rng.randint(1, 30) for _ in range(spatial))

    return _operand(p, 2 + spatial, shape)


def _per_axis(p, spatial, choices):
    return tuple(p.rng.choices(choices, k=spatial) if p.chance(0.3) else [p.rng.choice(choices)] * spatial)


def _reshaped(x, *shape):
    return moved(lambda a: a.reshape(shape), x)


def _windows(x, kernel, stride, padding, dilation, fill=0.0):
    """(batch, channels, *positions, *taps)."""
    spans = [gap * (size - 1) + 1 for size, gap in zip(kernel, dilation)]
    require(all(span <= size + 2 * pad for span, size, pad in zip(spans, x.shape[2:], padding)))
    require(x.mid.size * prod(kernel) <= 1.5e6)

    def unfold(a, outside):
        padded = np.pad(a, [(0, 0), (0, 0), *zip(padding, padding)], constant_values=outside)
        steps = (slice(None, None, step) for step in (*stride, *dilation))
        return sliding_window_view(padded, spans, range(2, a.ndim))[:, :, *steps]

    return moved(unfold, x, Variable(fill, x.dtype))


def _per_channel(x, like):
    return _reshaped(x, -1, *[1] * (len(like.shape) - 2))


def convolution(p):
    spatial = p.rng.choice([1, 2, 2, 2])
    x = _images(p, spatial)
    batch, channels = p[x].shape[:2]
    groups = p.rng.choice([1, 1, 1, 1, 2, channels, channels, max(channels // 2, 1)])
    require(channels % groups == 0)
    filters = p.rng.choice(CHANNELS if groups <= 2 else [1, 2])
    options = [[1, 2, 3, 3, 3, 5], [1, 1, 1, 2, 3], [0, 1, 1, 2], [1, 1, 1, 1, 2]]
    kernel, *geometry = (_per_axis(p, spatial, choices) for choices in options)
    places, taps = "hw"[:spatial], "uv"[:spatial]

    def compute(a, weight, *bias):
        seen = _windows(a, kernel, *geometry)
        require(seen.mid.size * filters < 1e8)
        seen = _reshaped(seen, batch, groups, -1, *seen.shape[2:])
        weight = _reshaped(weight, groups, filters, *weight.shape[1:])
        total = oracle.contraction(f"ngc{places}{taps}", f"goc{taps}", f"ngo{places}", seen, weight)
        total = _reshaped(total, batch, -1, *total.shape[3:])
        return oracle.add(total, _per_channel(*bias, total)) if bias else total

    shapes = [(groups * filters, channels // groups, *kernel), (groups * filters,)][: p.rng.choice([1, 2])]
    text = f"nn.conv{spatial}d({{0}}, {{1}}, {'{2}' if shapes[1:] else None}, *{geometry}, {groups})"
    p.add(text, compute, x, *(p.partner(shape, p[x].dtype) for shape in shapes))


def transposed_convolution(p):
    x, filters = _images(p, 2), p.rng.choice(CHANNELS[:8])
    kernel, stride, padding = (_per_axis(p, 2, choices) for choices in ([1, 2, 3, 4], [1, 2, 2, 3], [0, 0, 1]))
    batch, channels, *sizes = p[x].shape
    rows, columns = (np.add.outer(np.arange(n) * step, np.arange(k)) for n, step, k in zip(sizes, stride, kernel))
    whole = batch, filters, rows.max() + 1, columns.max() + 1
    require(prod(whole) <= p.limit and all(size > 2 * pad for size, pad in zip(whole[2:], padding)))

    def compute(a, weight):
        patches = oracle.contraction("nchw", "couv", "nohuwv", a, weight)
        total = oracle.added_at(Variable(np.zeros(whole), a.dtype), (..., rows[..., None, None], columns), patches)
        return moved(lambda b: b[..., *(slice(pad, -pad or None) for pad in padding)], total)

    weight = p.partner((channels, filters, *kernel), p[x].dtype)
    p.add(f"nn.conv_transpose2d({{0}}, {{1}}, None, {stride}, {padding})", compute, x, weight)


def pool(p):
    name, spatial = p.rng.choice([("Max", 2), ("Max", 2), ("Min", 2), ("Avg", 2), ("Max", 1), ("Avg", 1)])
    x, kernel = _images(p, spatial), _per_axis(p, spatial, [1, 2, 2, 2, 3, 3])
    stride = kernel if p.chance(0.6) else _per_axis(p, spatial, [1, 2, 3])
    padding = tuple(size // 2 * p.chance(0.3) for size in kernel)
    dilation, sign = _per_axis(p, spatial, [1, 1, 1, 1, 2]), {"Max": 1, "Min": -1, "Avg": 0}[name]

    def compute(a):
        seen = _windows(a, kernel, stride, padding, dilation, -1e30 * sign)
        taps = tuple(range(2 + spatial, 2 + 2 * spatial))
        return oracle.extreme(seen, taps, sign) if sign else mean(seen, taps)

    p.add(f"nn.{name}Pool{spatial}d({kernel}, {stride}, {padding}, dilation={dilation})({{0}})", in_f32(compute), x)


def upsample(p):
    x, factor = _images(p, 2), p.rng.choice([2, 3])
    p.move(f"nn.interpolate({{0}}, scale_factor={factor})", lambda a: a.repeat(factor, 2).repeat(factor, 3), x)


def trailing_norm(p):
    x, name = p.pick("f", 1), p.rng.choice(["LayerNorm", "LayerNorm", "RMSNorm"])
    shape, dtype = p[x].shape, p[x].dtype
    axes = tuple(range(len(shape)))[-p.rng.choice([1, 1, 1, 2]) :]
    require(p[x].mid.size)

    def layer_norm(a, weight, bias):
        return oracle.add(oracle.multiply(normalize(a, axes), weight), bias)

    def rms_norm(a, weight):
        power = oracle.add(kept(mean(oracle.multiply(a, a), axes), axes), constant(0.25, a))
        return oracle.multiply(oracle.multiply(a, smooth(power, *OF_POSITIVES["{0}.rsqrt()"])), weight)

    compute, count = (layer_norm, 2) if name == "LayerNorm" else (rms_norm, 1)
    layer = f"nn.{name}({shape[axes[0] :]}, 0.25, dtype=st.{from_numpy(dtype)})"
    _add_norm(p, layer, "{0}", compute, x, [p.partner(shape[axes[0] :], dtype) for _ in range(count)])


def channel_norm(p):
    spatial = p.rng.choice([1, 2, 2])
    x = _images(p, spatial)
    (batch, channels, *space), dtype = p[x].shape, f"dtype=st.{from_numpy(p[x].dtype)}"
    groups = p.rng.choice([0, 0, 0, 1, 2, channels])  # none in batch norm
    require(channels % groups == 0 if groups else batch * prod(space) > 1)

    def compute(a, weight, bias):
        if groups:
            standard = _reshaped(normalize(_reshaped(a, batch, groups, -1), (2,)), *a.shape)
        else:
            standard = normalize(a, (0, *range(2, 2 + spatial)))
        return oracle.add(oracle.multiply(standard, _per_channel(weight, a)), _per_channel(bias, a))

    layer = f"nn.GroupNorm({groups}, " if groups else f"nn.BatchNorm{spatial}d("
    affine = [p.partner((channels,), p[x].dtype) for _ in range(2)]
    _add_norm(p, f"{layer}{channels}, 0.25, {dtype})", "{0}.trace().trace(train=True)", compute, x, affine)


def _add_norm(p, layer, given, compute, x, affine):
    """The layer is made outside the program, since `jit` cannot make running statistics."""
    weights = ", ".join(["weight={1}", "bias={2}"][: len(affine)])
    name = f"layer{len(p.lines)}"
    p.add(f"having({name}, {weights})({given})", in_f32(compute), x, *affine, setup=f"{name} = {layer}.to_device(dev)")


def attention(p):
    rank = p.rng.choice([2, 3, 4, 4])

    def shape():
        return *p.rng.choices([1, 2, 3, 4], k=rank - 2), p.rng.randint(1, 70), p.rng.choice(CHANNELS)

    query = _operand(p, rank, shape)
    (*leading, queries, width), dtype = p[query].shape, p[query].dtype
    keys, causal, batch = p.rng.choice([queries, p.size()]), p.chance(0.4), "ab"[: rank - 2]
    require(0 < prod(leading) * queries * keys <= 2 * p.limit)
    operands = [p.partner((*leading, keys, size), dtype) for size in (width, p.rng.choice([width, p.size()]))]
    operands += [p.new_input((queries, keys), BOOL) for _ in range(p.chance(0.4))]

    def factor(a):
        """In `bf16`, the operands of the products are rounded, in the derivative too."""
        return oracle.convert(oracle.convert(a, dtype), a.dtype) if dtype.name == "bfloat16" else a

    def compute(q, k, v, *mask):
        visible = np.tri(queries, keys, keys - queries if causal else keys, bool) & (mask[0].mid if mask else True)
        scores = factor(oracle.contraction(f"{batch}qe", f"{batch}ke", f"{batch}qk", factor(scaled(q, width**-0.5)), k))
        peak = Variable(np.nan_to_num(np.where(visible, scores.mid, -np.inf).max(-1, keepdims=True), neginf=0), q.dtype)

        def masked(a):
            return moved(lambda b: np.where(visible, b, 0), a)

        terms = masked(exp(masked(oracle.subtract(scores, peak))))
        total = oracle.add(oracle.total(terms, (rank - 1,)), Variable(~visible.any(-1), q.dtype))
        weights = factor(oracle.divide(terms, kept(total, (rank - 1,))))
        return oracle.contraction(f"{batch}qk", f"{batch}kv", f"{batch}qv", weights, v)

    places = ", ".join(f"{{{place}}}" for place in range(1 + len(operands)))
    p.add(f"nn.attention({places}, causal={causal})", in_f32(compute), query, *operands)


def cross_entropy(p):
    x = p.pick("f", 2)
    *leading, classes = p[x].shape
    require(p[x].mid.size)

    def compute(a, labels):
        logs = log_softmax(a, (len(leading),))
        chosen = moved(lambda b: np.take_along_axis(b, labels.mid[..., None], -1), logs)
        return scaled(mean(chosen, tuple(range(len(a.shape)))), -1.0)

    p.add("nn.cross_entropy({0}, {1})", in_f32(compute), x, p.index(tuple(leading), 0, classes))


WEIGHTS = {
    convolution: 6,
    transposed_convolution: 1.5,
    pool: 4,
    upsample: 0.5,
    trailing_norm: 2.5,
    channel_norm: 2.5,
    attention: 3,
    cross_entropy: 1.5,
}
