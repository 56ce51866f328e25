"""Indexing, joining, sorting and the other array functions."""

from . import (
    axes as axes,
    counts as counts,
    einsum as einsum,
    grids as grids,
    indexing as indexing,
    joins as joins,
    lookups as lookups,
    matrices as matrices,
    repeats as repeats,
    scans as scans,
    searches as searches,
    sorts as sorts,
)
