"""Lowering a contraction: choosing which operand supplies vectors, and with that the result's layout."""

from dataclasses import replace
from math import ceil, inf, prod

from ..primitives.contraction import label_sizes, split_spec
from ..primitives.elementwise import real_dtype
from ..primitives.values import Node, NumpyDtype
from ..shapes.varying import assumed, larger, smaller
from .formulas import Body, Memory, write_body
from .ir import Access, Instruction, Kernel, Role, Store, View, spaced_view
from .loops import arranged, by_stride, footprint, overlaps
from .positions import weighted_sum
from .simplification import is_number
from .stencils import FEWEST_LANES, as_stencil
from .storage import viewed

_TALL = 32  # rows, of a triangle that spares whole tiles


def lower_contraction(memory: Memory, node: Node, lanes: int) -> tuple[View, Kernel]:
    """The cheaper of the two ways to tile it, for vectors of `lanes` 32-bit elements."""
    *terms, result = split_spec(node.params["spec"])
    sizes = label_sizes(node.operands[0], node.operands[1], node.params["spec"])
    labels = result + "".join(label for label in terms[0] if label not in result)

    def load(body: Body, operand: Node, term: str) -> int:
        if is_number(source := viewed(operand)):
            return body.load(memory.views[id(source)], ())
        return body.value(operand, tuple(body.index[labels.index(label)] for label in term))

    domain = tuple(sizes[label] for label in labels)
    body = write_body(memory, domain, lambda body: [load(body, *pair) for pair in zip(node.operands, terms)])
    accesses: list[Access] = [body.code[value].detail for value in body.results]
    own = [[axis for axis, label in enumerate(result) if label not in other] for other in terms[::-1]]

    batch = [axis for axis in range(node.ndim) if axis not in own[0] + own[1]]
    # If both operands have a batch's elements side by side, those can have the lanes.
    for axis in batch if all(one.dtype == node.dtype for one in node.operands) else ():
        is_inner = all(body.axis_strides(access)[axis] == 1 for access in accesses) and domain[axis] >= FEWEST_LANES
        if is_inner and smaller(*(prod(domain[one] for one in axes) for axes in own)) <= FEWEST_LANES:
            return _in_lanes(body, node, axis)

    # What reads the result expects its last axis to be contiguous, unless it is a convolution's: there channels
    # should come last. They lie between the other operand's axes, or that one is read through overlapping windows.
    channels = [_lies_between(*own), _lies_between(*own[::-1])]
    if channels.count(True) != 1:
        channels = [not overlaps(access, body.extents) for access in accesses]
    last = max(axis for axis in own[0] + own[1] if domain[axis] > 1)
    expected = channels.index(True) if channels.count(True) == 1 else int(last in own[1])

    needed = None
    if (lower := node.params["lower"]) and assumed(sizes[lower[0]], _TALL) >= _TALL:
        row, column = (body.index[labels.index(label)] for label in lower)
        needed = body.access(None, weighted_sum([(row, 1), (column, -1)], sizes[lower[1]] - sizes[lower[0]]))

    candidates = []
    for side in (side for side in (0, 1) if any(domain[axis] > 1 for axis in own[side])):
        scalars, vectors = accesses[1 - side], accesses[side]
        strides = body.axis_strides(scalars)
        # The taps of a weight's gradient stay behind its channels, so that it is a plain matrix to transpose.
        has_taps = overlaps(scalars, body.extents) and not batch and max(own[side]) < min(own[1 - side], default=0)
        rows = own[1 - side] if has_taps else by_stride(own[1 - side], strides)
        outside = _outside([axis for axis in rows if domain[axis] > 1], batch, strides)
        columns = by_stride(own[side], body.axis_strides(vectors))
        outside = _outside([axis for axis in columns if domain[axis] > 1], batch, body.axis_strides(vectors)) + outside
        order = [*outside, *(axis for axis in (*batch, *rows, *columns) if axis not in outside)]
        interleaved = bool(batch) and any(axis < batch[0] for axis in rows)  # then it is read across the batch
        view = spaced_view(node.shape, node.dtype, order, batch[-1:] if interleaved else ())
        kernel = _tiled(body, view, scalars, vectors, needed)
        cycles = _cycles(kernel, lanes * 4 // node.dtype.itemsize)
        candidates.append((cycles if side == expected else cycles * 1.1 + node.size, side, view, kernel))
    return min(candidates, key=lambda candidate: candidate[:2])[2:]


def sum_of_products(dtype: NumpyDtype, scalars: Access, vectors: Access) -> list[Instruction]:
    """The code of a tiled kernel that does nothing more. The sum comes last."""
    code = [Instruction("load", dtype_of(operand), (), operand) for operand in (scalars, vectors)]
    factors = [0, 1]
    for side in (side for side in (0, 1) if code[side].dtype != dtype):
        factors[side] = len(code)
        code.append(Instruction("convert", dtype, (side,)))
    return [*code, Instruction("multiply", dtype, tuple(factors)), Instruction("reduce", dtype, (len(code),), "sum")]


def dtype_of(operand: Access) -> NumpyDtype:
    """That of an operand's elements. The parts of complex numbers are multiplied one by one."""
    assert operand.buffer is not None
    return real_dtype(operand.buffer.dtype)


def operands_of(kernel: Kernel) -> tuple[Access, Access, int]:
    """Of a tiled kernel: the operand read as scalars, the one read as vectors, and the sum's instruction."""
    scalars, vectors, total = _places(kernel.code)
    return kernel.code[scalars].detail, kernel.code[vectors].detail, total


def with_vectors(kernel: Kernel, vectors: Access) -> Kernel:
    """A tiled kernel that finds its vector operand elsewhere."""
    code, place = list(kernel.code), _places(kernel.code)[1]
    code[place] = code[place]._replace(detail=vectors)
    return replace(kernel, code=code)


def _places(code: list[Instruction]) -> tuple[int, int, int]:
    total = next(position for position, one in enumerate(code) if one.operation == "reduce")
    factors = code[code[total].arguments[0]].arguments
    scalars, vectors = (code[at].arguments[0] if code[at].operation == "convert" else at for at in factors)
    return scalars, vectors, total


def _lies_between(mine: list[int], theirs: list[int]) -> bool:
    """Whether one operand's axes are a convolution's channels among the other's, perhaps with taps interleaved."""
    return (
        len(theirs) > 1 and bool(mine) and theirs[0] < mine[0] < theirs[-1] and min(mine[1:], default=inf) > theirs[1]
    )


def _outside(axes: list[int], batch: list[int], strides: list[int]) -> list[int]:
    """Rows or columns that an operand has outside all the batch axes, and so the result too. One stays inside."""
    return [axis for axis in axes[:-1] if batch and all(strides[axis] > strides[other] for other in batch)]


def _in_lanes(body: Body, node: Node, along: int) -> tuple[View, Kernel]:
    """A plain sum of products, whose vectors lie along one axis of the result."""
    leader = max((body.code[value].detail for value in body.results), key=lambda one: footprint(one, body.extents))
    strides = body.axis_strides(leader)
    others = sorted((axis for axis in range(node.ndim) if axis != along), key=lambda axis: -strides[axis])
    view = spaced_view(node.shape, node.dtype, [*others, along], ())
    total = body.add("reduce", node.dtype, (body.add("multiply", node.dtype, tuple(body.results)),), "sum")
    store = Store(body.element(view, body.index[: node.ndim]), total)
    return view, as_stencil(body.streaming([store], range(node.ndim, len(body.domain))))


def _tiled(body: Body, view: View, scalars: Access, vectors: Access, needed: Access | None) -> Kernel:
    dtype, rank = view.buffer.dtype, len(view.shape)
    code = sum_of_products(dtype, scalars, vectors)
    store = body.element(view, body.index[:rank])
    reduced = tuple(loop.axis >= rank for loop in body.loops)
    kernel = Kernel(body.extents, reduced, code, [Store(store, len(code) - 1)], True, body.after, needed=needed)
    kept = by_stride(kernel.kept_loops, store.strides)
    assert not scalars.strides[kept[-1]], "the last kept loop is the vector operand's own"
    # Vectors that must be transposed are best read in their own order; otherwise the scalars decide.
    transposed = vectors.strides[kept[-1]] != 1 and any(vectors.strides[loop] == 1 for loop in kernel.reduced_loops)
    return arranged(kernel, kept + by_stride(kernel.reduced_loops, (vectors if transposed else scalars).strides))


def _cycles(kernel: Kernel, lanes: int) -> float:
    """A rough time: multiply-adds on partly filled vectors, and rearranging the operand that supplies them."""
    _, vectors, _ = operands_of(kernel)
    *outer, along = kernel.kept_loops
    columns = kernel.extents[along]
    rows = larger(1, 1, *(kernel.extents[loop] for loop in outer if not vectors.strides[loop]))
    count = ceil(columns / lanes)
    sums_in_flight = smaller(rows, 8) * smaller(count, 4)
    multiplying = kernel.size / columns * count / 2 * larger(1, 8 / sums_in_flight) * (1.6 - 0.3 * smaller(count, 2))
    if vectors.strides[along] == 1 or (vectors.buffer and vectors.buffer.role is Role.SHARED):  # a loop does it once
        return multiplying
    return multiplying + footprint(vectors, kernel.extents) * (0.25 if vectors.strides[-1] == 1 else 1)
