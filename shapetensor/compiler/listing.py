"""A plan as text for people."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

from ..dtypes import from_numpy
from .ir import Access, Buffer, Call, Kernel, Loop, Plan, Role, Step, View

Terms: TypeAlias = list[tuple[str, int]]  # counters and their strides


def describe(plan: Plan, headings: Mapping[Step, str] | None = None) -> str:
    """Each step with its loops and formulas.

    `i0, i1, ...` are kept loops, `k0, k1, ...` reduced ones, and `r0, r1, ...` count the rounds of nested loops.
    """
    printer = _Printer(plan, headings or {})
    lines = [*printer.steps(plan.steps, "")]
    if plan.steady:
        lines += ["these run first, and only when a state has changed", *printer.steps(plan.steady, "s")]
    return "\n".join([f"{len(plan.steps)} steps, {plan.arena_bytes:,} bytes of temporaries", *lines])


class _Printer:
    def __init__(self, plan: Plan, headings: Mapping[Step, str]) -> None:
        self._headings = headings
        self._names: dict[Buffer, str] = {}
        self._starts: dict[Buffer, tuple[Terms, int]] = {}  # of windows, in the buffers whose names they bear
        for prefix, buffers in (("input", plan.inputs), ("state", plan.states), ("steady", plan.steady_results)):
            self._names.update((buffer, f"{prefix}{number}") for number, buffer in enumerate(buffers))
        self._names.update((view.buffer, f"output{number}") for number, view in enumerate(plan.outputs))

    def _name(self, buffer: Buffer) -> str:
        buffer = buffer.alias or buffer
        stem = "constant" if buffer.role is Role.CONSTANT else "t"
        return self._names.setdefault(buffer, f"{stem}{len(self._names) - len(self._starts)}")

    def _arrays(self, views: list[View]) -> str:
        return ", ".join(f"{self._name(view.buffer)}{list(view.shape)}" for view in views)

    def _place(self, buffer: Buffer | None, terms: Terms, offset: int) -> str:
        rounds, start = self._starts.get(buffer.alias or buffer, ([], 0)) if buffer else ([], 0)
        parts = [counter if stride == 1 else f"{stride}*{counter}" for counter, stride in rounds + terms if stride]
        address = " + ".join(parts + [str(start + offset)] * bool(start + offset or not parts))
        return f"{self._name(buffer)}[{address}]" if buffer else address

    def steps(self, steps: Sequence[Step], prefix: str) -> Iterator[str]:
        for number, step in enumerate(steps):
            if step in self._headings:
                yield self._headings[step]
            if isinstance(step, Call):
                title, lines = f"{self._arrays(step.results)} = call {step.primitive.name}", iter(list[str]())
                title += f"({self._arrays(step.operands)})"
            elif isinstance(step, Loop):
                title, lines = self._enter(step, f"r{prefix.count('.')}"), self.steps(step.steps, f"{prefix}{number}.")
            else:
                title, lines = _loops(step), self._statements(step)
            yield f"step {prefix}{number}: {title}"
            yield from (f"  {line}" for line in lines)

    def _enter(self, loop: Loop, counter: str) -> str:
        """Name a loop's windows, and give its title."""
        for own, (buffer, offset, step, other) in loop.windows.items():
            is_next = other is not None and own.role is Role.OUTPUT
            name = f"next_{self._name(other)}" if other and is_next else self._name(buffer)
            rounds, start = self._starts.get(buffer.alias or buffer, ([], 0))
            scale = 2 if own.dtype.kind == "c" else 1
            self._names[own], self._starts[own] = name, ([*rounds, (counter, step * scale)], start + offset * scale)
        flag = "not " * (not loop.runs_if) + self._place(loop.flag, [], 0)
        if loop.rounds == 1 and loop.flag:
            return f"if {flag}"
        return (
            "loop" + f" for {counter} < {loop.rounds}" * (loop.rounds is not None) + f" while {flag}" * bool(loop.flag)
        )

    def _statements(self, kernel: Kernel) -> Iterator[str]:
        counters = _counters(kernel)
        in_addresses = {value for access in kernel.accesses() for value, _ in access.indirect}

        def place(access: Access) -> str:
            terms = [*zip(counters, access.strides), *((f"v{value}", stride) for value, stride in access.indirect)]
            return self._place(access.buffer, terms, access.offset)

        shown: list[str] = []
        for position, (operation, dtype, arguments, detail) in enumerate(kernel.code):
            if is_plain := operation in ("constant", "load", "position"):
                text = str(detail) if operation == "constant" else place(detail)
            else:
                called = {"reduce": detail, "convert": from_numpy(dtype)}.get(operation, operation)
                text = f"{called}({', '.join(shown[argument] for argument in arguments)})"
            if is_plain and position not in in_addresses:
                shown.append(text)
            else:
                shown.append(f"v{position}")
                yield f"v{position} = {text}"
        for store in kernel.stores:
            yield f"{place(store.access)} {store.accumulate.replace('add', '+')}= {shown[store.value]}"


def _loops(kernel: Kernel) -> str:
    loops = ", ".join(f"{counter} < {extent}" for counter, extent in zip(_counters(kernel), kernel.extents))
    return "tiled " * kernel.tiled + (f"for {loops}" if loops else "once") + ", in a triangle" * bool(kernel.needed)


def _counters(kernel: Kernel) -> list[str]:
    return [
        f"k{kernel.reduced_loops.index(loop)}" if reduced else f"i{kernel.kept_loops.index(loop)}"
        for loop, reduced in enumerate(kernel.reduced)
    ]
