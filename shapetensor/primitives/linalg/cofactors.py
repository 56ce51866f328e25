"""The derivatives of the determinant, which exist to every order at singular matrices too."""

from itertools import combinations

import numpy as np

from ..primitive import Inferred, Kind, primitive
from ..values import Array, Value
from .stacks import stacked_size
from .systems import solve_lu


def _of_diagonal(diagonal: Array, directions: list[Array]) -> Array:
    """The mixed derivative of the adjugate at an invertible diagonal matrix.

    Differentiating `a @ adj(a) = det(a) * I` along each subset of the directions gives one from those before.
    """
    identity = np.eye(diagonal.shape[-1])
    known: dict[tuple[int, ...], Array] = {(): identity * (diagonal.prod(-1, keepdims=True) / diagonal)[..., None]}
    for order in range(len(directions)):
        for subset in combinations(range(len(directions)), order + 1):
            terms = [directions[one] @ known[subset[:at] + subset[at + 1 :]] for at, one in enumerate(subset)]
            slope = terms[0].trace(0, -2, -1)[..., None, None]
            known[subset] = (slope * identity - sum(terms)) / diagonal[..., None]
    return known[tuple(range(len(directions)))]


def _cofactor_derivative(a: Array, *directions: Array) -> Array:
    """By way of the singular values, of which the smallest are moved off zero.

    The result is a polynomial of low degree in that shift, so its mean over a circle of shifts is its value at
    the centre. A radius of twice the next singular value keeps every term near the size of the result.
    """
    moved = len(directions) + 1
    if moved > a.shape[-1] or not a.size:
        return np.zeros_like(a)
    finite = np.isfinite(a).all((-2, -1), keepdims=True)
    left, values, right = np.linalg.svd(np.where(finite, a, 0).astype(np.result_type(a, np.float64)))
    radius = 2 * values[..., -moved - 1, None] if moved < a.shape[-1] else 2 * values[..., :1] + 1
    shift = radius * (np.arange(a.shape[-1]) >= a.shape[-1] - moved)
    turned = [left.conj().mT @ direction @ right.conj().mT for direction in directions]
    circle = np.exp(2j * np.pi * np.arange(moved + 1) / (moved + 1))
    core = np.mean([_of_diagonal(values + point * shift, turned) for point in circle], 0)
    core = np.where(radius[..., None] == 0, 0, core if a.dtype.kind == "c" else core.real)
    phase = np.linalg.det(left @ right)[..., None, None]
    return np.where(finite, phase * (left.conj() @ core.mT @ right.conj()), np.nan).astype(a.dtype)


def _cofactors(factors: Array, swaps: Array, determinant: Array, a: Array) -> Array:
    scaled = np.asarray(determinant)[..., None, None] * np.eye(a.shape[-1], dtype=a.dtype)
    result: Array = solve_lu.kernel(factors, swaps, scaled, transposed=True)
    lost = (abs(determinant) < np.finfo(a.dtype).tiny) | ~np.isfinite(result).all((-2, -1))
    if lost.any():
        result[lost] = _cofactor_derivative(a[lost])
    return result


@primitive("cofactors", Kind.EXTERNAL, _cofactors, stacked_size)
def cofactors(factors: Value, swaps: Value, determinant: Value, a: Value, /) -> Inferred:
    """The derivative of `det(a)`."""
    return a.shape, a.dtype


@primitive("cofactor_derivative", Kind.EXTERNAL, _cofactor_derivative)
def cofactor_derivative(a: Value, /, *directions: Value) -> Inferred:
    """The derivative of the cofactors along each direction in turn."""
    return a.shape, a.dtype
