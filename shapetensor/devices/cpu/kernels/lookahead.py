"""Which memory a product asks for ahead of time."""

from ....compiler.contractions import dtype_of
from ....compiler.ir import Access, Kernel, Plan
from ....shapes.varying import assumed, smaller, typical
from .product_blocks import Blocking
from .wishes import Patch, patch_of

_CACHED_BYTES = 8 << 20
_DISTANT_BYTES = 256 << 10  # a smaller buffer is likely to be in a core's own cache
_MANY_TILES = 128  # next to which fetching a block takes no time
_FEW_TILES = 16  # whose scalars the cache keeps from one block to the next
_USUAL = 32  # what a count of tiles or terms is taken to be where it varies
_MOST_LINES = 2048
_SHORT_PIECE = 64  # elements


def is_large(plan: Plan) -> bool:
    """Whether a program's memory is too much for the caches to keep from one run to the next."""
    given = sum(typical(buffer.bytes) for buffer in (*plan.inputs, *plan.states, *plan.constants, *plan.results))
    return given + typical(plan.arena_bytes) >= _CACHED_BYTES


def is_distant(access: Access) -> bool:
    """Whether an access runs through a buffer that is worth prefetching."""
    buffer = access.buffer
    return bool(buffer and not access.indirect and typical(buffer.bytes) >= _DISTANT_BYTES and buffer.dtype.kind != "c")


class Lookahead:
    """A tile's wishes: the rows that the work `behind` it reads or writes, and its share of the `next_block`.

    So many `calls` grant them. Besides, a tile that `looks_down` fetches the next one's scalars.
    """

    def __init__(self, kernel: Kernel, cut: Blocking, prefetches: bool, resident: bool) -> None:
        self.calls = assumed(cut.block // cut.tile.columns, 1)
        terms = min(self.calls * assumed(cut.panel_size // cut.tile.columns, _USUAL), _MOST_LINES)
        # Behind short sums the rows follow each other so closely that the processor fetches them itself.
        behind = _behind(kernel, cut) if prefetches else {}
        if cut.tile.lanes * cut.dtype.itemsize == 32:  # AVX2's tiles have few loads to spare
            behind = {access: patch for access, patch in behind.items() if _is_in_short_pieces(access, cut)}
        self.behind = behind if sum(patch.length for patch in behind.values()) <= terms else {}
        # A small tile has no time to spare for the instructions.
        sums, is_soon_read = cut.tile.rows * cut.tile.vectors, not cut.packs and assumed(cut.group, 0) > _FEW_TILES
        patch = _next_block(cut) if prefetches and not resident and not (is_soon_read and sums <= 16) else None
        self.next_block = patch if patch and patch.length <= 2 * terms else None
        has_more = (
            assumed(cut.tiles_down, _USUAL) >= _FEW_TILES
            and is_distant(cut.scalars)
            and cut.left.is_contiguous(assumed(cut.scalars.strides[-1], 0))
        )
        self.looks_down = prefetches and has_more and not cut.copies_rows and sums >= 16


def _is_in_short_pieces(access: Access, cut: Blocking) -> bool:
    """Whether a tile's rows are short and apart, so that the processor does not follow them by itself."""
    assert cut.down is not None
    columns = assumed(cut.block, _USUAL)
    return columns <= _SHORT_PIECE and assumed(access.strides[cut.runs[cut.down][-1]], 0) > columns


def _behind(kernel: Kernel, cut: Blocking) -> dict[Access, Patch]:
    if cut.down is None:
        return {}
    down, along = cut.runs[cut.down][-1], cut.runs[cut.along][-1]
    found, streamed = {}, [store.access for store in kernel.stores if store.streamed]
    for access in (one for one in kernel.accesses() if is_distant(one) and one not in streamed):
        if assumed(access.strides[along], 0) == 1 and access.strides[down] and not any(access.strides[along + 1 :]):
            loops = (cut.tile.rows, access.strides[down]), (smaller(cut.block, kernel.extents[along]), 1)
            if patch := patch_of(loops, dtype_of(access).itemsize):
                found[access] = patch
    return found


def _next_block(cut: Blocking) -> Patch | None:
    tiles = assumed(cut.group, _USUAL)
    if not is_distant(cut.vectors) or tiles > _MANY_TILES or assumed(cut.all_blocks * cut.term_blocks, 2) == 1:
        return None
    loops = zip((cut.block, cut.steps, *cut.inner), cut.vectors.strides[cut.along :])
    return patch_of(loops, cut.right.stored.itemsize, tiles)
