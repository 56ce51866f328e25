"""Steps for the special and inverse functions, running and scattered extremes, and searches."""

from functools import partial

import numpy as np
from scipy import special

from . import oracle
from .arithmetic import exactly
from .balls import Ball, epsilon
from .formulas import OF_POSITIVES, SMOOTH, absolute, in_f32, log, scaled
from .growing import INDEX, kind, require
from .oracle import constant, is_exact, moved, smooth

_ROOT_TAU = np.sqrt(2 * np.pi)
# As in `formulas.py`: the function, its slope, and the size of what may cancel in either.
ANYWHERE = {
    "{0}.arctan()": (np.arctan, lambda x: 1 / (1 + x * x)),
    "{0}.arcsinh()": (np.arcsinh, lambda x: (1 + x * x) ** -0.5),
    "{0}.sinh()": (np.sinh, np.cosh, 1),
    "{0}.cosh()": (np.cosh, np.sinh, 1),
    "{0}.exp2()": (np.exp2, lambda x: np.exp2(x) * np.log(2)),
    "st.special.erfc({0})": (special.erfc, lambda x: -2 / np.sqrt(np.pi) * np.exp(-x * x), 1),
    "st.special.ndtr({0})": (special.ndtr, lambda x: np.exp(-x * x / 2) / _ROOT_TAU, 1),
    "st.special.log_ndtr({0})": (special.log_ndtr, lambda x: 2 / _ROOT_TAU / special.erfcx(-x * 0.5**0.5), 2),
    "st.special.log_expit({0})": (special.log_expit, lambda x: special.expit(-x), 1),
}
ABOVE_ONE = {
    "{0}.arccosh()": (np.arccosh, lambda x: (x * x - 1) ** -0.5),
    "{0}.log2()": (np.log2, lambda x: 1 / (x * np.log(2))),
    "{0}.log10()": (np.log10, lambda x: 1 / (x * np.log(10))),
    "st.special.gammaln({0})": (special.gammaln, special.digamma, 1),
    "st.special.digamma({0})": (special.digamma, partial(special.polygamma, 1), 1),
    "st.special.polygamma(1, {0})": (partial(special.polygamma, 1), partial(special.polygamma, 2), 1),
}
OF_CHANCES = {
    "{0}.arcsin()": (np.arcsin, lambda x: (1 - x * x) ** -0.5),
    "{0}.arccos()": (np.arccos, lambda x: -((1 - x * x) ** -0.5)),
    "{0}.arctanh()": (np.arctanh, lambda x: 1 / (1 - x * x)),
    "st.special.erfinv({0})": (special.erfinv, lambda x: np.sqrt(np.pi) / 2 * np.exp(special.erfinv(x) ** 2), 4),
    "st.special.ndtri({0})": (special.ndtri, lambda x: _ROOT_TAU * np.exp(special.ndtri(x) ** 2 / 2), 8),
    "st.special.logit({0})": (special.logit, lambda x: 1 / (x * (1 - x)), 1),
}


def _above_one(p, x):
    return p.add("{0}.abs() + 1.25", lambda a: oracle.add(absolute(a), constant(1.25, a)), x)


def _chance(p, x):
    return p.add(
        "{0}.tanh() * 0.375 + 0.5",
        lambda a: oracle.add(scaled(smooth(a, *SMOOTH["{0}.tanh()"]), 0.375), constant(0.5, a)),
        x,
    )


def function(p):
    table, prepare = p.rng.choice([(ANYWHERE, lambda p, x: x), (ABOVE_ONE, _above_one), (OF_CHANCES, _chance)])
    text = p.rng.choice(list(table))
    p.add(text, lambda a: smooth(a, *table[text]), prepare(p, p.pick("f")))


def _log_beta(a, b):
    first, second, total = (smooth(one, special.gammaln, special.digamma, 1) for one in (a, b, oracle.add(a, b)))
    return oracle.subtract(oracle.add(first, second), total)


def _hypot(a, b):
    return smooth(oracle.add(oracle.multiply(a, a), oracle.multiply(b, b)), *OF_POSITIVES["{0}.sqrt()"])


