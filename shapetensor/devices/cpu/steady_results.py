"""The results of a program's steady kernels, which last for as long as the arrays that they are made from.

Programs share them. An array is known by its identity: whoever overwrites one gives its cell a new view of it first.
"""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha256
from itertools import chain
from weakref import WeakValueDictionary

from ...compiler.ir import Buffer, Kernel
from ...primitives.values import Array
from .runtime.allocator import recycled


@dataclass
class _Result:
    """What a kernel wrote. It holds the arrays that it was made from, so that no others get their ids."""

    arrays: Sequence[Array]
    sources: Sequence[Array]


_results = WeakValueDictionary[Hashable, _Result]()


class SteadyResults:
    """Keeps up to date what the kernels write and others `read`. `run(kernel, arrays)` runs one on these arrays."""

    def __init__(
        self, kernels: Sequence[Kernel], read: Collection[Buffer], run: Callable[[Kernel, dict[Buffer, Array]], None]
    ) -> None:
        self._kernels, self._run, self._held = kernels, run, dict[Kernel, _Result]()
        self._writers = {buffer: kernel for kernel in kernels for buffer in kernel.writes()}
        self._wanted = dict.fromkeys(kernel for buffer, kernel in self._writers.items() if buffer in read)
        # For each kernel, a digest of all that leads to its results, and the given buffers that this starts from.
        self._recipes: dict[Kernel, tuple[str, list[Buffer]]] = {}
        for kernel in kernels:
            text, sources = _spelled(kernel), list[Buffer]()
            for buffer in dict.fromkeys(kernel.reads()):
                writer = self._writers.get(buffer)
                digest, own = self._recipes[writer] if writer else ("", [buffer])
                text += repr((digest, writer and writer.writes().index(buffer)))
                sources += own
            text += repr([*map(sources.index, sources)])
            self._recipes[kernel] = sha256(text.encode()).hexdigest(), list(dict.fromkeys(sources))

    def arrays(self, states: Mapping[Buffer, Array]) -> dict[Buffer, Array]:
        """The memory of what is read, for these states. Only what no program has yet is computed."""
        given = {kernel: [states.get(one, one.array) for one in own] for kernel, (_, own) in self._recipes.items()}
        keys = {kernel: (digest, *map(id, given[kernel])) for kernel, (digest, _) in self._recipes.items()}
        found = self._held = {kernel: result for kernel in self._wanted if (result := _results.get(keys[kernel]))}

        missing, last_readers = self._wanted.keys() - found.keys(), dict[Kernel, Kernel]()
        for kernel in reversed(self._kernels):
            for writer in filter(None, map(self._writers.get, kernel.reads())) if kernel in missing else ():
                missing.update([writer] * (writer not in found))
                last_readers.setdefault(writer, kernel)
        for kernel in filter(missing.__contains__, self._kernels):
            writers = dict.fromkeys(filter(None, map(self._writers.get, kernel.reads())))
            result = _Result([recycled(buffer.bytes) for buffer in dict.fromkeys(kernel.writes())], given[kernel])
            self._run(kernel, _memory({**{writer: found[writer] for writer in writers}, kernel: result}))
            found[kernel] = _results[keys[kernel]] = result
            for writer in writers:
                if last_readers[writer] is kernel and writer not in self._wanted:
                    del found[writer]
        return _memory(found)


def _memory(results: Mapping[Kernel, _Result]) -> dict[Buffer, Array]:
    pairs = (zip(dict.fromkeys(kernel.writes()), result.arrays) for kernel, result in results.items())
    return dict(chain.from_iterable(pairs))


def _spelled(kernel: Kernel) -> str:
    """All that a kernel computes, with a number in place of each buffer."""
    numbers = {buffer: number for number, buffer in enumerate(dict.fromkeys([*kernel.reads(), *kernel.writes()]))}
    own = kernel.with_accesses(lambda access: access._replace(buffer=numbers.get(access.buffer)), after=[])  # type: ignore[arg-type]
    return repr((own, [(buffer.size, buffer.dtype) for buffer in numbers]))
