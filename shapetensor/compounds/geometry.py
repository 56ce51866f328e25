"""Windows that slide over padded spatial axes, as convolutions and pools have."""

from collections.abc import Sequence
from typing import NamedTuple

from ..primitives.layout import embed, full, sliced, whole, windows
from ..primitives.values import Sizes, Value
from ..shapes.varying import extents, interval


class Geometry(NamedTuple):
    """How a kernel moves over an input. `before` counts the zeros in front of each spatial axis."""

    inputs: Sizes
    outputs: Sizes
    kernel: Sizes
    stride: Sizes
    dilation: Sizes
    before: Sizes
    groups: int = 1

    def spans(self) -> list[range]:
        """The positions that the windows cover on each axis, counted from the input's first."""
        return [
            interval(-pad, (count - 1) * step + (taps - 1) * gap + 1 - pad)
            for count, taps, step, gap, pad in zip(self.outputs, self.kernel, self.stride, self.dilation, self.before)
        ]


def cover(x: Value, spans: Sequence[range]) -> Value:
    """The last axes at these positions, with zeros where they lie outside."""
    leading = x.shape[: x.ndim - len(spans)]
    shape = (*leading, *extents(spans))
    inside = [interval(max(span.start, 0), min(span.stop, size)) for span, size in zip(spans, x.shape[len(leading) :])]
    if not all(inside):
        return full(shape, 0, x.dtype)
    if (region := (*whole(leading), *inside)) != whole(x.shape):
        x = sliced(x, region=region)
    placed = [interval(kept.start - span.start, kept.stop - span.start) for kept, span in zip(inside, spans)]
    return embed(x, (*whole(leading), *placed), shape)


def unfold(padded: Value, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Value:
    """A view in which the last axes count windows, and as many new ones run through each."""
    first = padded.ndim - len(kernel)
    for axis, (taps, step, gap) in enumerate(zip(kernel, stride, dilation), first):
        padded = windows(padded, axis=axis, size=taps, step=step, dilation=gap)
    return padded
