"""Tables as text for people."""

from collections.abc import Sequence


def aligned(rows: Sequence[Sequence[str]], texts: int) -> str:
    """Rows in columns, of which the first few are `texts`, and the rest numbers, which are set to the right."""
    widths = [max(map(len, column)) for column in zip(*rows)]
    sides = [str.ljust] * texts + [str.rjust] * (len(widths) - texts)
    return "\n".join(
        "  ".join(pad(cell, width) for cell, pad, width in zip(row, sides, widths)).rstrip() for row in rows
    )
