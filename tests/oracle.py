"""Runs a program through matmill and through NumPy, and compares what they give."""

import types
import warnings

import h5py
import numpy as np
import scipy.spatial
import scipy.special
from matmill.engine import run

TOLERANCE = {2: 4e-3, 4: 2e-5, 8: 1e-11}  # by bytes per float, relative to the largest value


def _rolling(x, size, how, axis=0):
    rows, half = np.moveaxis(x, axis, 0), size // 2
    windows = [rows[max(0, at - half) : at + half + 1] for at in range(len(rows))]
    return np.stack([getattr(np, how)(window, axis=0) for window in windows], axis)


def _topk(x, k, axis=-1, largest=True):
    keys = x if not largest else -x if x.dtype.kind == "f" else ~x
    order = np.argsort(keys, axis, kind="stable").take(range(k), axis)
    return np.take_along_axis(x, order, axis), order


MM = types.SimpleNamespace(
    erf=scipy.special.erf,
    sigmoid=scipy.special.expit,
    softmax=lambda x, axis=-1: scipy.special.softmax(x, axis),
    logsumexp=lambda x, axis=None, keepdims=False: scipy.special.logsumexp(
        x, axis, keepdims=keepdims
    ),
    group=lambda x, labels, n, how: np.stack(
        [getattr(np, how)(x[labels == g], axis=0) for g in range(n)]
    ),
    rolling=_rolling,
    topk=_topk,
    cdist=lambda a, b, metric="euclidean": scipy.spatial.distance.cdist(a, b, metric).astype(
        np.result_type(a, b, np.float32)
    ),
)


def numpy_scope(program, inputs):
    scope = {"np": np, "mm": MM} | {name: value.copy() for name, value in inputs.items()}
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        exec(program, scope)
    return scope


def assert_same(got, want, what="", tolerance=None, least_scale=0):
    want = np.asarray(want)
    assert (got.shape, got.dtype) == (want.shape, want.dtype.newbyteorder("=")), what
    if want.dtype.kind not in "fc":
        np.testing.assert_array_equal(got, want, what)
        return
    scale = max(least_scale, float(np.abs(want[np.isfinite(want)]).max(initial=0)))
    tolerance = TOLERANCE[want.real.dtype.itemsize] if tolerance is None else tolerance
    np.testing.assert_allclose(got, want, 0, tolerance * scale, err_msg=what)


def stored(folder, inputs, layouts):
    """The `inputs:` of a plan, for arrays written with these h5py options."""
    with h5py.File(folder / "inputs.h5", "w") as file:
        for name, value in inputs.items():
            file.create_dataset(name, data=value, **layouts.get(name, {}))
    return {name: f"{folder}/inputs.h5:/{name}" for name in inputs}


def passes(result):
    return sum(record["runs"] for record in result.timing["passes"])


def check(program, inputs, names, plan=None, **options):
    """Inputs that `plan` does not name are passed as arrays."""
    plan = {"program": program} | (plan or {})
    arrays = {name: value for name, value in inputs.items() if name not in plan.get("inputs", {})}
    result = run(plan, inputs=arrays, returns=names, **options)
    scope = numpy_scope(program, inputs)
    for name in names:
        assert_same(result[name], scope[name], f"{name} in:\n{program}")
    return result
