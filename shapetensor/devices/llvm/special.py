"""The special functions for vectors of `f32` and `f64`. Rare arguments, such as negative ones, take a branch."""

import math
from collections.abc import Callable

from ...primitives.special import BERNOULLI
from .code import F32, F64, Register
from .transcendental import at_most, except_where, exp, fma, log, log1p, magnitude, polynomial

# From this size on, so many terms of the series for large arguments give every digit.
_LARGE = {F32: 4.5, F64: 8.5}
_SERIES_TERMS = {F32: 4, F64: 9}
_SINE_TERMS = {F32: 7, F64: 11}
_NEWTON_STEPS = {F32: 2, F64: 3}
_LOG_ROOT_TAU = math.log(math.tau) / 2

# Chebyshev fits, lowest power first.
# log Γ(2 + t) / t, for t within ±1/2.
_LOG_GAMMA = {
    F32: (
        0.422784343, 0.322467018, -0.0673532729, 0.0205816306, -0.00736634468, 0.00287882691, -0.00131276862,
        0.000570346921,
    ),
    F64: (
        0.42278433509846713, 0.32246703342411326, -0.0673523010531956, 0.020580808427780335, -0.007385551028937974,
        0.002890510331036772, -0.0011927539009204018, 0.0005096695153484373, -0.00022315497868931946,
        9.945767440096764e-05, -4.492371708374659e-05, 2.0505584372896933e-05, -9.456338120610123e-06,
        4.3847319318293745e-06, -1.9741884532905586e-06, 9.199898075671394e-07, -5.812501250599261e-07,
        2.7880013392491846e-07,
    ),
}  # fmt: skip
# ψ(x) / (x - its root), in x - 3/2, for x from 1 to 2.
_DIGAMMA = {
    F32: (
        0.951055897, -0.423627499, 0.240538374, -0.148398759, 0.0951178204, -0.0620574628, 0.0393591358, -0.0257789427,
        0.0239297144, -0.0163877838,
    ),
    F64: (
        0.951055876031833, -0.4236274212814606, 0.2405424842407739, -0.14840492305388006, 0.09498872445498366,
        -0.06192213327556183, 0.04076083381023946, -0.02697579665686472, 0.017907252496345213, -0.011908220169786002,
        0.007926943794456376, -0.0052799364178857415, 0.0035190141649363805, -0.0023455016279107115,
        0.0015565879761797945, -0.0010364227247828023, 0.0007234757252061551, -0.00048606417050412354,
        0.00022695205071257896, -0.00014460384609240088, 0.0002599100450715037, -0.00017837342400462423,
    ),
}  # fmt: skip
# The normal distribution's tail beyond any x, times exp(x² / 2) * (x + 4), in (x - 4) / (x + 4).
_TAIL = {
    F32: (
        0.755285131, -0.607896404, 0.387137394, -0.186526711, 0.0603966483, -0.00751223138, -0.00347995464,
        0.0015637869, 0.000133653387, -0.00015732057, -1.7310823e-06,
    ),
    F64: (
        0.7552851304157515, -0.6078966419718923, 0.3871374007422149, -0.1865218579596366, 0.060396574890917876,
        -0.007540188967386312, -0.0034796923670479736, 0.0016308184674099085, 0.00013334430941183256,
        -0.00023109501736277426, -1.908246351414571e-06, 3.514511190283765e-05, 7.166587641195121e-07,
        -5.921611045923978e-06, -6.298367338492369e-07, 1.0247851016552774e-06, 2.7246296951145873e-07,
        -1.597739614223922e-07, -8.686647015997893e-08, 1.7844927772981415e-08, 2.1427603843452355e-08,
        -5.873626764987191e-10, -3.73064508186837e-09, -1.1997782031253095e-10, 3.403312308649495e-10,
    ),
}  # fmt: skip
# erfinv(x) / x in w - 3, where w = -log(1 - x²) is up to 6.
_INVERSE_ERF = {
    F32: (
        1.62354201, 0.241630416, -0.00573816625, -0.000836206386, 0.000195101917, -1.27031859e-05, -1.76749825e-06,
        4.4756719e-07, -1.94267109e-08, -5.43062559e-09, 6.75192141e-10,
    ),
    F64: (
        1.6235420064648298, 0.2416304041661583, -0.005738135221005945, -0.0008361817769094989, 0.00019506132441363052,
        -1.2716422638192975e-05, -1.748002096534859e-06, 4.499854247525893e-07, -2.3688726413848473e-08,
        -5.467178461610081e-09, 1.110797500171456e-09, -3.142578803605201e-11, -1.7328563538941474e-11,
        2.6990340969813607e-12, 6.195917605823847e-15, -5.2942848513333265e-14, 6.338319125043601e-15,
        2.7569081918015037e-16, -1.6249087563903368e-16, 1.274711679665735e-17, 2.038492755460311e-18,
        -3.859543802372078e-19, -1.0155409963159694e-20, 4.227077916434551e-21,
    ),
}  # fmt: skip
# The root of ψ, less 1, as a sum of two floats.
_DIGAMMA_ROOT = {F32: (0.4616321325302124, 1.24381499e-08), F64: (0.46163214496836236, -1.5522348162858677e-17)}


