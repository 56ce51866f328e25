"""The rewrite of complex graphs gives NumPy's values, and leaves nothing complex between its ends."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from shapetensor.compiler.complex_pairs import split_complex
from shapetensor.graph.graph import in_order
from shapetensor.primitives import elementwise as op, layout
from shapetensor.primitives.contraction import contract
from shapetensor.primitives.fourier import fourier
from shapetensor.primitives.indexing import gather, scatter
from shapetensor.primitives.reductions import reduce_sum
from shapetensor.primitives.values import placeholder

INDEX = np.array([2, 0, 2])
SPLIT = {
    "arithmetic": lambda z, w: -(z * w - z / w + 2j / z) * (1 + 2j),
    "chain": lambda z, w: op.chain(z, op.conjugate(w)),
    "functions": lambda z, w: op.exp(z) + op.log(w) + op.sqrt(z),
    "parts": lambda z, w: op.make_complex(abs(z), op.real_part(w) * op.imaginary_part(z)),
    "one part broadcast": lambda z, w: layout.permute(op.make_complex(abs(z), np.array(1.0)), (1, 0)),
    "choice": lambda z, w: op.where((z == w) | (z != z * 1) | (abs(z) > 1), z, 1j),
    "conversion": lambda z, w: op.cast(op.cast(z, np.dtype(np.complex64)), z.dtype) + op.cast(abs(w), z.dtype),
    "truth": lambda z, w: op.cast(z - z, op.BOOL) ^ op.cast(w, op.BOOL),
    "sum": lambda z, w: reduce_sum(layout.concatenate([z, layout.narrow(w, 0, range(1))], 0), axes=(0,), keep=False),
    "indices": lambda z, w: scatter(z, gather(w, INDEX), INDEX, accumulate=True),
    "product": lambda z, w: contract(z, w, spec="ij,kj->ik"),
}
KEPT = {
    "power": lambda z, w: abs(op.power(z + w, w)),
    "fourier": lambda z, w: fourier(z * w, kind="fft", axis=1, length=4, norm="ortho") * 2,
}


def rewritten(formula, *arrays):
    """The value after the rewrite, and the names of its operations that touch complex numbers."""
    inputs = [placeholder(array.shape, array.dtype, trace=object()) for array in arrays]
    original = formula(*inputs)
    (root,) = split_complex([original])
    assert (root.shape, root.dtype) == (original.shape, original.dtype)
    known, names = dict(zip(map(id, inputs), arrays)), set()
    for node in in_order([root]):
        if node.primitive is None:
            known.setdefault(id(node), node.array)
            continue
        with np.errstate(all="ignore"):
            known[id(node)] = node.primitive.kernel(*(known[id(one)] for one in node.operands), **node.params)
        if any(one.dtype.kind == "c" for one in (node, *node.operands)):
            names.add(node.primitive.name)
    return known[id(root)], names - {"real_part", "imaginary_part", "make_complex"}


@pytest.mark.parametrize("name", [*SPLIT, *KEPT])
def test_values_are_unchanged(name):
    formula = (SPLIT | KEPT)[name]
    z, w = np.random.default_rng(0).standard_normal((2, 3, 8)).view(np.complex128)
    found, left = rewritten(formula, z, w)
    assert_allclose(found, formula(z, w), 1e-13)
    assert left == KEPT.keys() & {name}


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@pytest.mark.parametrize("formula", [op.absolute, op.sqrt, op.log, lambda z: (z * 0.5) / op.conjugate(z * 0.25)])
def test_nothing_overflows_and_zeros_keep_their_side(formula, dtype):
    limits = np.finfo(dtype)
    parts = np.array([0.0, 1.0, 3.0, limits.max / 2, limits.tiny * 16], limits.dtype)
    parts = np.concatenate([parts, -parts])
    z = op.make_complex(parts[:, None], parts)
    with np.errstate(all="ignore"):
        assert_allclose(rewritten(formula, z)[0], formula(z), 4 * limits.eps, limits.tiny)


def test_infinities():
    z = np.array([complex(np.inf, 0), complex(-np.inf, 1), complex(1, np.inf)])
    for formula in (op.absolute, op.sqrt, op.log):
        assert_array_equal(rewritten(formula, z)[0], formula(z))
    assert rewritten(op.exp, z[:2])[0].tolist() == [np.inf, 0]
    assert rewritten(op.chain, z, np.zeros(3, complex))[0].tolist() == [0, 0, 0]


def test_real_nodes_keep_their_identity():
    real = placeholder((2,), np.dtype(np.float32), trace=object()) * 2
    assert split_complex([real, op.make_complex(real, real)])[0] is real
