"""A generator gives NumPy's own stream, and is left as NumPy would leave it."""

import _thread
import pickle
import platform
import threading
import warnings

import numpy as np
import pytest

import polymagic
from tests.frontends.test_python_everyday import both, fingerprint
from tests.oracle import is_parallel

needs_unfused_numpy = pytest.mark.skipif(
    platform.machine() != "x86_64", reason="NumPy may fuse the polar method"
)


def state(generator):
    is_legacy = isinstance(generator, np.random.RandomState)
    return pickle.dumps(generator.get_state(legacy=False) if is_legacy else generator.bit_generator.state)


def test_a_generator_of_any_kind_gives_its_own_stream():
    source = """
        def f(g, n, x):
            t = 0.0
            for i in range(n):
                t = t / 2 + g.random() - g.normal(i, 2) + (g.uniform(-1, i) if g.integers(3) else g.exponential())
                while g.standard_normal() < 0:
                    t += g.choice([-1, 1])
            return (
                t, g.random(dtype=np.float32), g.random((2, n), np.float32), g.standard_normal(n, dtype="f4"),
                g.integers(-n, 2**40), g.integers(5, 6, n), g.integers(0, 2**32, 3), g.integers(n, dtype=int),
                g.integers(-9, 9, size=5, dtype=np.int32, endpoint=True), g.integers(0, size=0), g.random(()),
                g.choice(x), g.choice(x, 3), g.choice(n), g.choice(n, (2, 2)), g.poisson(30), g.poisson(size=2),
                g.gamma(0.5, scale=2), g.beta(2, 3), g.chisquare(3), g.lognormal(), g.laplace(), g.gumbel(1),
                g.logistic(), g.rayleigh(), g.standard_cauchy(), g.standard_exponential(3), g.normal(0, np.nan),
            )
        """
    program, plain = both(source, target="cpu")
    for kind in (np.random.PCG64, np.random.MT19937, np.random.Philox, np.random.SFC64):
        ours, theirs = (np.random.Generator(kind(7)) for _ in "12")
        for n in (41, 3):
            x = np.arange(5, dtype="f4")
            assert fingerprint(program(ours, n, x)) == fingerprint(plain(theirs, n, x))
            assert state(ours) == state(theirs)


@needs_unfused_numpy
@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_the_legacy_functions_share_numpys_state(target):
    source = """
        from numpy.random import randn

        def f(own, x):
            for i in range(len(x)):
                x[i] = np.random.rand() + randn() * own.normal(1, 2) + np.random.randint(i, 1000)
            r = np.random
            return (
                x * 2, r.randn(2, 3), r.random(2), r.uniform(3, 1), r.exponential(2, 3), r.randint(2**40, size=3),
                r.randint(5, dtype=np.int32), r.choice(x), r.choice(4), r.poisson(3), r.laplace(), own.rand(2),
            )
        """
    program, plain = both(source, target=target)
    found = []
    for function in (program, plain):
        np.random.seed(3)
        own = np.random.RandomState(4)
        results = [(function(own, np.zeros(n)), np.random.randn()) for n in (5, 5, 40)]
        found.append((fingerprint(results), state(own), state(np.random.rand.__self__)))
    assert found[0] == found[1]


WALK = """
    shared = np.random.default_rng(1)

    def f(seed, n):
        g = np.random.default_rng(seed)
        steps = g.normal(size=(n, 50))
        out = np.zeros(n)
        for i in range(n):
            out[i] = shared.random()
        for i in range(n):
            for j in range(50):
                out[i] += steps[i, j]
        return out
    """


def test_draws_stay_on_the_host_and_the_rest_goes_parallel():
    program, plain = both(WALK, target="sim")
    assert fingerprint(program(5, 64)) == fingerprint(plain(5, 64)) and is_parallel(program.last_run)
    assert "draws random numbers (line 10)" in str(program.plan(5, 64))
    assert program.roofline(5, 64) and "random_normal(" in program.code("host", 5, 64)
    copy = pickle.loads(pickle.dumps(program)).using(target="cpu")
    assert fingerprint(copy(6, 3)) == fingerprint(plain(6, 3)) == fingerprint(program(6, 3))


def test_bad_parameters_raise_before_any_draw():
    source = (
        "def f(g, k, v): return g.normal(0, v) if k == 0 else g.uniform(0, v) if k == 1 else g.integers(k)"
    )
    (program, plain), g = both(source), np.random.default_rng(0)
    for k, v, error in [
        (0, -0.0, ValueError),
        (1, -1.0, ValueError),
        (1, np.inf, OverflowError),
        (-1, 0.0, ValueError),
    ]:
        for function in (program, plain):
            with pytest.raises(error):
                function(g, k, v)
    assert state(g) == state(np.random.default_rng(0))


@pytest.mark.parametrize(
    "body",
    [
        "g.shuffle(x)",
        "g.normal(x)",
        "g.integers(9, dtype=np.uint8)",
        "g.random(out=x)",
        "g.choice(x, p=x)",
        "return g",
    ],
)
def test_any_other_draw_is_refused(body):
    with pytest.raises(polymagic.SourceError):
        both(f"def f(g, x): {body}")[0](np.random.default_rng(0), np.ones(1))


def test_the_lock_is_held_until_an_interrupt_ends_the_call():
    program, _ = both("def f(g, n):\n for i in range(n): g.random()", target="cpu")
    program(g := np.random.default_rng(0), 1)
    lock, was_held = g.bit_generator.lock, threading.Event()

    def interrupt_once_it_is_held():
        for _ in range(10_000):
            if not lock.acquire(blocking=False):
                was_held.set()
                break
            lock.release()
            was_held.wait(0.005)
        _thread.interrupt_main()

    with pytest.raises(KeyboardInterrupt):
        threading.Thread(target=interrupt_once_it_is_held).start()
        program(g, 1 << 60)
    (other := threading.Thread(target=g.random, daemon=True)).start()
    other.join(60)
    assert was_held.is_set() and not other.is_alive()


def test_python_in_place_keeps_the_stream():
    source = """
def f(n):
    import numpy as np
    np.random.seed(1)
    g = np.random.default_rng(2)
    weights = [1, 2]
    t = 1
    for i in range(n):
        t += int(g.integers(9)) * weights[i % 2] + np.random.randint(3)
    g.shuffle(x := np.arange(5))
    for i in range(n):
        t *= 2 + int(g.integers(2))
    return t, x.tolist(), g.random(), np.random.rand()
"""
    exec(source, variables := {})
    program = polymagic.compile(source, target="cpu")
    with warnings.catch_warnings(action="ignore"):
        assert program(3000) == variables["f"](3000)
    assert not {8, 9} & {each.line for each in program.plan(3000).interpreted}
