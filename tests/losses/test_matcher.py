import subprocess
import sys

import jax
import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from evinsmos_jax.assignment import solve
from evinsmos_jax.losses.matcher import match, match_by_callback


def assert_optimal(costs, valid, chosen):
    for cost, real, queries in zip(costs, valid, np.asarray(chosen), strict=True):
        assert (queries[~real] == -1).all()
        assert len(set(queries[real])) == real.sum() and (queries[real] >= 0).all()
        best = cost[real][linear_sum_assignment(cost[real])].sum()
        assert cost[real, queries[real]].sum() == pytest.approx(best, abs=1e-4)


@pytest.mark.parametrize("ties", [False, True])
@pytest.mark.parametrize(("objects", "queries"), [(0, 3), (1, 1), (3, 10), (8, 8), (15, 100)])
def test_solve_equals_scipy(objects, queries, ties):
    random = np.random.default_rng(objects)
    shape = (40, objects, queries)
    costs = random.integers(3, size=shape).astype(float) if ties else random.normal(size=shape)
    costs += 3 * random.integers(2, size=(40, 1, queries))  # Every object then wants the same queries.
    valid = random.random((40, objects)) < np.linspace(0, 1.2, 40)[:, None]
    assert_optimal(costs, valid, solve(costs, valid))


@pytest.mark.parametrize("where", ["host", "device"])
def test_match_under_jit_avoids_costs_that_are_not_finite(where):
    random = np.random.default_rng(0)
    costs = random.normal(size=(12, 4, 7)).astype(np.float32)
    costs[:, 0, :2], costs[:, 1, 3], costs[5] = np.nan, np.inf, np.nan
    valid = random.random((12, 4)) < 0.7
    valid[0] = False
    chosen = jax.jit(match, static_argnums=2)(costs, valid, where)
    assert_optimal(np.where(np.isfinite(costs), costs, 1e4).astype(float), valid, chosen)


def test_only_an_accelerator_calls_back_to_the_host():
    costs, valid = np.random.default_rng(0).normal(size=(3, 4, 7)).astype(np.float32), np.ones((3, 4), bool)
    assert_optimal(costs, valid, jax.jit(match_by_callback)(costs, valid))
    traced = jax.jit(match).trace(costs, valid)
    assert "callback" in str(traced.jaxpr) and "callback" not in traced.lower().as_text()


def test_the_matcher_does_not_load_scipys_solver():
    program = "import sys, evinsmos_jax.losses.matcher; sys.exit('scipy.optimize' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
