"""How a product is cut up, so that its parts fit the registers and caches and are shared among threads."""

from math import prod

from ....compiler.contractions import dtype_of, operands_of
from ....compiler.costs import total_cost
from ....compiler.ir import Kernel, Role
from ....compiler.loops import footprint
from ....shapes.varying import assumed, divides, larger, of_sizes, smaller, typical, varies
from ...llvm.code import F32
from ...llvm.loop_shapes import ceiling
from ..target import Target
from .chunks import chunk_count
from .factors import Factor, multiplies_pairs
from .frame import SCRATCH_HEADER
from .tiles import USUAL_ROWS, Tile, choose_tile

_PACKED_BYTES = 256 << 10  # a quarter of a typical second-level cache
_MOST_TERMS = 1024
_BYTES_A_CYCLE = 8  # that one core gets from main memory
_COLLIDING = 256  # bytes, whose multiples leave few sets of the nearest cache in use
_NEAREST = 8192  # elements that the nearest cache holds
_STRIP = 96  # rows
FAR_ROWS_BYTES = 8192  # scalars that lie this far apart keep missing the caches
NEAR_ROWS_BYTES = 512  # a vector operand whose rows are this close is read where it lies


def _joined_loops(kernel: Kernel) -> list[list[int]]:
    """Runs of loops that are one loop to both operands: only the work behind the product tells them apart."""
    operands, runs = [*operands_of(kernel)[:2], *filter(None, [kernel.needed])], [[0]]
    for loop in range(1, len(kernel.extents)):
        even = all(one.strides[loop - 1] == one.strides[loop] * kernel.extents[loop] for one in operands)
        if even and not kernel.reduced[loop]:
            runs[-1].append(loop)
        else:
            runs.append([loop])
    return runs


def is_cached(kernel: Kernel) -> bool:
    """Whether all of a product's vector operand fits a core's own cache."""
    _, vectors, _ = operands_of(kernel)
    return typical(footprint(vectors, kernel.extents)) * dtype_of(vectors).itemsize <= 2 * _PACKED_BYTES


def is_paired(kernel: Kernel, target: Target) -> bool:
    """Whether a product takes the terms of its last loop in pairs, with the dot instruction."""
    scalars, vectors, total = operands_of(kernel)
    return kernel.code[total].dtype == F32 and multiplies_pairs(target, dtype_of(scalars), dtype_of(vectors))


def _in_pairs(kernel: Kernel) -> Kernel:
    """The product with half as many steps of its last loop, rounded up. A loop that is only one pair is left out."""
    *outer, last = [(extent, loop, 1) for loop, extent in enumerate(kernel.extents)]
    if last[0] == 2 and kernel.reduced[-2]:
        return kernel.with_loops(outer, kernel.reduced[:-1])
    return kernel.with_loops([*outer, (ceiling(last[0], 2), last[1], 2)], kernel.reduced)


