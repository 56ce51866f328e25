"""The axes and tensors that the programs in this folder share. Each is declared, so every checker knows its type."""

from shapetensor import (
    Cpu,
    Dim,
    L,
    OwnedTape,
    Rank0,
    Rank1,
    Rank2,
    Rank3,
    Rank4,
    Rank5,
    Rank6,
    Tensor,
    bool_,
    c64,
    f32,
    f64,
    i64,
)


class Batch(Dim): ...


class Time(Dim): ...


class Width(Dim, size=8): ...


class Colour(Dim, size=3): ...


dev = Cpu()
batch, time = Batch(5), Time(7)

scalar: Tensor[Rank0] = dev.ones(())
row: Tensor[Rank1[L[4]]] = dev.ones((4,))
column: Tensor[Rank1[Batch]] = dev.ones((batch,))
steps: Tensor[Rank1[Time]] = dev.ones((time,))
x: Tensor[Rank2[Batch, L[4]]] = dev.sample_uniform((batch, 4))
grid: Tensor[Rank2[Batch, Time]] = dev.ones((batch, time))
scores: Tensor[Rank2[Time, Time]] = dev.eye(time)
matrix: Tensor[Rank2[L[4], L[6]]] = dev.sample_normal((4, 6))
square: Tensor[Rank2[L[4], L[4]]] = dev.eye(4)
table: Tensor[Rank2[Width, Colour]] = dev.ones((Width(), Colour()))
sequence: Tensor[Rank3[Batch, Time, Width]] = dev.ones((batch, time, Width()))
signal: Tensor[Rank3[Batch, Colour, L[20]]] = dev.ones((batch, Colour(), 20))
images: Tensor[Rank4[Batch, Colour, L[12], L[10]]] = dev.ones((batch, Colour(), 12, 10))
volumes: Tensor[Rank5[Batch, Colour, L[4], L[12], L[10]]] = dev.ones((batch, Colour(), 4, 12, 10))
filters: Tensor[Rank4[L[6], Colour, L[3], L[3]]] = dev.ones((6, Colour(), 3, 3))
deep: Tensor[Rank6[Batch, L[2], Time, L[3], Colour, L[4]]] = dev.ones((batch, 2, time, 3, Colour(), 4))

traced: Tensor[Rank2[Batch, L[4]], f32, Cpu, OwnedTape] = x.trace()
double: Tensor[Rank2[Batch, L[4]], f64] = x.to_dtype(f64)
waves: Tensor[Rank2[Batch, L[4]], c64] = x.to_dtype(c64)
counts: Tensor[Rank2[Batch, L[4]], i64] = dev.ones((batch, 4), dtype=i64)
labels: Tensor[Rank1[Batch], i64] = dev.ones((batch,), dtype=i64)
tokens: Tensor[Rank2[Batch, Time], i64] = dev.ones((batch, time), dtype=i64)
mask: Tensor[Rank2[Batch, L[4]], bool_] = dev.ones((batch, 4), dtype=bool_)
