"""Posterior draws of a sum of trees, as plain arrays that predict without stochtree."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from cv_schemes.typing import FloatArray, IndexArray

# Nodes times rows that are evaluated at once.
MAX_BATCH_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class ForestDraws:
    """Each draw as a weighted sum of the indicators of tree nodes.

    Successive draws share most of their nodes, so each distinct node is stored and evaluated once.
    Node 0 is the root of all trees. The first five arrays have one entry per node.

    Parameters
    ----------
    parent, depth : ndarray of int
    column, threshold, is_left : ndarray
        A node holds the rows of its parent for which ``(x[column] <= threshold) == is_left``.
    leaf_values : sparse array of shape (draws, nodes)
    """

    parent: IndexArray
    depth: IndexArray
    column: IndexArray
    threshold: FloatArray
    is_left: IndexArray
    leaf_values: sparse.csr_array

    @classmethod
    def from_containers(cls, containers: Iterable[Any]) -> ForestDraws:
        """Read the forests of several chains.

        Parameters
        ----------
        containers : iterable of stochtree.ForestContainer
            With numeric splits only.

        Returns
        -------
        ForestDraws
        """
        nodes: dict[tuple[int, int, int, float, bool], int] = {(0, 0, 0, 0.0, True): 0}
        leaves, draw_count = [], 0
        for forests in containers:
            for draw, tree in np.ndindex(forests.num_samples(), forests.num_trees):
                pending = [(0, 0, 0)]  # A node's index in its tree, its index here, and its depth.
                while pending:
                    local_index, index, depth = pending.pop()
                    address = draw, tree, local_index
                    if forests.is_leaf_node(*address):
                        value = forests.node_leaf_values(*address).item()
                        leaves.append((value, draw_count + draw, index))
                        continue
                    rule = (
                        forests.node_split_index(*address),
                        forests.node_split_threshold(*address),
                    )
                    children = forests.right_child_node(*address), forests.left_child_node(*address)
                    for is_left, child in zip((False, True), children, strict=True):
                        key = (index, depth + 1, *rule, is_left)
                        pending.append((child, nodes.setdefault(key, len(nodes)), depth + 1))
            draw_count += forests.num_samples()
        values, *coordinates = zip(*leaves, strict=True)
        leaf_values = sparse.csr_array((values, coordinates), (draw_count, len(nodes)))
        parent, depths, column, threshold, sides = map(np.array, zip(*nodes, strict=True))
        return cls(parent, depths, column, threshold, sides, leaf_values)

    @cached_property
    def _levels(self) -> list[IndexArray]:
        return [np.flatnonzero(self.depth == depth) for depth in range(1, self.depth.max() + 1)]

    def iterate_predictions(self, matrix: FloatArray) -> Iterator[FloatArray]:
        """Yield the sums of trees for successive batches of rows, in shape (draws, rows).

        Parameters
        ----------
        matrix : ndarray of shape (rows, columns)

        Yields
        ------
        ndarray
            At least one batch.
        """
        batch_count = 1 + len(matrix) * len(self.parent) // MAX_BATCH_CELLS
        for rows in np.array_split(matrix, batch_count):
            columns = np.ascontiguousarray(rows.T)
            is_member = np.ones((len(self.parent), len(rows)), dtype=bool)
            for nodes in self._levels:
                is_below = columns[self.column[nodes]] <= self.threshold[nodes, None]
                is_member[nodes] = is_member[self.parent[nodes]] & (
                    is_below == self.is_left[nodes, None]
                )
            yield self.leaf_values @ is_member

    def count_splits(self, column_count: int) -> FloatArray:
        """Return, for each of `column_count` columns, the splits on the paths to all leaves.

        Parameters
        ----------
        column_count : int

        Returns
        -------
        ndarray
        """
        leaf_counts = np.bincount(self.leaf_values.indices, minlength=len(self.parent))
        for nodes in reversed(self._levels):
            np.add.at(leaf_counts, self.parent[nodes], leaf_counts[nodes])
        return np.bincount(self.column[1:], leaf_counts[1:], column_count)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON data.

        Returns
        -------
        dict
        """
        names = "parent", "depth", "column", "threshold", "is_left"
        leaves = self.leaf_values.tocoo()
        saved = {name: getattr(self, name).tolist() for name in names}
        return saved | {"leaves": [part.tolist() for part in (leaves.data, *leaves.coords)]}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> ForestDraws:
        """Return the draws that `to_dict` stored as `saved`.

        Parameters
        ----------
        saved : dict
            The result of `to_dict`.

        Returns
        -------
        ForestDraws
        """
        values, draws, nodes = saved["leaves"]
        shape = max(draws) + 1, len(saved["parent"])
        arrays = {name: np.array(part) for name, part in saved.items() if name != "leaves"}
        return cls(**arrays, leaf_values=sparse.csr_array((values, (draws, nodes)), shape))
