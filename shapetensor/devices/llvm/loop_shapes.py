"""Loop shapes that the devices' kernels share."""

from collections.abc import Iterator, Sequence

from .code import Code, Integer
from .memory import Lanes


def ceiling(number: int, divisor: int) -> int:
    return -(-number // divisor)


def power_of_two_from(number: int) -> int:
    return 1 << (number - 1).bit_length()


def lanes_for(width: int) -> Lanes:
    """So many lanes, all in use. LLVM would take apart a vector whose length is no power of two."""
    return Lanes(width) if width == power_of_two_from(width) else Lanes(power_of_two_from(width), width)


def unravel(code: Code, flat: Integer, extents: Sequence[Integer]) -> list[Integer]:
    """The positions in nested loops of their iteration number `flat`."""
    positions = []
    for extent in reversed(extents[1:]):
        flat, position = code.divide(flat, extent)
        positions.append(position)
    return [flat, *reversed(positions)][: len(extents)]


def vectors(code: Code, start: Integer, stop: Integer, extent: Integer, width: int) -> Iterator[tuple[Integer, Lanes]]:
    """Emit a loop over whole vectors and then the last, partial one, yielding once inside each.

    `start` is a multiple of the width, and so is `stop` unless it is the loop's whole `extent`. A width that is no
    power of two must divide the extent.
    """
    if width == 1 or (isinstance(extent, int) and extent % width == 0):
        with code.loop(start, stop, width) as position:
            yield position, lanes_for(width)
        return
    if isinstance(extent, int) and extent < width:
        yield 0, Lanes(width, extent)
        return
    whole = stop & -width
    with code.loop(start, whole, width, may_be_empty=True) as position:
        yield position, Lanes(width)
    if isinstance(stop, int) and isinstance(whole, int):
        yield whole, Lanes(width, stop - whole)
    else:
        with code.when(code.integer(whole) < stop):
            yield whole, Lanes(width, extent % width if isinstance(extent, int) else stop - whole)
