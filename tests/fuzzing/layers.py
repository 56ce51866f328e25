"""The layers of random models. Each function draws one for a shape, as `Model` describes, or gives None."""

from math import prod

_WIDTHS = [3, 8, 16, 17, 24, 32, 48, 64, 80]


def _layer(constructor, used="x = m(x)"):
    return f"nn.{constructor[:-1]}, dtype=E)", used


def _formula(*choices):
    return lambda rng, shape: ("None", f"x = {rng.choice(choices)}")


def linear(rng, shape):
    if rng.random() < 0.4:
        used = rng.choice(["x + m(x).tanh()", "m(m(x).tanh())", "x * m(x).sigmoid()", "m(x) @ m.weight"])
        return _layer(f"Linear({shape[-1]}, {shape[-1]})", f"x = {used}")
    return shape[-1] < 3000 and _layer(f"Linear({shape[-1]}, {rng.choice(_WIDTHS)}, {rng.random() < 0.7})")


def convolution(rng, shape):
    if len(shape) < 3 or min(shape[2:]) < 3 or shape[1] > 100:
        return None
    name = rng.choice(["Conv", "Conv", "Conv", "ConvTranspose"]) + f"{len(shape) - 2}d"
    if rng.random() < 0.2:
        groups = rng.choice([1, shape[1], shape[1], shape[1] // (2 - shape[1] % 2)])
        return _layer(f"{name}({shape[1]}, {shape[1]}, 3, padding=1, groups={groups})", "x = x + m(x).tanh()")
    kernel, stride = rng.choice([(3, 1), (3, 1), (3, 1), (3, 2), (1, 1), (2, 2), (2, 1), (5, 1)])
    dilation = rng.choice([1, 1, 1, 2, 3]) if min(shape[2:]) > 3 * (kernel - 1) else 1
    if kernel > min(shape[2:]):
        return None
    paddings = range(kernel // 2 + 1) if "Transpose" in name else [0, 1, 1, 2, 3]
    padding = tuple(rng.choices(paddings, k=len(shape) - 2))
    return _layer(f"{name}({shape[1]}, {rng.choice(_WIDTHS[:6])}, {kernel}, {stride}, {padding}, dilation={dilation})")


def norm(rng, shape):
    choices = [f"LayerNorm({shape[-1]}, 0.25)", f"RMSNorm({shape[-1]}, 0.25)"]
    choices.append(f"GroupNorm({rng.choice([1, 2 - shape[1] % 2, shape[1]])}, {shape[1]}, 0.25)")
    if prod(shape) > shape[1]:
        choices += [f"BatchNorm{max(len(shape) - 2, 1)}d({shape[1]}, 0.25)"] * 2
    return _layer(rng.choice(choices))


def _pool(name):
    def pool(rng, shape):
        settings = rng.choice(["2", "2", "3, 2, 1", "2, 1"])
        return len(shape) > 2 and min(shape[2:]) > 1 and (f"nn.{name}Pool{len(shape) - 2}d({settings})", "x = m(x)")

    return pool


def attention(rng, shape):
    heads = rng.choice([count for count in (1, 2, 3, 4) if shape[-1] % count == 0])
    constructor, used = f"MultiheadAttention({shape[-1]}, {heads})", f"x = x + m(x, causal={rng.random() < 0.5})"
    return len(shape) > 2 and max(shape) <= 100 and _layer(constructor, used)


def recurrent(rng, shape):
    constructor = f"{rng.choice(['LSTM', 'GRU'])}({shape[-1]}, {rng.choice(_WIDTHS[:6])}"
    constructor += f", bidirectional={shape[-2] < 6 and rng.random() < 0.5})"
    mask = rng.choice([None, f"dev.tensor({[rng.random() < 0.7 for _ in range(shape[-2])]})"])
    return shape[-2] <= 12 and shape[-1] <= 100 and _layer(constructor, f"x = m(x, mask={mask})[0]")


def rearranging(rng, shape):
    rank, axis = len(shape), rng.randrange(len(shape))
    choices = [
        f"x.permute({tuple(rng.sample(range(rank), rank))})",
        f"x.reshape({(shape[0], -1)})",
        f"x.reshape({(-1, *shape[min(2, rank - 1) :])})",
        f"st.concat([x, x.tanh()], {axis})",
        f"x.pad({tuple((rng.randint(0, 2), rng.randint(0, 1)) if at else (0, 0) for at in range(rank))})",
        f"x[{':, ' * axis}::{rng.choice([2, -1])}]",
        f"x + x.flip(({axis},))",
        f"x * x.roll(1, {axis}).tanh()",
        f"x - x.mean({axis}, keepdims=True) / 2",
        f"x.softmax({axis}) * {shape[axis] / 4}",
        f"x.cumsum({axis}) / {shape[axis]}",
        f"x.take_along_axis((x.detach() * 0).to_dtype(st.i64) + {shape[axis] // 2}, {axis}) + x",
    ]
    if shape[-1] == shape[-2]:
        choices += ["x + x.swapaxes(-1, -2).tanh()"] * 4
    return "None", f"x = {rng.choice(choices)}"


def factorization(rng, shape):
    """Of a matrix whose eigenvalues are far apart, and in forms that no choice of signs changes."""
    size = shape[-1]
    matrix = f"a = x.tanh().swapaxes(-1, -2) @ x.tanh() / {shape[-2] * size}"
    matrix += f" + dev.tensor([2.0 * n + 1 for n in range({size})], dtype=E).diag()"
    choices = [
        "a = st.linalg.cholesky(a)",
        "w, v = st.linalg.eigh(a); a = v.square() + w.mean()",
        "u, s, v = st.linalg.svd(a); a = u.square() + v.square() + s.mean()",
        "q, r = st.linalg.qr(a); a = q.square() + r.square().tanh()",
        "a = st.linalg.expm(a * -0.25)",
    ]
    return size <= 12 and ("None", f"{matrix}; {rng.choice(choices)}; x = x @ a.sin()")


def second_order(rng, shape):
    """A gradient through another layer, which the step then differentiates again."""
    layer = rng.choice([linear, convolution, norm, attention, recurrent])(rng, shape)
    if not layer or prod(shape) > 5000:
        return None
    inner = f"(lambda x: ({layer[1].removeprefix('x = ')}).sin().mean())"
    return layer[0], f"x = x + (st.grad{inner}(x) * {prod(shape) ** 0.5:.0f}).tanh()"


def frozen(rng, shape):
    layer = rng.choice([linear, convolution, norm])(rng, shape)
    return layer and (f"{layer[0]}.freeze()", layer[1])


def memory(rng, shape):
    """A buffer that is read before, while and after it changes."""
    axis = rng.randrange(len(shape))
    new = [
        "x.detach()",
        "m * 0.5 + x.detach()",
        f"m.flip(({axis},)) + x.detach()",
        f"m.roll(1, {axis})",
        f"m - m.mean({axis}, keepdims=True)",
        f"m.softmax({axis})",
        "m.at[0].set(x.detach()[-1])",
        "m.at[-1].add(m[0])",
        "m.at[dev.tensor([0, -1, 0])].add(m[dev.tensor([-1, 0, 0])])",
        "st.concat([m[1:], x.detach()[:1]], 0)",
        *["m.swapaxes(-1, -2)", f"m @ x.detach().tanh() / {shape[-1]}"] * 2 * (shape[-1] == shape[-2]),
    ]
    used = rng.choice(["y = x * m.cos(); {}; x = y", "y = m.flip((0,)); {}; x = x + y * m.tanh()", "{}; x = x + m"])
    return f"nn.Buffer(dev.zeros({shape}, dtype=E))", used.format(f"m.assign({rng.choice(new)})")


SMOOTH = [linear, convolution, convolution, norm, rearranging, memory] * 3
SMOOTH += [_formula("x.tanh()", "x.gelu()", "x.silu()", "x.sin()")] * 3
SMOOTH += [_pool("Avg"), attention, attention, recurrent, factorization, second_order, frozen]
KINKED = [_pool("Max"), _formula("x.relu()", "x.abs()", "nn.dropout(x, 0.25)")] * 2
