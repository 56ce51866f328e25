"""The table of 64-bit words through which any device's kernels find their buffers and report a wild index."""

from ..compiler.ir import Buffer, Plan, Role

# Its first words: whether an index was out of range, that index, its axis's size, and the arena's address.
FAILED, WILD_INDEX, AXIS_SIZE, ARENA = range(4)


class Slots(dict[Buffer, int]):
    """The word that holds each buffer's address. Those that change from run to run follow the arena's."""

    def __init__(self, plan: Plan) -> None:
        buffers = [*plan.inputs, *plan.results, *plan.states, *plan.constants, *plan.steady_results]
        super().__init__((buffer, slot) for slot, buffer in enumerate(buffers, ARENA + 1))
        self.words = ARENA + 1 + len(buffers)

    def place(self, buffer: Buffer) -> tuple[int, int]:
        """The slot that any buffer is found through, and the bytes from that address."""
        buffer = buffer.alias or buffer
        return (ARENA, buffer.address) if buffer.role is Role.TEMPORARY else (self[buffer], 0)
