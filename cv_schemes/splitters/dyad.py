"""Folds for rows that each describe a pair: trade flows, alliances, friendships."""

from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.encoding import get_complete_column, rank_pairs
from cv_schemes.errors import InputError, require_names
from cv_schemes.setting_names import format_setting
from cv_schemes.splitters.base import DYAD_ARGUMENTS, FoldCount, InfeasibleSplitError, Splitter
from cv_schemes.splitters.fold_assignment import assign_folds
from cv_schemes.splitters.graph import encode_nodes
from cv_schemes.splitters.layout import Axis, Layout
from cv_schemes.typing import IndexArray, Split


@dataclass(eq=False, repr=False)
class DyadFolds(Splitter):
    """Hold out pairs, or the nodes that they join. A pair and its reverse share a fold.

    Parameters
    ----------
    source, target : str
        The columns of the two ends, with ids from one set of nodes. By default the two columns of
        the `groups` argument of `split`.
    hold_out : {"pairs", "nodes"}
        With "pairs", a test pair's ends may be trained on with other partners. With "nodes",
        a fold of nodes is held out, and no row that touches one is trained on.
    n_splits : int or "loo"
        The number of folds; "loo" leaves out one pair at a time.
    new_ends : {2, 1}
        With "nodes", test the rows with both ends held out, or with at least one.
    random_state : int
        The seed.

    Examples
    --------
    >>> ties = pd.DataFrame({"a": [0, 1, 1, 2, 2, 3], "b": [1, 0, 2, 1, 3, 2]})
    >>> [test.tolist() for _, test in DyadFolds("a", "b", n_splits=3).split(ties)]
    [[0, 1], [2, 3], [4, 5]]
    """

    name = "dyad"
    has_planar_layout = True

    source: str = DYAD_ARGUMENTS[0]
    target: str = DYAD_ARGUMENTS[1]
    hold_out: str = "pairs"
    _: KW_ONLY
    n_splits: FoldCount = 5
    new_ends: int = 2
    random_state: int = 0

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_column_names("source", "target")
        require_names([self.hold_out], ["pairs", "nodes"], "hold_out choice")
        require_names([self.new_ends], [1, 2], "new_ends choice")
        if self.source == self.target:
            raise InputError(
                f"source and target are both {self.source!r}. Name two different columns."
            )
        if self.hold_out == "nodes" and self.n_splits == "loo":
            raise InputError(
                f"Leave-one-out holds out pairs. For nodes, use {format_setting('n_splits', 5)}."
            )

    @property
    def columns(self) -> list[str]:
        return [self.source, self.target]

    @property
    def question(self) -> str:
        if self.hold_out == "pairs":
            return "for new pairs of known nodes"
        return f"for pairs {'of nodes' if self.new_ends == 2 else 'with a node'} not in the data"

    def get_endpoint_codes(self, X: Any) -> tuple[IndexArray, IndexArray]:
        """Encode each row's two nodes.

        Parameters
        ----------
        X : DataFrame
            The table with the splitter's columns.

        Returns
        -------
        source, target : ndarray of int
            Codes into one sorted list of node ids.
        """
        frame = self._validate_frame(X)
        columns = (get_complete_column(frame, name) for name in self.columns)
        (first, second), _ = encode_nodes(*columns)
        return first, second

    def units(self, X: Any) -> IndexArray:
        """Encode unordered pairs. Pairs that share a node are dependent too."""
        endpoints = self.get_endpoint_codes(X)
        return rank_pairs(np.minimum(*endpoints), np.maximum(*endpoints))

    def format_method(self, description: dict[str, Any]) -> str:
        folds = self._format_folds(description)
        if self.hold_out == "pairs":
            return (
                f"The {description['units']:,} pairs of {self.source!r} and {self.target!r} were "
                f"dealt into {folds}, each together with its reverse."
            )
        ends = "both ends" if self.new_ends == 2 else "an end"
        return (
            f"The {description['nodes']:,} nodes were dealt into {folds}; a split tested the pairs "
            f"with {ends} in the fold, and trained on those with neither."
        )

    def build_layout(self, X: pd.DataFrame) -> Layout:
        sources, targets = self.get_endpoint_codes(X)
        return Layout(Axis(str(self.source), sources), Axis(str(self.target), targets))

    def _iter_splits(self, X: pd.DataFrame) -> Iterator[Split]:
        rng, owner = self._make_rng(), repr(tuple(self.columns))
        if self.hold_out == "pairs":
            yield from self._iter_unit_splits(self.units(X), owner, "pair")
            return
        first, second = self.get_endpoint_codes(X)
        node = np.append(first, second)
        n_folds = self._resolve_n_splits(int(node.max()) + 1, owner, "node")
        fold = np.empty(node.max() + 1, dtype=np.intp)
        fold[node] = assign_folds(node, n_folds, rng)
        if self.new_ends == 2:
            _ensure_pair_per_fold(fold, np.column_stack([first, second]), n_folds, rng)
        for index in range(n_folds):
            test_ends = (fold[first] == index).astype(int) + (fold[second] == index)
            yield np.flatnonzero(test_ends == 0), np.flatnonzero(test_ends >= self.new_ends)

    def _describe_settings(self, X: pd.DataFrame) -> dict[str, Any]:
        return {
            "hold_out": self.hold_out,
            "new_ends": self.new_ends if self.hold_out == "nodes" else 0,
            "nodes": int(np.max(self.get_endpoint_codes(X))) + 1,
        }


def _ensure_pair_per_fold(
    fold: IndexArray, endpoints: IndexArray, n_folds: int, rng: np.random.RandomState
) -> None:
    """If a fold of nodes contains no pair, move one pair into each fold, in place."""
    first_fold, second_fold = fold[endpoints].T
    if len(np.unique(first_fold[first_fold == second_fold])) == n_folds:
        return
    pairs = rng.permutation(np.unique(np.sort(endpoints, axis=1), axis=0))
    # Pairs of low-degree nodes exclude the fewest other pairs.
    pairs = pairs[np.argsort(np.bincount(pairs.ravel())[pairs].sum(axis=1), kind="stable")]
    for index in range(n_folds):
        if not len(pairs):
            raise InfeasibleSplitError(
                f"Cannot make {n_folds} folds of nodes: each needs a pair that shares no node "
                f"with the others, and {index} can be found."
            )
        fold[pairs[0]] = index
        pairs = pairs[~np.isin(pairs, pairs[0]).any(axis=1)]
