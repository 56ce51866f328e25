"""Windows that slide over padded spatial axes, as convolutions and pools have."""

from collections.abc import Sequence
from typing import NamedTuple

from ..primitives.layout import embed, full, sliced, whole, windows
from ..primitives.values import Sizes, Value
from ..shapes.varying import extents, interval, varies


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

    def turned(self) -> "Geometry":
        """With a stride of 1, how the flipped kernel moves over the outputs to reach the inputs."""
        before = [(taps - 1) * gap - pad for taps, gap, pad in zip(self.kernel, self.dilation, self.before)]
        return self._replace(inputs=self.outputs, outputs=self.inputs, before=tuple(before))


def _inside(span: range, size: int) -> range:
    """A tie goes the way that most sizes do: windows that start in padding end there too, and others end short."""
    return interval(0, min(size, span.stop)) if span.start < 0 else interval(span.start, min(span.stop, size))


def _is_whole(span: range, size: int) -> bool:
    """Not where that holds only for some sizes, such as those that a stride divides."""
    return span.start == 0 and not varies(span.stop - size) and span.stop == size


def cover(x: Value, spans: Sequence[range]) -> Value:
    """The last axes at these positions, with zeros where they lie outside."""
    leading = x.shape[: x.ndim - len(spans)]
    shape = (*leading, *extents(spans))
    inside = list(map(_inside, spans, x.shape[len(leading) :]))
    if not all(inside):
        return full(shape, 0, x.dtype)
    if not all(map(_is_whole, inside, x.shape[len(leading) :])):
        x = sliced(x, region=(*whole(leading), *inside))
    placed = [interval(kept.start - span.start, kept.stop - span.start) for kept, span in zip(inside, spans)]
    return embed(x, (*whole(leading), *placed), shape)


def unfold(padded: Value, kernel: Sizes, stride: Sizes, dilation: Sizes) -> Value:
    """A view in which the last axes count windows, and as many new ones run through each."""
    first = padded.ndim - len(kernel)
    for axis, (taps, step, gap) in enumerate(zip(kernel, stride, dilation), first):
        padded = windows(padded, axis=axis, size=taps, step=step, dilation=gap)
    return padded
