"""Cases for indexing, rearranging, joining and sorting."""

from functools import partial

import numpy as np

import shapetensor as st

from .case import Case, booleans, complex_normal, distinct, integers


def the_same(name, call, *inputs, **options):
    return Case(name, call, call, *inputs, **options)


def like_numpy(name, x, *arguments, **options):
    oracle = getattr(np, name)
    return Case(name, lambda x: getattr(x, name)(*arguments, **options), lambda x: oracle(x, *arguments, **options), x)


def written(x, index, value):
    x = x.copy()
    x[index] = value
    return x


def raised(x, key, value):
    x = x.copy()
    np.maximum.at(x, key, value)
    return x


def added(x, index, value):
    x = x.copy()
    np.add.at(x, index, value)
    return x


def update(key, *inputs, **options):
    """`key` makes the index from the inputs after the tensor and the new values."""
    return [
        Case("at", lambda x, v, *k: x.at[key(*k)].set(v), lambda x, v, *k: written(x, key(*k), v), *inputs, **options),
        Case("at", lambda x, v, *k: x.at[key(*k)].add(v), lambda x, v, *k: added(x, key(*k), v), *inputs, **options),
        Case("at", lambda x, v, *k: x.at[key(*k)].max(v), lambda x, v, *k: raised(x, key(*k), v), *inputs, **options),
    ]


def top_two(x):
    order = np.argsort(-x, 0)[:2]
    return np.take_along_axis(x, order, 0), order


