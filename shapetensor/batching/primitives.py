"""The batching rules of the plain primitives."""

from itertools import count
from typing import Any

from ..primitives import layout
from ..primitives.addresses import counted
from ..primitives.contraction import contract, split_spec
from ..primitives.elementwise import joint_shape
from ..primitives.fourier import fourier
from ..primitives.indexing import check_index, gather, scatter, scatter_extreme
from ..primitives.layout import move_axis, reshape
from ..primitives.linalg import cofactors, decompositions, functions, stacks, systems
from ..primitives.primitive import Kind
from ..primitives.scans import RUNNING_FOLDS, recurrence
from ..primitives.sorts import first_places, in_sorted_order
from ..primitives.tile_transforms import mix
from ..primitives.transfer import transfer
from ..primitives.values import Sizes, Value
from ..shapes.varying import interval
from .batch import Step, batches, merged


def shifted(axes: Sizes) -> Sizes:
    """Where an element's axes are in a mapped value."""
    return tuple([axis + 1 for axis in axes])


@batches(check_index, transfer, layout.fresh, layout.row_major, in_sorted_order, first_places, stacks.checked)
def unchanged(step: Step) -> Any:
    """For a primitive that does the same whatever leading axes each operand has."""
    return step.again(*step.operands)


@batches(Kind.ELEMENTWISE)
def _elementwise(step: Step) -> Value:
    return step.again(*step.aligned(step.node.ndim))


@batches(Kind.REDUCTION, mix)
def _along_axes(step: Step) -> Value:
    return step.again(*step.operands, axes=shifted(step.node.params["axes"]))


@batches(layout.windows, fourier, *RUNNING_FOLDS)
def along_axis(step: Step) -> Value:
    """For a primitive whose `axis` is one of its first operand, which alone is mapped."""
    return step.again(*step.operands, axis=step.node.params["axis"] + 1)


@batches(recurrence)
def _recurrence(step: Step) -> Value:
    return step.again(*step.whole(), axis=step.node.params["axis"] + 1)


@batches(layout.reshaped)
def _reshape(step: Step) -> Value:
    return reshape(step.operands[0], (step.size, *step.node.shape))


@batches(layout.stretched)
def _broadcast(step: Step) -> Value:
    return layout.broadcast(step.aligned(step.node.ndim)[0], (step.size, *step.node.shape))


@batches(layout.permuted)
def _permute(step: Step) -> Value:
    return step.again(*step.operands, order=(0, *shifted(step.node.params["order"])))


@batches(layout.sliced)
def _slice(step: Step) -> Value:
    return step.again(*step.operands, region=(interval(0, step.size), *step.node.params["region"]))


@batches(layout.assemble)
def _assemble(step: Step) -> Value:
    regions = tuple([(interval(0, step.size), *region) for region in step.node.params["regions"]])
    return step.again(*step.whole(), regions=regions, shape=(step.size, *step.node.shape))


def _indices(step: Step, first: int) -> list[Value]:
    """The element's number, and then the operands from `first` on, as indices that broadcast together."""
    rank = len(joint_shape(*step.node.operands[first:]))
    return [counted(step.size, 0, rank + 1), *step.aligned(rank)[first:]]


@batches(gather)
def _gather(step: Step) -> Value:
    return gather(step.operands[0], *_indices(step, 1)[0 if step.mapped[0] else 1 :])


@batches(scatter, scatter_extreme)
def _scatter(step: Step) -> Value:
    return step.again(*step.whole()[:2], *_indices(step, 2))


def batched_spec(spec: str, *mapped: bool) -> str:
    """A contraction's spec with a new first label in each of its three terms that is mapped."""
    label = next(label for label in map(chr, count(ord("A"))) if label not in spec)
    return "{},{}->{}".format(*(label * is_mapped + term for term, is_mapped in zip(split_spec(spec), mapped)))


@batches(contract)
def _contract(step: Step) -> Value:
    return step.again(*step.operands, spec=batched_spec(step.node.params["spec"], *step.mapped, True))


@batches(
    cofactors.cofactors,
    cofactors.cofactor_derivative,
    decompositions.factor_eig,
    decompositions.factor_eigh,
    decompositions.factor_qr,
    decompositions.factor_svd,
    decompositions.pseudo_invert,
    functions.exponential,
    functions.exponential_derivative,
    functions.factor_schur,
    functions.solve_schur,
    systems.eliminate,
    systems.factor_cholesky,
    systems.factor_lu,
)
def _stacks(step: Step) -> Any:
    return step.again(*step.whole())


@batches(systems.substitute, systems.solve_lu)
def _solve(step: Step) -> Value:
    """Where the matrix is shared, the right sides are solved together as its columns."""
    if any(step.mapped[:-1]):
        return step.again(*step.whole())
    sides = move_axis(step.operands[-1], 0, -2)
    solution = step.again(*step.operands[:-1], merged(sides, sides.ndim - 2))
    return move_axis(reshape(solution, sides.shape), -2, 0)
