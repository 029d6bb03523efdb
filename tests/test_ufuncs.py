"""Every ufunc on the edge values of every dtype, in compiled mode, against NumPy."""

import numpy as np
import pytest
from matmill.engine import run
from matmill.engine.graph.ops import ELEMENTWISE, UFUNCS

DTYPES = [
    "?",
    *[f"{kind}{size}" for kind in "iu" for size in (1, 2, 4, 8)],
    "f2",
    "f4",
    "f8",
    "c16",
]
MOST_ULP = 5  # ours are within 4 of the truth, and NumPy's within 1
# NumPy's own answer depends on the CPU: for the sign of a zero, and for an integer 1 / 0.
EITHER_ZERO = {"maximum", "minimum", "fmax", "fmin"}
FLOATS_ONLY = {"reciprocal"}


def edge_values(dtype):
    if dtype.kind == "b":
        return np.array([False, True] * 8)
    if dtype.kind in "iu":
        info = np.iinfo(dtype)
        sizes = [0, 1, 2, 3, 7, info.bits - 1, info.bits, 100, info.max - 1, info.max, info.max + 1]
        values = {n for size in sizes for n in (size, -size) if info.min <= n <= info.max}
        return np.array(sorted(values), dtype)
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.tiny, info.eps, 0.5, 1, 1.5, 2, 2.5, 3, np.pi]
    sizes = np.array([*sizes, 89, 710, 6e4, info.max, np.inf, np.nan], info.dtype)
    return np.concatenate([sizes, -sizes]).astype(dtype)


def cases(inputs):
    """Each call that NumPy accepts, with its op and its result."""
    for ufunc in dict.fromkeys(UFUNCS.values()):
        name, kind = ufunc.__name__, inputs["a"].dtype.kind
        arguments = "a, b & 63" if name == "power" and kind == "i" else ["a", "a, b"][ufunc.nin - 1]
        try:
            with np.errstate(all="ignore"):
                results = eval(f"np.{name}({arguments})", {"np": np, **inputs})
        except TypeError:
            continue
        if ufunc.nout > 1:
            yield from ((f"np.{name}({arguments})[{at}]", name, results[at]) for at in (0, 1))
        elif kind in "fc" or name not in FLOATS_ONLY:
            yield f"np.{name}({arguments})", name, results


def differences(name, got, want):
    same = (got == want) | ((got != got) & (want != want))
    if want.dtype.kind not in "fc":
        return ~same
    if want.dtype.kind == "c" or (name in ELEMENTWISE and ELEMENTWISE[name].rounds):
        with np.errstate(all="ignore"):
            same |= abs(got - want) <= MOST_ULP * np.spacing(np.nextafter(abs(want), 0))
    if want.dtype.kind == "f" and name not in EITHER_ZERO:
        same &= (np.signbit(got) == np.signbit(want)) | (want != want)
    return ~same


@pytest.mark.parametrize("dtype", DTYPES)
def test_ufuncs_at_their_edges(dtype):
    values = edge_values(np.dtype(dtype))
    inputs = {"a": np.repeat(values, len(values)), "b": np.tile(values, len(values))}
    # Where integers become floats, only the cast is new: two dtypes are enough to show it.
    every = dtype in ("?", "u1") or values.dtype.kind in "fc"
    tried = [case for case in cases(inputs) if every or case[2].dtype.kind != "f"]
    tried += [case for case in cases(inputs) if not every and case[1] in ("divide", "sqrt")]
    program = "".join(f"r{at} = {call}\n" for at, (call, _, _) in enumerate(tried))
    names = [f"r{at}" for at in range(len(tried))]
    got = run(
        {"program": program, "overflow": "wrap"}, inputs=inputs, returns=names, mode="compiled"
    )
    wrong = {}
    for result, (call, name, want) in zip(got.values(), tried):
        assert result.dtype == want.dtype, call
        if (at := np.flatnonzero(differences(name, result, want))[:3]).size:
            wrong[call] = [part[at].tolist() for part in (*inputs.values(), result, want)]
    assert not wrong