def pair(p):
    x = p.pick("fiu")
    y, stretch = p.beside(x)
    if is_exact(p[x].dtype):
        choices = {"{0} << {1}": exactly(np.left_shift), "{0} >> {1}": exactly(np.right_shift)}
    else:
        x, y = _above_one(p, x), _above_one(p, y)
        choices = {
            "st.hypot({0}, {1})": in_f32(_hypot),
            "st.special.xlogy({0}, {1})": in_f32(lambda a, b: oracle.multiply(a, log(b))),
            "st.special.betaln({0}, {1})": in_f32(_log_beta),
        }
    text, compute = p.rng.choice(list(choices.items()))
    p.add(text.replace("{1}", "{1}" + stretch), compute, x, y)


def _running_extreme(x, axis, extreme):
    oracle.order(x, axis)  # which raises if rounding could change the leader
    places = np.where(x.mid == extreme.accumulate(x.mid, axis), np.indices(x.shape)[axis], 0)
    return moved(lambda a: np.take_along_axis(a, np.maximum.accumulate(places, axis), axis), x)


def _running_log_sum(x, axis):
    """The library's gradient subtracts rounded results, and so has an error in proportion to them."""
    found = log(oracle.running_sum(smooth(x, np.exp, np.exp), axis))
    return oracle.pointwise(
        found.value, [found], [Ball(1.0, 8 * epsilon(x.dtype) * (x.shape[axis] + x.value.reach.max()))]
    )


def running(p):
    x = p.pick("fiu", 1)
    axis, less = p.axis(x), exactly(np.subtract) if is_exact(p[x].dtype) else oracle.subtract
    require(p[x].mid.size)

    def difference(a):
        return less(*(moved(lambda b, at=at: np.delete(b, at, axis), a) for at in (0, -1)))

    choices = {
        f"{{0}}.cummax({axis})": lambda a: _running_extreme(a, axis, np.maximum),
        f"{{0}}.cummin({axis})": lambda a: _running_extreme(a, axis, np.minimum),
        f"{{0}}.diff(1, {axis})": difference,
    }
    if kind(p[x]) == "f" and p[x].value.reach.max() < 20:
        choices[f"{{0}}.logcumsumexp({axis})"] = in_f32(lambda a: _running_log_sum(a, axis))
    p.add(*p.rng.choice(list(choices.items())), x)


def _median(x, axis):
    order, size = oracle.order(x, axis), x.shape[axis]
    low, high = (
        moved(lambda a, at=at: np.take_along_axis(a, order, axis).take(at, axis), x)
        for at in ((size - 1) // 2, size // 2)
    )
    return oracle.add(low, scaled(oracle.subtract(high, low), 0.5))


def median(p):
    x = p.pick("f", 1)
    axis = p.axis(x)
    require(p[x].mid.size)
    p.add(f"{{0}}.median({axis})", in_f32(lambda a: _median(a, axis)), x)


def search(p):
    x = p.pick("iu", 1)
    count, bins = p[x].mid.size, p.rng.choice([1, 5, 17, 100])
    require(count)

    def filled(array, number):
        return np.concatenate([array, np.full(count - len(array), number, array.dtype)])

    choices = {
        "{0}.flatten().sort().searchsorted({0} // 2)": lambda a: np.sort(a, None).searchsorted(a // 2),
        f"({{0}}.flatten() % {bins}).bincount(length={bins})": lambda a: np.bincount(
            (a.ravel() % bins).astype(INDEX), None, bins
        ),
        f"({{0}} % 3).nonzero(size={count}, fill_value=-1)[-1]": lambda a: filled(np.nonzero(a % 3)[-1], -1),
        f"{{0}}.unique(size={count})": lambda a: filled(np.unique(a), a.max()),
        f"{{0}}.unique_counts(size={count})[1]": lambda a: filled(np.unique_counts(a)[1], 0),
        f"{{0}}.unique_inverse(size={count})[1]": lambda a: np.unique_inverse(a)[1],
    }
    text, compute = p.rng.choice(list(choices.items()))
    p.add(text, exactly(compute), x)


WEIGHTS = {function: 5, pair: 2, running: 2, median: 0.5, search: 1}
