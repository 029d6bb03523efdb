"""Makes random programs by trying random lines under NumPy and keeping those that work.

Inputs hold small whole numbers and halves, so most results are exact in any order of summing. A
variable that has been rounded is only moved about or reduced by an extreme: rounding must not
decide a comparison, nor be magnified by cancellation.
"""

import warnings

import numpy as np
from oracle import MM

DTYPES = [
    "?",
    *[kind + size for kind in "iu" for size in "1248"],
    "f2",
    *["f4"] * 2,
    *["f8"] * 3,
    "c16",
]
LENGTHS = [1, 2, 3, 5, 13, 19, 40, 131]

EXACT = [
    *[f"{{a}} {op} {{b}}" for op in ("+", "-", "*", "//", "%", "<", "==", ">=", "&", "|", "^")],
    *[f"{{a}} {op} {{number}}" for op in ("+", "*", "//", "%", ">", "<<", ">>")],
    *[f"np.{f}({{a}}, {{b}})" for f in ("maximum", "fmin", "logical_and", "logical_xor")],
    *[
        f"np.{f}({{a}})"
        for f in ("abs", "negative", "sign", "square", "floor", "rint", "isnan", "invert")
    ],
    *[
        f"np.{f}({{a}}, axis={{axes}}, keepdims={{flag}})"
        for f in ("sum", "nansum", "any", "all", "count_nonzero")
    ],
    *[
        f"np.{f}({{a}}, axis={{axis}}, keepdims={{flag}})"
        for f in ("argmax", "argmin", "nanargmax", "median")
    ],
    "{a} - {a}.max(axis={axes}, keepdims=True)",
    "{a} * {a}.sum(axis={axis}, keepdims=True)",
    "np.where({a} > {number}, {a}, {b})",
    "np.clip({a}, 0, 3)",
    "np.nan_to_num({a}).astype('{dtype}')",
    "{a} @ {b}",
    "{a}.T @ {a}",
    "{a} @ {a}.T",
    "np.tensordot({a}, {b}, ({axis}, 0))",
    "np.cumsum({a}, {axis})",
    "np.diff({a}, axis={axis})",
    "np.argsort({a}, {axis}, kind='stable')",
    "np.argsort({a}, {axis}, kind='stable')[{key}]",
    "np.unique({a}, return_counts=True)[{bit}]",
    "np.nonzero({a})[-1]",
    "np.searchsorted(np.sort({b}, None), {a})",
    "np.isin({a}, {b})",
    "{a}[{a} > {number}]",
    "{a}[{a} > {number}].sum()",
    "{a}[{b} > 0]",
    "{a}[{a}.reshape(len({a}), -1)[:, 0] > 0].max(axis={axis})",
    "mm.group({a}, np.arange(len({a})) * 7 % {cells}, {cells}, 'sum')",
    "mm.rolling({a}, {odd}, 'sum', {axis})",
    "np.clip({a}[{a} > 0] - 1, 0, 2).sum()",
    "{a}[{a}.reshape(len({a}), -1)[:, 0] > 0][..., -1:] + 1",
    "assigned({a}, {a} > {number}, 1)",
    "assigned({a}, {b} > 0, {a}[{b} > 0] * 2)",
    "added({a}, np.s_[{key}])",
    "np.bincount(({a} > 0).ravel() * {cells})",
    "np.histogram({a}, 4, (-2, 2))[0]",
    "np.digitize({a}, [-1, 0, 2], {flag})",
    "np.einsum('i...,i...', {a}, {b})",
    "np.take_along_axis({a}, np.argsort({b}, {axis}, kind='stable'), {axis})",
    "np.maximum.accumulate({a}, {axis})",
    "np.add.reduceat({a}, [0, 1, 1], {axis})",
    "np.packbits({a} > 0, {axis})",
    "np.tril({a}, {bit})",
    "mm.rolling({a}, {odd}, 'median', {axis})",
    "mm.topk({a}, 1, {axis}, {flag})[{bit}]",
]
MOVES = [
    "{a}[{key}]",
    "{a}[{key}]",
    "{a}.T",
    "np.moveaxis({a}, {axis}, 0)",
    "{a}.reshape({shape})",
    "np.concatenate([{a}, {a}[::-1]], {axis})",
    "np.stack([{a}, {a}], {axis})",
    "np.roll({a}, 3, {axis})",
    "np.repeat({a}, 2, {axis})",
    "np.pad({a}, 1, 'reflect')",
    "np.take({a}, {indices}, {axis})",
    "np.sort({a}, {axis})",
    "np.tile({a}, 2)",
    "np.diagonal({a}, {bit})",
    "np.delete({a}, {indices}, {axis})",
    "np.insert({a}, {indices}, 1, {axis})",
    "np.lib.stride_tricks.sliding_window_view({a}, {odd}, {axis})",
    "mm.rolling({a}, {odd}, 'max', {axis})",
    "assigned({a}, np.s_[{key}], {a}[{key}].max())",
    "assigned({a}, {indices}, {a}[0])",
    *[f"np.{f}({{a}}, axis={{axes}}, keepdims={{flag}})" for f in ("max", "min", "nanmax")],
]
ROUNDED = [
    *[f"np.{f}({{a}})" for f in ("sqrt", "exp", "log", "sin", "tanh", "arctan", "log1p")],
    *[f"np.{f}({{a}}, axis={{axes}})" for f in ("mean", "var", "std", "nanmean", "nanstd")],
    "{a} / {b}",
    "np.linalg.norm({a}, axis={axis})",
    "np.quantile({a}, 0.3, axis={axes})",
    "mm.rolling({a}, {odd}, 'std', {axis})",
]
PREAMBLE = """def assigned(array, key, value):
    array = array.copy()
    array[key] = value
    return array
def added(array, key):
    array = array.copy()
    array[key] += array[key]
    return array
"""


