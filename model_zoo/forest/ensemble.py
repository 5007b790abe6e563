"""A forest on a numeric matrix: trees grown in pairs on disjoint sets of whole units."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import batched
from typing import Any

import numpy as np

from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.forest.jackknife import JackknifeVariance, estimate_jackknife_variance
from model_zoo.forest.subsampling import Subsamples
from model_zoo.forest.trees import BinnedGrower, ExactGrower, Tree, restore_tree


@dataclass(frozen=True)
class Ensemble:
    """Trees fitted to a standardised target. The field names are keys of models.json.

    Parameters
    ----------
    trees : list of trees
    centre, scale : float
        The weighted mean and standard deviation of the target.
    sides, sizes : see `Subsamples`
    gains : ndarray
        Each variable's total reduction in squared error.
    """

    trees: list[Tree]
    centre: float
    scale: float
    sides: IndexArray
    sizes: list[int]
    gains: FloatArray

    @classmethod
    def from_subsamples(
        cls,
        grower: BinnedGrower | ExactGrower,
        y: FloatArray,
        w: FloatArray,
        subsamples: Subsamples,
        rng: np.random.Generator,
        max_rows: int | None = None,
    ) -> Ensemble:
        """Grow one tree on each subsample.

        Parameters
        ----------
        grower : BinnedGrower or ExactGrower
        y, w : ndarray
            Targets and positive weights.
        subsamples : Subsamples
        rng : Generator
        max_rows : int, optional
            A larger subsample is randomly reduced to about this row count.

        Returns
        -------
        Ensemble
        """
        centre = float(np.average(y, weights=w))
        scale = float(np.sqrt(np.average((y - centre) ** 2, weights=w)))
        # Rounding makes tie-breaking independent of the scale of y and w.
        standardized = ((y - centre) / (scale or 1)).astype(np.float32).astype(float)
        weights = (w / w.mean()).astype(np.float32).astype(float)
        seeds = rng.integers(1, 2**31 - 1, size=2 * len(subsamples.sides))
        samples = (_subsample_rows(rows, max_rows, rng) for rows in subsamples)
        trees, gains = zip(*grower.grow_trees(standardized, weights, samples, seeds), strict=True)
        total = np.sum(gains, axis=0)
        return cls(list(trees), centre, scale, subsamples.sides, subsamples.sizes, total)

    def predict(self, matrix: FloatArray) -> FloatArray:
        """Return the average over trees for each row of `matrix`.

        Parameters
        ----------
        matrix : ndarray

        Returns
        -------
        ndarray of shape (rows,)
        """
        total = np.zeros(len(matrix))
        matrix = np.ascontiguousarray(matrix)
        for tree in self.trees:
            total += tree.predict(matrix)
        return self.centre + self.scale * total / len(self.trees)

    def predict_per_tree(self, matrix: FloatArray) -> FloatArray:
        """Return the predictions for `matrix`, with shape (trees, rows).

        Parameters
        ----------
        matrix : ndarray

        Returns
        -------
        ndarray of shape (trees, rows)
        """
        matrix = np.ascontiguousarray(matrix)
        return self.centre + self.scale * np.array([t.predict(matrix) for t in self.trees], float)

    def average_per_tree(
        self, samples: Sequence[FloatArray], weights: FloatArray, grids: FloatArray
    ) -> FloatArray:
        """Average each binned tree over rows, with each variable in turn set to its grid values.

        Parameters
        ----------
        samples : sequence of ndarray
            Matrices of rows. The pairs of trees cycle through them.
        weights, grids : see `compute_partial_dependence`

        Returns
        -------
        ndarray of shape (trees, variables, values)
        """
        from model_zoo.forest.kernels import compute_partial_dependence

        averages = [
            compute_partial_dependence(
                tree.variable, tree.value, tree.left, samples[k // 2 % len(samples)], weights, grids
            )
            for k, tree in enumerate(self.trees)
        ]
        return self.centre + self.scale * np.array(averages)

    def iter_out_of_bag(
        self, subsamples: Subsamples
    ) -> Iterator[tuple[Tree, IndexArray, IndexArray]]:
        """Pair each tree with the training rows of the other tree of its pair.

        Parameters
        ----------
        subsamples : Subsamples
            Those that the trees were grown on.

        Yields
        ------
        tree : Tree
        train, test : ndarray of int
            The indices of its training rows, and of rows that it has not seen.
        """
        pairs = batched(zip(self.trees, subsamples, strict=True), 2, strict=True)
        for (first, first_rows), (second, second_rows) in pairs:
            yield second, second_rows, first_rows
            yield first, first_rows, second_rows

    def estimate_variance(self, per_tree: FloatArray) -> JackknifeVariance:
        """Return the mean and variance of linear functions of the predictions, given `per_tree`.

        Parameters
        ----------
        per_tree : ndarray
            The value of each function for each tree.

        Returns
        -------
        JackknifeVariance
        """
        return estimate_jackknife_variance(per_tree, self.sides, self.sizes)

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as JSON data.

        Returns
        -------
        dict
        """
        trees = [{name: part.tolist() for name, part in vars(t).items()} for t in self.trees]
        lists = {"trees": trees, "sides": self.sides.tolist(), "gains": self.gains.tolist()}
        return vars(self) | lists

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> Ensemble:
        """Return the ensemble that `to_dict` stored as `saved`.

        Parameters
        ----------
        saved : dict
            The result of `to_dict`.

        Returns
        -------
        Ensemble
        """
        trees = [restore_tree(tree) for tree in saved["trees"]]
        sides, gains = np.array(saved["sides"]), np.array(saved["gains"])
        return cls(trees, saved["centre"], saved["scale"], sides, saved["sizes"], gains)


def _subsample_rows(rows: IndexArray, max_rows: int | None, rng: np.random.Generator) -> IndexArray:
    if max_rows is None or len(rows) <= max_rows:
        return rows
    return rows.compress(rng.random(len(rows)) < max_rows / len(rows))
