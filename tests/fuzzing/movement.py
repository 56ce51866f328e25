"""Steps that move elements: views, indexing, joining and writing. Each adds lines to a `Growing`."""

from math import prod

import numpy as np

from . import oracle
from .growing import kind, require, show_key
from .oracle import Variable, moved


def permute(p):
    x = p.pick(rank=2)
    order = tuple(p.rng.sample(range(len(p[x].shape)), len(p[x].shape)))
    p.move(f"{{0}}.permute({order})", lambda a: a.transpose(order), x)


def reshape(p):
    """Merging neighbours, splitting an axis, or dealing all the factors out anew."""
    x = p.pick()
    shape = list(p[x].shape) or [1]
    start = p.rng.randrange(len(shape))
    start, stop = (0, len(shape)) if p.chance(0.25) else (start, start + p.rng.choice([1, 2, 2]))
    rest, parts = prod(shape[start:stop]), []
    for _ in range(p.rng.choice([0, 1, 1, 2])):
        parts.append(p.rng.choice([n for n in range(1, 68) if rest % n == 0]))
        rest //= parts[-1]
    shape[start:stop] = p.rng.sample([*parts, rest], len(parts) + 1)
    p.move(f"{{0}}.reshape({tuple(shape)})", lambda a: a.reshape(shape), x)


def broadcast(p):
    x = p.pick()
    axis = p.rng.randint(0, len(p[x].shape))
    shape = (*p[x].shape[:axis], p.size(), *p[x].shape[axis:])
    require(prod(shape) <= p.limit)
    p.move(f"{{0}}.broadcast_to({shape}, axis={axis})", lambda a: np.broadcast_to(np.expand_dims(a, axis), shape), x)


