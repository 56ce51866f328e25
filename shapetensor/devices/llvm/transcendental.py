"""Vector `exp`, `log`, `tanh`, `erf` and their kin, for `f32` and `f64`, within 4 ulp.

Each reduces its argument to a short range and sums a polynomial there, with no branch.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .code import F32, F64, I32, I64, Register, Variable
from .conversions import convert

_DIGITS = {F32: 23, F64: 52}
_BIAS = {F32: 127, F64: 1023}
_BITS = {F32: I32, F64: I64}
_EXP_TERMS = {F32: 8, F64: 14}
_LOG_TERMS = {F32: 4, F64: 10}
_SINE_TERMS = {F32: 5, F64: 9}
_ARCTAN_TERMS = {F32: 9, F64: 20}
# Constants as sums of floats, so that a multiple of them can be subtracted without rounding.
_LOG_2 = {F32: (0.693359375, -2.12194440e-4), F64: (0.6931471803691238, 1.9082149292705877e-10)}
_LOG10_2 = (1233 / 4096, 4.605038981195214e-06)
_HALF_PI = {
    F32: (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15),
    F64: (1.5707963267948966, 6.123233995736766e-17, -1.4973849048591698e-33),
}
# Chebyshev fits, lowest power first: erf(x) / x in x² below 1, and log(1 - erf(x)) in x - 1 up to where erf is 1.
_ERF_NEAR = {
    F32: (
        1.12837917, -0.376126267, 0.112835947, -0.026854212, 0.00518908742, -0.000801686429, 7.87587506e-05,
    ),
    F64: (
        1.1283791670955126, -0.3761263890318375, 0.11283791670954879, -0.026866170645076792, 0.0052239776248180145,
        -0.000854832698083379, 0.0001205533111164271, -1.4925595266831182e-05, 1.6461000484121368e-06,
        -1.6350312701054695e-07, 1.4659775274047436e-08, -1.1372848856791674e-09, 5.957176147748911e-11,
    ),
}  # fmt: skip
_ERF_FAR = {
    F32: (
        -1.84960551, -2.6389677, -0.843104742, -0.0415757404, 0.010077808, -0.00205430096, 0.000320239566,
        -3.29608314e-05, 1.63715141e-06,
    ),
    F64: (
        -1.8496055099332482, -2.638967514234795, -0.8431072563583275, -0.04156109804938037, 0.010033825462634972,
        -0.0019779031986228326, 0.00023732547115646525, 2.6267990577569252e-05, -2.713550927299477e-05,
        9.567176249351182e-06, -2.0042076999507634e-06, 8.646472354339328e-08, 1.4152970860425964e-07,
        -7.846484305037978e-08, 2.7148106745723257e-08, -7.217267174036438e-09, 1.5518802262158816e-09,
        -2.733640797285654e-10, 3.930970685424521e-11, -4.550533230853445e-12, 4.139267766144228e-13,
        -2.847812684810216e-14, 1.3920849232129402e-15, -4.304840113498005e-17, 6.325520588718493e-19,
    ),
}  # fmt: skip
# And of the normal distribution's tail beyond x, times exp(x² / 2) * (x + centre), in (x - centre) / (x + centre).
_TAIL_CENTRE = {F32: 3.0, F64: 5.0}
_TAIL = {
    F32: (
        0.729083682, -0.509332168, 0.230018326, -0.0472581178, -0.0104685251, 0.00693562193, 0.00103679337,
        -0.000936460017, -0.000224372861, 3.70406007e-05,
    ),
    F64: (
        0.769193049750063, -0.6653825028900567, 0.49530561596997413, -0.3135331566712971, 0.1650203661705007,
        -0.06911863870647982, 0.020795066797569855, -0.002993376769094473, -0.0007978693748911934,
        0.000544899062695852, -5.937586616736071e-05, -4.9762853165030135e-05, 1.668170360977268e-05,
        3.981182741532577e-06, -2.7703209441469523e-06, -3.374965203524632e-07, 4.3443907263764586e-07,
        4.375841598285575e-08, -6.667529339227571e-08, -1.0618274174239376e-08, 7.630410417873182e-09,
        2.2249387677164435e-09,
    ),
}  # fmt: skip


def fma(first: Register, second: Any, addend: Any) -> Register:
    """first * second + addend, rounded once where the processor can."""
    return first.code.intrinsic("fmuladd", first, second, addend)


def magnitude(x: Register) -> Register:
    return x.code.intrinsic("fabs", x)


def polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    total = fma(x, coefficients[-1], coefficients[-2])
    for coefficient in reversed(coefficients[:-2]):
        total = fma(total, x, coefficient)
    return total


def _quick_polynomial(x: Register, coefficients: Sequence[float]) -> Register:
    """Takes its terms in pairs, which halves the wait for the result. For those whose terms fall quickly."""
    square, pairs = x * x, [*zip(coefficients[::2], coefficients[1::2], strict=True)]
    total, *earlier = [fma(x, high, low) for low, high in reversed(pairs)]
    for pair in earlier:
        total = fma(square, total, pair)
    return total


def at_most(x: Register, limit: float) -> Register:
    """Keeps NaN."""
    return (x > limit).select(limit, x)


def _shifter(x: Register) -> Register:
    """Adding this leaves no bits for a fraction, so the sum's low bits are the rounded number."""
    return x.code.constant(1.5 * 2.0 ** _DIGITS[x.dtype], x.dtype)


