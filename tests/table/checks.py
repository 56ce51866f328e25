"""What is asked of each case of the table. Every check takes the device to run on."""

import numpy as np

import shapetensor as st

STEP = 1e-5
_SINGLE = {np.dtype(np.float64): np.float32, np.dtype(np.complex128): np.complex64}


def results(returned):
    return list(returned) if isinstance(returned, (tuple, list)) else [returned]


def is_inexact(array):
    return array.dtype.kind in "fc"


def single(arrays):
    return [array.astype(_SINGLE.get(array.dtype, array.dtype)) for array in arrays]


def assert_close(found, expected, tolerance):
    assert len(found) == len(expected)
    for one, wanted in zip(found, map(np.asarray, expected)):
        assert one.shape == wanted.shape
        if not is_inexact(wanted):
            np.testing.assert_array_equal(one, wanted, strict=True)
            continue
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=1.0)
        assert one.dtype.kind == wanted.dtype.kind
        np.testing.assert_allclose(one, wanted, rtol=0, atol=tolerance * scale)


def _like(rng, array):
    draw = rng.standard_normal(array.shape)
    return np.asarray(draw + 1j * rng.standard_normal(array.shape) if array.dtype.kind == "c" else draw, array.dtype)


def _inner(first, second):
    return sum(np.sum(np.conj(a) * b).real for a, b in zip(first, second))


def _weighted(tensors, weights):
    """The real inner product with fixed arrays, whatever the tensors' axis names."""
    total = 0.0
    for tensor, weight in zip(tensors, weights):
        constant = tensor.device.tensor(np.conj(weight), tensor.shape, dtype=tensor.dtype)
        product = (tensor * constant).sum()
        total = total + (product.real() if weight.dtype.kind == "c" else product)
    return total


class Problem:
    """A case as a real scalar function of its float inputs: a random weighting of its float results."""

    def __init__(self, case, device, arrays):
        self.case, self.device, self.arrays = case, device, arrays
        self.free = [place for place, array in enumerate(arrays) if is_inexact(array)]
        self.point = [arrays[place] for place in self.free]
        self.expected = [np.asarray(one) for one in results(case.oracle(*arrays))]
        self.rng = np.random.default_rng(0)
        self.weights = [_like(self.rng, one) for one in self.expected if is_inexact(one)]
        self.differentiable = bool(self.free and self.weights)

    def tensors(self, arrays):
        return [self.device.tensor(array) for array in arrays]

    def _among(self, free, given):
        return [free[self.free.index(place)] if place in self.free else one for place, one in enumerate(given)]

    def loss(self, free, given=None):
        found = results(self.case.call(*self._among(free, given or self.tensors(self.arrays))))
        return _weighted([one for one in found if issubclass(one.dtype, st.Inexact)], self.weights)

    def oracle_loss(self, point):
        found = map(np.asarray, results(self.case.oracle(*self._among(point, self.arrays))))
        return _inner(self.weights, filter(is_inexact, found))

    def gradient(self, point):
        return [one.numpy() for one in st.grad(self.loss)(self.tensors(point))]

    def direction(self):
        return [_like(self.rng, array) for array in self.point]

    def slope(self, function, direction):
        """The central difference of a function of the float inputs."""
        ahead, behind = (
            function([np.asarray(x + s * d) for x, d in zip(self.point, direction)]) for s in (STEP, -STEP)
        )
        return [(a - b) / (2 * STEP) for a, b in zip(results(ahead), results(behind))]


def check_values(case, device):
    """The oracle's results, in double and in single precision."""
    arrays = case.arrays()
    expected = [np.asarray(one) for one in results(case.oracle(*arrays))]
    for given, tolerance in ((arrays, 1e-11), (single(arrays), 1e-4)):
        found = [one.numpy() for one in results(case.call(*map(device.tensor, given)))]
        assert_close(found, expected, tolerance * case.tolerance)
        if any(map(is_inexact, arrays)):
            wanted = expected if given is arrays else single(expected)
            assert [one.dtype for one in found] == [one.dtype for one in wanted]


