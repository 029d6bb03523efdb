"""Programs read their inputs no more often than they must."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest
from matmill.engine.api import explain
from oracle import check, passes, stored
from ruamel.yaml import YAML

CASES = YAML(typ="safe").load(Path(__file__).parent / "cases" / "schedules.yaml")
_RNG = np.random.default_rng(2)
INPUTS = {
    "X": _RNG.normal(size=(20_000, 24)),
    "Z": _RNG.normal(size=(20_000, 24)),
    "v": _RNG.normal(size=400_000),
    "C": _RNG.normal(size=400_000),
}
LAYOUTS = {
    "Z": {"chunks": (500, 24), "compression": "lzf", "shuffle": True},
    "C": {"chunks": (1000,), "compression": "lzf", "shuffle": True},
}


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    return stored(tmp_path_factory.mktemp("inputs"), INPUTS, LAYOUTS)


def stored_bytes(location):
    path, _, name = location.partition(":")
    with h5py.File(path) as file:
        return file[name].id.get_storage_size()


@pytest.mark.parametrize("mode", ["numpy", "compiled"])
@pytest.mark.parametrize("case", CASES, ids=lambda case: case["name"])
def test_scans(case, mode, files):
    (name,) = set(re.findall(r"\w+", case["program"])) & set(INPUTS)
    plan = {"inputs": {name: files[name]}}
    result = check(case["program"], {name: INPUTS[name]}, ["r"], plan, mode=mode, block_bytes=65536)
    assert result.timing["totals"]["read_bytes"] <= case["scans"] * stored_bytes(files[name])


def test_explain_predicts_the_passes_that_run(files, tmp_path):
    program = "Y = (X - X.mean(0)) / X.std(0)\nr = np.linalg.inv(Y.T @ Y)"
    plan = {"inputs": {"X": files["X"]}, "outputs": {"r": f"{tmp_path}/out.h5:/r"}}
    ran = check(program, {"X": INPUTS["X"]}, ["r"], plan, block_bytes=65536).timing["passes"]
    told = explain(plan | {"program": program}, block_bytes=65536).evaluator.runner.records.values()
    assert [(r.plan.block, r.input_bytes) for r in told] == [
        (p["block"], p["read_bytes"]) for p in ran
    ]


def test_a_long_loop_over_a_large_array_stays_shallow():
    program = "r = x\nfor i in range(700):\n    r = r * 0.999 + np.sin(r[::-1]) / 1000"
    check(program, {"x": INPUTS["v"][:3000]}, ["r"], mode="numpy", block_bytes=8192)


def test_a_large_array_is_filled_row_by_row_in_place():
    program = "r = np.zeros((300, 24))\nfor i in range(300):\n    r[i] = x[i] * i + r[i - 1]"
    result = check(program, {"x": INPUTS["X"][:300]}, ["r"], mode="numpy", block_bytes=8192)
    assert passes(result) < 20


@pytest.mark.parametrize("keep", ["r.copy()", "r + 1", "r[:200].T * 2", "r.sum(0)", "r[40]", "x"])
def test_changing_an_array_in_place_leaves_earlier_values_alone(keep):
    program = f"""r = x.copy()
for i in range(60):
    r[i] += 1
    if i == 30:
        kept = {keep}
"""
    given = INPUTS["X"][:300].copy()
    check(program, {"x": given}, ["r", "kept"], mode="numpy", block_bytes=8192)
    np.testing.assert_array_equal(given, INPUTS["X"][:300])


def test_a_stencil_applied_many_times():
    program = """r = x
for _ in range(12):
    r = (r[2:, 1:-1] + r[:-2, 1:-1] + r[1:-1, 2:] + r[1:-1, :-2]) / 4
"""
    check(program, {"x": INPUTS["X"].reshape(800, 600)}, ["r"], mode="numpy", block_bytes=1 << 18)


@pytest.mark.parametrize(
    "step",
    [
        "p = np.pad(r, 1, 'edge'); r = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2]",
        "r[1:-1] = (r[2:] + r[:-2]) / 2",
        "r = sum(np.roll(r, by, axis) for by in (1, -1) for axis in (0, 1)) / 4",
    ],
)
def test_nested_moves_do_not_multiply(step):
    program = f"r = x.copy()\nfor _ in range(8):\n    {step}"
    result = check(
        program, {"x": INPUTS["X"].reshape(800, 600)}, ["r"], mode="numpy", block_bytes=1 << 18
    )
    peaks = [record["predicted_peak_bytes"] for record in result.timing["passes"]]
    assert max(peaks) - min(peaks) < 256 << 20


def test_blocks_that_grow_by_a_sliver(tmp_path):
    x = np.ones((40_000, 3))
    files = stored(tmp_path, {"x": x}, {"x": {"chunks": (40_000, 1), "compression": "lzf"}})
    check("r = np.pad(x, 2)", {"x": x}, ["r"], {"inputs": files})
