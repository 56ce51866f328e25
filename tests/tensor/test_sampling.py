"""Random draws, by their distributions."""

import copy
from collections import Counter

import numpy as np
import pytest
from scipy import special, stats

import shapetensor as st

dev = st.Cpu()


@pytest.mark.parametrize("count", [6000, 60000])
def test_integers_are_uniform(count):
    assert stats.chisquare(np.bincount(dev.sample_integers((count,), 7, dtype=st.u8), minlength=7)).pvalue > 1e-3
    wide = dev.sample_integers((count,), 2**40).numpy()
    assert stats.kstest(wide / 2**40, "uniform").pvalue > 1e-3 and 0.45 < (wide % 2).mean() < 0.55


def test_every_order_is_as_likely():
    draw = st.jit(lambda: dev.sample_permutation(3))
    counts = Counter(tuple(draw().tolist()) for _ in range(1200))
    assert len(counts) == 6 and stats.chisquare(list(counts.values())).pvalue > 1e-3
    for n in (0, 40000):
        assert sorted(dev.sample_permutation(n).tolist()) == list(range(n))


@pytest.mark.parametrize("dtype", [st.bf16, st.f32, st.f64])
@pytest.mark.parametrize("count", [5000, 50000])
def test_choices_follow_the_softmax(count, dtype):
    logits = dev.tensor([-np.inf, 1, -1, 0], dtype=dtype)
    found = np.bincount(logits.broadcast_to((4, count), axis=1).trace().sample_categorical(0))
    chances = np.exp([1, -1, 0])
    assert found[0] == 0 and stats.chisquare(found[1:], chances / chances.sum() * count).pvalue > 1e-3


def test_jit_draws_the_same():
    def draws():
        return dev.sample_integers((9,), 1000), dev.sample_permutation(9), dev.ones((9, 9)).sample_categorical()

    expected = [one.tolist() for one in draws()]
    st.seed(0)
    assert [one.tolist() for one in st.jit(draws)()] == expected


@pytest.mark.parametrize(
    ("draw", "error"),
    [
        (lambda: dev.sample_integers((2,), 0), ValueError),
        (lambda: dev.sample_integers((2,), 2.5), TypeError),
        (lambda: dev.sample_integers((2,), 257, dtype=st.u8), st.DtypeError),
        (lambda: dev.sample_permutation(3, dtype=st.f32), st.DtypeError),
        (lambda: dev.ones((2, 0)).sample_categorical(), st.ShapeError),
        (lambda: dev.tensor([0.5, 1.5]).sample_bernoulli(), ValueError),
        (lambda: st.jit(lambda x: x.sample_gamma())(dev.tensor([1.0, 0.0])), ValueError),
        (lambda: st.sample_beta(dev.ones((2,)), np.nan), ValueError),
        (lambda: dev.tensor([-1.0]).sample_poisson(), ValueError),
        (lambda: dev.tensor([1e4]).sample_poisson(dtype=st.u8), OverflowError),
        (lambda: dev.tensor([3]).sample_poisson(), st.DtypeError),
        (lambda: dev.sample_normal((2,), generator=np.random.default_rng(0)), TypeError),
        (lambda: st.Generator(0.5), TypeError),
    ],
)
def test_impossible_draws(draw, error):
    with pytest.raises(error):
        draw()


def columns(parameters, dtype, count=40_000):
    return dev.tensor(np.tile(parameters, (count, 1)), dtype=dtype)


def test_bernoulli_draws():
    chances = [0, 0.001, 0.3, 1]
    found = columns(chances, st.f32).sample_bernoulli().numpy()
    assert all(stats.binomtest(int(one.sum()), len(one), p).pvalue > 1e-3 for one, p in zip(found.T, chances))


@pytest.mark.parametrize("dtype", [st.f32, st.f64], ids=str)
def test_gamma_and_beta_draws(dtype):
    shapes, others = [0.1, 0.9, 1, 2.5, 40, 1e6], [2, 0.5, 1, 300, 40, 1e6]
    gammas, betas = (
        columns(shapes, dtype).sample_gamma(),
        st.sample_beta(columns(shapes, dtype), dev.tensor(others, dtype=dtype)),
    )
    for a, b, gamma, beta in zip(shapes, others, gammas.numpy().T, betas.numpy().T):
        assert stats.kstest(gamma.astype(float), stats.gamma(a).cdf).pvalue > 1e-4, a
        assert stats.kstest(beta.astype(float), stats.beta(a, b).cdf).pvalue > 1e-4, (a, b)
    assert abs(np.corrcoef(gammas.numpy().T.astype(float)) - np.eye(6)).max() < 0.03