class Blocking:
    """The result is cut into units, each a group of tiles of rows in a block of columns.

    Loops are numbered as in `core`, whose loop `n` is the kernel's loops `runs[n]`. Tiles lie `down` one loop
    and `along` another; the loops in `repeats` reuse the vector operand, and those in `batches` do not.
    The core's summed loops count cells, which may be `paired` terms, of which the last loop may have an `odd` number.
    If it `copies_rows`, it does so for a `strip` of them at a time, which lie side by side.
    The vector operand is `resident` if the program multiplies by it so often that it stays in every core's cache.
    """

    def __init__(self, kernel: Kernel, target: Target, specialize: bool, threads: int, resident: bool) -> None:
        self.runs = _joined_loops(kernel)
        loops = [(prod(kernel.extents[loop] for loop in run), run[-1], 1) for run in self.runs]
        joined = kernel.with_loops(loops, [kernel.reduced[run[-1]] for run in self.runs])
        self.paired = is_paired(kernel, target)
        self.core = core = _in_pairs(joined) if self.paired else joined
        self.odd = joined.extents[-1] if self.paired and not divides(2, joined.extents[-1]) else None
        self.scalars, self.vectors, self.total = operands_of(core)
        self.dtype = dtype = core.code[self.total].dtype
        self.left, self.right = (
            Factor(dtype_of(one), dtype, one.strides[-1] if self.paired else None) for one in operands_of(joined)[:2]
        )
        self.copies_rows = self.odd is not None or not self.left.lies_in_cells
        extents, vector_strides = core.extents, self.vectors.strides
        *outer, self.along = core.kept_loops
        self.first_sum, *inner_sums = core.reduced_loops
        columns = extents[self.along]

        def tile_for(rows: int) -> tuple[Tile, float]:
            """With its cycles for each row. Where the columns vary they are often few, so it is narrow."""
            usual = assumed(rows, USUAL_ROWS), assumed(columns, 2 * target.vector_bytes // dtype.itemsize)
            tile, cycles = choose_tile(target, dtype, *usual, specialize and not varies(rows))
            return tile, cycles / usual[0] * (columns / usual[1])

        free = [loop for loop in outer if not vector_strides[loop]]
        self.down = min(reversed(free), key=lambda loop: typical(tile_for(extents[loop])[1]), default=None)
        self.rows = 1 if self.down is None else extents[self.down]
        self.tile, cycles = tile, _ = tile_for(self.rows)
        self.tiles_down = ceiling(self.rows, tile.rows)

        self.inner = tuple(extents[loop] for loop in inner_sums)
        steps, per_step = extents[self.first_sum], prod(self.inner)
        self.strip = self._strip(target) if specialize else tile.rows
        self.copies_rows |= self.strip > tile.rows
        self.term_blocks = ceiling(steps * per_step, _MOST_TERMS)
        if self.copies_rows or self._has_lone_terms():  # wider blocks then go through the scalars fewer times
            self.term_blocks = larger(steps * per_step // (_MOST_TERMS // 4), 1)
        self.term_blocks = smaller(steps, self.term_blocks)
        self.steps = ceiling(steps, self.term_blocks)
        self.panel_size = self.steps * per_step * tile.columns

        self.repeats = [loop for loop in free if loop != self.down]
        uses = assumed(self.tiles_down * prod(extents[loop] for loop in self.repeats), USUAL_ROWS)
        is_near = abs(assumed(vector_strides[-1], 1)) * self.right.stored.itemsize <= NEAR_ROWS_BYTES
        in_cells = self.right.lies_in_cells
        # A narrow tile takes little of each row, so the processor does not fetch the next ones in time.
        is_at_hand = target.vector_bytes == 64 or assumed(steps * per_step * columns, _NEAREST + 1) <= _NEAREST
        self.packs = not (
            specialize
            and self.odd is None
            and vector_strides[self.along] == (self.right.terms if in_cells else 1)
            and (divides(tile.columns, columns) or target.vector_bytes == 64)  # which masks loads for free
            and (uses <= 2 or (is_near and in_cells and is_at_hand) or ((is_near or resident) and uses <= 8))
        )
        self.ragged = not self.packs and not divides(tile.columns, columns)
        if not self.packs and is_cached(
            core
        ):  # nothing is gained by reordering, so threads keep the rows that they have
            self.repeats = [loop for loop in self.repeats if not any(vector_strides[loop : self.along])]
        self.batches = [loop for loop in outer if loop != self.down and loop not in self.repeats]
        repeats, batches = (prod(extents[loop] for loop in loops) for loops in (self.repeats, self.batches))
        self.tiles = self.tiles_down * repeats

        results = core.size // (steps * per_step)
        cycles *= self.rows * repeats * batches * steps * per_step
        cycles += results * (total_cost(core.code) + 2) / 2 / tile.lanes
        if specialize and self.vectors.buffer and self.vectors.buffer.role is Role.INPUT:  # as a round's slice is
            cycles += footprint(self.vectors, extents) * self.right.stored.itemsize / _BYTES_A_CYCLE
        wanted, self.panels = chunk_count(cycles, threads), ceiling(columns, tile.columns)
        self.blocks, self.block, self.groups = _cut(
            tile, columns, self.tiles, batches, self.panel_size, self.term_blocks, self.packs, wanted, threads
        )
        self.all_blocks, self.calls = batches * self.blocks, batches * self.panels * self.tiles * self.term_blocks
        self.group, self.units = ceiling(self.tiles, self.groups), self.all_blocks * self.groups
        self.chunks = smaller(wanted, self.units)
        self._lay_out_scratch()

    def _strip(self, target: Target) -> int:
        """Rows that lie side by side are copied for several tiles at once, which uses whole cache lines."""
        strides, height = self.scalars.strides, self.tile.rows
        # Terms that are a round number of bytes apart evict each other, and narrow tiles soon come back for them.
        collide = target.vector_bytes < 64 and assumed(strides[-1], 1) * self.dtype.itemsize % _COLLIDING == 0
        if self.down is None or assumed(strides[self.down], 0) != 1:
            return height
        copies = self.copies_rows or (collide and self._has_lone_terms())
        return max(min(assumed(self.rows, 0), _STRIP) // height, 1) * height if copies else height

    def _has_lone_terms(self) -> bool:
        """Whether the scalars' terms are not neighbours. Those that are far apart may be copied so that they are."""
        strides = self.scalars.strides[self.first_sum :]
        is_contiguous = any(assumed(stride, 0) == self.left.terms for stride in strides)
        return not is_contiguous and strides[-1] * self.left.stored.itemsize < FAR_ROWS_BYTES

    def _lay_out_scratch(self) -> None:
        """A packed block, with room for what packing writes past its end, copies of rows, and the unfinished sums."""
        tile, dtype = self.tile, self.dtype
        packed = self.block // tile.columns * self.panel_size + tile.lanes * tile.columns if self.packs else 0
        self.rows_start = SCRATCH_HEADER + packed * dtype.itemsize
        # An odd number of vectors between rows spreads them over the cache's sets.
        self.row_pitch = (ceiling(self.panel_size // tile.columns, 2 * tile.lanes) * 2 + 1) * tile.lanes
        self.row_tile = Tile(dtype, tile.rows, ceiling(self.strip, tile.lanes), tile.lanes)
        self.sums_start = self.rows_start + self.copies_rows * self.row_pitch * self.row_tile.columns * dtype.itemsize
        self.tile_spacing = tile.rows * self.block * smaller(self.term_blocks - 1, 1)
        sums = larger(self.group * self.tile_spacing, tile.rows * self.block)
        self.scratch_bytes = self.sums_start + sums * dtype.itemsize


@of_sizes
def _cut(
    tile: Tile,
    columns: int,
    tiles: int,
    batches: int,
    panel_size: int,
    term_blocks: int,
    packs: bool,
    wanted: int,
    threads: int,
) -> tuple[int, int, int]:
    """For about `wanted` chunks: the blocks of columns, the width of the widest, and the groups of tiles in each."""
    panels, itemsize = ceiling(columns, tile.columns), tile.dtype.itemsize
    most_panels = max(1, _PACKED_BYTES // (panel_size * itemsize))
    # Threads that share a block each pack it, so a wide result is cut by columns and a tall one by rows.
    wide = packs and tiles * tile.rows < min(columns, 256)
    blocks = max(ceiling(panels, most_panels), min(panels, ceiling(wanted, batches)) if wide else 1)
    block, groups = ceiling(panels, blocks) * tile.columns, ceiling(wanted, batches * blocks)
    if term_blocks > 1:  # a unit packs anew for each block of terms, and keeps all its sums meanwhile
        groups = ceiling(min(wanted, threads), batches * blocks)
        groups = max(groups, ceiling(tiles * tile.rows * block * itemsize, 4 * _PACKED_BYTES))
    while wanted > 1 and batches * blocks * groups % threads and batches * blocks * groups < 16 * threads:
        groups += 1  # so that no thread is left with a whole unit more
    return blocks, block, min(groups, tiles)
