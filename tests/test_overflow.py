"""Integer arithmetic stops where Python's exact result does not fit, and nowhere else."""

import math
import operator

import numpy as np
import pytest
from matmill.engine import run
from matmill.engine.errors import RunError
from oracle import assert_same, numpy_scope

MODES = {
    "auto": {},
    "numpy": {"mode": "numpy", "block_bytes": 200},
    "compiled": {"mode": "compiled", "block_bytes": 640},
}
DTYPES = [f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)]
EXACT = {
    "a + b": operator.add,
    "a - b": operator.sub,
    "a * b": operator.mul,
    "a // b": lambda a, b: a // b if b else 0,
    "-a": lambda a, b: -a,
    "abs(a)": lambda a, b: abs(a),
    "a ** 2": lambda a, b: a**2,
    "a ** 3": lambda a, b: a**3,
    "a ** (b & 7)": lambda a, b: a ** (b & 7),
    "np.lcm(a, b)": math.lcm,
    "np.gcd(a, b)": math.gcd,
}


def edge_pairs(dtype):
    info = np.iinfo(dtype)
    root = math.isqrt(info.max)
    sizes = [0, 1, 2, 3, root, root + 1, info.max // 2, info.max // 2 + 1, info.max, info.max + 1]
    edges = sorted({n for size in sizes for n in (size, -size) if info.min <= n <= info.max})
    return [(a, b) for a in edges for b in edges]


def outcomes(expression, dtype):
    info = np.iinfo(dtype)
    exact = [EXACT[expression](a, b) for a, b in edge_pairs(dtype)]
    fits = np.array([info.min <= value <= info.max for value in exact])
    return fits, np.array([value if ok else 0 for value, ok in zip(exact, fits)], dtype)


def operands(dtype):
    return dict(zip("ab", np.array(edge_pairs(dtype), dtype).T.copy()))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("dtype", DTYPES)
def test_results_that_fit_are_exact(dtype, mode):
    wanted = [outcomes(expression, dtype) for expression in EXACT]
    program = "".join(f"r{at} = np.where(ok{at}, {text}, 0)\n" for at, text in enumerate(EXACT))
    inputs = operands(dtype) | {f"ok{at}": fits for at, (fits, _) in enumerate(wanted)}
    names = [f"r{at}" for at in range(len(EXACT))]
    got = run({"program": program}, inputs=inputs, returns=names, **MODES[mode])
    for name, expression, (_, exact) in zip(names, EXACT, wanted):
        assert_same(got[name], exact, expression)


@pytest.mark.parametrize("expression", EXACT)
@pytest.mark.parametrize("dtype", DTYPES)
def test_each_result_that_does_not_fit_stops(dtype, expression):
    for at in np.flatnonzero(~outcomes(expression, dtype)[0]):
        inputs = {name: values[at : at + 1] for name, values in operands(dtype).items()}
        with pytest.raises(RunError, match="overflow"):
            run({"program": f"r = {expression}"}, inputs=inputs, returns=["r"])


INPUTS = {
    "u": np.where(np.arange(400) == 333, 98, 105).astype("u2"),
    "i": np.full((100, 4), 200, "i2"),
    "q": np.full(400, 2**55),
    "g": np.arange(400) % 2,
}
STOPS = [
    "u - 100",
    "(u - 100).max()",
    "(u - 100).astype(float)",
    "(u - 100)[300:]",
    "(u - 100)[[5, 333]]",
    "(u - 100)[u < 100]",
    "np.where(u - 100 > 0, 1, 0)",
    "np.sort(u - 100)",
    "np.diff(u)",
    "i * i",
    "i.T @ i",
    "np.einsum('ij,ij', i, i)",
    "i.sum(dtype='i2')",
    "i.prod(0)",
    "np.cumprod(u)",
    "q.sum()",
    "np.cumsum(q)",
    "q @ q",
    "mm.group(q * 2, g, 2, 'sum')",
    "mm.rolling(q * 128, 3, 'sum')",
    "np.add(i.astype('i4'), 40000, out=i.copy())",
    "np.add.at(u, g, u * 9) or u",
]
PASSES = [
    "np.where(u > 100, u - 100, 0)",
    "(u - 100)[u > 100]",
    "(u - 100)[u > 100].mean()",
    "u[u > 100] - 100",
    "(u - 100)[:300]",
    "(u - 100)[[5, 334]]",
    "(u - 100).sum(where=u > 100)",
    "np.subtract(u, 100, out=u * 0, where=u > 100)",
    "np.cumsum(q)[:255]",
    "q[:255].sum()",
    "np.concatenate([q, -q]).sum()",
    "u << 12",
    "(i * 100).astype('i1')",
]


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("expression", STOPS)
def test_overflow_stops_at_its_line(expression, mode):
    program = f"fine = u + 1\nr = {expression}\ns = r + 0\n"
    with pytest.raises(RunError, match="overflow") as caught:
        run({"program": program}, inputs=INPUTS, returns=["fine", "s"], **MODES[mode])
    assert caught.value.span.text.strip() == f"r = {expression}"
    assert "astype" in caught.value.hint


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("expression", PASSES)
def test_overflow_that_is_discarded_or_allowed(expression, mode):
    program = f"r = {expression}"
    got = run({"program": program}, inputs=INPUTS, returns=["r"], **MODES[mode])
    assert_same(got["r"], numpy_scope(program, INPUTS)["r"])


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("expression", STOPS)
def test_wrapping_gives_what_numpy_gives(expression, mode):
    plan = {"program": f"r = {expression}", "overflow": "wrap"}
    got = run(plan, inputs=INPUTS, returns=["r"], **MODES[mode])
    assert_same(got["r"], numpy_scope(plan["program"], INPUTS)["r"])