def _inverse(x: Register) -> Register:
    return x.code.constant(1, x.dtype) / x


def _sine_of_turn(x: Register) -> Register:
    """sin(πx) / π, for x within ±1/2."""
    series = [(-(math.pi**2)) ** term / math.factorial(2 * term + 1) for term in range(_SINE_TERMS[x.dtype])]
    return x * polynomial(x * x, series)


def _bernoulli_series(inverse: Register, divisor: Callable[[int], int]) -> Register:
    """The sum of B(n) / divisor(n) * inverse ** (n - 2) over even n."""
    numbers = enumerate(BERNOULLI[: _SERIES_TERMS[inverse.dtype]], 1)
    small = (inverse < 1e-9).select(0, inverse)  # keeps subnormals out of the arithmetic
    return polynomial(small * small, [number / divisor(2 * term) for term, number in numbers])


def _beyond_stirling(x: Register) -> Register:
    """What Stirling's formula lacks of log Γ(x)."""
    inverse = _inverse(x)
    return inverse * _bernoulli_series(inverse, lambda n: n * (n - 1))


def _log_gamma_from_minus_half(x: Register) -> Register:
    is_large, nearest = x >= _LARGE[x.dtype], x.code.intrinsic("rint", x)
    rest = x - nearest
    # Γ(x) is Γ(2 + rest) times these factors, or below 3/2 divided by them.
    factors = (nearest < 1).select(magnitude(fma(x, x, x)), (nearest < 2).select(x, 1))
    for step in range(1, int(_LARGE[x.dtype]) - 1):
        factors = (nearest > step + 1).select(factors * (x - float(step)), factors)
    logarithm = log(is_large.select(x, factors))
    near = fma(rest, polynomial(rest, _LOG_GAMMA[x.dtype]), (nearest < 2).select(-logarithm, logarithm))
    return is_large.select(fma(x - 0.5, logarithm - 1.0, _beyond_stirling(x) + (_LOG_ROOT_TAU - 0.5)), near)


def log_gamma(x: Register) -> Register:
    is_reflected = x < -0.5
    found = _log_gamma_from_minus_half(is_reflected.select(-x, x))

    def reflected() -> Register:
        sine = _sine_of_turn(x - x.code.intrinsic("rint", x))
        return x.equals(-math.inf).select(x, sine.equals(0).select(math.inf, -log(magnitude(x * sine)) - found))

    return except_where(is_reflected, reflected, found)


def log_beta(a: Register, b: Register) -> Register:
    """Of large arguments, the three log Γ would cancel. So their series are subtracted term by term."""
    a, b = a.code.matched(a, b)
    small, large, total, threshold = (a < b).select(a, b), (a < b).select(b, a), a + b, _LARGE[a.dtype]
    is_large = (large >= threshold) & (total >= threshold)

    def by_series() -> Register:
        ratio = small / large
        # This is (large - 1/2) * log(total / large), in a form that outlasts a ratio that underflows.
        grown = (magnitude(ratio) < 1e-18).select(small, (large - 0.5) * log1p(ratio))
        shared = _beyond_stirling(large) - _beyond_stirling(total) - grown
        is_one = small < threshold
        logarithm = log(is_one.select(total, ratio / (ratio + 1.0)))
        of_both = fma(small, logarithm, fma(log(small), -0.5, _beyond_stirling(small) + _LOG_ROOT_TAU))
        found = is_one.select(fma(small, 1.0 - logarithm, first), of_both) + shared
        return (large.equals(math.inf) & (small > 0)).select(
            -math.inf, (is_one & first.equals(math.inf)).select(first, found)
        )

    def directly() -> Register:
        found = first + (log_gamma(large) - log_gamma(total))
        return except_where(first.equals(math.inf), at_pole, found)

    def at_pole() -> Register:
        """One of Γ(total) may cancel it, and leaves B(1 - total, large)."""
        cancels = (large > 0) & (total <= 0) & large.equals(a.code.intrinsic("rint", large))
        return cancels.select(log_gamma(1.0 - total) + log_gamma(large) - log_gamma(1.0 - small), math.inf)

    first = log_gamma(small)
    return except_where(~is_large, directly, except_where(is_large, by_series, first))


