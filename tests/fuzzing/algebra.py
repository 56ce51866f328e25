"""Steps that call out to LAPACK or an FFT between compiled parts, and the parts of complex numbers."""

from functools import partial

import numpy as np

import shapetensor as st
from shapetensor.dtypes import from_numpy

from . import oracle
from .balls import Ball, epsilon
from .formulas import OF_POSITIVES, SMOOTH, real, scaled
from .growing import kind, require
from .oracle import Variable, moved, smooth


def _complex(x):
    return oracle.convert(x, np.result_type(x.dtype, np.complex64))


def _imaginary(x):
    return real(scaled(x, -1j))


def _modulus(x):
    re, im = real(x), _imaginary(x)
    return smooth(oracle.add(oracle.multiply(re, re), oracle.multiply(im, im)), *OF_POSITIVES["{0}.sqrt()"])


def complex_part(p):
    choices = {
        "{0}.imag()": _imaginary,
        "{0}.abs()": _modulus,
        "{0}.conj()": lambda a: oracle.subtract(_complex(scaled(real(a), 2.0)), a),
    }
    p.add(*p.rng.choice(list(choices.items())), p.pick("c"))


def fourier(p):
    """The oracle multiplies by the transform's matrix."""
    x = p.pick("fc", 1)
    axis, name = p.axis(x), p.rng.choice(["fft", "ifft", "rfft" if kind(p[x]) == "f" else "irfft"])
    size = p[x].shape[axis]
    n = 2 * size - p.rng.choice([1, 2]) if name == "irfft" else size
    require(p[x].dtype.itemsize > 2 and 0 < n < 300)
    given, made = np.arange(size), np.arange(n // 2 + 1 if name == "rfft" else n)
    matrix = np.exp((2j if name[0] == "i" else -2j) * np.pi * (np.outer(given, made) % n) / n) / n ** (name[0] == "i")
    if name == "irfft":
        matrix *= np.where(2 * given % n, 2, 1)[:, None]
    own = "abcdef"[: len(p[x].shape)]

    def compute(a):
        a = _complex(a)
        factors = Variable(Ball(matrix, 4 * epsilon(a.dtype) * abs(matrix)), a.dtype)
        found = oracle.contraction(own, own[axis] + "n", own.replace(own[axis], "n"), a, factors)
        return real(found) if name == "irfft" else found

    p.add(f"st.fft.{name}({{0}}, {n}, {axis})", compute, x)


def _inverse(x):
    """Of matrices within 1/2 of the identity in norm, whose inverses have a norm of at most 2."""
    if (abs(x.mid - np.eye(x.shape[-1])).sum(-1) > 0.501).any():
        raise oracle.InDoubt
    slack = 8 * x.value.radius.sum(-1, keepdims=True).max(-2, keepdims=True) + 4 * x.shape[-1] * epsilon(x.dtype)
    inverse = Ball(np.linalg.inv(x.mid), np.where(slack < 0.1, slack, np.inf))
    turned = inverse.linear(np.matrix_transpose)
    return Variable(inverse, x.dtype, [(x, lambda g: -turned.product(np.matmul, g).product(np.matmul, turned))])


def _log_determinant(x):
    turned = _inverse(x).value.linear(np.matrix_transpose)
    slack = (x.value.radius * turned.reach).sum((-2, -1)) * 2 + 8 * x.shape[-1] * epsilon(x.dtype)
    value = Ball(np.linalg.slogdet(x.mid)[1], slack).rounded(x.dtype)
    return Variable(value, x.dtype, [(x, lambda g: g.linear(lambda a: a[..., None, None]) * turned)])


def _eigenvalues(x):
    """Of matrices within 1/4 in norm of the diagonal 0, 1, 2, ..., whose eigenvalues are real and well conditioned."""
    size = x.shape[-1]
    if (abs(x.mid - np.diag(np.arange(size))).sum(-1) > 0.251).any():
        raise oracle.InDoubt
    values, basis = np.linalg.eig(x.mid)
    order = np.argsort(values.real, -1)
    basis = np.take_along_axis(basis.real, order[..., None, :], -1)
    slack = 8 * x.value.radius.sum(-1).max(-1, keepdims=True) + 8 * size * size * epsilon(x.dtype)
    # The slope of each eigenvalue is the outer product of its left and right vectors.
    slopes = Ball(np.einsum("...ki,...jk->...kij", np.linalg.inv(basis), basis), 4 * slack[..., None, None])
    pull = partial(Ball.product, multiply=partial(np.einsum, "...k,...kij->...ij"), other=slopes)
    return Variable(Ball(np.take_along_axis(values.real, order, -1), slack), x.dtype, [(x, pull)])


def _multiplied_out(x):
    """Factors whose product is the matrix again, but for rounding."""
    slack = 8 * x.shape[-1] * epsilon(x.dtype)

    def pull(g):
        return g.widened(slack * g.reach.max((-2, -1), keepdims=True))

    return Variable(x.value.widened(slack), x.dtype, [(x, pull)])


def eigenvalues(p):
    x = p.pick("f", 2)
    *leading, size, _ = p[x].shape
    dtype = p[x].dtype
    require(dtype in (st.f32.numpy, st.f64.numpy) and p[x].mid.size and size < 20)
    matrix = p.add(
        f"{{0}}.tanh() * {0.25 / size} + dev.arange({size}, dtype=st.{from_numpy(dtype)}).diag()",
        lambda a: oracle.add(
            scaled(smooth(a, *SMOOTH["{0}.tanh()"]), 0.25 / size), Variable(np.diag(np.arange(size)), dtype)
        ),
        p.partner((*leading, size, size), dtype),
    )
    p.add(p.rng.choice(["st.linalg.eigvals({0}).real()", "st.linalg.eig({0})[0].real()"]), _eigenvalues, matrix)


def linear_system(p):
    x = p.pick("f", 2)
    *leading, size, _ = p[x].shape
    dtype, batch = p[x].dtype, "abcd"[: len(leading)]
    require(dtype in (st.f32.numpy, st.f64.numpy) and p[x].mid.size and size < 70)
    matrix = p.add(
        f"{{0}}.tanh() * {0.5 / size} + dev.eye({size}, dtype=st.{from_numpy(dtype)})",
        lambda a: oracle.add(scaled(smooth(a, *SMOOTH["{0}.tanh()"]), 0.5 / size), Variable(np.eye(size), dtype)),
        p.partner((*leading, size, size), dtype),
    )

    def solve(a, b):
        return oracle.contraction(f"{batch}ij", f"{batch}jk", f"{batch}ik", _inverse(a), b)

    choices = [
        ("inv({0})", _inverse, matrix),
        ("logdet({0})", _log_determinant, matrix),
        ("solve({0}, {1})", solve, matrix, x),
        ("solve_triangular({0}, {1})", lambda a, b: solve(moved(np.triu, a), b), matrix, x),
    ]
    text, *rest = p.rng.choice(choices)
    p.add(f"st.linalg.{text}", *rest)
    if p.chance(0.3):
        p.add("st.einsum('...ij,...jk,...kl->...il', *st.linalg.lu({0}))", _multiplied_out, matrix)


WEIGHTS = {complex_part: 2, fourier: 2, linear_system: 2, eigenvalues: 1}
