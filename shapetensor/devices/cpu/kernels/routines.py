"""Choosing how each kernel is written, and writing only once those that differ only in their buffers."""

from typing import Any

from ....compiler.ir import Access, Kernel
from ....compiler.stencils import stencil_operands
from ..target import Target
from .batches import emit_batch, is_batch
from .columns import emit_columns, folds_rows
from .frame import CpuFrame, Emitted, anchors
from .lookahead import is_distant
from .products import emit_product
from .running_totals import emit_scan, is_scan
from .scatters import accumulates_rows, emit_scatter
from .stencils import emit_stencil
from .streams import distant_loads, emit_streaming, has_short_rows
from .transposes import crossing_loads, emit_transposing


class Emitter:
    """Writes the kernels of one program, in which repeated layers share their routines.

    Products prefetch only if the program `is_large` next to the caches.
    """

    def __init__(self, target: Target, specialize: bool, is_large: bool) -> None:
        self._target, self._specialize, self._is_large = target, specialize, is_large
        self._by_structure: dict[Any, Emitted] = {}

    def emit(self, kernel: Kernel, threads: int, is_resident: bool) -> Emitted:
        key = (
            threads,
            is_resident,
            *(map(is_distant, kernel.accesses()) if kernel.tiled else distant_loads(kernel)),
            *_structure(kernel),
        )
        if key not in self._by_structure:
            self._by_structure[key] = self._write(kernel, threads, is_resident)
        return self._by_structure[key]

    def _write(self, kernel: Kernel, threads: int, is_resident: bool) -> Emitted:
        frame = CpuFrame(self._target, self._specialize, anchors(kernel))
        if is_batch(kernel):
            return emit_batch(kernel, frame, threads)
        if kernel.tiled:
            return emit_product(kernel, frame, threads, is_resident, self._specialize and self._is_large)
        if stencil := stencil_operands(kernel):
            return emit_stencil(kernel, frame, threads, *stencil)
        if is_scan(kernel):
            return emit_scan(kernel, frame, threads)
        if accumulates_rows(kernel, frame):
            return emit_scatter(kernel, frame, threads)
        if folds_rows(kernel):
            return emit_columns(kernel, frame, threads)
        if (crossing := crossing_loads(kernel)) and not has_short_rows(kernel):
            return emit_transposing(kernel, frame, threads, *crossing)
        return emit_streaming(kernel, frame, threads)


def _structure(kernel: Kernel) -> tuple[Any, ...]:
    """The kernel with the number of a pointer in place of each buffer."""
    numbers: dict[Any, int] = {}
    starts = anchors(kernel)

    def anonymous(detail: Any) -> Any:
        if type(detail) is not Access:
            # Text tells 0.0 from -0.0, and finds NaN equal to itself.
            return detail if type(detail) is tuple else repr(detail)
        if detail.buffer is None:
            return detail
        anchor = starts[detail.buffer, detail.offset]
        return numbers.setdefault((detail.buffer, anchor), len(numbers)), detail.offset - anchor, *detail[2:]

    stores = [(anonymous(store.access), *store[1:]) for store in kernel.stores]
    code = [(*instruction[:3], anonymous(instruction.detail)) for instruction in kernel.code]
    return (kernel.extents, kernel.reduced, kernel.tiled, kernel.whole_size, kernel.needed, *stores, *code)