@pytest.mark.parametrize("dtype", [st.f16, st.f32], ids=str)
def test_draws_stay_inside_their_support(dtype):
    tiny = columns([1e-3], dtype, 500)
    assert tiny.sample_gamma().log().isfinite().all() and st.special.logit(st.sample_beta(tiny, tiny)).isfinite().all()


def test_poisson_draws():
    rates = [0, 0.01, 1.5, 9.99, 10, 37.2, 1e4, 1e8, 1e15]
    found = columns(rates, st.f64).sample_poisson().numpy().T
    assert not found[0].any()
    for rate, counts in zip(rates[1:], found[1:]):
        # A count, spread evenly over its own step of the distribution function, is uniform.
        cdf = stats.poisson(rate).cdf if rate < 1e9 else stats.norm(rate, rate**0.5).cdf
        spread = np.random.default_rng(0).uniform(cdf(counts - 1), cdf(counts))
        assert stats.kstest(spread, "uniform").pvalue > 1e-4, rate


@pytest.mark.parametrize(("dtype", "tolerance"), [(st.f32, 1e-5), (st.f64, 1e-7)], ids=str)
def test_a_gamma_draw_keeps_its_quantile_as_its_shape_changes(dtype, tolerance):
    shapes = columns([1, 1.5, 7, 300], dtype, 150)
    draws = shapes.trace().sample_gamma()
    a, quantiles = shapes.numpy().astype(float), special.gammainc(shapes.numpy().astype(float), draws.numpy())
    ahead, behind = (special.gammaincinv(a + step, quantiles) for step in (1e-4, -1e-4))
    np.testing.assert_allclose(draws.sum().backward().get(shapes).numpy(), (ahead - behind) / 2e-4, tolerance)


def test_the_mean_of_a_gradient_is_the_gradient_of_the_mean():
    def moment(a):
        return a.broadcast_to((50_000,)).sample_gamma().square().mean()  # a * (a + 1)

    def share(a):
        return st.sample_beta(a.broadcast_to((50_000,)), 2.0).mean()  # a / (a + 2)

    slopes = st.jit(lambda a: (st.grad(moment)(a), st.grad(st.grad(moment))(a), st.grad(share)(a)))
    for a in (0.4, 3.0):
        np.testing.assert_allclose(slopes(dev.tensor(a)), [2 * a + 1, 2, 2 / (a + 2) ** 2], 0.06)


def test_many_draws_have_a_gradient_eagerly():
    shapes = dev.full((40_000,), 2.0)
    assert abs(shapes.trace().sample_gamma().sum().backward().get(shapes).mean().item() - 1) < 0.02


def every_draw(x, generator=None):
    own = {"generator": generator}
    made = [dev.sample_uniform((3,), **own), dev.sample_normal((3,), **own), dev.sample_integers((3,), 99, **own)]
    made += [dev.sample_permutation(9, **own), x.sample_categorical(**own), x.sample_bernoulli(**own)]
    return [*made, x.sample_gamma(**own), st.sample_beta(x, x, **own), (x * 30).sample_poisson(**own)]


def test_a_generator_of_ones_own_decides_every_draw_and_leaves_the_default_alone():
    x, before, traces = dev.linspace(0.1, 0.9, 5), st.generator.item(), []
    compiled = st.jit(every_draw)
    for seed in (1, 2):
        eager, traced = st.Generator(seed), st.Generator(seed)
        for _ in range(2):
            for found, wanted in zip(compiled(x, traced), every_draw(x, eager)):
                np.testing.assert_allclose(found.numpy(), wanted.numpy(), 1e-4)
            traces.append(wanted.tolist())
    assert len({tuple(one) for one in traces}) == 4 and st.generator.item() == before


def test_a_generator_is_copied_saved_and_seeded_by_the_default(tmp_path):
    def draw(generator):
        return dev.sample_uniform((4,), generator=generator).tolist()

    own = st.Generator()
    twin, loaded = copy.deepcopy(own), st.Generator(0)
    st.save({"generator": own}, tmp_path / "run.safetensors")
    st.load(tmp_path / "run.safetensors", into={"generator": loaded})
    st.seed(0)
    assert draw(own) == draw(twin) == draw(loaded) == draw(st.Generator()) != draw(st.Generator())


def test_each_element_and_round_draws_anew():
    own, rates = st.Generator(3), dev.full((6, 8), 0.7)
    mapped = st.vmap(lambda x: every_draw(x, own))(rates)
    _, scanned = st.scan(lambda carry, x: (carry, every_draw(x, own)), dev.zeros(()), rates)
    for draws in (*mapped[-3:], *scanned[-3:]):
        assert len({tuple(row) for row in draws.tolist()}) == 6
