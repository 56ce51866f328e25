"""Making tensors."""

from typing import assert_type

import numpy as np

from shapetensor import Cpu, L, OwnedTape, Rank2, Tensor, bool_, c64, f32, f64, i64
from typecheck.tensors import Batch, Colour, Time, Width, batch, dev, row, time, traced, x

assert_type(dev.zeros(()), Tensor[tuple[()]])
assert_type(dev.zeros((2, 3)), Tensor[tuple[L[2], L[3]]])
assert_type(dev.ones((batch, Width()), dtype=f64), Tensor[tuple[Batch, Width], f64])
assert_type(dev.ones((batch, Width)), Tensor[tuple[Batch, Width]])
assert_type(dev.ones((1, 2, 3, 4, 5, 6)), Tensor[tuple[L[1], L[2], L[3], L[4], L[5], L[6]]])
assert_type(dev.zeros(Rank2[L[2], Colour]), Tensor[tuple[L[2], Colour]])
assert_type(dev.zeros(x.shape), Tensor[tuple[Batch, L[4]]])
assert_type(dev.zeros((2 * 3, 7 // 2)), Tensor[tuple[L[6], L[3]]])
assert_type(dev.zeros((len("abc"), 2)), Tensor[tuple[int, L[2]]])
assert_type(dev.full((time,), 2.5), Tensor[tuple[Time]])
assert_type(dev.full((2,), traced.sum()), Tensor[tuple[L[2]], f32, Cpu, OwnedTape])
assert_type(dev.eye(3), Tensor[tuple[L[3], L[3]]])
assert_type(dev.eye(time, dtype=f64), Tensor[tuple[Time, Time], f64])
assert_type(dev.arange(4), Tensor[tuple[L[4]], i64])
assert_type(dev.arange(batch, dtype=f32), Tensor[tuple[Batch]])
assert_type(dev.arange(0, 64, 2, dtype=f32), Tensor[tuple[L[32]]])
assert_type(dev.arange(9, 0, -4), Tensor[tuple[L[3]], i64])
assert_type(dev.arange(1, time) + dev.arange(time)[1:], Tensor[tuple[Time], i64])
assert_type(dev.sample_uniform((batch, 2)), Tensor[tuple[Batch, L[2]]])
assert_type(dev.sample_normal((3,), dtype=c64), Tensor[tuple[L[3]], c64])
assert_type(dev.linspace(0, 1.5, time, dtype=f64), Tensor[tuple[Time], f64])
assert_type(dev.sample_integers((batch, 2), 10), Tensor[tuple[Batch, L[2]], i64])
assert_type(dev.sample_permutation(batch), Tensor[tuple[Batch], i64])
assert_type(traced.sample_categorical(), Tensor[tuple[Batch], i64])
assert_type(dev.arange(4).trace_like(traced), Tensor[tuple[L[4]], i64, Cpu, OwnedTape])
assert_type(row.trace_like(x), Tensor[tuple[L[4]]])
assert_type(dev.tensor(1.5), Tensor[tuple[()]])
assert_type(dev.tensor([1, 2, 3]), Tensor[tuple[L[3]], i64])
assert_type(dev.tensor([[1.0, 2], [3, -4], [5, 6]]), Tensor[tuple[L[3], L[2]]])
assert_type(dev.tensor([[[True], [False]]]), Tensor[tuple[L[1], L[2], L[1]], bool_])
assert_type(dev.tensor([1j, 2]), Tensor[tuple[L[2]], c64])
assert_type(dev.tensor([[1, 2, 3]], (Batch, Colour), dtype=f32), Tensor[tuple[Batch, Colour]])
assert_type(dev.tensor([row, row]), Tensor[tuple[L[2], L[4]]])
assert_type(dev.tensor(np.zeros((5, 4)), (Batch, 4)), Tensor[tuple[Batch, L[4]], f64])
assert_type(dev.tensor(np.zeros((5, 4), np.float32), Rank2[Batch, L[4]]), Tensor[tuple[Batch, L[4]]])