def random_array(rng, shape):
    dtype = np.dtype(rng.choice(DTYPES))
    values = rng.integers(0 if dtype.kind in "ub" else -4, 2 if dtype.kind == "b" else 5, shape)
    if dtype.kind == "f":
        values = np.where(rng.random(shape) < rng.choice([0, 0, 0.02]), np.nan, values / 2)
    return np.asarray(values + 1j * values[::-1] if dtype.kind == "c" else values).astype(dtype)


def random_layout(rng, shape):
    if rng.random() < 0.3:
        return {}
    chunks = tuple(int(rng.integers(1, n + 1)) for n in shape)
    return {"chunks": chunks, "compression": [None, "gzip", "lzf"][rng.integers(3)]}


def _random_key(rng, shape):
    def item(n):
        start, stop = (rng.choice(["", "", rng.integers(-n - 1, n + 1)]) for _ in range(2))
        options = [
            ":",
            f"{start}:{stop}",
            f"{start}:{stop}:{rng.choice([2, 3, -1, -2])}",
            "None, :",
        ]
        return rng.choice([*options, str(rng.integers(-n, max(n, 1)))])

    return ", ".join(item(n) for n in shape) or "..."


def _fields(rng, scope, names, usable):
    a = usable[-1] if rng.random() < 0.5 else rng.choice(usable)
    x = np.asarray(scope[a])
    axis = int(rng.integers(-x.ndim, x.ndim)) if x.ndim else 0
    axes = tuple(int(one) for one in rng.permutation(x.ndim)[: rng.integers(1, 3)])
    length = x.shape[axis] if x.ndim else 1
    divisors = [d for d in (1, 2, 3, 5, 13) if x.size % d == 0]
    return {
        "a": a,
        "b": rng.choice(names),
        "axis": axis,
        "axes": None if rng.random() < 0.25 else axes,
        "flag": bool(rng.integers(2)),
        "bit": rng.integers(2),
        "number": rng.choice(["1", "2", "3", "0.5"]),
        "dtype": rng.choice(DTYPES[:-1]),
        "key": _random_key(rng, x.shape),
        "shape": [
            (-1,),
            (int(rng.choice(divisors)), -1),
            (-1, int(rng.choice(divisors))),
            x.shape[::-1],
        ][rng.integers(4)],
        "indices": rng.integers(-length, max(length, 1), rng.choice([1, 4, 60])).tolist(),
        "cells": rng.choice([1, 3, 70]),
        "odd": rng.choice([1, 3, 9]),
    }


def _is_exact(value):
    """Small enough that float32, or float16 for that dtype, sums its kind without rounding."""
    value = np.asarray(value)
    finite = np.abs(value[np.isfinite(value)].astype(complex))
    return finite.max(initial=0) <= (8 if value.dtype == np.float16 else 64)


def random_program(seed):
    """A program, its inputs with their layouts, and its variables."""
    rng = np.random.default_rng(seed)
    shape = tuple(int(n) for n in rng.choice(LENGTHS, rng.integers(1, 4)))
    while np.prod(shape) > 3000:
        shape = shape[1:]
    shapes = [
        shape,
        shape,
        shape[rng.integers(len(shape)) :],
        tuple(rng.choice([n, 1]) for n in shape),
    ]
    inputs = {f"x{at}": random_array(rng, one) for at, one in enumerate(shapes)}
    layouts = {name: random_layout(rng, value.shape) for name, value in inputs.items()}
    scope = {"np": np, "mm": MM, **inputs}
    exec(PREAMBLE, scope)
    lines, exact, rounded = [], list(inputs), []
    while len(lines) < 7:
        kind = (EXACT, MOVES, ROUNDED)[rng.choice(3, p=[0.55, 0.33, 0.12])]
        fields = _fields(rng, scope, exact, exact + rounded if kind is MOVES else exact)
        template = rng.choice(kind)
        line = template.format(**fields)
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                value = eval(line, scope)
        except (TypeError, ValueError, IndexError, OverflowError):
            continue
        operands = [np.asarray(scope[fields[side]]) for side in "ab" if f"{{{side}}}" in template]
        if np.size(value) > 20000 or _is_unspecified(template, operands, fields):
            continue
        name = f"v{len(lines)}"
        scope[name] = value
        lines.append(f"{name} = {line}\n")
        still_exact = kind is not ROUNDED and fields["a"] not in rounded and _is_exact(value)
        (exact if still_exact else rounded).append(name)
    return PREAMBLE + "".join(lines), inputs, layouts, [f"v{at}" for at in range(len(lines))]


def _is_unspecified(template, operands, fields):
    """Where NumPy's result depends on the platform, or is one of the traps that matmill avoids."""
    x = operands[0]
    if "{b} > 0" in template and not operands[1].size:
        return True  # NumPy lets an empty mask index an axis of any length
    if "astype" in template:
        return (
            x.dtype.kind in "fc"
            and np.dtype(fields["dtype"]).kind in "iu"
            and not (x.real >= 0).all()
        )
    sums = ("sum", "reduceat", "histogram", "mean", "var", "std", "norm", "@", "dot", "quantile")
    if any(word in template for word in sums) and any(one.dtype == np.float16 for one in operands):
        return True
    return not x.ndim and "axis" in template
