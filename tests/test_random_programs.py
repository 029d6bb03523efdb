"""Random programs, shapes, dtypes, chunkings, modes and block sizes give NumPy's results."""

import os

import pytest
from matmill.engine import run
from oracle import assert_same, numpy_scope, stored
from random_programs import random_program

FIRST, COUNT = map(int, os.environ.get("MATMILL_TEST_SEEDS", "0 240").split())


@pytest.mark.parametrize("seed", range(FIRST, FIRST + COUNT))
def test_random_program(seed, tmp_path):
    program, inputs, layouts, names = random_program(seed)
    plan = {"inputs": stored(tmp_path, inputs, layouts), "program": program, "overflow": "wrap"}
    mode = ("auto", "numpy", "numpy", "compiled")[seed % 4]
    options = {"mode": mode, "block_bytes": None if mode == "auto" else (256, 1000, 6000)[seed % 3]}
    got = run(plan, returns=names, threads=1, **options)
    wanted = numpy_scope(program, inputs)
    for name in names:
        assert_same(got[name], wanted[name], f"{name} in:\n{program}", least_scale=1)
    again = run(plan, returns=names, threads=3, **options)
    assert [again[name].tobytes() for name in names] == [got[name].tobytes() for name in names]
