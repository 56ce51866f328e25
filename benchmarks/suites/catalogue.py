"""Every public operation and layer, as an expression of the inputs that `wide.py` names."""

from functools import partial

from .expressions import Expression as Of

Constant = partial(Of, differentiable=False)


def _same(names: str, text: str, **others: str) -> list[Of]:
    """An expression for each name, which stands for `{}` in the texts."""
    return [
        Of(name, text.replace("{}", name), **{key: one.replace("{}", name) for key, one in others.items()})  # type: ignore[arg-type]
        for name in names.split()
    ]


def _layer(name: str, build: str, x: str, jax: str = "", **others: str) -> Of:
    return Of(name, f"layer({x})", jax=jax, layer=f"nn.{build}", **others)  # type: ignore[arg-type]


ELEMENTWISE = [
    *_same("square exp expm1 sin cos tan tanh arctan sinh cosh abs sign floor ceil round", "lib.{}(x)"),
    *_same("sqrt reciprocal log log1p", "lib.{}(positive)"),
    *_same("arcsin arccos arctanh", "lib.{}(x * 0.4)"),
    *_same("sigmoid softplus silu elu relu leaky_relu", "lib.{}(x)", torch="nn.{}(x)", jax="nn.{}(x)"),
    *_same("relu6 mish selu", "lib.{}(x)", torch="nn.{}(x)", jax="nn.{}(x)"),
    Of("glu", "heads.glu()", "nn.glu(heads)", "nn.glu(heads)"),
    Of("hardsigmoid", "x.hardsigmoid()", "nn.hardsigmoid(x)", "nn.hard_sigmoid(x)"),
    Of("hardswish", "x.hardswish()", "nn.hardswish(x)", "nn.hard_swish(x)"),
    *_same("maximum minimum arctan2 logaddexp", "lib.{}(x, y)"),
    *(Constant(name, f"lib.{name}(x)") for name in ("isnan", "isinf", "isfinite")),
    *(Of(name, f"x {sign} positive") for name, sign in zip(["add", "sub", "mul", "truediv", "mod"], "+-*/%")),
    *(
        Constant(name, f"x {sign} y")
        for name, sign in zip(["eq", "ne", "lt", "le", "gt", "ge"], ["==", "!=", "<", "<=", ">", ">="])
    ),
    *(Constant(name, f"columns {sign} 5") for name, sign in zip(["and", "or", "xor"], "&|^")),
    Constant("floordiv", "x // positive"),
    Constant("invert", "~mask"),
    Of("neg", "-x"),
    Of("pow", "positive**x"),
    Of("pow.3", "x**3"),
    Of("mul.number", "x * 3"),
    Of("add.row", "x + vector"),
    *_same("exp2 arcsinh trunc", "lib.{}(x)"),
    *_same("log2 log10", "lib.{}(positive)"),
    Of("arccosh", "lib.arccosh(positive + 1)"),
    *_same("hypot copysign", "lib.{}(x, y)"),
    Constant("isclose", "lib.isclose(x, y, 0.5)"),
    Constant("lshift", "columns << 3"),
    Constant("rshift", "columns >> (columns & 7)"),
    Of("rsqrt", "positive.rsqrt()", jax="lax.rsqrt(positive)"),
    Of("erf", "x.erf()", jax="scipy.special.erf(x)"),
    Of("gelu", "x.gelu()", "nn.gelu(x)", "nn.gelu(x, False)"),
    Of("gelu.tanh", "x.gelu('tanh')", "nn.gelu(x, approximate='tanh')", "nn.gelu(x)"),
    Of("where", "lib.where(mask, x, y)"),
    Of("clip", "x.clip(-1, 1)"),
    Of("nan_to_num", "lib.nan_to_num(x)"),
    Of("to_dtype", "x.to_dtype(lib.f64)", "x.double()", "x.astype('f8')"),
    *(Constant(name, f"lib.{name}(z) * 2") for name in ("real", "imag", "conj", "angle")),
    Constant("abs.complex", "abs(z)"),
    Constant("mul.complex", "z * z"),
    Constant("make_complex", "lib.make_complex(x, y)", "lib.complex(x, y)", "lax.complex(x, y)"),
]

