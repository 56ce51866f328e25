"""From a call's arguments to the stand-ins that are traced, and to the code that recognises a like call."""

import weakref
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations
from types import MethodType
from typing import Any

import numpy as np

from ...devices.runners import array_of
from ...dtypes import f64
from ...primitives.values import LIVE, Node, Source, Tracked, Value, placeholder
from ...shapes.sizes import Dims, sizes_of
from ...tensor.containers import Extra, Holder, Pairs, Part, children_and_extras, flatten, unflatten, walk
from ...tensor.device import Cpu
from ...tensor.gradients import Gradients
from ...tensor.state import Buffer, Cell, Param, ParamSource, StandIn
from ...tensor.tensor import AnyTensor, JitError, Scalar, Tensor
from .constants import differs, is_plain
from .sizes import Histories, Key, Sizes, is_size
from .trust import Origin, origin_of_class
from .writer import Writer

ANOTHER_MODULE = "it was called with another module"
DEEPEST = 100
_FEW = 4
_FLOATS = (float, np.floating)


class OutsideTape(Exception):
    """The function needs a tape that began outside it, which no program can hold."""


class NeedsItself(BaseException):
    """The function can tell the arguments with these ids from their stand-ins, and is to be traced without."""

    def __init__(self, ids: Iterable[int]) -> None:
        self.ids = set(ids)


def _refuse_to_pass(*_: object) -> Any:
    raise OutsideTape("its backward() reaches what an argument was computed from")


def tape_of(value: Value) -> object:
    """All that a trace can tell of a value's history."""
    if type(value) is not Tracked:
        return None
    return value.flags, value.marks, value.pullback is None


def sharing(owners: Iterable[Any]) -> list[object]:
    """Which of these tensors and sources have the same gradient. A parameter's source stands for itself."""
    first: dict[int, int] = {}
    keys = (owner._source or owner if isinstance(owner, Tensor) else owner for owner in owners)
    return [key if type(key) is ParamSource else first.setdefault(id(key), len(first)) for key in keys]


def _holds_buffers(item: object) -> bool:
    return any(isinstance(one, (Buffer, Holder)) for _, one in walk(item))


@dataclass(slots=True)
class Input:
    """An input of the program, and the variable that holds its array."""

    node: Node
    array: str


@dataclass(slots=True)
class Owner:
    """A tensor or a source among the arguments: what the caller gave, what the trace saw, and its variable."""

    given: Any
    traced: Any
    variable: str


