"""Cases for searching, ranking and counting."""

import numpy as np

import shapetensor as st

from .case import Case, booleans, distinct, integers

KNOTS = np.array([-0.5, -0.2, 0.4, 0.6])
SORTED = np.array([-np.inf, -1, 2, 2, 2, 5, np.inf, np.nan])


def filled(array, size, number):
    return np.concatenate([array, np.full(size - len(array), number)])


def counts_of_eight(x):
    values, counts = np.unique_counts(x)
    return filled(values, 8, values[-1]), filled(counts, 8, 0)


def quantile(*arguments, **options):
    return Case(
        "quantile",
        lambda x: x.quantile(*arguments, **options),
        lambda x: np.quantile(x, *arguments, **options),
        distinct(3, 4, 2),
    )


CASES = [
    *(
        Case(
            "searchsorted", lambda x, v, s=side: x.searchsorted(v, s), lambda x, v, s=side: x.searchsorted(v, s), *pair
        )
        for side in ("left", "right")
        for pair in [(SORTED, np.array([[2, np.nan, 0], [-np.inf, np.inf, 9]]))]
    ),
    Case(
        "searchsorted",
        lambda x, v: st.searchsorted(x.sort(), v),
        lambda x, v: np.array(list(map(np.searchsorted, np.sort(x), v))),
        integers(0, 9, 3, 5),
        integers(-1, 10, 3, 7),
    ),
    Case("interp", st.interp, np.interp, distinct(3, 7), KNOTS, (4,)),
    Case("interp", st.interp, np.interp, distinct(21), KNOTS, (4,), (), ()),
    Case("median", lambda x: x.median(), np.median, distinct(3, 4)),
    Case("median", lambda x: x.median(0, keepdims=True), lambda x: np.median(x, 0, keepdims=True), distinct(5, 2)),
    quantile(0.3, 1),
    quantile([0, 0.45, 1], (2, 0), keepdims=True),
    *(quantile([0.1, 0.5, 0.9], method=method) for method in ("lower", "higher", "nearest", "midpoint")),
    Case(
        "quantile",
        lambda x, q: x.quantile(q, 0),
        lambda x, q: np.quantile(x, q, 0),
        distinct(5, 2),
        np.array([0.1, 0.6]),
    ),
    Case("nonzero", lambda x: x.nonzero(), np.nonzero, integers(0, 2, 3, 4, 2), jit=False),
    Case(
        "nonzero",
        lambda x: x.nonzero(size=12, fill_value=-1),
        lambda x: [filled(one, 12, -1) for one in np.nonzero(x)],
        booleans(3, 4),
    ),
    Case("unique", lambda x: x.unique(), np.unique, integers(0, 9, 3, 4), jit=False),
    Case("unique", lambda x: x.unique(size=6), np.unique, distinct(2, 3)),
    Case("unique_counts", lambda x: x.unique_counts(size=8), counts_of_eight, integers(0, 5, 3, 4)),
    Case("unique_counts", lambda x: x.unique_counts(), np.unique_counts, distinct(5), jit=False),
    Case("unique_inverse", lambda x: x.unique_inverse(), np.unique_inverse, integers(0, 5, 3, 4), jit=False),
    Case("unique_inverse", lambda x: x.unique_inverse(size=6), np.unique_inverse, distinct(2, 3)),
    Case("bincount", lambda x: x.bincount(), np.bincount, integers(0, 9, 12), jit=False),
    Case("bincount", lambda x, w: x.bincount(w, length=6), lambda x, w: np.bincount(x, w, 6), integers(0, 5, 9), (9,)),
]