def _span(p, size):
    if p.chance(0.45):
        return slice(None)
    if size and p.chance(0.2):
        return p.rng.randrange(-size, size)
    ends = (
        p.rng.choice([None, 1, p.rng.randint(0, size // 2)]),
        p.rng.choice([None, -1, p.rng.randint(size // 2, size)]),
    )
    step = p.rng.choice([None, None, None, 2, 3, -1, -2])
    return slice(*(ends if (step or 1) > 0 else ends[::-1]), step)


def _key(p, x):
    """An index: its text, with operands from {1} on; those operands; and the NumPy index from their variables."""
    shape = p[x].shape
    items, operands = [_span(p, size) for size in shape], []
    texts, makers = [show_key([item]) for item in items], {}
    block = tuple(p.size() for _ in range(p.rng.choice([0, 1, 1, 1, 2])))
    for axis in p.rng.sample(range(len(shape)), min(len(shape), p.rng.choice([0, 0, 0, 1, 1, 2]))):
        place, size = len(operands), shape[axis]
        if p.chance(0.25):
            length = p.rng.randint(0, size)
            operands.append(p.index((), 0, size - length + 1))
            texts[axis] = f"{{{place + 1}}} : {{{place + 1}}} + {length}"
            makers[axis] = lambda given, at=place, n=length: slice(int(given[at].mid), int(given[at].mid) + n)
        else:
            operands.append(p.index(block[p.chance(0.2) :], -size, size))
            texts[axis], makers[axis] = f"{{{place + 1}}}", lambda given, at=place: given[at].mid

    def key(given):
        return tuple(makers[axis](given) if axis in makers else item for axis, item in enumerate(items))

    require(prod(block) * p[x].mid.size <= 50 * p.limit)
    return ", ".join(texts), operands, key


def subscript(p):
    x = p.pick(rank=1)
    text, operands, key = _key(p, x)
    p.add(f"{{0}}[{text}]", lambda a, *given: moved(lambda b: b[key(given)], a), x, *operands)


def write(p):
    x = p.pick(rank=1)
    text, operands, key = _key(p, x)
    new = p.partner(np.shape(p[x].mid[key([p[name] for name in operands])]), p[x].dtype)

    def written(a, *given):
        def assign(old, values):
            old = old.copy()
            old[key(given)] = values
            return old

        return moved(assign, a, given[-1])

    def added(a, *given):
        return oracle.added_at(a, key(given), given[-1])

    name, compute = ("set", written) if kind(p[x]) == "b" or p.chance(0.5) else ("add", added)
    if kind(p[x]) in "fiu" and p.chance(0.3):
        name, sign = p.rng.choice([("max", 1), ("min", -1)])

        def compute(a, *given):
            return oracle.extreme_at(a, key(given), given[-1], sign)

    p.add(f"{{0}}.at[{text}].{name}({{{len(operands) + 1}}})", compute, x, *operands, new)


def look_up(p):
    x = p.pick(rank=1)
    shape, axis = p[x].shape, p.axis(x)
    name = p.rng.choice(["select", "gather", "take_along_axis"])
    own = shape[:axis] + (p.size(),) * (name != "select") + shape[axis + 1 :] * (name == "take_along_axis")
    require(prod(own) * prod(shape[axis + 1 :]) <= 50 * p.limit)

    def compute(a, index):
        found = index.mid.reshape(own + (1,) * (len(shape) - len(own)))
        return moved(lambda b: np.take_along_axis(b, found, axis).squeeze((axis,) * (name == "select")), a)

    p.add(f"{{0}}.{name}({{1}}{f', {axis}' * (name == 'take_along_axis')})", compute, x, p.index(own, 0, shape[axis]))


def one_hot(p):
    x = p.pick("iu")
    count = p.rng.choice([1, 3, 9, 17])
    p.add(f"({{0}} % {count}).one_hot({count})", lambda a: Variable(np.eye(count)[a.mid % count], np.float32), x)


def join(p):
    x = p.pick()
    shape, stacking = p[x].shape, not p[x].shape or p.chance(0.3)
    axis, pieces = p.rng.randrange(len(shape) + stacking), [x]
    for _ in range(p.rng.choice([1, 1, 2, 3])):
        other = shape if stacking or p.chance(0.4) else (*shape[:axis], p.size(), *shape[axis + 1 :])
        pieces.insert(p.rng.randint(0, len(pieces)), p.partner(other, p[x].dtype))
    name, function = ("stack", np.stack) if stacking else ("concat", np.concatenate)
    places = ", ".join(f"{{{place}}}" for place in range(len(pieces)))
    p.move(f"st.{name}([{places}], {axis})", lambda *arrays: function(arrays, axis), *pieces)


def rearrange(p):
    """The methods whose arguments are those of NumPy's function."""
    x = p.pick(rank=1)
    shape, axis, small = p[x].shape, p.axis(x), lambda: p.rng.choice([0, 0, 1, 2, 3])
    mode = p.rng.choice(["constant"] * 4 + ["edge", "reflect", "symmetric", "wrap"] * bool(prod(shape)))
    calls = [
        ("flip", p.axes(x)),
        ("roll", p.rng.randint(-9, 9), p.rng.choice([axis, axis, None])),
        ("repeat", small() + 1, axis),
        ("tile", tuple(p.rng.choice([1, 1, 2]) for _ in shape)),
        *[("pad", tuple((small(), small()) for _ in shape), mode)] * 2,
        ("swapaxes", axis, p.axis(x)),
    ]
    calls += [(name, p.rng.randint(-2, 2)) for name in ("tril", "triu") if len(shape) > 1]
    calls += [("diag", p.rng.randint(-2, 2))] * (len(shape) == 2 or (len(shape) == 1 and shape[0] < 300))
    name, *arguments = p.rng.choice(calls)
    p.move(f"{{0}}.{name}({', '.join(map(repr, arguments))})", lambda a: getattr(np, name)(a, *arguments), x)


WEIGHTS = {
    permute: 6,
    reshape: 7,
    broadcast: 4,
    subscript: 10,
    write: 4,
    look_up: 2,
    one_hot: 0.5,
    join: 6,
    rearrange: 5,
}