class Arguments:
    """The arguments of the call that is traced. Taking them writes the checks of their signature.

    Those whose ids are in `itself` get no stand-in, as an earlier attempt showed that the function can tell.
    """

    def __init__(
        self, writer: Writer, token: object, forget: Callable[[object], None], itself: set[int], varying: Histories
    ) -> None:
        self.sizes = Sizes(writer, varying)
        self._writer, self._token, self._forget, self._itself = writer, token, forget, itself
        self.inputs: list[Input] = []
        self.owners: list[Owner] = []
        self.floats: list[Owner] = []
        self.live: dict[Source | None, str] = {}  # where a gradient leaves the trace, and the variable of that entry
        self.objects: list[tuple[object, str]] = []  # passed on as they are, so their contents are yet to be guarded
        self.copied: dict[int, str] = {}  # the variables of the objects that have stand-ins, by id
        self.relative: set[int] = set()  # the objects that stand for any of their kind, as the parts of a cache do
        self._containers: list[tuple[object, Pairs, str]] = []
        self.has_gradients = False

    def take(self, given: list[Any], variables: list[str], labels: list[str]) -> list[Any]:
        """The stand-ins for all the arguments, which these variables hold."""
        writer, made = self._writer, dict[Part, Any]()
        root, *parts = flatten(given, self._split, once=lambda item: not (is_plain(item) or type(item) is tuple))
        names = dict(zip(root.children or (), zip(variables, labels)))
        for part in parts:
            item, (variable, label) = part.item, names[part]
            is_cycle = part.earlier and part.path.startswith(f"{part.earlier.path}.") and not isinstance(item, Holder)
            if is_cycle or part.path.count(".") > DEEPEST:
                raise JitError(f"an argument contains itself, or is nested more than {DEEPEST} deep")
            if part.earlier is not None:
                writer.miss_if(f"{variable} is not {names[part.earlier][0]}", f"{label} is another object")
            elif part.children is not None:
                names |= self._structure(part, variable, label)
                self.objects.append((type(item), type(item).__name__))
                self.copied |= {id(item): variable} if type(item) is not tuple else {}
            else:
                made[part] = self._leaf(item, variable, label, part.is_setting)
        stand_ins = [unflatten(part, made) for part in root.children or ()]
        self._containers = [
            (made[part], children_and_extras(made[part]) or [], names[part][1])
            for part in parts
            if part.children is not None
        ]
        self.sizes.gather()
        self._require_distinct(list(self.copied.values()))
        return stand_ins

    def _split(self, item: object) -> Pairs | None:
        # The copy of a module that `grad` passes on is new at each call, so it is known by what it holds.
        is_module = isinstance(item, Holder) and not any(type(one) is StandIn for _, one in walk(item))
        return None if is_module or id(item) in self._itself else children_and_extras(item)

    def _leaf(self, item: Any, variable: str, label: str, is_setting: bool) -> Any:
        writer = self._writer
        if id(item) in self._itself:
            return self._constant(item, variable, label)
        if isinstance(item, _FLOATS) and not is_setting:
            writer.miss_if(f"not isinstance({variable}, {writer.name(_FLOATS)})", f"the type of {label} changed")
            array = writer.assign(f"{writer.name(np.array)}({variable}, {writer.name(f64.numpy)})")
            self.inputs.append(Input(placeholder((), f64.numpy, self._token), array))
            self.floats.append(Owner(item, self.inputs[-1], variable))
            return Scalar(self.inputs[-1].node, (), Cpu())
        if is_size(item) and not is_setting:
            writer.miss_if(
                f"type({variable}) is not {writer.name(type(item))}", cause := f"the value of {label} changed"
            )
            self.objects.append((item, label))
            return self.sizes.take(Key(label), item, variable, cause)
        if type(item) in (Gradients, StandIn) or (isinstance(item, Tensor) and not isinstance(item, Cell)):
            self.copied[id(item)] = variable
            return (self._gradients if type(item) is Gradients else self._tensor)(item, variable, label)
        if isinstance(item, np.ndarray) and not is_setting:
            raise JitError(f"{label} is a NumPy array, which jit would compile in: pass dev.tensor(array) instead")
        if isinstance(item, (Holder, Buffer)) and self._is_replaceable(item):
            self._replaceable(flatten(item)[0], variable, label)
            self.objects.append((item, label))
            return item
        return self._constant(item, variable, label)

    def _constant(self, item: object, variable: str, label: str) -> object:
        writer = self._writer
        cause = ANOTHER_MODULE if isinstance(item, Holder) else f"the value of {label} changed"
        if is_plain(item) or not type(item).__weakrefoffset__ or type(item) is MethodType or writer.is_variable(item):
            writer.miss_if(differs(writer, variable, item), cause)
        else:
            writer.miss_if(f"{variable} is not {writer.name(weakref.ref(item, self._forget))}()", cause)
            writer.alias(item, variable)
        self.objects.append((item, label))
        return item

    def _is_replaceable(self, item: object) -> bool:
        """Whether another of its kind could take its place. A parameter has its own gradient, and an optimizer."""
        return not any(
            id(one) in self._itself
            or isinstance(one, Param)
            or (not isinstance(one, Holder) and origin_of_class(type(one)) is Origin.LAYERS)
            for _, one in walk(item)
        )

    def _replaceable(self, part: Part, variable: str, label: str) -> None:
        """Check the modules and buffers in a part by their kind, so that every other guard starts from this call's."""
        writer, item = self._writer, part.item
        if writer.is_variable(item) or (isinstance(item, tuple) and not _holds_buffers(item)):
            writer.miss_if(differs(writer, variable, item), f"{label} changed")
            return
        if part.children is not None and _holds_buffers(item):
            inside = self._structure(part, variable, label)
        else:
            inside = {}
            writer.miss_if(f"type({variable}) is not {writer.name(type(item))}", f"the type of {label} changed")
        if isinstance(item, Buffer):
            self._layout(item, variable, label)
            dtype = writer.name(item._stored.dtype)
            writer.miss_if(f"{variable}._stored.dtype != {dtype}", f"the dtype of {label} changed")
        writer.alias(item, variable)
        self.relative.add(id(item))
        for child, names in inside.items():
            if child.children is not None or child.earlier or isinstance(child.item, Buffer):
                self._replaceable(child, *names)
            elif isinstance(item, tuple):  # whose items get no other guard
                writer.miss_if(differs(writer, names[0], child.item), f"{names[1]} changed")

    def _structure(self, part: Part, variable: str, label: str) -> dict[Part, tuple[str, str]]:
        """Check a container's class and keys, and give each child's variable and label."""
        writer, item, inside = self._writer, part.item, part.children or []
        keys, cause = tuple(child.key for child in inside), f"the structure of {label} changed"
        writer.miss_if(f"type({variable}) is not {writer.name(type(item))}", cause)
        if type(item) in (list, tuple) or (isinstance(item, tuple) and not type(item).__dictoffset__):
            writer.miss_if(f"len({variable}) != {len(keys)}", cause)
            values = variable
        else:
            mapping = variable if type(item) is dict else f"vars({variable})" if isinstance(item, Holder) else None
            pairs = mapping or writer.assign(f"{writer.name(children_and_extras)}({variable})")
            found = f"tuple({mapping})" if mapping else f"tuple([key for key, _ in {pairs}])"
            writer.miss_if(differs(writer, writer.assign(found), keys), cause)
            values = f"{mapping}.values()" if mapping else f"[item for _, item in {pairs}]"
        indexed = isinstance(item, (dict, list, tuple))
        labels = [f"{label}[{key!r}]" if indexed and type(key) is not Extra else f"{label}.{key}" for key in keys]
        return dict(zip(inside, zip(writer.unpack(values, len(keys)), labels)))

    def _require_distinct(self, variables: list[str]) -> None:
        if len(variables) > _FEW:
            shared = f"len({{{', '.join(f'id({variable})' for variable in variables)}}}) != {len(variables)}"
        else:
            shared = " or ".join(f"{first} is {second}" for first, second in combinations(variables, 2))
        if shared:
            self._writer.miss_if(shared, "it was given one object twice")

    def _layout(self, x: AnyTensor, variable: str, label: str) -> Dims:
        """Check a tensor's shape and device, and give its stand-in's shape. That of a cell never varies."""
        writer, name, sizes, dims = self._writer, self._writer.name, self.sizes, x.shape
        shape, cause = writer.assign(f"{variable}.shape"), f"the shape of {label} changed"
        names = "".join(f" or type({shape}[{axis}]) is not {name(type(dim))}" for axis, dim in enumerate(x.shape))
        other = f"len({shape}) != {len(dims)}{names}"
        may_vary = x.device.backend is None and not isinstance(x, Cell)
        if sizes.varies(label):
            writer.miss_if(other, cause)
            dims = tuple(sizes.take(Key(label, at), dim, f"{shape}[{at}]", cause) for at, dim in enumerate(dims))
        else:
            sizes.seen.update({Key(label, axis): dim for axis, dim in enumerate(dims) if may_vary})
            resized = f"{shape} != {name(dims)}" + " and not probing" * may_vary
            writer.miss_if(f"{shape} is not {name(dims)} and ({resized} or {other})", cause)
        writer.miss_if(f"{variable}.device is not {name(x.device)}", f"the device of {label} changed")
        return dims  # type: ignore[no-any-return]

    def _tensor(self, x: AnyTensor, variable: str, label: str) -> AnyTensor:
        writer, name, value = self._writer, self._writer.name, x._value
        writer.miss_if(f"type({variable}) is not {name(type(x))}", f"the type of {label} changed")
        dims = self._layout(x, variable, label)
        held, cause = writer.assign(f"{variable}._value"), f"the tape of {label} changed"
        if type(value) is Tracked:
            writer.miss_if(f"{name(tape_of)}({held}) != {name(tape_of(value))}", cause)
            array = writer.assign(f"{name(array_of)}({held})")
        else:
            array, start = held, len(writer.lines)
            writer.miss_if(f"type({held}) is {name(Tracked)}", cause)
            writer.lines.append(f"{held} = {name(array_of)}({held})")
            writer.enclose(start, f"if type({held}) is not {name(np.ndarray)}:")
        symbol: Value = self._input(array_of(value), sizes_of(dims), array, x.device.backend, label)
        if type(value) is Tracked:
            symbol = Tracked(symbol, value.flags, value.marks)
            if value.flags & LIVE:
                if value.pullback is None:
                    symbol.source = value.source
                    self.owners.append(Owner(value.source, value.source, f"{held}.source"))
                else:
                    symbol.source, symbol.pullback = Source(), _refuse_to_pass
                self.live.setdefault(symbol.source, held)
        stand_in = type(x)(symbol, dims, x.device)
        stand_in._source = x._source
        self.owners.append(Owner(x, stand_in, variable))
        return stand_in

    def _input(self, example: Any, shape: tuple[int, ...], array: str, backend: Any, label: str) -> Node:
        writer = self._writer
        dtype = writer.name(example.dtype)
        writer.miss_if(f"{array}.dtype is not {dtype} and {array}.dtype != {dtype}", f"the dtype of {label} changed")
        strides = self._strides(example, array, label) if example.ndim else ()
        self.inputs.append(Input(placeholder(shape, example.dtype, self._token, strides, backend), array))
        return self.inputs[-1].node

    def _strides(self, example: Any, array: str, label: str) -> tuple[int, ...] | None:
        """Those of a row-major array follow from its sizes. Any others are sizes too, counted in elements."""
        sizes, cause, width = self.sizes, f"the strides of {label} changed", example.dtype.itemsize
        is_row_major = example.flags.c_contiguous
        steps = {Key(label, axis, True): stride // width for axis, stride in enumerate(example.strides)}
        if not sizes.varies(label):
            sizes.seen.update(steps if Key(label, 0) in sizes.seen and not is_row_major else {})
            sizes.miss_if(f"{array}.strides != {self._writer.name(example.strides)}", cause)
            return example.strides  # type: ignore[no-any-return]
        sizes.miss_if(f"{array}.flags.c_contiguous is not {is_row_major}", cause)
        if is_row_major:
            return None
        return tuple(
            sizes.take(key, step, f"({array}.strides[{key.axis}] // {width})", cause) * width
            for key, step in steps.items()
        )

    def _gradients(self, given: Gradients, variable: str, label: str) -> Gradients:
        writer, name, count = self._writer, self._writer.name, len(given._by_source)
        self.has_gradients = True
        writer.miss_if(
            f"type({variable}) is not {name(Gradients)} or len({variable}._by_source) != {count} "
            f"or {variable}._marks != {name(given._marks)}",
            f"{label} holds other gradients",
        )
        stand_in = Gradients()
        stand_in._marks = given._marks
        sources = writer.unpack(f"{variable}._by_source", count)
        for (source, value), key in zip(given._by_source.items(), sources):
            example = array_of(value)
            array = writer.assign(f"{name(array_of)}({variable}._by_source[{key}])")
            writer.miss_if(f"{array}.shape != {name(example.shape)}", f"{label} holds other gradients")
            writer.miss_if(f"type({array}) is not {name(type(example))}", f"the device of {label} changed")
            stand_in._by_source[source] = self._input(
                example, example.shape, array, getattr(value, "backend", None), label
            )
            self.owners.append(Owner(source, source, key))
        return stand_in

    def require_unchanged(self) -> None:
        """Raise if the function changed a container that it was given, since the caller's own would not change."""
        for container, before, label in self._containers:
            after = children_and_extras(container) or []
            if [(key, id(item)) for key, item in before] != [(key, id(item)) for key, item in after]:
                raise JitError(f"a jitted function cannot change {label} in place: return a changed copy instead")

    def check_sharing(self, others: list[AnyTensor | Source]) -> None:
        """Write the check that the arguments share gradients, among them and with `others`, as they do now."""
        writer = self._writer
        variables = [*(owner.variable for owner in self.owners), *map(writer.name, others)]
        pattern = sharing([*(owner.given for owner in self.owners), *others])
        writer.miss_if(
            f"{writer.name(sharing)}([{', '.join(variables)}]) != {writer.name(pattern)}",
            "its arguments have the gradients of other tensors",
        )
