"""The type variables and aliases that layers share."""

from typing import Any, TypeAlias

from typing_extensions import TypeVar, TypeVarTuple

from ..dtypes import Dtype, Float, Inexact, Integer, Number, Real, f32
from ..shapes.dims import Shape, Size
from ..tensor.device import Device
from ..tensor.tensor import Tape

In = TypeVar("In", bound=Size, default=Any)
Out = TypeVar("Out", bound=Size, default=Any)
Width = TypeVar("Width", bound=Size, default=Any)
Depth = TypeVar("Depth", bound=Size)
Rows = TypeVar("Rows", bound=Size)
Columns = TypeVar("Columns", bound=Size)
Leading = TypeVarTuple("Leading")
Trailing = TypeVarTuple("Trailing")
S = TypeVar("S", bound=Shape)
D = TypeVar("D", bound=Device)
T = TypeVar("T", bound=Tape)
E = TypeVar("E", bound=Float, default=f32)  # a layer's dtype
F = TypeVar("F", bound=Float)  # that of an input to a layer with no dtype of its own
Index = TypeVar("Index", bound=Integer)
Element = TypeVar("Element", bound=Dtype)
NumberElement = TypeVar("NumberElement", bound=Number)
RealElement = TypeVar("RealElement", bound=Real)
InexactElement = TypeVar("InexactElement", bound=Inexact)

# An option of a convolution or a pool: one int for all spatial axes, or one for each.
PerAxis: TypeAlias = int | tuple[int, ...]