def _nearest_multiple(x: Register, parts: Sequence[float]) -> tuple[Register, Register]:
    """The integer n, plus the shifter, and the rest r in x = n * sum(parts) + r."""
    shifted = fma(x, 1 / math.fsum(parts), _shifter(x))
    multiple = shifted - _shifter(x)
    for part in parts:
        x = fma(multiple, -part, x)
    return shifted, x


def _integer(shifted: Register) -> Register:
    return shifted.viewed_as(_BITS[shifted.dtype]) - _shifter(shifted).viewed_as(_BITS[shifted.dtype])


def _scaled(x: Register, shifted: Register) -> Register:
    """x * 2**n, rounded once. AVX-512 has an instruction for it."""
    code, lanes = x.code, 64 // x.dtype.itemsize
    if not code.has_avx512 or x.lanes < lanes:
        half = (exponent := _integer(shifted)) >> 1  # two factors, since one cannot reach the subnormals or the largest
        return x * _power_of_two(half, x.dtype) * _power_of_two(exponent - half, x.dtype)
    name = f"llvm.x86.avx512.mask.scalef.p{'s' if x.dtype == F32 else 'd'}.512"
    all_lanes, usual_rounding = code.constant(-1, np.dtype(f"i{lanes // 8}")), code.constant(4, I32)
    return code.by_register(
        lambda one, power: code.call(name, x.dtype, lanes, one, power, one, all_lanes, usual_rounding),
        x,
        shifted - _shifter(x),
    )


def _power_of_two(exponent: Register, dtype: np.dtype[Any]) -> Register:
    return ((exponent + _BIAS[dtype]) << _DIGITS[dtype]).viewed_as(dtype)


def _small_expm1(x: Register) -> Register:
    return fma(x * x, _quick_polynomial(x, [1 / math.factorial(power) for power in range(2, _EXP_TERMS[x.dtype])]), x)


def _exponential(x: Register, doubling: float, reduced: Callable[[Register], tuple[Register, Register]]) -> Register:
    """2 ** (x / doubling), given the shifted integer n and the rest r that make it 2**n * exp(r)."""
    # What underflows is kept out of the arithmetic, where some processors would take a hundred cycles on it.
    lowest = -(_BIAS[x.dtype] + _DIGITS[x.dtype] + 1) * doubling
    bounded = at_most(x, (_BIAS[x.dtype] + 2) * doubling)
    shifted, rest = reduced((bounded < lowest).select(lowest, bounded))
    return _scaled((x < lowest).select(0, _small_expm1(rest) + 1.0), shifted)


def exp(x: Register) -> Register:
    return _exponential(x, math.log(2), lambda bounded: _nearest_multiple(bounded, _LOG_2[x.dtype]))


def exp2(x: Register) -> Register:
    def reduced(bounded: Register) -> tuple[Register, Register]:
        shifted, rest = _nearest_multiple(bounded, [1.0])
        return shifted, rest * math.log(2)

    return _exponential(x, 1, reduced)


