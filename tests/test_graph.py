"""Equal expressions are one node, so rewrites are tested by identity."""

import numpy as np
import pytest
from matmill.engine.graph.build import apply, astype, broadcast, reduce, view, window
from matmill.engine.graph.moves import reshape
from matmill.engine.graph.node import ACTIVE_GRAPH, Graph, constant, data
from matmill.engine.graph.reducers import SUM

FLOAT = np.dtype(float)
ROWS = 100_000


@pytest.fixture(autouse=True)
def graph():
    token = ACTIVE_GRAPH.set(Graph())
    yield
    ACTIVE_GRAPH.reset(token)


@pytest.fixture
def x(graph):
    return data(np.zeros((ROWS, 4)), "x")


def rows(node, part):
    return window(node, (part, *map(range, node.shape[1:])))


def test_equal_expressions_are_one_node(x):
    assert apply("exp", x) is apply("exp", x)
    assert apply("add", x, constant(0.0)) is not apply("add", x, constant(-0.0))


def test_a_slice_moves_before_an_elementwise_op(x):
    scale = data(np.ones(4), "scale")
    assert rows(apply("multiply", x, scale), range(5)) is apply(
        "multiply", rows(x, range(5)), scale
    )


def test_a_slice_moves_before_a_reduction_over_other_axes(x):
    assert rows(reduce(SUM, [x], (1,), FLOAT), range(5)) is reduce(
        SUM, [rows(x, range(5))], (1,), FLOAT
    )


def test_slices_of_slices_are_one(x):
    assert rows(rows(x, range(10, 90, 2)), range(4, 0, -1)) is rows(x, range(18, 10, -2))
    assert rows(rows(x, range(ROWS)[::-1]), range(ROWS)[::-1]) is x


def test_views_cancel(x):
    assert view(view(x, (1, None, 0)), (2, 0)) is x
    assert reshape(x, (ROWS, 1, 4)) is view(x, (0, None, 1))


def test_only_exact_divisions_become_products(x):
    assert apply("divide", x, constant(4.0)) is apply("multiply", x, constant(0.25))
    assert apply("divide", x, constant(3.0)).op.name == "divide"


def test_small_powers(x):
    assert apply("power", x, constant(2.0)) is apply("square", x)
    assert apply("power", x, constant(0.5)) is apply("sqrt", x)


def test_a_cast_moves_before_a_broadcast():
    assert astype(broadcast(constant(1), (9, 9)), FLOAT) is broadcast(constant(1.0), (9, 9))


def test_a_settled_node_lets_go_of_its_past(x):
    live = ACTIVE_GRAPH.get().nodes
    result = apply("exp", apply("sin", x)).settle(np.zeros(x.shape))
    assert set(live.values()) == {x, result}
