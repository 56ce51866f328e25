"""Many small linear systems, one in each lane. These mirror the kernels of `primitives/linalg/systems.py`."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from ....primitives.linalg.systems import DOUBT
from ...llvm.code import I64, Integer, Register, Variable
from ...llvm.conversions import convert
from ...llvm.transcendental import magnitude
from .lanes import Batch, Block


def _subtract(block: Block, row: Integer, factor: Register, other: Block, source: Integer, *columns: Integer) -> None:
    """From some columns of a row, take a multiple of a row of another block.

    The product is rounded, as in NumPy: a fused one leaves a residue where a row is a multiple of another.
    """
    with factor.code.loop(*columns, may_be_empty=True) as column:
        block[row, column] = block[row, column] - factor * other[source, column]


def _swap(block: Block, row: Integer, others: Register, rows: Integer, columns: Integer) -> None:
    """Exchange a row with each lane's own later one."""
    code = others.code
    with code.loop(row + 1, rows, may_be_empty=True) as later:
        chosen = others.equals(later)
        with code.when(code.any(chosen)), code.loop(0, columns) as column:
            upper, lower = block[row, column], block[later, column]
            block[row, column], block[later, column] = chosen.select(lower, upper), chosen.select(upper, lower)


def _eliminate(a: Block, b: Block, size: Integer, columns: Integer, lower: bool, unit: bool) -> None:
    code = a.start.code
    with code.loop(0, size) as step:
        done = step if lower else size - 1 - step
        if not unit:
            with code.loop(0, columns) as column:
                b[done, column] = b[done, column] / a[done, done]
        with code.loop(*((done + 1, size) if lower else (0, done)), may_be_empty=True) as row:
            _subtract(b, row, a[row, done], b, done, 0, columns)


@contextmanager
def _each_matrix(batch: Batch) -> Iterator[tuple[Block, Integer]]:
    """The first operand, and its size."""
    size, columns = batch.sizes[0], batch.sizes[-1]
    with batch.each_group(size * (size + columns) * (size / 2 + 4)):
        yield batch.read(0, batch.block(size, size)), batch.frame.size(size)


def factor_lu(batch: Batch, complaint: str | None = None, nan: bool = False) -> None:
    code = batch.code
    with _each_matrix(batch) as (a, size):
        work, swaps = a.transpose, batch.block(batch.sizes[0], 1, I64)
        with code.loop(0, size) as step:
            largest, chosen = Variable(magnitude(work[step, step])), Variable(code.integer(step).spread(batch.width))
            with code.loop(step + 1, size, may_be_empty=True) as row:
                is_larger = (own := magnitude(work[row, step])) > largest.get()
                largest.set(is_larger.select(own, largest.get()))
                chosen.set(is_larger.select(code.integer(row), chosen.get()))
            swaps[step, 0] = chosen.get()
            _swap(work, step, chosen.get(), size, size)
            pivot = work[step, step].equals(0).select(1, work[step, step])
            with code.loop(step + 1, size, may_be_empty=True) as row:
                work[row, step] = factor = work[row, step] / pivot
                _subtract(work, row, factor, work, step, step + 1, size)
        if complaint or nan:
            largest = Variable(magnitude(a[0, 0]))
            with code.loop(0, size) as row, code.loop(0, size) as column:
                largest.set(((own := magnitude(a[row, column])) > largest.get()).select(own, largest.get()))
            limit = largest.get() * (convert(code.integer(size), batch.dtype) * (DOUBT * np.finfo(batch.dtype).eps))
            with code.loop(0, size) as step:
                batch.doubt(~(magnitude(a[step, step]) > limit))
        batch.write(0, a)
        batch.write(1, swaps)


def _solve(batch: Batch, factors: Block, b: Block, size: Integer, columns: Integer, transposed: bool) -> None:
    swaps, lu = batch.read(1, batch.block(batch.sizes[0], 1, I64)), factors.transpose if transposed else factors
    if transposed:
        with batch.code.loop(0, size) as step:
            _swap(b, step, swaps[step, 0], size, columns)
    _eliminate(lu, b, size, columns, lower=True, unit=transposed)
    _eliminate(lu, b, size, columns, lower=False, unit=not transposed)
    if not transposed:
        with batch.code.loop(0, size) as step:
            _swap(b, size - 1 - step, swaps[size - 1 - step, 0], size, columns)
    batch.write(0, b)


def solve_lu(batch: Batch, transposed: bool) -> None:
    with _each_matrix(batch) as (factors, size):
        b = batch.read(2, batch.block(batch.sizes[0], batch.sizes[-1]))
        _solve(batch, factors, b, size, batch.frame.size(batch.sizes[-1]), transposed)


def cofactors(batch: Batch) -> None:
    code = batch.code
    with _each_matrix(batch) as (factors, size):
        determinant, b = batch.read(2, batch.block(1, 1))[0, 0], batch.block(batch.sizes[0], batch.sizes[0])
        batch.doubt(magnitude(determinant) < np.finfo(batch.dtype).tiny)
        with code.loop(0, size) as row, code.loop(0, size) as column:
            b[row, column] = code.integer(row).equals(column).select(determinant, 0)
        _solve(batch, factors, b, size, size, transposed=True)
        with code.loop(0, size) as row, code.loop(0, size) as column:
            batch.doubt(~(magnitude(b[row, column]) < np.inf))


def substitute(batch: Batch, lower: bool, unit: bool = False, complaint: str | None = None) -> None:
    with _each_matrix(batch) as (a, size):
        if complaint and not unit:
            with batch.code.loop(0, size) as step:
                batch.doubt(a[step, step].equals(0))
        b = batch.read(1, batch.block(batch.sizes[0], batch.sizes[-1]))
        _eliminate(a, b, size, batch.frame.size(batch.sizes[-1]), lower, unit)
        batch.write(0, b)


def cholesky(batch: Batch, nan: bool = False) -> None:
    code = batch.code
    with _each_matrix(batch) as (a, size):
        with code.loop(0, size) as step:
            a[step, step] = root = code.intrinsic("sqrt", a[step, step])
            batch.doubt(~((root > 0) & (root < np.inf)))
            with code.loop(step + 1, size, may_be_empty=True) as row:
                a[step, row] = 0
                a[row, step] = factor = a[row, step] / root
                _subtract(a, row, factor, a.transpose, step, step + 1, row + 1)
        batch.write(0, a)