def _expm1_within_range(x: Register) -> tuple[Register, Register, Register]:
    shifted, rest = _nearest_multiple(x, _LOG_2[x.dtype])
    exponent, small = _integer(shifted), _small_expm1(rest)
    half_scale = _power_of_two(exponent - 1, x.dtype)
    return fma(half_scale, small, half_scale - 0.5) * 2.0, exponent, small


def expm1(x: Register) -> Register:
    bounded = (x < -40).select(-40, at_most(x, (_BIAS[x.dtype] + 1.25) * math.log(2)))
    result, exponent, small = _expm1_within_range(bounded)
    return exponent.equals(0).select(x.code.intrinsic("copysign", small, x), result)


def tanh(x: Register) -> Register:
    grown, _, _ = _expm1_within_range(at_most(magnitude(x), 20) * 2.0)
    return x.code.intrinsic("copysign", grown / (grown + 2.0), x)


def _logarithm(x: Register, joined: Callable[[Register, Register], Register], terms: int = 0) -> Register:
    """A logarithm, which is `joined` from a whole power of 2 and the natural logarithm of the rest."""
    dtype, digits = x.dtype, _DIGITS[x.dtype]
    subnormal = x < float(np.finfo(dtype).tiny)
    bits = subnormal.select(x * 2.0**digits, x).viewed_as(_BITS[dtype])
    # x = 2**exponent * (1 + fraction), with 1 + fraction between 1/√2 and √2.
    exponent = (bits - int(dtype.type(math.sqrt(0.5)).view(_BITS[dtype]))) >> digits
    fraction = (bits - (exponent << digits)).viewed_as(dtype) - 1.0
    power = convert(convert(subnormal.select(exponent - digits, exponent), I32), dtype)
    # log(1 + f) = 2 atanh(s) with s = f / (2 + f), and 2s = f - s * f.
    ratio = fraction / (fraction + 2.0)
    square = ratio * ratio
    series = polynomial(square, [2 / (2 * term + 3) for term in range(terms or _LOG_TERMS[dtype])])
    result = joined(power, fma(ratio, fma(square, series, -fraction), fraction))
    return (x > 0).select((x < math.inf).select(result, x), x.equals(0).select(-math.inf, math.nan, dtype))


def log(x: Register) -> Register:
    high, low = _LOG_2[x.dtype]
    return _logarithm(x, lambda power, rest: fma(power, high, fma(power, low, rest)))


def log2(x: Register) -> Register:
    return _logarithm(x, lambda power, rest: fma(rest, 1 / math.log(2), power))


def log10(x: Register) -> Register:
    high, low = _LOG10_2
    return _logarithm(x, lambda power, rest: fma(power, high, fma(rest, math.log10(math.e), power * low)))


def log1p(x: Register) -> Register:
    total = x + 1.0
    lost = (x - (total - 1.0)) / total  # what rounding the sum dropped, to first order
    return total.equals(1).select(x, log(total) + lost.equals(lost).select(lost, 0))


def erf(x: Register) -> Register:
    size = magnitude(x)
    near = size * polynomial(size * size, _ERF_NEAR[x.dtype])
    shifted, rest = _nearest_multiple(
        polynomial(at_most(size - 1.0, 3 if x.dtype == F32 else 5), _ERF_FAR[x.dtype]), _LOG_2[x.dtype]
    )
    far = fma(-1.0 - _small_expm1(rest), _power_of_two(_integer(shifted), x.dtype), 1.0)
    return x.code.intrinsic("copysign", (size >= 1).select(far, near), x)


def normal_cdf(x: Register) -> Register:
    """Far out, it also has the error of rounding x². Its `exp` is the density's, which `gelu`'s slope shares."""
    centre = _TAIL_CENTRE[x.dtype]
    inverse = x.code.constant(1, x.dtype) / (magnitude(x) + centre)
    tail = _quick_polynomial(fma(inverse, -2 * centre, 1.0), _TAIL[x.dtype]) * inverse * exp(x * x * -0.5)
    return (x > 0).select(1.0 - tail, tail)