SPECIAL = [
    *(
        Of(call.partition("(")[0], f"lib.special.{call}", jax=f"scipy.special.{call}")
        for call in [
            *("gammaln(positive * 8)", "digamma(positive * 8)", "polygamma(1, positive * 8)"),
            *("erfc(x)", "erfinv(x * 0.499)", "ndtr(x)", "log_ndtr(x * 4)", "ndtri(chances)"),
            *("logit(chances)", "xlogy(x, positive)", "xlog1py(x, positive)"),
        ]
    ),
    Of(
        "betaln",
        "lib.special.betaln(positive * 8, chances)",
        "(positive * 8).lgamma() + chances.lgamma() - (positive * 8 + chances).lgamma()",
        "scipy.special.betaln(positive * 8, chances)",
    ),
    Of("log_expit", "lib.special.log_expit(x)", "nn.logsigmoid(x)", "nn.log_sigmoid(x)", "scipy.special.log_expit(x)"),
]

# JAX's key comes from an input, or its compiler could draw once for all calls.
_KEY = "random.key((positive[0, 0] * 1000).astype('u4'))"
DRAWS = [
    Constant(
        "sample_bernoulli",
        "(positive / 2).sample_bernoulli()",
        "(positive / 2).bernoulli()",
        f"random.bernoulli({_KEY}, positive / 2)",
        "lib.random.default_rng().random(positive.shape, 'f4') < positive / 2",
    ),
    Of(
        "sample_gamma",
        "positive.sample_gamma()",
        "lib._standard_gamma(positive)",
        f"random.gamma({_KEY}, positive)",
        "lib.random.default_rng().standard_gamma(positive, dtype='f4')",
    ),
    Of(
        "sample_beta",
        "lib.sample_beta(positive, positive * 4)",
        "lib.distributions.Beta(positive, positive * 4, validate_args=False).rsample()",
        f"random.beta({_KEY}, positive, positive * 4)",
        "lib.random.default_rng().beta(positive, positive * 4)",
    ),
    Constant(
        "sample_poisson",
        "(positive * 10).sample_poisson()",
        "lib.poisson(positive * 10)",
        f"random.poisson({_KEY}, positive * 10)",
        "lib.random.default_rng().poisson(positive * 10)",
    ),
]

REDUCTIONS = [
    *_same("sum mean", "x.{}(1)"),
    Of("sum.0", "x.sum(0)"),
    *_same("max min", "x.{}(1)", torch="x.a{}(1)"),
    *_same("var std", "x.{}(1)", torch="x.{}(1, correction=0)"),
    *(Constant(name, f"mask.{name}(1)") for name in ("any", "all")),
    *(Constant(name, f"x.{name}(1)") for name in ("argmax", "argmin")),
    Constant("argmax.0", "x.argmax(0)"),
    Of("sum.all", "positive.sum()"),
    Of("max.0", "x.max(0)", "x.amax(0)"),
    Of("prod", "near_one.prod(1)"),
    Of("logsumexp", "x.logsumexp(1)", jax="nn.logsumexp(x, 1)"),
    *_same("softmax log_softmax", "x.{}(1)", jax="nn.{}(x, 1)"),
    Of("softmax.0", "x.softmax(0)", jax="nn.softmax(x, 0)"),
    Of("normalize", "x.normalize()", "nn.layer_norm(x, (m,))", "nn.standardize(x, epsilon=1e-5)"),
    *_same("nansum nanmean", "x.{}(1)", jax="lib.{}(x, 1)"),
    Of("median", "x[:, 1:].median(1)", "x[:, 1:].quantile(0.5, 1)", "lib.median(x[:, 1:], 1)"),
    Of("quantile", "x.quantile(0.3, 1)", jax="lib.quantile(x, 0.3, 1)"),
    Of("cumsum", "x.cumsum(1)"),
    Of("cumsum.0", "x.cumsum(0)"),
    *_same("cummax cummin", "x.{}(1)", torch="x.{}(1)[0]", jax="lax.{}(x, 1)"),
    Of("logcumsumexp", "x.logcumsumexp(1)", jax="lax.cumlogsumexp(x, 1)"),
    Of("cumprod", "near_one.cumprod(1)"),
]

