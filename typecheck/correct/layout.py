"""Reshaping, rearranging, joining and splitting."""

from typing import Any, assert_type

import shapetensor as st
from shapetensor import Cpu, L, Mul, OwnedTape, Rank2, Rank3, Tensor, f32
from typecheck.tensors import (
    Batch,
    Colour,
    Time,
    Width,
    batch,
    column,
    deep,
    grid,
    images,
    matrix,
    row,
    scalar,
    scores,
    sequence,
    square,
    steps,
    table,
    time,
    traced,
    x,
)

assert_type(matrix.reshape((2, 12)), Tensor[tuple[L[2], L[12]]])
assert_type(matrix.reshape((-1, 8)), Tensor[tuple[L[3], L[8]]])
assert_type(matrix.reshape(Rank3[L[2], Colour, L[4]]), Tensor[tuple[L[2], Colour, L[4]]])
assert_type(x.reshape((-1, 2, 2)), Tensor[tuple[Batch, L[2], L[2]]])
assert_type(images.reshape((Batch, -1)), Tensor[tuple[Batch, L[360]]])
assert_type(sequence.reshape((Batch, Time, 2, 4)), Tensor[tuple[Batch, Time, L[2], L[4]]])
assert_type(sequence.reshape((batch, time, 2, -1)), Tensor[tuple[Batch, Time, L[2], L[4]]])
assert_type(x.reshape((-1,)), Tensor[tuple[Mul[Batch, L[4]]]])
assert_type(sequence.reshape((batch * time, Width)), Tensor[tuple[Mul[Time, Batch], Width]])
assert_type(matrix.reshape((Time(12), 2)), Tensor[tuple[Time, L[2]]])
assert_type(x.realize(Rank2[Time, L[4]]), Tensor[tuple[Time, L[4]]])
assert_type(table.realize((8, 3)), Tensor[tuple[L[8], L[3]]])
assert_type(images.flatten(1), Tensor[tuple[Batch, L[360]]])
assert_type(matrix.flatten(), Tensor[tuple[L[24]]])
assert_type(sequence.flatten(Batch, Time), Tensor[tuple[Mul[Batch, Time], Width]])
assert_type(x.T, Tensor[tuple[L[4], Batch]])
assert_type(sequence.T, Tensor[tuple[Width, Time, Batch]])
assert_type(sequence.mT, Tensor[tuple[Batch, Width, Time]])
assert_type(deep.mT, Tensor[tuple[Batch, L[2], Time, L[3], L[4], Colour]])
assert_type(sequence.permute((2, 0, 1)), Tensor[tuple[Width, Batch, Time]])
assert_type(images.permute((Batch, 2, 3, Colour)), Tensor[tuple[Batch, L[12], L[10], Colour]])
assert_type(deep.permute((5, 4, 3, 2, 1, 0)), Tensor[tuple[L[4], Colour, L[3], Time, L[2], Batch]])
assert_type(sequence.swapaxes(Batch, Time), Tensor[tuple[Time, Batch, Width]])
assert_type(images.moveaxis(1, -1), Tensor[tuple[Batch, L[12], L[10], Colour]])
assert_type(x[None].squeeze(0), Tensor[tuple[Batch, L[4]]])
assert_type(matrix[:, None].squeeze(), Tensor[tuple[L[4], L[6]]])
assert_type(sequence.flip(Time), Tensor[tuple[Batch, Time, Width]])
assert_type(x.roll(1, 0), Tensor[tuple[Batch, L[4]]])
assert_type(row.broadcast_to((batch, 4)), Tensor[tuple[Batch, L[4]]])
assert_type(column.broadcast_to(Rank2[Batch, L[2]]), Tensor[tuple[Batch, L[2]]])
assert_type(column.broadcast_like(x), Tensor[tuple[Batch, L[4]]])
assert_type(steps.broadcast_like(scores, axis=0), Tensor[tuple[Time, Time]])
assert_type(scalar.broadcast_like(images), Tensor[tuple[Batch, Colour, L[12], L[10]]])
assert_type(st.concat([matrix, square], 1), Tensor[tuple[L[4], L[10]]])
assert_type(st.concat([x, traced], -1), Tensor[tuple[Batch, L[8]], f32, Cpu, OwnedTape])
assert_type(st.concat([x, x], Batch), Tensor[tuple[Batch, L[4]]])
assert_type(st.concat((row, row, row)), Tensor[tuple[L[12]]])
assert_type(st.concat([grid, x], 1), Tensor[tuple[Batch, Time]])
assert_type(st.stack([x, x, x]), Tensor[tuple[L[3], Batch, L[4]]])
assert_type(st.stack([x, traced], -1), Tensor[tuple[Batch, L[4], L[2]], f32, Cpu, OwnedTape])
assert_type(st.stack([x for _ in range(3)]), Tensor[tuple[int, Batch, L[4]]])
assert_type(st.block([[square, matrix], [square, matrix]]), Tensor[tuple[L[8], L[10]]])
assert_type(matrix.split(3, 1)[2], Tensor[tuple[L[4], L[2]]])
assert_type(matrix.split([1, 4], -1)[1], Tensor[tuple[L[4], L[3]]])
assert_type(matrix.repeat(2, 0), Tensor[tuple[L[8], L[6]]])
assert_type(row.repeat([1, 2, 0, 3]), Tensor[tuple[L[6]]])
assert_type(matrix.tile((2, 1, 3)), Tensor[tuple[L[2], L[4], L[18]]])
assert_type(matrix.pad(1), Tensor[tuple[L[6], L[8]]])
assert_type(images.pad((1, 2), axis=(2, 3)), Tensor[tuple[Batch, Colour, L[15], L[13]]])
assert_type(matrix.pad(((0, 1), (2, 2)), "reflect"), Tensor[tuple[L[5], L[10]]])
assert_type(square.tril(), Tensor[tuple[L[4], L[4]]])
assert_type(scores.triu(1), Tensor[tuple[Time, Time]])
assert_type(scores.diagonal(), Tensor[tuple[Time]])
assert_type(matrix.diagonal(3), Tensor[tuple[L[3]]])
assert_type(row.diag(), Tensor[tuple[L[4], L[4]]])


def of_unknown_ranks(a: Tensor[Any], b: Tensor[Any], c: Tensor[Any], d: Tensor[Any]) -> None:
    assert_type(st.stack([a, b, c, d]), Tensor[Any])