def _sine(x: Register, quarter_turns: int, name: str) -> Register:
    shifted, rest = _nearest_multiple(x, _HALF_PI[x.dtype])
    quadrant, square, terms = _integer(shifted) + quarter_turns, rest * rest, _SINE_TERMS[x.dtype]
    odd = polynomial(square, [(-1) ** term / math.factorial(2 * term + 1) for term in range(1, terms)])
    even = polynomial(square, [(-1) ** term / math.factorial(2 * term) for term in range(terms + 1)])
    value = (quadrant & 1).equals(0).select(fma(rest * square, odd, rest), even)
    huge = magnitude(x) > (1e5 if x.dtype == F32 else 1e9)  # needs more digits of π than we carry
    return _unless(huge, (quadrant & 2).equals(0).select(value, -value), name, x)


def sin(x: Register) -> Register:
    return x.equals(0).select(x, _sine(x, 0, "sin"))


def cos(x: Register) -> Register:
    return _sine(x, 1, "cos")


def arctan2(y: Register, x: Register) -> Register:
    code = y.code
    y, x = code.matched(y, x)
    steep = magnitude(y) > magnitude(x)
    small, large = steep.select(magnitude(x), magnitude(y)), steep.select(magnitude(y), magnitude(x))
    # Past tan(π/8), the angle is measured from the diagonal.
    far = small > large * (math.sqrt(2) - 1)
    ratio = far.select(small - large, small) / far.select(small + large, large.equals(0).select(1, large))
    series = polynomial(ratio * ratio, [(-1) ** term / (2 * term + 1) for term in range(1, _ARCTAN_TERMS[x.dtype])])
    angle = fma(ratio * ratio * ratio, series, ratio) + far.select(math.pi / 4, 0, x.dtype)
    angle = steep.select(math.pi / 2 - angle, angle)
    angle = (x.viewed_as(_BITS[x.dtype]) < 0).select(math.pi - angle, angle)
    return _unless(~(small + large < math.inf), code.intrinsic("copysign", angle, y), "atan2", y, x)


def fmod(number: Register, divisor: Register) -> Register:
    """The exact remainder, with the sign of the number."""
    code = number.code
    number, divisor = code.matched(number, divisor)
    size, step = magnitude(number), magnitude(divisor)
    quotient = code.intrinsic("trunc", size / step)
    rest = code.intrinsic("fma", -quotient, step, size)
    rest = code.intrinsic("copysign", (rest < 0).select(rest + step, rest), number)  # the division may round up
    return _unless(~((quotient < 2.0 ** _DIGITS[size.dtype]) & (step < math.inf)), rest, "fmod", number, divisor)


def except_where(rare: Register, unusual: Callable[[], Register], usual: Register) -> Register:
    """The usual result, and in the rare lanes one that is computed only if there are any."""
    result = Variable(usual)
    with usual.code.when(usual.code.any(rare)):
        result.set(rare.select(unusual(), usual))
    return result.get()


def _unless(rare: Register, usual: Register, name: str, *arguments: Register) -> Register:
    """The usual result, and in the rare lanes that of the math library's function."""
    return except_where(rare, lambda: usual.code.library(name, *arguments), usual)


def power(base: Register, exponent: Register) -> Register:
    code = base.code
    if base.dtype == F64:
        return code.library("pow", base, exponent)
    # In double precision, but with only the terms that 32 bits of the result need.
    logarithm = _logarithm(convert(magnitude(base), F64), lambda power, rest: fma(rest, 1 / math.log(2), power), 6)
    product = at_most(logarithm * convert(exponent, F64), 200)
    shifted, rest = _nearest_multiple((product < -200).select(-200, product), [1.0])
    series = _quick_polynomial(rest, [math.log(2) ** power / math.factorial(power) for power in range(10)])
    is_one = exponent.equals(0) | magnitude(base).equals(1) & exponent.equals(exponent) | base.equals(1)
    size = is_one.select(1, convert(_scaled(series, shifted), F32))
    whole = code.intrinsic("rint", exponent).equals(exponent)
    odd = whole & code.intrinsic("rint", exponent * 0.5).differs(exponent * 0.5)
    signed = odd.select(code.intrinsic("copysign", size, base), size)
    return ((base < 0) & (base > -math.inf) & ~whole).select(math.nan, signed)
