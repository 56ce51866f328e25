"""Compounds as ONNX's whole operators. One that is `Unsupported` in this form is written as its formula."""

from collections.abc import Callable, Sequence
from functools import reduce
from math import inf, prod
from operator import sub
from typing import Any

import numpy as np

from ..compounds.geometry import Geometry
from ..primitives.reductions import Fold, reduce_max, reduce_mean, reduce_min
from ..primitives.values import NumpyDtype, Sizes
from ..shapes.varying import varies
from .sizes import number, same
from .structure import broadcast, iota, padded, reshape
from .wires import BOOL, Unsupported, Wire, cast, constant, operator, where


def _require(condition: object) -> None:
    if not condition:
        raise Unsupported


def _reach(geometry: Geometry) -> list[int]:
    return [(taps - 1) * gap + 1 for taps, gap in zip(geometry.kernel, geometry.dilation)]


def _overhang(geometry: Geometry) -> list[int]:
    """How far the last window goes past the input's end."""
    return [span.stop - size for span, size in zip(geometry.spans(), geometry.inputs)]


def _after(geometry: Geometry) -> list[int]:
    """Padding at the end with which the windows that fit are the outputs: a fixed one, where any is."""
    _require(not varies(*geometry.kernel, *geometry.stride, *geometry.dilation, *geometry.before))

    def fitting(size: int, count: int, before: int, reach: int, step: int, overhang: int) -> int:
        tried = before, *range(reach + before + step)
        return next((pad for pad in tried if same((size + before + pad - reach) // step + 1, count)), overhang)

    sides = geometry.inputs, geometry.outputs, geometry.before, _reach(geometry), geometry.stride, _overhang(geometry)
    return list(map(fitting, *sides))


def _sliding(geometry: Geometry, before: Sequence[int], after: Sequence[int]) -> dict[str, Any]:
    _require(not varies(*geometry.kernel, *geometry.stride, *geometry.dilation, *before, *after, geometry.groups))
    settings = {"kernel_shape": geometry.kernel, "strides": geometry.stride, "dilations": geometry.dilation}
    return {name: list(sizes) for name, sizes in {**settings, "pads": [*before, *after]}.items()}


def _convolve(x: Wire, weight: Wire, *, geometry: Geometry) -> Wire:
    return operator("Conv", x, weight, group=geometry.groups, **_sliding(geometry, geometry.before, _after(geometry)))


def _convolve_transposed(y: Wire, weight: Wire, *, geometry: Geometry) -> Wire:
    overhang = _overhang(geometry)
    _require(not varies(*overhang) and all(-over < step for over, step in zip(overhang, geometry.stride)))
    settings = _sliding(geometry, geometry.before, [max(over, 0) for over in overhang])
    extra = [max(-over, 0) for over in overhang]
    return operator("ConvTranspose", y, weight, group=geometry.groups, output_padding=extra, **settings)


def _images(x: Wire, spatial: int) -> Wire:
    """With exactly two leading axes."""
    leading = x.shape[:-spatial]
    return reshape(x, (prod(leading[:-1]), prod(leading[-1:]), *x.shape[-spatial:]))


def _pool(x: Wire, *, fold: Fold, geometry: Geometry, margins: Sizes, result: Sizes) -> Wire:
    if fold is reduce_min:
        return -_pool((-x).shaped(x.shape), fold=reduce_max, geometry=geometry, margins=margins, result=result)
    x, before, after = _images(x, len(margins)), list(geometry.before), _after(geometry)
    is_plain = not varies(*after) and all(pad < taps for pad, taps in zip([*before, *after], geometry.kernel * 2))
    if fold is not reduce_mean:
        if not is_plain:
            x, before, after = padded(x, before, after, -inf), [0] * len(before), [0] * len(after)
        return reshape(operator("MaxPool", x, **_sliding(geometry, before, after)), result)
    _require(is_plain)
    counts_all = any(margins) and [*margins] == before == after
    if not counts_all:
        ends = list(map(min, margins, after))
        x, before, after = padded(x, margins, ends), list(map(sub, before, margins)), list(map(sub, after, ends))
    found = operator("AveragePool", x, count_include_pad=int(counts_all), **_sliding(geometry, before, after))
    return reshape(found, result)


def _global_pool(x: Wire, *, fold: Fold, spatial: int, result: Sizes) -> Wire:
    _require(fold is reduce_mean)
    images = _images(x, spatial)
    return reshape(operator("GlobalAveragePool", images).shaped((*images.shape[:2], *[1] * spatial)), result)


def _adaptive_pool(x: Wire, *, fold: Fold, outputs: Sizes, result: Sizes) -> Wire:
    inputs, ones, zeros = x.shape[-len(outputs) :], (1,) * len(outputs), (0,) * len(outputs)
    if same(outputs, ones) and fold is reduce_mean:
        return _global_pool(x, fold=fold, spatial=len(outputs), result=result)
    _require(not varies(*inputs, *outputs) and not any(size % count for size, count in zip(inputs, outputs)))
    kernel = tuple([size // count for size, count in zip(inputs, outputs)])
    return _pool(
        x, fold=fold, geometry=Geometry(inputs, outputs, kernel, kernel, ones, zeros), margins=zeros, result=result
    )


def _normalize(x: Wire, eps: Wire, *affine: Wire, axes: Sizes, centred: bool) -> Wire:
    first = len(x.shape) - len(axes)
    _require(axes and sorted(axes) == list(range(first, len(x.shape))) and eps.array is not None and not eps.shape)
    _require(x.dtype.itemsize <= 4)  # the attribute is an f32
    epsilon, trailing = float(eps.array), x.shape[first:]
    if all(same(one.shape, trailing) for one in affine):
        operands = [cast(one, x.dtype) for one in affine] or [broadcast(constant(1, x.dtype), trailing)]
        _require(centred or len(operands) == 1)
        return operator(
            "LayerNormalization" if centred else "RMSNormalization", x, *operands, axis=first, epsilon=epsilon
        )
    _require(centred and first == 2 and not varies(x.shape[1]))  # groups of channels
    plain = [constant(np.full(x.shape[1], fill, x.dtype)) for fill in (1, 0)]
    found = operator("InstanceNormalization", x, *plain, epsilon=epsilon) * cast(affine[0], x.dtype)
    return found + cast(affine[1], x.dtype) if affine[1:] else found


def _normalize_by(x: Wire, mean: Wire, variance: Wire, *affine: Wire, axis: int, eps: float) -> Wire:
    _require(axis == 1 and x.dtype.itemsize <= 4)
    plain = [broadcast(constant(fill, x.dtype), mean.shape) for fill in (1, 0)]
    vectors = [cast(one, mean.dtype) for one in (x, *affine, *plain[len(affine) :], mean, variance)]
    return cast(operator("BatchNormalization", *vectors, epsilon=float(eps)), x.dtype)


def _joint_mask(masks: Sequence[Wire], dtype: NumpyDtype) -> Wire:
    """One of bools if all are, and otherwise one to add."""
    if all(mask.dtype == BOOL for mask in masks):
        return reduce(Wire.__and__, masks)
    zero = constant(0, dtype)
    return reduce(Wire.__add__, [where(one, zero, -inf) if one.dtype == BOOL else cast(one, dtype) for one in masks])


def _attend(query: Wire, _: Wire, key: Wire, value: Wire, *masks: Wire, causal: bool, **others: object) -> Wire:
    _require(not any(setting is not None and setting != 0 for setting in others.values()))  # such as dropout
    shape, scale = query.shape, 1.0
    if query.kind == "Mul":
        unscaled, factor = query.operands
        if factor.array is not None and not factor.shape and factor.array > 0:  # the operator takes its root
            query, scale = unscaled.shaped(shape), float(factor.array)
    operands = [reshape(one, (1,) * (len(shape) - len(one.shape)) + one.shape) for one in (query, key, value, *masks)]
    is_single = same(shape[-2], 1)
    if is_single and len(shape) > 4 and _is_shared(*operands[1:3]):  # the heads of a group are as many queries
        operands = [reshape(one, (*one.shape[:-3], prod(one.shape[-3:-1]), one.shape[-1])) for one in operands]
    found = _attention(*operands, causal=causal and not is_single, scale=scale)
    return cast(reshape(found, (*shape[:-1], value.shape[-1])), value.dtype)


def _is_shared(key: Wire, value: Wire) -> bool:
    return len(key.shape) > 2 and same((key.shape[-3], value.shape[-3]), (1, 1))


def _attention(query: Wire, key: Wire, value: Wire, *masks: Wire, causal: bool, scale: float) -> Wire:
    """Of operands of one rank. The operator has one axis of examples and one of heads, a run of which share keys."""
    leading, queries, keys, is_shared = query.shape[:-2], query.shape[-2], key.shape[-2], _is_shared(key, value)
    cut = max(len(leading) - 1 - (is_shared and len(leading) > 2), 0)

    def heads(x: Wire, own: Sequence[int]) -> Wire:
        return reshape(broadcast(x, (*own, *x.shape[-2:])), (prod(own[:cut]), prod(own[cut:]), *x.shape[-2:]))

    def spanned(part: slice) -> Sequence[int]:
        is_spanned = any(not same(prod(one.shape[:-2][part]), 1) for one in masks)
        return leading[part] if is_spanned else [1] * len(leading[part])

    sources = [*leading[:-1], 1] if is_shared else leading
    operands = [heads(query, leading), *(heads(cast(one, query.dtype), sources) for one in (key, value))]
    is_square = causal and same(queries, keys)  # otherwise it would align the first query with the first key
    if causal and not is_square:
        last_seen = reshape(iota(queries), (queries, 1)) + number(keys - queries)
        masks = (*masks, (iota(keys) <= last_seen).shaped((queries, keys)))
    if masks:
        own = [*spanned(slice(cut)), *spanned(slice(cut, None))]
        operands.append(heads(broadcast(_joint_mask(masks, query.dtype), (*own, queries, keys)), own))
    floats = [at for at, one in enumerate(operands) if one.dtype != BOOL]
    found = operator("Attention", *operands, typed=floats, scale=scale, is_causal=int(is_square))
    return found.shaped((*operands[0].shape[:-1], value.shape[-1]))


RULES: dict[str, Callable[..., Wire]] = {
    "convolve": _convolve,
    "convolve_transposed": _convolve_transposed,
    "pool": _pool,
    "global_pool": _global_pool,
    "adaptive_pool": _adaptive_pool,
    "normalize": _normalize,
    "normalize_by": _normalize_by,
    "attend": _attend,
}
