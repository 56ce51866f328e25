"""Cases for `st.special`."""

from functools import partial

import numpy as np
from scipy import special

import shapetensor as st

from .case import Case, distinct, positive

# On both sides of each place where a formula changes, and between the poles.
GAMMAS = np.array([-3.3, -0.7, -0.3, 0.3, 0.9, 1.7, 2.6, 4.4, 4.7, 8.2, 8.9, 30])
CHANCES = np.array([0.01, 0.2, 0.5, 0.6, 0.97])


def case(name, *inputs, **options):
    return Case(f"special.{name}", getattr(st.special, name), getattr(special, name), *inputs, **options)


CASES = [
    case("gammaln", GAMMAS),
    case("digamma", GAMMAS),
    Case("special.polygamma", partial(st.special.polygamma, 2), partial(special.polygamma, 2), GAMMAS),
    case("betaln", GAMMAS[2:, None].repeat(3, 1), np.array([0.55, 6, 20])),
    *(case(name, distinct(3, 7)) for name in ("erfc", "ndtr", "log_expit")),
    case("log_ndtr", np.array([-30, -9, -7, -1, 0, 0.5, 3])),
    case("erfinv", CHANCES * 2 - 1),
    *(case(name, CHANCES) for name in ("ndtri", "logit")),
    *(case(name, (3, 5), positive(5)) for name in ("xlogy", "xlog1py")),
]