def check_first_order(case, device):
    """The gradient against finite differences of the oracle, and `backward` against `grad`."""
    problem = Problem(case, device, case.arrays())
    gradient = problem.gradient(problem.point)
    assert [(one.shape, one.dtype) for one in gradient] == [(one.shape, one.dtype) for one in problem.point]
    for direction in (problem.direction() for _ in range(3)):
        found = np.asarray(_inner(gradient, direction), np.float64)
        assert_close([found], problem.slope(problem.oracle_loss, direction), 1e-6 * case.tolerance)
    tensors = problem.tensors(problem.point)
    taped = problem.loss([tensor.trace() for tensor in tensors]).backward()
    assert_close([taped.get(tensor).numpy() for tensor in tensors], gradient, 1e-11 * case.tolerance)


def check_forward(case, device):
    """Forward derivatives against finite differences of the oracle."""
    problem = Problem(case, device, case.arrays())
    direction, given = problem.direction(), problem.tensors(problem.arrays)

    def call(*free):
        return [one for one in results(case.call(*problem._among(free, given))) if issubclass(one.dtype, st.Inexact)]

    def oracle(point):
        return list(filter(is_inexact, map(np.asarray, results(case.oracle(*problem._among(point, problem.arrays))))))

    _, found = st.jvp(call, problem.tensors(problem.point), problem.tensors(direction))
    assert_close([one.numpy() for one in found], problem.slope(oracle, direction), 1e-6 * case.tolerance)


def check_second_order(case, device):
    """Hessian-vector products against finite differences of the gradient.

    The loss is squared, so that the cotangent depends on the input and a linear rule is differentiated too.
    """
    problem = Problem(case, device, case.arrays())
    gradient, direction = st.grad(lambda free: problem.loss(free).square()), problem.direction()
    found = st.grad(lambda free: _weighted(gradient(free), direction))(problem.tensors(problem.point))
    expected = problem.slope(lambda point: [one.numpy() for one in gradient(problem.tensors(point))], direction)
    assert_close([one.numpy() for one in found], expected, 1e-5 * case.tolerance)


def check_jit(case, device, *, double=True):
    """Values and gradients under `jit` against the eager ones."""
    problem = Problem(case, device, case.arrays() if double else single(case.arrays()))

    def both(*tensors):
        free = [tensors[place] for place in problem.free]
        return results(case.call(*tensors)), st.grad(problem.loss)(free, tensors) if problem.differentiable else []

    tensors = problem.tensors(problem.arrays)
    for found, expected in zip(st.jit(both)(*tensors), both(*tensors)):
        assert [(repr(one.shape), one.dtype) for one in found] == [(repr(one.shape), one.dtype) for one in expected]
        tolerance = (1e-11 if double else 1e-4) * case.tolerance
        assert_close([one.numpy() for one in found], [one.numpy() for one in expected], tolerance)


def check_vmap(case, device):
    """Values and gradients against a Python loop, with all inputs mapped, and with each mapped alone."""
    stacks = [np.stack([one, one * 1.01 if is_inexact(one) else np.roll(one, 1)]) for one in case.arrays()]
    for mapped in {(True,) * len(stacks), *map(tuple, np.eye(len(stacks), dtype=bool).tolist())}:
        given = [device.tensor(stack if is_mapped else stack[0]) for stack, is_mapped in zip(stacks, mapped)]
        found = _with_gradients(st.vmap(case.call, tuple(0 if one else None for one in mapped)), given)
        assert_close(found, _with_gradients(_looped(case.call, mapped), given), 1e-10 * case.tolerance)


def _looped(call, mapped):
    def looped(*tensors):
        rows = [results(call(*[x[row] if one else x for x, one in zip(tensors, mapped)])) for row in range(2)]
        return [st.stack(list(column)) for column in zip(*rows)]

    return looped


def _with_gradients(call, tensors):
    outputs, pullback = st.vjp(lambda tensors: results(call(*tensors)), tensors)
    seeds = [one.detach() if issubclass(one.dtype, st.Inexact) else None for one in outputs]
    return [one.numpy() for one in (*outputs, *pullback(seeds)[0])]


def is_differentiable(case):
    return Problem(case, None, case.arrays()).differentiable
