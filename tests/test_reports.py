"""Lineage, timing, and the folder that they go to."""

import json

import numpy as np
import pytest
from matmill.engine import PlanError, run

INPUTS = {name: np.arange(6.0) + at for at, name in enumerate("xyz")}


@pytest.mark.parametrize(
    ("program", "expected"),
    [
        ("t = y + q\nout = x * p", "xp"),
        ("out = y\nout = x", "x"),
        ("out, b = x + p, y + q", "xp"),
        ("b, out = p, q", "q"),
        ("def f(a, b): return a + 1\nf(y, q)\nout = f(x, p) + f(b=q, a=z)", "xz"),
        ("def f(a): return a * p, y\nout, b = f(x)", "xp"),
        ("def f(a, k=q): return a * k\nout = f(x)", "xq"),
        ("def f(*a): return sum(a)\nout = f(x, p)", "xp"),
        ("def f(a): a += y\nout = x.copy()\nf(out)", "xy"),
        ("def f():\n  if p < 0: return y\n  return x\nout = f()", "xp"),
        ("out = [x + 1, y[:3]][0]", "x"),
        ("out = {'a': x, 'b': y}['b']", "y"),
        ("out = [v * 2 for v in (x, y)][1]", "y"),
        ("out = [x, y][p - 2]", "xp"),
        ("out = sum(v * q for v in [x, y])", "xyq"),
        ("out = list(map(lambda v: v * p, [x]))", "xp"),
        ("a = []\nfor v in (x, y): a.append(v * 2)\nout = a[0]", "x"),
        ("a = []\nb = a\nb.append(p)\nout = a", "p"),
        ("a = [1]\nout = np.array(a)\na.append(p)", ""),
        ("d = {'k': []}\nd['k'].append(q)\nout = np.array(list(d.values()))", "q"),
        ("out = x.copy()\nview = out[:2]\nview[:] = y[:2]", "xy"),
        ("a = x.copy()\nout = a * 2\na += y", "x"),
        ("out = x[:p]", "xp"),
        ("a = []\na.append(p)\nb = []\nb.extend(a)\nout = b[0]", "p"),
        ("out = np.zeros(len(y))", "y"),
        ("b = np.zeros(3) * p\nout = np.zeros(3)", ""),
        ("if y.sum() > 0: out = x", "xy"),
        ("out = x\nif p < 0: out = y", "xp"),
        ("out = x.copy()\nif p < 0: out[0] = 1", "xp"),
        ("if p > 0: b = y\nout = x", "x"),
        ("out = x if q else y", "xq"),
        ("out = x\nfor i in range(p): out = out + 1", "xp"),
        ("out = x\nfor i in range(9):\n  out = out + 1\n  if i > q: break", "xq"),
        ("out = x\nwhile out[0] < z[0]: out = out + 1", "xz"),
        ("assert y.min() > 0\nprint(q)\nout = x", "x"),
    ],
)
def test_an_output_leads_to_just_what_it_depends_on(program, expected):
    plan = {"params": {"p": 2, "q": 3}, "program": program}
    output = run(plan, inputs=INPUTS, returns="out").lineage["outputs"]["out"]
    assert "".join(output["inputs"] + output["parameters"]) == expected


def test_steps_name_their_operations_and_sources():
    program = "a = np.exp(\n  x)\nunused = y + 1\nb = a.sum()"
    steps = run({"program": program}, inputs=INPUTS, returns="b").lineage["steps"]
    assert [step["text"] for step in steps] == ["a = np.exp( x)", "b = a.sum()"]
    assert "exp" in steps[0]["operations"]
    assert (steps[0]["uses"]["inputs"], steps[1]["uses"]["steps"]) == (["x"], [1])


def test_the_lines_add_up_to_the_passes(tmp_path):
    target = f"{tmp_path}/x.h5:/x"
    run({"program": "x = np.ones((5000, 20))", "outputs": {"x": target}})
    plan = {"inputs": {"x": target}, "program": "a = x * 2\nb = a.sum(axis=0)"}
    timing = run(plan, returns="b", block_bytes=65536, mode="numpy").timing
    assert timing["totals"]["read_bytes"] == 800_000
    for key in ("read_bytes", "kernel_seconds", "read_seconds"):
        by_line, by_pass = (sum(row[key] for row in timing[rows]) for rows in ("lines", "passes"))
        assert by_line == pytest.approx(by_pass, rel=1e-4)


def test_reports_are_strict_json_beside_the_first_output(tmp_path):
    plan = {"params": {"p": np.inf}, "outputs": {"p": f"{tmp_path}/out.h5:/p"}}
    for _ in range(2):
        assert run(plan).report == tmp_path / "out.h5.report"
    for name in ("timing", "lineage"):
        text = (tmp_path / f"out.h5.report/{name}.json").read_text()
        assert json.loads(text, parse_constant=pytest.fail)["format"] == 1


@pytest.mark.parametrize("folder", ["timing.json", ".", "out.h5", "out.h5/inner"])
def test_a_report_folder_is_checked_before_the_run(tmp_path, folder):
    (tmp_path / "timing.json").write_text("mine")
    with pytest.raises(PlanError, match="cannot write reports"):
        run(
            {"program": "y = 1", "outputs": {"y": f"{tmp_path}/out.h5:/y"}},
            report=tmp_path / folder,
        )
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
