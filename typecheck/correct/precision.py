"""Converted and quantized modules keep their sizes, and the first take their new dtype."""

from typing import Generic, TypeVar, assert_type

import shapetensor as st
from shapetensor import L, Tensor, bf16, nn

E = TypeVar("E", bound=st.Float)


class Head(nn.Module, Generic[E]):
    def __init__(self, dtype: type[E]) -> None:
        self.linear = nn.Linear(4, 2, dtype=dtype)

    def forward(self, x: Tensor[tuple[L[3], L[4]], E]) -> Tensor[tuple[L[3], L[2]], E]:
        return self.linear(x)


x = st.Cpu().zeros((3, 4))
half = x.to_dtype(bf16)
assert_type(nn.Linear(4, 2).to_dtype(bf16)(half), Tensor[tuple[L[3], L[2]], bf16])
assert_type(nn.Sequential(nn.Linear(4, 2), nn.ReLU()).to_dtype(bf16)(half), Tensor[tuple[L[3], L[2]], bf16])
assert_type(Head(st.f32).to_dtype(bf16)(half), Tensor[tuple[L[3], L[2]], bf16])
assert_type(nn.quantize(nn.Linear(4, 2))(x), Tensor[tuple[L[3], L[2]]])
assert_type(nn.quantize(Head(bf16))(half), Tensor[tuple[L[3], L[2]], bf16])
with st.matmul_precision(bf16):
    assert_type(nn.Linear(4, 2)(x), Tensor[tuple[L[3], L[2]]])