def digamma(x: Register) -> Register:
    code, given, dtype = x.code, x, x.dtype
    x = (given < 0).select(1.0 - given, given)
    is_large, whole = x >= _LARGE[dtype], code.intrinsic("floor", x)
    rest, (root, root_low) = x - whole, _DIGAMMA_ROOT[dtype]
    # ψ(x) is ψ(1 + rest) plus a sum of reciprocals, which is gathered into one fraction.
    above, below = (whole < 1).select(-1, 0, dtype), (whole < 1).select(x, 1)
    for step in range(1, int(_LARGE[dtype])):
        counts, factor = whole > step, x - float(step)
        above, below = counts.select(fma(above, factor, below), above), counts.select(below * factor, below)
    fraction = is_large.select(1, above) / is_large.select(x, below)
    near = fma(rest - root - root_low, polynomial(rest - 0.5, _DIGAMMA[dtype]), fraction)
    found = is_large.select(log(x) - fraction * fma(fraction, _bernoulli_series(fraction, lambda n: n), 0.5), near)

    def reflected() -> Register:
        turn = given - code.intrinsic("rint", given)
        cotangent = _sine_of_turn(0.5 - magnitude(turn)) / _sine_of_turn(turn)
        return turn.equals(0).select(math.nan, fma(cotangent, -math.pi, found))

    return except_where(given < 0, reflected, found)


def _scaled_tail(size: Register) -> Register:
    """The normal distribution's tail beyond a size, over exp(-size² / 2)."""
    inverse = _inverse(size + 4.0)
    return polynomial(fma(inverse, -8, 1.0), _TAIL[size.dtype]) * inverse


def _bell(x: Register, scale: float) -> Register:
    """exp(-scale * x²), for a power of two as the scale, without the error of rounding x²."""
    size = at_most(magnitude(x), 64)
    square = size * size
    return exp(square * -scale) * fma(x.code.intrinsic("fma", size, size, -square), -scale, 1.0)


def erfc(x: Register) -> Register:
    tail = _scaled_tail(magnitude(x) * math.sqrt(2)) * 2.0 * _bell(x, 1)
    return x.equals(0).select(1, (x < 0).select(2.0 - tail, tail))


def ndtr(x: Register) -> Register:
    tail = _scaled_tail(magnitude(x)) * _bell(x, 0.5)
    return x.equals(0).select(0.5, (x > 0).select(1.0 - tail, tail))


def log_ndtr(x: Register) -> Register:
    scaled = _scaled_tail(magnitude(x))
    tail = scaled * _bell(x, 0.5)
    rest = 1.0 - tail
    logarithm = log((x > 0).select(rest, scaled))
    lost = (tail + (rest - 1.0)) * (tail + 1.0)  # by rounding the rest, and over it, to first order
    return (x > 0).select(rest.equals(1).select(-tail, logarithm - lost), fma(x * -0.5, x, logarithm))


def hazard(x: Register) -> Register:
    scaled, bell = _scaled_tail(magnitude(x)), _bell(x, 0.5)
    return (x > 0).select(bell, 1) * math.tau**-0.5 / (x > 0).select(fma(-scaled, bell, 1.0), scaled)


def _inverse_erf(x: Register, room: Register) -> Register:
    """Given also 1 - x², which near ±1 has digits that x lacks."""
    depth = -log(room)

    def far() -> Register:
        """Newton's method for -log(erfc(root)) = target, from the first terms of its series."""
        target = depth + log(magnitude(x) + 1.0)
        root = x.code.intrinsic("sqrt", fma(log(target * math.pi), -0.5, target))
        for _ in range(_NEWTON_STEPS[x.dtype]):
            scaled = _scaled_tail(root * math.sqrt(2))
            root = fma(fma(-root, root, target) + log(scaled * 2.0), scaled * math.sqrt(math.pi), root)
        return x.code.intrinsic("copysign", room.equals(0).select(math.inf, root), x)

    return except_where(depth > 6, far, x * polynomial(depth - 3.0, _INVERSE_ERF[x.dtype]))


def erfinv(x: Register) -> Register:
    return _inverse_erf(x, (1.0 - x) * (x + 1.0))


def ndtri(p: Register) -> Register:
    return _inverse_erf(fma(p, 2, -1.0), p * 4.0 * (1.0 - p)) * math.sqrt(2)


FUNCTIONS: dict[str, Callable[..., Register]] = {
    function.__name__: function
    for function in (log_gamma, log_beta, digamma, erfc, ndtr, log_ndtr, hazard, erfinv, ndtri)
}
