"""Every row, named `suite/row`."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from ..row import Row
from . import growth, inference, kernels, models, training, transforms, wide


def all_rows(seed: int | None) -> list[Row]:
    return [
        *models.rows(),
        *training.rows(),
        *([] if seed is None else training.drawn_rows(seed)),
        *transforms.rows(),
        *([] if seed is None else transforms.rows(seed)),
        inference.resnet(),
        inference.gpt2(),
        *kernels.reductions(),
        *kernels.fused(),
        *kernels.products(),
        *kernels.tiny_gradients(),
        growth.importing(),
        *growth.depths(),
        *growth.lengths(),
        *growth.busy(),
        *wide.rows(),
    ]


def select(patterns: Sequence[str], seed: int | None) -> list[Row]:
    """The rows whose names contain one of the patterns, in which `*` and `?` are wild.

    The wide table is long, so only a pattern that starts with "wide" matches its rows.
    """

    def matches(row: Row, pattern: str) -> bool:
        return fnmatchcase(row.name, f"*{pattern}*") and row.name.startswith("wide") == pattern.startswith("wide")

    return [row for row in all_rows(seed) if any(matches(row, pattern) for pattern in patterns or [""])]
