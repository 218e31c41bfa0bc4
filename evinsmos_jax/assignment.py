"""The Hungarian assignment in NumPy, for training's matcher and for tracking."""

import numpy as np
from jaxtyping import Bool, Float, Int


def solve(costs: Float[np.ndarray, "B N Q"], valid: Bool[np.ndarray, "B N"]) -> Int[np.ndarray, "B N"]:
    """Shortest augmenting paths (Jonker and Volgenant), with all B problems advancing in step."""
    costs, valid = np.asarray(costs, np.float64), np.asarray(valid)  # JAX operations can hang in a callback.
    problems, objects, queries = costs.shape
    query_of, object_of = np.full((problems, objects), -1, np.int32), np.full((problems, queries), -1)
    prices = np.zeros((problems, queries))
    for new in np.flatnonzero(valid.any(axis=0)).tolist():
        open_ = np.flatnonzero(valid[:, new])
        ends, came_from, distance, settled = _search(costs[open_], prices[open_], object_of[open_], new)
        rows = np.arange(len(open_))
        prices[open_] += np.where(settled, distance - distance[rows, ends][:, None], 0)
        while len(rows):  # Walk each path back, handing every query on it to the object before it.
            problem, taker = open_[rows], came_from[rows, ends]
            object_of[problem, ends] = taker
            query_of[problem, taker], ends = ends, query_of[problem, taker]
            rows, ends = rows[taker != new], ends[taker != new]
    return query_of


def _search(
    costs: Float[np.ndarray, "B N Q"],
    prices: Float[np.ndarray, "B Q"],
    object_of: Int[np.ndarray, "B Q"],
    new: int,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Dijkstra's search from a new object to the nearest free query, through the objects that hold one."""
    distance = costs[:, new] - prices
    came_from = np.full(prices.shape, new)
    settled = np.zeros(prices.shape, bool)
    ends = np.zeros(len(costs), np.intp)
    rows = np.arange(len(costs))
    while len(rows):
        ends[rows] = np.where(settled[rows], np.inf, distance[rows]).argmin(axis=1)
        settled[rows, ends[rows]] = True
        rows = rows[object_of[rows, ends[rows]] >= 0]
        query = ends[rows]
        holder = object_of[rows, query]
        onward = costs[rows, holder] - prices[rows]
        onward += (distance[rows, query] - onward[np.arange(len(rows)), query])[:, None]
        shorter = ~settled[rows] & (onward < distance[rows])
        distance[rows] = np.where(shorter, onward, distance[rows])
        came_from[rows] = np.where(shorter, holder[:, None], came_from[rows])
    return ends, came_from, distance, settled
