"""Tensors whose shapes are checked before a program runs, compiled to fast training steps."""

from . import (
    data as data,
    debug as debug,
    distributed as distributed,
    fft as fft,
    linalg as linalg,
    nn as nn,
    optim as optim,
    special as special,
    tree as tree,
)
from .checkpoint import *  # noqa: F403
from .debug.profiler import profile as profile
from .debug.profiles import Profile as Profile
from .devices.cpu.runtime.threads import set_threads as set_threads, thread_count as thread_count
from .dtypes import (
    Bits as Bits,
    Complex as Complex,
    Dtype as Dtype,
    DtypeError as DtypeError,
    Float as Float,
    Inexact as Inexact,
    Integer as Integer,
    Number as Number,
    Ordered as Ordered,
    Real as Real,
    bf16 as bf16,
    bool_ as bool_,
    c64 as c64,
    c128 as c128,
    f16 as f16,
    f32 as f32,
    f64 as f64,
    i8 as i8,
    i16 as i16,
    i32 as i32,
    i64 as i64,
    u8 as u8,
    u16 as u16,
    u32 as u32,
    u64 as u64,
)
from .exporter import ExportError as ExportError, export as export
from .publication import publish as _publish
from .shapes.constants import L as L
from .shapes.dims import (
    Dim as Dim,
    One as One,
    Rank0 as Rank0,
    Rank1 as Rank1,
    Rank2 as Rank2,
    Rank3 as Rank3,
    Rank4 as Rank4,
    Rank5 as Rank5,
    Rank6 as Rank6,
    Shape as Shape,
    ShapeError as ShapeError,
    Size as Size,
)
from .shapes.expressions import Add as Add, Div as Div, Given as Given, Mul as Mul, Sub as Sub
from .tensor.cuda import Cuda as Cuda
from .tensor.device import Cpu as Cpu, Device as Device, DeviceError as DeviceError
from .tensor.functions import *  # noqa: F403
from .tensor.gradients import Gradients as Gradients
from .tensor.precision import matmul_precision as matmul_precision
from .tensor.random import Generator as Generator, generator as generator, seed as seed
from .tensor.tensor import (
    JitError as JitError,
    NoneTape as NoneTape,
    OwnedTape as OwnedTape,
    Tape as Tape,
    TapeError as TapeError,
    Tensor as Tensor,
)
from .transforms import *  # noqa: F403

_publish(__name__, *(package.__name__ for package in (debug, distributed, linalg, nn, optim)))
