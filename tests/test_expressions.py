"""Every line of `cases/expressions.txt`, whole and in small blocks, against NumPy."""

from pathlib import Path

import numpy as np
import pytest
from matmill.engine import run
from oracle import assert_same, numpy_scope, stored

LINES = (Path(__file__).parent / "cases" / "expressions.txt").read_text().splitlines()
CASES = {number: line for number, line in enumerate(LINES, 1) if line and line[0] != "#"}
RUNS = {
    "at-once": {},
    "numpy": {"mode": "numpy", "block_bytes": 200},
    "compiled": {"mode": "compiled", "block_bytes": 640},
}


def make_inputs():
    rng = np.random.default_rng(1)
    x, y, f = rng.normal(size=(3, 37, 11))
    return {
        "x": x,
        "y": y,
        "f": f.astype("f4"),
        "h": y.astype("f2"),
        "z": x + 1j * f,
        "n": np.where(rng.random(x.shape) < 0.15, np.nan, x),
        "t": rng.normal(size=(6, 9, 5)),
        "v": rng.normal(size=301),
        "w": rng.normal(size=301),
        "i": rng.integers(-50, 50, x.shape, "i2"),
        "u": rng.integers(0, 256, x.shape, "u1"),
        "b": rng.random(x.shape) < 0.5,
        "k": rng.integers(0, 7, 301),
        "g": rng.integers(0, 4, 37),
        "p": rng.permutation(301),
    }


INPUTS = make_inputs()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    layouts = {
        "x": {"chunks": (5, 4), "compression": "gzip"},
        "t": {"chunks": (1, 9, 5)},
        "w": {"chunks": (40,), "compression": "lzf"},
        "i": {"chunks": (37, 1)},
    }
    return stored(tmp_path_factory.mktemp("inputs"), INPUTS, layouts)


def leaves(value, path):
    if not isinstance(value, tuple | list):
        return {path: value}
    return {
        name: leaf
        for at, item in enumerate(value)
        for name, leaf in leaves(item, f"{path}[{at}]").items()
    }


@pytest.mark.parametrize("how", RUNS)
@pytest.mark.parametrize("number", CASES)
def test_expression(number, how, files):
    setup, _, expression = CASES[number].rpartition("; ")
    program = f"{setup}\nresult = {expression}\n"
    wanted = leaves(numpy_scope(program, INPUTS)["result"], "result")
    program += "".join(f"r{at} = {path}\n" for at, path in enumerate(wanted))
    got = run(
        {"inputs": files, "program": program},
        returns=[f"r{at}" for at in range(len(wanted))],
        **RUNS[how],
    )
    for value, (path, want) in zip(got.values(), wanted.items()):
        assert_same(value, want, f"{path} of {CASES[number]}")
