"""The tiled kernels that are large, plain matrix products, as calls of cuBLAS."""

from dataclasses import dataclass
from typing import NamedTuple

from ...compiler.contractions import dtype_of, operands_of
from ...compiler.ir import Access, Kernel, Role, copying
from ...compiler.loops import arranged, by_stride
from ...dtypes import HALVES
from ...primitives.elementwise import F32
from ...primitives.values import NumpyDtype
from .frame import Launch, Pointer
from .products import Loops, behind_product, only_product
from .streams import emit_streaming
from .workspace import Workspace, is_state

# Multiply-adds from which the library's speed should outweigh fusing the work behind the product.
LARGE_PRODUCT = 1 << 26


class Matrices(NamedTuple):
    """A batch of column-major matrices: the elements between their columns, and between them."""

    start: Pointer
    transposed: bool
    leading: int
    stride: int


@dataclass(frozen=True)
class Gemm:
    """`result = first @ second` for each of a batch, as cuBLAS takes it. The `operands` may be halves."""

    dtype: NumpyDtype
    operands: NumpyDtype
    rows: int
    columns: int
    terms: int
    batches: int
    first: Matrices
    second: Matrices
    result: Matrices

    @property
    def pointers(self) -> tuple[Pointer, Pointer, Pointer]:
        return self.first.start, self.second.start, self.result.start


def emit_gemm(kernel: Kernel, workspace: Workspace, captured: bool) -> list[Launch | Gemm] | None:
    """The call with the launches around it, or None if cuBLAS is not the way.

    A graph fixes the call's addresses, so one that is `captured` works on copies of inputs and outputs.
    """
    if kernel.size < LARGE_PRODUCT:
        return None
    first, second, total = operands_of(kernel)
    dtype, loops, store = kernel.code[total].dtype, Loops.of(kernel), kernel.stores[0]
    if dtype_of(first) != dtype_of(second) or not (
        dtype_of(first) == dtype or (dtype_of(first) in HALVES and dtype == F32)
    ):
        return None
    end, order = workspace.end, [*loops.batches, *loops.rows, *loops.columns]
    before: list[Launch | Gemm] = []

    def fixed(access: Access) -> Access:
        if not captured or access.buffer is None or access.buffer.role is not Role.INPUT:
            return access
        moving = by_stride([loop for loop, stride in enumerate(access.strides) if stride], access.strides)
        copy = workspace.dense(kernel, moving, dtype_of(access))
        nest = copying(kernel.extents, dtype_of(access), access, copy)
        before.extend(emit_streaming(arranged(nest, moving), workspace))
        return copy

    def call(sums: Access, operands: tuple[Access, Access]) -> Gemm | None:
        return _as_gemm(arranged(only_product(kernel, sums, *operands), order + kernel.reduced_loops))

    target = store.access.buffer
    assert target is not None
    is_plain = len(kernel.stores) == 1 and store.value == total and not kernel.may_raise
    direct = is_plain and not is_state(target) and (target.role is Role.TEMPORARY or not captured)
    direct = direct and call(store.access, (first, second)) is not None
    sums = store.access if direct else workspace.dense(kernel, order, dtype)
    if call(sums, (first, second)) is None or (gemm := call(sums, (fixed(first), fixed(second)))) is None:
        workspace.end = end
        return None
    return [*before, gemm, *([] if direct else emit_streaming(behind_product(kernel, sums), workspace))]


def _as_gemm(product: Kernel) -> Gemm | None:
    """A row-major product is the column-major product of the same memory, with the operands swapped."""
    (batches, rows, columns), terms, extents = Loops.of(product), product.reduced_loops, product.extents
    if len(batches) > 1 or not len(rows) == len(columns) == len(terms) == 1 or max(extents) >> 31:
        return None
    (row,), (column,), (term,) = rows, columns, terms

    def matrices(access: Access, down: int, across: int) -> Matrices | None:
        stride = access.strides[batches[0]] if batches else 0
        for transposed, (unit, leading) in enumerate([(down, across), (across, down)]):
            if access.strides[unit] == 1 and extents[unit] <= access.strides[leading] < 1 << 31 and stride >= 0:
                return Matrices(Pointer.to(access), bool(transposed), access.strides[leading], stride)
        return None

    left, right, total = operands_of(product)
    first, second = matrices(right, column, term), matrices(left, term, row)
    result = matrices(product.stores[0].access, column, row)
    if first is None or second is None or result is None or result.transposed:
        return None
    batch = extents[batches[0]] if batches else 1
    dtypes = product.code[total].dtype, dtype_of(left)
    return Gemm(*dtypes, extents[column], extents[row], extents[term], batch, first, second, result)
