"""`mm.rng`: its bits, its distributions, and values that no block size or mode changes."""

import numpy as np
import pytest
import scipy.stats
from matmill.engine import run
from matmill.engine.graph.ops import philox

# Counter, key and result, as 32-bit words: Random123's known answers for Philox4x32-10.
KNOWN_ANSWERS = [
    "0 0 0 0  0 0  6627e8d5 e169c58d bc57ac4c 9b00dbd8",
    "ffffffff " * 6 + "408f276d 41c83b0e a20bc7c6 6d5451fd",
    "243f6a88 85a308d3 13198a2e 03707344  a4093822 299f31d0  d16cfe09 94fdcceb 5001e420 24126ea1",
]
LEAST_P_VALUE = 1e-3


def drawn(expression, seed=5, **options):
    program = f"rng = mm.rng({seed})\nr = {expression}"
    return run({"program": program}, returns=["r"], **options)["r"]


@pytest.mark.parametrize("line", KNOWN_ANSWERS)
def test_known_answers(line):
    words = np.array([int(word, 16) for word in line.split()], "<u4").view("<u8")[:, None]
    assert [philox(half, *words[:3])[0] for half in (0, 1)] == list(words[3:, 0])


@pytest.mark.parametrize("mode", ["numpy", "compiled"])
def test_values_follow_from_seed_call_and_flat_index(mode):
    seed = 2**63 + 12345
    got = drawn("[rng.random(2), rng.random((9, 50))][1]", seed, mode=mode, block_bytes=640)
    wanted = [(philox(0, index, 1, seed) >> 11) / 2**53 for index in range(450)]
    assert got.ravel().tolist() == wanted


@pytest.mark.parametrize(
    ("call", "law"),
    [
        ("random(", scipy.stats.uniform()),
        ("random(dtype=np.float32, ", scipy.stats.uniform()),
        ("uniform(-2, 3, ", scipy.stats.uniform(-2, 5)),
        ("standard_normal(", scipy.stats.norm()),
        ("normal(3, 0.5, ", scipy.stats.norm(3, 0.5)),
        ("lognormal(1, 2, ", scipy.stats.lognorm(2, scale=np.e)),
        ("exponential(4, ", scipy.stats.expon(scale=4)),
        ("integers(-(2**63), 2**63, ", scipy.stats.uniform(-(2.0**63), 2.0**64)),
        ("integers(3 * 2**62, dtype=np.uint64, ", scipy.stats.uniform(0, 3 * 2.0**62)),
    ],
)
def test_continuous_distributions(call, law):
    values = drawn(f"rng.{call}size=50000)").astype(float)
    assert scipy.stats.kstest(values, law.cdf).pvalue > LEAST_P_VALUE
    assert abs(scipy.stats.spearmanr(values[1:], values[:-1]).statistic) < 0.02


@pytest.mark.parametrize(
    ("call", "law"),
    [
        ("integers(-3, 4, ", scipy.stats.randint(-3, 4)),
        ("integers(250, 255, dtype='u1', endpoint=True, ", scipy.stats.randint(250, 256)),
        ("binomial(12, 0.3, ", scipy.stats.binom(12, 0.3)),
        ("binomial(200, 0.9, ", scipy.stats.binom(200, 0.9)),
        ("binomial(10**9, 3e-9, ", scipy.stats.binom(10**9, 3e-9)),
        ("binomial(5000, 0.5, ", scipy.stats.binom(5000, 0.5)),
        ("choice(9, ", scipy.stats.randint(0, 9)),
        ("choice(3, p=[0.25, 0.5, 0.25], ", scipy.stats.binom(2, 0.5)),
    ],
)
def test_discrete_distributions(call, law):
    values = drawn(f"rng.{call}size=50000)")
    assert law.pmf(values).min() > 0
    edges = np.unique(law.ppf(np.linspace(0.01, 0.99, 30)))[:-1]
    shares = np.diff([0, *law.cdf(edges), 1])
    counts = np.bincount(np.searchsorted(edges, values))
    assert scipy.stats.chisquare(counts, shares * len(values)).pvalue > LEAST_P_VALUE


def test_orders_are_equally_likely():
    orders = drawn("np.stack([rng.permutation(3) for _ in range(600)])")
    distinct, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(distinct) == 6 and (np.sort(distinct) == range(3)).all()
    assert scipy.stats.chisquare(counts).pvalue > LEAST_P_VALUE


def test_choice_without_replacement():
    assert len(set(drawn("rng.choice(500, 300, replace=False)"))) == 300
    assert sorted(drawn("rng.choice(4, 2, replace=False, p=[0, 0.5, 0, 0.5])")) == [1, 3]


@pytest.mark.parametrize(
    "call",
    [
        "uniform([0, 1, 2], 5, (2, 3))",
        "normal()",
        "normal(np.zeros(4, 'f4'))",
        "random((0, 3))",
        "integers([1, 2], [[5], [9]])",
        "integers(2, size=4, dtype=bool)",
        "binomial([3, 4], 0.5)",
        "choice(np.ones((4, 2), 'i2'), 3)",
        "choice(5)",
        "permutation(np.ones((4, 2), 'f4'), 1)",
    ],
)
def test_shapes_and_dtypes_are_numpys(call):
    wanted = np.asarray(eval(f"np.random.default_rng(0).{call}"))
    got = drawn(f"rng.{call}")
    assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype)


@pytest.mark.parametrize(
    "call",
    [
        "uniform(1, 2, (40, 9))",
        "normal(size=(40, 9))",
        "integers(1000, size=(40, 9))",
        "binomial(50, 0.4, (40, 9))",
        "permutation(400)",
        "choice(400, 100, replace=False)",
    ],
)
def test_blocks_threads_modes_and_slices_change_nothing(call):
    whole = drawn(f"rng.{call}")
    for mode, threads in (("numpy", 1), ("numpy", 3), ("compiled", 2)):
        options = {"mode": mode, "threads": threads, "block_bytes": 200 * threads}
        # A kernel's logarithm and cosine may differ from NumPy's in the last bits.
        tolerance = 1e-14 if mode == "compiled" and "normal" in call else 0
        np.testing.assert_allclose(drawn(f"rng.{call}", **options), whole, 0, tolerance)
        np.testing.assert_allclose(drawn(f"rng.{call}[::-3]", **options), whole[::-3], 0, tolerance)
    assert not np.array_equal(drawn(f"rng.{call}", seed=6), whole)
    assert not np.array_equal(drawn(f"[rng.{call}, rng.{call}][1]"), whole)