# A view costs nothing until it is read, so each is multiplied.
ARRAYS = [
    Of("reshape", "x.T.reshape((-1,)) * 2"),
    Of("flatten", "images.flatten(1) * 2", jax="images.reshape(len(images), -1) * 2"),
    Of("permute", "images.permute((0, 2, 3, 1)) * 2", jax="images.transpose(0, 2, 3, 1) * 2"),
    Of(
        "rearrange",
        "images.rearrange('b c h w -> b (h w) c') * 2",
        torch="images.permute(0, 2, 3, 1).flatten(1, 2) * 2",
        jax="images.transpose(0, 2, 3, 1).reshape(len(images), -1, images.shape[1]) * 2",
    ),
    *_same("swapaxes moveaxis", "images.{}(1, 3) * 2", jax="lib.{}(images, 1, 3) * 2"),
    Of("squeeze", "x[None].squeeze() * 2"),
    Of(
        "broadcast_to",
        "vector.broadcast_to((n, m), axis=0) * 2",
        "vector.expand(n, m) * 2",
        jax="lib.broadcast_to(vector, (n, m)) * 2",
    ),
    Of("flip", "x.flip((1,)) * 2", jax="x[:, ::-1] * 2"),
    Of("roll", "x.roll(3, 1)", jax="lib.roll(x, 3, 1)"),
    Of("repeat", "x.repeat(2, 1)", "x.repeat_interleave(2, 1)"),
    Of("tile", "x.tile((2, 1))", jax="lib.tile(x, (2, 1))"),
    Of("pad", "x.pad(2)", "nn.pad(x, (2,) * 4)", "lib.pad(x, 2)"),
    Of("pad.reflect", "x.pad(2, 'reflect')", "nn.pad(x[None], (2,) * 4, 'reflect')[0]", "lib.pad(x, 2, 'reflect')"),
    *_same("tril triu", "x.{}()", jax="lib.{}(x)"),
    Of("diag", "vector.diag()", jax="lib.diag(vector)"),
    Of("diagonal", "x.diagonal() * 2"),
    Of("concat", "lib.concat([x, y], 1)", jax="lib.concatenate([x, y], 1)"),
    Of("stack", "lib.stack([x, y], -1)"),
    Of("block", "lib.block([[x, y], [y, x]])", "lib.cat([lib.cat([x, y], 1), lib.cat([y, x], 1)])"),
    Of("split", "x.split([2], 1)[1] * 2", "x.tensor_split([2], 1)[1] * 2", "lib.split(x, [2], 1)[1] * 2"),
    Of("diff", "x.diff()", jax="lib.diff(x)"),
    Of("meshgrid", "lib.meshgrid(vector, vector, indexing='xy')[1] * 2"),
    Constant("searchsorted", "lib.searchsorted(knots, x)"),
    Of("interp", "lib.interp(x, knots, vector)", ""),
    Constant(
        "nonzero",
        "mask.nonzero(size=n * m)[1][:2]",
        "mask.nonzero()[:2, 1]",
        "lib.nonzero(mask, size=n * m)[1][:2]",
        "mask.nonzero()[1][:2]",
    ),
    Constant(
        "unique",
        "columns.unique(size=m)[:2]",
        "columns.unique()[:2]",
        "lib.unique(columns, size=m)[:2]",
        "lib.unique(columns)[:2]",
    ),
    *(
        Constant(
            f"unique_{part}",
            f"columns.unique_{part}(size=m)[1][:2]",
            f"columns.unique(return_{part}=True)[1][:2]",
            f"lib.unique_{part}(columns, size=m)[1][:2]",
            f"lib.unique_{part}(columns)[1][:2]",
        )
        for part in ("counts", "inverse")
    ),
    Constant(
        "bincount",
        "columns.flatten().bincount(length=m)",
        "columns.flatten().bincount(minlength=m)",
        "lib.bincount(columns.ravel(), length=m)",
        "lib.bincount(columns.ravel(), minlength=m)",
    ),
    Of("sort", "x.sort()", "x.sort()[0]", "lib.sort(x)"),
    Constant("argsort", "x.argsort()", "x.argsort(stable=True)", "x.argsort(stable=True)"),
    Of("topk", "x.topk(3)[0]", jax="lax.top_k(x, 3)[0]"),
]

