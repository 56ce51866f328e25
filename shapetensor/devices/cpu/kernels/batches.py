"""The calls of external primitives that become kernels with one problem in each lane."""

from collections.abc import Callable

import numpy as np

from ....compiler.ir import Access, Buffer, Call, Instruction, Kernel, Loop, Role, Store, View, Window
from ....compiler.loops import arranged
from ....primitives.elementwise import real_dtype
from ....shapes.varying import larger
from ...llvm.code import BOOL, F32, F64
from . import eliminations, spectra
from .frame import CpuFrame, Emitted
from .lanes import FEWEST, Batch

# Beyond these, a group's problems are too far from the cache to beat the libraries.
_LONGEST_SIGNAL = 1 << 14
_LARGEST_MATRIX, _MOST_COLUMNS = 96, 256

# By the name of a primitive: what writes it, and the loops along the last axes of each operand and result.
_METHODS: dict[str, tuple[Callable[..., None], tuple[tuple[int, ...], ...]]] = {
    "fourier": (spectra.fourier, ((0, 1), (2, 3))),
    "factor_lu": (eliminations.factor_lu, ((0, 1), (0, 1), (0,))),
    "solve_lu": (eliminations.solve_lu, ((0, 1), (0,), (0, 2), (0, 2))),
    "substitute": (eliminations.substitute, ((0, 1), (0, 2), (0, 2))),
    "cofactors": (eliminations.cofactors, ((0, 1), (0,), (), (0, 1), (0, 1))),
    "cholesky": (eliminations.cholesky, ((0, 1), (0, 1))),
}


def batch_steps(call: object) -> list[Kernel | Loop] | None:
    """What replaces a call, if it has enough problems and they are small enough."""
    if not isinstance(call, Call) or (name := call.primitive.name) not in _METHODS:
        return None
    views, params, cores = [*call.operands, *call.results], call.params, _METHODS[name][1]
    if name == "fourier":
        axis, params = params["axis"], {key: params[key] for key in ("kind", "norm")}
        views, fits = [_as_signals(view, axis) for view in views], call.params["length"] <= _LONGEST_SIGNAL
    else:
        fits = views[0].buffer.dtype in (F32, F64) and views[0].shape[-1] <= _LARGEST_MATRIX
        fits = fits and views[-1].shape[-1] <= _MOST_COLUMNS
    batch, dtype = views[0].shape[:-2], real_dtype(views[0].buffer.dtype)
    if not fits or larger(0, 0, *batch) < FEWEST or any(0 in view.shape for view in views):
        return None

    sizes = {loop: size for view, core in zip(views, cores) for loop, size in zip(core, view.shape[len(batch) :])}
    accesses = [Access(view.buffer, view.offset, view.strides[: len(batch)]) for view in views]
    flag, count = Buffer(1, BOOL), len(call.operands)
    is_doubted = name in ("cholesky", "cofactors") or bool(params.get("complaint") or params.get("nan"))
    accesses += [Access(flag, 0, (0,) * len(batch))] * is_doubted
    code = [Instruction("load", dtype, (), access) for access in accesses[:count]]
    code.append(Instruction(name, dtype, tuple(range(count)), (cores, *params.items())))
    stores = [Store(access, count) for access in accesses[count:]]
    kernel = arranged(Kernel(batch, (False,) * len(batch), code, stores, nodes=call.nodes), range(len(batch)))

    # The problems' own loops are added last, so that none of them is joined or dropped.
    own = [dict(zip(core, view.strides[len(batch) :])) for view, core in zip(views, cores)]
    rest = iter([*(tuple(strides.get(loop, 0) for loop in sorted(sizes)) for strides in own), (0,) * len(sizes)])
    extents = (*kernel.extents, *(sizes[loop] for loop in sorted(sizes)))
    kernel = kernel.with_accesses(
        lambda access: access._replace(strides=access.strides + next(rest)),
        extents=extents,
        reduced=kernel.reduced + (True,) * len(sizes),
    )
    if not is_doubted:
        return [kernel]
    clear = Kernel((), (), [Instruction("constant", BOOL, (), np.False_)], [Store(Access(flag, 0, ()), 0)])
    return [clear, kernel, _only_if(flag, call)]


def _as_signals(view: View, axis: int) -> View:
    """In reals, with the transform's axis and then that of a number's parts at the end."""
    parts = 2 if view.buffer.dtype.kind == "c" else 1
    order = [*(one for one in range(len(view.shape)) if one != axis), axis]
    shape, strides = [view.shape[one] for one in order], [view.strides[one] * parts for one in order]
    return View(view.buffer, view.offset * parts, (*shape, parts), (*strides, parts - 1))


def _only_if(flag: Buffer, call: Call) -> Loop:
    """A branch that makes the call."""
    roles = dict.fromkeys([flag, *call.reads()], Role.INPUT) | dict.fromkeys(call.writes(), Role.OUTPUT)
    own = {buffer: Buffer(buffer.size, buffer.dtype, role) for buffer, role in roles.items()}
    operands, results = (
        [one._replace(buffer=own[one.buffer]) for one in side] for side in (call.operands, call.results)
    )
    windows = {inner: Window(outer) for outer, inner in own.items()}
    arena = Buffer(0, np.dtype(np.uint8))
    return Loop([Call(call.primitive, call.params, operands, results)], windows, arena, 1, own[flag], nodes=call.nodes)


def is_batch(kernel: Kernel) -> bool:
    return kernel.code[-1].operation in _METHODS


def emit_batch(kernel: Kernel, frame: CpuFrame, threads: int) -> Emitted:
    """Write a kernel that came from `batch_steps`."""
    batch, (name, _, _, (_, *params)) = Batch(kernel, frame, threads), kernel.code[-1]
    _METHODS[name][0](batch, **dict(params))
    return Emitted(frame.finish(), batch.chunks, batch.scratch_bytes)
