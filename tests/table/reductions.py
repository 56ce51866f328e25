"""Cases for the reductions, and for what is normalised by one."""

import numpy as np
from scipy import special

import shapetensor as st

from .case import Case, booleans, complex_normal, distinct, integers

ORACLES = {name: getattr(np, name) for name in ("sum", "prod", "mean", "max", "min", "var", "std", "any", "all")}
ORACLES |= {"logsumexp": special.logsumexp, "nansum": np.nansum, "nanmean": np.nanmean}
GAPS = np.array([[1.0, np.nan, 4], [np.nan, np.nan, -2]])


def reduction(name, oracle):
    x = booleans(2, 3, 4) if name in ("any", "all") else distinct(2, 3, 4)
    return [
        Case(name, lambda x: getattr(x, name)(1, keepdims=True), lambda x: oracle(x, 1, keepdims=True), x),
        Case(f"{name}_to", lambda x: getattr(x, f"{name}_to")(st.Rank1[st.L[3]]), lambda x: oracle(x, (0, 2)), x),
    ]


def standardized(x):
    return (x - x.mean((0, 2), keepdims=True)) / np.sqrt(x.var((0, 2), keepdims=True) + 0.1)


CASES = [
    *(case for name, oracle in ORACLES.items() for case in reduction(name, oracle)),
    Case("mean", lambda x, w: x.mean(0, f=lambda v: (v * w).sin()), lambda x, w: np.sin(x * w).mean(0), (4, 3), (3,)),
    Case("sum", lambda x: x.sum(0), lambda x: x.sum(0), integers(-9, 9, 4, 3)),
    Case("prod", lambda x: x.prod(-1), lambda x: x.prod(-1), np.array([[5.0, 0, -3], [0, 7, 0]])),
    Case("prod", lambda x: x.prod(), np.prod, complex_normal(5)),
    Case("var", lambda x: x.var(0, correction=1), lambda x: x.var(0, ddof=1), complex_normal(4, 3)),
    Case("nansum", lambda x: x.nansum(0), lambda x: np.nansum(x, 0), GAPS),
    Case("nanmean", lambda x: x.nanmean(1), lambda x: np.nanmean(x, 1), GAPS),
    Case("softmax", lambda x: x.softmax(1), lambda x: special.softmax(x, 1), (2, 5, 3)),
    Case("log_softmax", st.log_softmax, lambda x: special.log_softmax(x, -1), (3, 5)),
    Case("normalize", lambda x: x.normalize((0, 2), eps=0.1), standardized, (2, 3, 4)),
]