INDEXING = [
    Of("getitem.slice", "x[1:, ::2] * 2"),
    Of("getitem.rows", "x[rows]"),
    Of("getitem.columns", "x[:, labels]"),
    Of("getitem.pairs", "x[rows, labels]"),
    Of("select", "x.select(labels)", "x.gather(1, labels[:, None])[:, 0]", "x[lib.arange(n), labels]"),
    Of("gather", "x.gather(columns)", "x.gather(1, columns)", "lib.take_along_axis(x, columns, 1)"),
    Of(
        "take_along_axis",
        "x.T.take_along_axis(columns.T, 0)",
        "x.T.gather(0, columns.T)",
        "lib.take_along_axis(x.T, columns.T, 0)",
    ),
    Of("at.set", "x.at[1:, ::2].set(y[1:, ::2])", "x.slice_scatter(x[1:].slice_scatter(y[1:, ::2], 1, step=2), 0, 1)"),
    Of("at.add", "x.at[rows].add(y)", "x.index_add(0, rows, y)"),
    Of("at.max", "x.at[rows].max(y)", "x.scatter_reduce(0, rows[:, None].expand(n, m), y, 'amax')"),
    Of("at.min.flat", "vector.at[columns].min(y)", "vector.scatter_reduce(0, columns.flatten(), y.flatten(), 'amin')"),
    Constant(
        "one_hot",
        "labels.one_hot(m)",
        "lib.zeros(n, m, device=labels.device).scatter_(1, labels[:, None], 1)",
        "nn.one_hot(labels, m, dtype='f4')",
    ),
]

PRODUCTS = [
    Of("matmul", "square @ other"),
    Of("matmul.vector", "x @ vector"),
    Of("matmul.left-vector", "vector @ x.T"),
    Of("matmul.batch", "stack @ stack"),
    Of("einsum", "lib.einsum('bhqd,bhkd->bhqk', heads, heads)", numpy="heads @ heads.mT"),
    Of("dot", "lib.dot(positive.reshape((-1,)), near_one.reshape((-1,)))"),
    Of("tensordot", "lib.tensordot(stack, stack, ([0, 1], [0, 2]))"),
    Of("outer", "lib.outer(vector, vector)"),
    Of("kron", "lib.kron(stack[0], stack[1])"),
]