CASES = [
    Case("realize", lambda x: x.realize(st.Rank2[int, st.L[3]]), lambda x: x, (2, 3)),
    the_same("reshape", lambda x: x.T.reshape((-1, 4)), (2, 6)),
    the_same("T", lambda x: x.T, (2, 3, 4)),
    the_same("mT", lambda x: x.mT, (2, 3, 4)),
    Case("permute", lambda x: x.permute((2, 0, 1)), lambda x: x.transpose(2, 0, 1), (2, 3, 4)),
    Case(
        "rearrange",
        lambda x: x.rearrange("... (h c) t -> h 1 (t ...) c", h=2),
        lambda x: x.reshape(3, 2, 2, 5).transpose(1, 3, 0, 2).reshape(2, 1, 15, 2),
        (3, 4, 5),
    ),
    Case("broadcast_to", lambda x: x.broadcast_to((3, 3), axis=1), lambda x: np.tile(x[:, None], 3), (3,)),
    Case("broadcast_like", lambda x, y: x.broadcast_like(y), lambda x, y: x[:, None] + 0 * y, (3,), (2, 3, 4)),
    Case("flatten", lambda x: x.flatten(1), lambda x: x.reshape(2, 12), (2, 3, 4)),
    like_numpy("squeeze", (1, 3, 1)),
    like_numpy("swapaxes", (2, 3, 4), 0, -1),
    like_numpy("moveaxis", (2, 3, 4), 0, -1),
    like_numpy("flip", (2, 3, 4), (0, 2)),
    like_numpy("roll", (3, 4), 5),
    like_numpy("roll", (3, 4), (1, -1), (0, 1)),
    like_numpy("repeat", (2, 3), 2, 1),
    like_numpy("repeat", (2, 3), [2, 0, 1], 1),
    like_numpy("tile", (2, 3), (2, 1, 2)),
    *(like_numpy("pad", (3, 2), ((1, 4), (3, 0)), mode) for mode in ("edge", "reflect", "symmetric", "wrap")),
    Case(
        "pad",
        lambda x, v: x.pad((1, 2), constant_values=v),
        lambda x, v: np.pad(x, (1, 2), constant_values=v),
        (2, 3),
        (),
    ),
    like_numpy("tril", (2, 3, 4), 1),
    like_numpy("triu", (4, 3), -1),
    like_numpy("diag", (3,), -1),
    like_numpy("diag", (3, 5), 1),
    Case("diagonal", lambda x: x.diagonal(-1), lambda x: x.diagonal(-1, -2, -1), (2, 4, 3)),
    like_numpy("diff", (3, 5), 2),
    like_numpy("diff", booleans(4, 2), axis=0),
    Case("meshgrid", st.meshgrid, np.meshgrid, (2,), (3,), (4,)),
    Case("meshgrid", lambda *x: st.meshgrid(*x, indexing="ij"), lambda *x: np.meshgrid(*x, indexing="ij"), (2,), (3,)),
    Case("tensordot", st.tensordot, np.tensordot, (2, 3, 4), (3, 4, 2)),
    Case("tensordot", *(partial(lib.tensordot, axes=([0, 2], [1, 0])) for lib in (st, np)), (2, 3, 4), (4, 2, 5)),
    Case("cummax", lambda x: x.cummax(0), np.maximum.accumulate, distinct(5, 3)),
    Case("cummin", lambda x: x.cummin(), lambda x: np.minimum.accumulate(x.ravel()), distinct(2, 4)),
    Case("cummax", lambda x: x.cummax(1), lambda x: np.maximum.accumulate(x, 1), integers(-9, 9, 3, 5)),
    Case("logcumsumexp", lambda x: x.logcumsumexp(0), np.logaddexp.accumulate, (5, 3)),
    Case("logcumsumexp", lambda x: x.logcumsumexp(), np.logaddexp.accumulate, np.array([0.0, 0, -900, 900, 900, 3])),
    like_numpy("cumsum", (3, 4), 0),
    like_numpy("cumsum", (3, 4)),
    like_numpy("cumprod", np.array([[2.0, 0, 3, 0, -1], [1, -2, 0.5, 3, 2]]), 1),
    like_numpy("cumprod", complex_normal(5, 2), 0),
    like_numpy("sort", distinct(4, 3), 0),
    Case("sort", lambda x: x.sort(descending=True), lambda x: -np.sort(-x), distinct(2, 5)),
    Case("argsort", lambda x: x.argsort(0), lambda x: x.argsort(0, "stable"), integers(0, 3, 6, 2)),
    Case("topk", lambda x: x.topk(2, 0), top_two, distinct(5, 3)),
    like_numpy("argmax", integers(0, 3, 6, 4), 0),
    like_numpy("argmin", distinct(3, 4)),
    the_same("__getitem__", lambda x: x[1, ::-2, None, ..., 1:], (2, 5, 3)),
    the_same("__getitem__", lambda x, i: x[i], (4, 3), integers(-4, 4, 2, 5)),
    the_same("__getitem__", lambda x, i, j: x[1:, i, :, j], (3, 4, 2, 3), integers(0, 4, 5), integers(0, 3, 2, 1)),
    the_same("__getitem__", lambda x, i: x[:, i : i + 3], (2, 6), np.array(2)),
    the_same("__getitem__", lambda x, mask: x[:, mask], (2, 3, 4), booleans(3, 4), jit=False),
    Case("__iter__", tuple, tuple, (3, 2)),
    *update(lambda: np.s_[1:, ::-2], (3, 5), (3,)),
    *update(lambda i: np.s_[:, i], (2, 3, 2), (2, 5, 2), integers(-3, 3, 5)),
    *update(lambda i: np.s_[i : i + 2, 1], (5, 3), (2,), np.array(3)),
    *update(lambda mask: mask, (5, 3), (3,), booleans(5)),
    *update(lambda mask: mask, (3,), (2,), np.array([True, False, True]), jit=False),
    Case("select", lambda x, i: x.select(i), lambda x, i: x[np.arange(3), i], (3, 4, 2), integers(0, 4, 3)),
    Case("gather", lambda x, i: x.gather(i), lambda x, i: x[np.arange(3)[:, None], i], (3, 4, 2), integers(0, 4, 3, 5)),
    Case(
        "take_along_axis",
        lambda x, i: x.take_along_axis(i, 0),
        lambda x, i: np.take_along_axis(x, i, 0),
        (3, 4),
        integers(0, 3, 5, 4),
    ),
    Case("one_hot", lambda i: i.one_hot(4), lambda i: np.eye(4)[i], integers(0, 4, 2, 3)),
    Case("concat", lambda *x: st.concat(x, 1), lambda *x: np.concatenate(x, 1), (2, 3), (2, 0), (2, 1)),
    Case("stack", lambda x, y: st.stack([x, y, x], -1), lambda x, y: np.stack([x, y, x], -1), (2, 3), (2, 3)),
    Case(
        "block",
        lambda a, b, c: st.block([[a, b], [c]]),
        lambda a, b, c: np.block([[a, b], [c]]),
        (2, 2),
        (2, 1),
        (1, 3),
    ),
    like_numpy("split", (2, 6), 3, 1),
    like_numpy("split", (5, 2), [1, -1]),
    Case("tensor", lambda a, b: a.device.tensor([[a, 1], [b, a]]), lambda a, b: np.array([[a, 1], [b, a]]), (), ()),
    Case("zeros", lambda a: a + a.device.zeros((2, 3), dtype=a.dtype), lambda a: a + np.zeros((2, 3)), (3,)),
    Case("ones", lambda a: a + a.device.ones((2, 3), dtype=a.dtype), lambda a: a + np.ones((2, 3)), (3,)),
    Case("eye", lambda a: a * a.device.eye(3, dtype=a.dtype), np.diag, (3,)),
    Case("arange", lambda a: a * a.device.arange(3, dtype=a.dtype), lambda a: a * np.arange(3), (3,)),
    Case(
        "linspace", lambda a: a * a.device.linspace(2, -1, 5, dtype=a.dtype), lambda a: a * np.linspace(2, -1, 5), (5,)
    ),
    Case("full", lambda a: a.device.full((2, 3), a), lambda a: np.full((2, 3), a), ()),
]