_SINGULAR_VECTOR, _MIRRORED = "abs(linalg.svd(definite, False)[0][:, 0])", "lib.triu(square) + lib.triu(square, 1).T"
LINALG = [
    *_same("inv pinv svdvals", "linalg.{}(square)"),
    *_same("eigvalsh", "linalg.{}(definite + definite.T)"),
    *(Of(f"{name}.batch", f"linalg.{name}(stack)") for name in ("inv", "det")),
    Of("det", "linalg.det(square)"),
    Of("slogdet", "linalg.slogdet(square * 2)[1]"),
    Of("logdet", "linalg.logdet(square * 2)", "(square * 2).logdet()", "linalg.slogdet(square * 2)[1]"),
    Of("solve", "linalg.solve(square, other)"),
    Of("solve.batch", "linalg.solve(stack, stack.mT)"),
    Of("cholesky", "linalg.cholesky(definite + definite.T)"),
    Of(
        "solve_triangular",
        "linalg.solve_triangular(square, other)",
        "linalg.solve_triangular(square, other, upper=True)",
        "scipy.linalg.solve_triangular(square, other)",
    ),
    Of(
        "cho_solve",
        "linalg.cho_solve(square, other)",
        "other.cholesky_solve(square.tril())",
        "scipy.linalg.cho_solve((lib.tril(square), True), other)",
    ),
    Of("lstsq", "linalg.lstsq(tall, other)", "linalg.lstsq(tall, other)[0]", "linalg.lstsq(tall, other)[0]"),
    Of("eigh", "abs(linalg.eigh(definite + definite.T)[1][:, -1])"),
    Of("svd", "abs(linalg.svd(definite)[0][:, 0])", _SINGULAR_VECTOR, _SINGULAR_VECTOR),
    Of("qr", "linalg.qr(tall)[0]"),
    Of("lu", "linalg.lu(square)[2]", jax="scipy.linalg.lu(square)[2]"),
    Constant("matrix_rank", "linalg.matrix_rank(square)"),
    Of("cross", "linalg.cross(triples, triples * triples)"),
    Of("matrix_power", "linalg.matrix_power(square, 5)"),
    Of("eigvals", "abs(linalg.eigvals(square)).sum()"),
    Of(
        "eig",
        "abs(linalg.eig(square)[1]).sum()",
        jax="abs(lax.linalg.eig(square, enable_eigvec_derivs=True)[2]).sum()",
        numpy="abs(linalg.eig(square)[1]).sum()",
    ),
    Of("expm", "linalg.expm(square)", "square.matrix_exp()", "scipy.linalg.expm(square)"),
    Of(
        "solve_continuous_lyapunov",
        "linalg.solve_continuous_lyapunov(square, other)",
        "",
        "",
        "scipy.linalg.solve_continuous_lyapunov(square, other)",
    ),
    Of("norm", "linalg.norm(x)"),
    Of("norm.3", "linalg.norm(x, 3, 1)"),
    Of("trace", "linalg.trace(square)", "square.trace()"),
    Of("symmetric", "linalg.symmetric(square)", _MIRRORED, _MIRRORED),
]

_FRAMES = "lib.arange(0, n * m + 1 - m % 2, m // 4)[:, None] + lib.arange(m)"
FOURIER = [
    *(Constant(name, f"fft.{name}(z)") for name in ("fft", "ifft", "irfft", "fftn", "ifftn", "irfftn")),
    *_same("rfft rfftn", "abs(fft.{}(x))"),
    *(Of(name, f"vector[0] * fft.{name}(n * m)") for name in ("fftfreq", "rfftfreq")),
    Of(
        "stft",
        "abs(fft.stft(x.flatten(), m, window=vector))",
        "abs(x.flatten().stft(m, window=vector, return_complex=True))",
        f"abs(fft.rfft(lib.pad(x.ravel(), m // 2, 'reflect')[{_FRAMES}] * vector)).T",
    ),
    *_same("fftshift ifftshift", "fft.{}(x)"),
]

_ERROR, _PICKED = "abs(x - y)", "lib.take_along_axis({}, labels[:, None], 1).mean()"
LOSSES = [
    Of("mse_loss", "nn.mse_loss(x, y)", jax="((x - y) ** 2).mean()"),
    Of("rmse_loss", "nn.rmse_loss(x, y)", "nn.mse_loss(x, y).sqrt()", "((x - y) ** 2).mean() ** 0.5"),
    Of("l1_loss", "nn.l1_loss(x, y)", jax=f"{_ERROR}.mean()"),
    *_same(
        "huber_loss smooth_l1_loss",
        "nn.{}(x, y)",
        jax=f"lib.where({_ERROR} < 1, (x - y) ** 2 / 2, {_ERROR} - 0.5).mean()",
    ),
    *_same("binary_cross_entropy_with_logits", "nn.{}(x, chances)", jax="(nn.softplus(x) - x * chances).mean()"),
    Of(
        "binary_cross_entropy",
        "nn.binary_cross_entropy(positive * 0.4, chances)",
        jax="-(chances * lib.log(positive * 0.4) + (1 - chances) * lib.log1p(positive * -0.4)).mean()",
    ),
    Of(
        "cosine_similarity",
        "nn.cosine_similarity(x, y)",
        jax="(x * y).sum(1) / linalg.norm(x, axis=1) / linalg.norm(y, axis=1)",
    ),
    Of(
        "ctc_loss",
        "nn.ctc_loss(tokens.log_softmax(), letters)",
        "nn.ctc_loss(tokens.log_softmax(2).swapaxes(0, 1), letters, [time] * batch, [time // 3] * batch)",
        "",
    ),
    Of("cross_entropy", "nn.cross_entropy(x, labels)", jax="-" + _PICKED.format("nn.log_softmax(x)")),
    Of("nll_loss", "nn.nll_loss(positive, labels)", jax="-" + _PICKED.format("positive")),
    Of(
        "kl_div_with_logits",
        "nn.kl_div_with_logits(x, chances)",
        "nn.kl_div(x.log_softmax(1), chances, reduction='batchmean')",
        "(chances * (lib.log(chances) - nn.log_softmax(x))).sum(1).mean()",
    ),
]

_PER_CHANNEL = " * layer['weight'][:, None, None] + layer['bias'][:, None, None]"
_CONVOLVED = "lax.conv_general_dilated(images, layer['weight'], {}) + layer['bias'][:, None, None]"
_WINDOWS = "images[..., : side // 2 * 2, : side // 2 * 2].reshape(-1, c, side // 2, 2, side // 2, 2)"
_CUBES = "volumes[..., : side // 4 * 2, : side // 4 * 2].reshape(-1, c, 2, 2, side // 4, 2, side // 4, 2)"
_ATTENDED = "nn.dot_product_attention(*[heads.swapaxes(1, 2)] * 3, is_causal={}).swapaxes(1, 2)"
_FEWER = "heads[:, :2]"
_ROTATED = (
    "(lambda a, b, cos, sin: lib.{}([a * cos - b * sin, b * cos + a * sin], -1))({}, {}, *(lambda t: (lib.cos(t), "
    "lib.sin(t)))(lib.arange(2 * time)[:, None] * 1e4 ** (lib.arange(w // 4) / -(w // 4))))"
)
_BLOCK = "(w, 2, 2 * w, 0.0{})"
LAYERS = [
    _layer("Linear", "Linear(w, w)", "tokens", "tokens @ layer['weight'].T + layer['bias']"),
    _layer("Embedding", "Embedding(n, m)", "rows", "layer['weight'][rows]"),
    *(
        one
        for mode in ("sum", "mean", "max")
        for one in (
            _layer(
                f"EmbeddingBag.{mode}", f"EmbeddingBag(w, w, mode='{mode}')", "bags", f"layer['weight'][bags].{mode}(1)"
            ),
            _layer(
                f"EmbeddingBag.{mode}.offsets", f"EmbeddingBag(w, w, mode='{mode}')", "bags.reshape((-1,)), offsets"
            ),
        )
    ),
    _layer("PReLU", "PReLU()", "x", "nn.leaky_relu(x, layer['weight'])"),
    _layer("Conv1d", "Conv1d(c, c, 3)", "signals"),
    _layer("Conv2d", "Conv2d(c, c, 3, padding=1)", "images", _CONVOLVED.format("(1, 1), 'SAME'")),
    _layer("Conv2d.1x1", "Conv2d(c, c, 1)", "images", _CONVOLVED.format("(1, 1), 'SAME'")),
    _layer("Conv2d.strided", "Conv2d(c, c, 3, 2)", "images", _CONVOLVED.format("(2, 2), 'VALID'")),
    _layer("Conv2d.depthwise", "Conv2d(c, c, 3, padding=1, groups=c)", "images"),
    _layer("Conv3d", "Conv3d(c, c, 3, padding=1)", "volumes"),
    _layer("ConvTranspose1d", "ConvTranspose1d(c, c, 4, 2, 1)", "signals"),
    _layer("ConvTranspose2d", "ConvTranspose2d(c, c, 4, 2, 1)", "images"),
    _layer("ConvTranspose3d", "ConvTranspose3d(c, c, 4, 2, 1)", "volumes"),
    *(
        _layer(f"Conv2d.{mode}", f"Conv2d(c, c, 3, padding=1, padding_mode='{mode}')", "images")
        for mode in ("reflect", "replicate", "circular")
    ),
    _layer("MaxPool1d", "MaxPool1d(2)", "signals"),
    _layer("AvgPool1d", "AvgPool1d(2)", "signals"),
    _layer("MaxPool2d", "MaxPool2d(2)", "images", f"{_WINDOWS}.max((3, 5))"),
    _layer("MaxPool2d.3x3", "MaxPool2d(3, 2, 1)", "images"),
    _layer(
        "MinPool2d",
        "MinPool2d(2)",
        "images",
        f"{_WINDOWS}.min((3, 5))",
        torch="-layer(-images)",
        torch_layer="nn.MaxPool2d(2)",
    ),
    _layer("AvgPool2d", "AvgPool2d(2)", "images", f"{_WINDOWS}.mean((3, 5))"),
    *(_layer(name, f"{name}(3)", "images") for name in ("AdaptiveAvgPool2d", "AdaptiveMaxPool2d")),
    *(
        _layer(
            f"Global{kind}Pool2d",
            f"Global{kind}Pool2d()",
            "images",
            f"lib.{name}(images, (2, 3))",
            torch=f"images.{name}((2, 3))",
            torch_layer="nn.Identity()",
        )
        for kind, name in [("Avg", "mean"), ("Max", "amax"), ("Min", "amin")]
    ),
    *(
        _layer(f"{kind}Pool3d", f"{kind}Pool3d(2)", "volumes", f"{_CUBES}.{name}((3, 5, 7))")
        for kind, name in [("Max", "max"), ("Avg", "mean")]
    ),
    _layer("MaxPool3d.3x3x3", "MaxPool3d(3, 2, 1)", "volumes"),
    *(
        Of(name, f"nn.{name}({x}, 3)", jax="")
        for spatial, x in enumerate(["signals", "images", "volumes"], 1)
        for name in (f"{kind}_pool{spatial}d" for kind in ("max", "avg", "adaptive_max", "adaptive_avg"))
    ),
    _layer("AdaptiveAvgPool1d", "AdaptiveAvgPool1d(1)", "signals", "signals.mean(2, keepdims=True)"),
    Of(
        "pixel_shuffle",
        "nn.pixel_shuffle(heads, 2)",
        jax="heads.reshape(batch, 2, 2, 2 * time, -1).transpose(0, 3, 1, 4, 2).reshape(batch, 1, 4 * time, -1)",
    ),
    Of(
        "pixel_unshuffle",
        "nn.pixel_unshuffle(heads, 2)",
        jax="heads.reshape(batch, 4, time, 2, -1, 2).transpose(0, 1, 3, 5, 2, 4).reshape(batch, 16, time, -1)",
    ),
    *(
        Of(f"grid_sample{name}", f"nn.grid_sample({x}, points, align_corners=False)", jax="")
        for name, x in [("", "images"), (".colours", "images[:, :3]")]
    ),
    Of("affine_grid", "nn.affine_grid(tokens[:, :2, :3], (batch, 1, 2 * w, 2 * w), False)", jax=""),
    _layer("Upsample", "Upsample(scale_factor=2)", "images", "images.repeat(2, 2).repeat(2, 3)"),
    _layer("Upsample.bilinear", "Upsample(scale_factor=2, mode='bilinear')", "images"),
    _layer("BatchNorm1d", "BatchNorm1d(m)", "x"),
    _layer("BatchNorm2d", "BatchNorm2d(c)", "images"),
    _layer("GroupNorm", "GroupNorm(1, c)", "images", "nn.standardize(images, (1, 2, 3), epsilon=1e-5)" + _PER_CHANNEL),
    _layer("LayerNorm", "LayerNorm(m)", "x", "nn.standardize(x, epsilon=1e-5) * layer['weight'] + layer['bias']"),
    _layer("RMSNorm", "RMSNorm(m)", "x", "x * lax.rsqrt((x * x).mean(1, keepdims=True)) * layer['weight']"),
    _layer("BatchNorm3d", "BatchNorm3d(c)", "volumes"),
    Of("layer_norm", "nn.layer_norm(x, (m,), vector)", jax="nn.standardize(x, epsilon=1e-5) * vector"),
    Of("rms_norm", "nn.rms_norm(x, (m,), vector)", jax="x * lax.rsqrt((x * x).mean(1, keepdims=True)) * vector"),
    Of("group_norm", "nn.group_norm(images, 1)", jax="nn.standardize(images, (1, 2, 3), epsilon=1e-5)"),
    Of("instance_norm", "nn.instance_norm(images)", jax="nn.standardize(images, (2, 3), epsilon=1e-5)"),
    Of(
        "batch_norm",
        "nn.batch_norm(volumes, None, None, training=True)",
        jax="nn.standardize(volumes, (0, 2, 3, 4), epsilon=1e-5)",
    ),
    Of("dropout", "nn.dropout(x, 0.5)", jax=""),
    Of(
        "attention",
        "nn.attention(heads, heads, heads)",
        "nn.scaled_dot_product_attention(heads, heads, heads)",
        _ATTENDED.format(False),
    ),
    Of(
        "attention.causal",
        "nn.attention(heads, heads, heads, causal=True)",
        "nn.scaled_dot_product_attention(heads, heads, heads, is_causal=True)",
        _ATTENDED.format(True),
    ),
    *(
        Of(
            f"attention.{name}",
            f"nn.attention({query}, {_FEWER}, {_FEWER}, causal=True, enable_gqa=True)",
            f"nn.scaled_dot_product_attention({query}, {_FEWER}, {_FEWER}, is_causal={causal}, enable_gqa=True)",
            f"nn.dot_product_attention({query}.swapaxes(1, 2), *[{_FEWER}.swapaxes(1, 2)] * 2, is_causal={causal})"
            ".swapaxes(1, 2)",
        )
        for name, query, causal in [("grouped", "heads", True), ("grouped.step", "heads[:, :, -1:]", False)]
    ),
    Of(
        "rotary_embedding",
        "nn.rotary_embedding(heads)",
        *[_ROTATED.format(join, "heads[..., : w // 4]", "heads[..., w // 4 :]") for join in ("cat", "concatenate")],
    ),
    Of(
        "rotary_embedding.interleaved",
        "nn.rotary_embedding(heads, interleaved=True)",
        *[_ROTATED.format("stack", "heads[..., ::2]", "heads[..., 1::2]") + ".reshape(heads.shape)"] * 2,
    ),
    *(
        Of(name, "layer(tokens)[0]", jax="", layer=f"nn.{name}(w, w)", torch_layer=f"nn.{name}(w, w, batch_first=True)")
        for name in ("LSTM", "GRU", "RNN")
    ),
    *(_layer(name, f"{name}(k, k)", "other, square") for name in ("RNNCell", "GRUCell")),
    Of("LSTMCell", "layer(other, (square, square))[0]", jax="", layer="nn.LSTMCell(k, k)"),
    _layer(
        "MultiheadAttention",
        "MultiheadAttention(w, 2)",
        "tokens",
        torch="layer(tokens, tokens, tokens, need_weights=False)[0]",
        torch_layer="nn.MultiheadAttention(w, 2, batch_first=True)",
    ),
    *(
        _layer(name, name + _BLOCK.format(""), inputs, torch_layer=f"nn.{name}" + _BLOCK.format(", batch_first=True"))
        for name, inputs in [("TransformerEncoderLayer", "tokens"), ("TransformerDecoderLayer", "tokens, tokens")]
    ),
]

FAMILIES = {
    "element": ELEMENTWISE,
    "special": SPECIAL,
    "draw": DRAWS,
    "reduce": REDUCTIONS,
    "array": ARRAYS,
    "index": INDEXING,
    "product": PRODUCTS,
    "linalg": LINALG,
    "fft": FOURIER,
    "loss": LOSSES,
    "layer": LAYERS,
}
