"""The BART estimator, and its fitted posterior as plain data."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri
from sklearn.utils.validation import check_is_fitted

from cv_schemes.errors import InputError
from cv_schemes.families import get_family
from cv_schemes.splitters.base import check_count
from cv_schemes.typing import FloatArray
from model_zoo.bart.draws import ForestDraws
from model_zoo.bart.sampler import ForestChain
from model_zoo.base import Model, TrainingData
from model_zoo.diagnostics import DiagnosticKind
from model_zoo.forest.estimator import add_offset_column, fit_tree_effects, prepare_tree_inputs
from model_zoo.formula import parse
from model_zoo.formula.factors import make_column_factor
from model_zoo.linear.formula_effects import FittedEffects
from model_zoo.preprocessing.features import FeatureEncoder

MAX_LEVEL_COUNT = 100
MAX_TREE_COUNT, MAX_SWEEP_COUNT, MAX_CHAIN_COUNT = 1000, 100_000, 100
# A probability stays this far from 0 and 1, where its deviance would be infinite.
MIN_PROBABILITY = 1e-9

type Column = tuple[int, int | None]
"""The index of a variable and, for the indicator of a level, that level's code."""


@dataclass(eq=False, repr=False, kw_only=True)
class BART(Model):
    """Bayesian additive regression trees (Chipman, George and McCulloch 2010), through stochtree.

    Fits a Gaussian outcome, or a binary one with a probit link, on the formula's untransformed
    variables. Nothing is tuned, and the likelihood treats rows as independent. Offsets and absorbed
    effects enter as in `Forest`.

    Parameters
    ----------
    formula, family, cv : see `Model`
    n_trees : int
        The number of trees in each draw.
    n_chains : int
        The number of independent Markov chains, which run in turn on one thread.
    burn_in, n_draws : int
        The number of sweeps that each chain discards, and then keeps.
    random_state : int
        Seed of the sampler.

    Examples
    --------
    >>> X = pd.DataFrame({"x": np.arange(200.0)})
    >>> bart = BART("x", n_trees=10).fit(X, 1 + 4.0 * (X["x"] > 100))
    >>> bart.predict(X.iloc[[10, 190]]).round().tolist()
    [1.0, 5.0]
    """

    allows_absorbed = True

    n_trees: int = 50
    n_chains: int = 4
    burn_in: int = 40
    n_draws: int = 40
    random_state: int = 0

    def _fit(self, training: TrainingData) -> None:
        self._validate_parameters(training)
        X, formula, family = training.X, training.formula, training.family
        _require_complete(X, formula.variables)
        offset, effects = training.offset if formula.offset_text else None, None
        if formula.absorbed:
            effects = fit_tree_effects(training, self.random_state)
            offset = training.offset + effects.compute_offset(X, family)
        link, names = family.link_function, formula.variables
        X, y, w, features = prepare_tree_inputs(
            X, training.y, training.w, offset, link, names, formula.categorical
        )
        # Rounding errors in rescaled weights would otherwise change the course of the chains.
        w = w.astype(np.float32).astype(float)
        variables = features.build_tree_matrix(X)
        columns = _list_columns(features, variables, training)
        centre, scale = float(np.average(y, weights=w)), 1.0
        if family.is_categorical:
            centre = float(ndtri((centre * len(y) + 0.5) / (len(y) + 1)))
        else:
            scale = float(np.sqrt(np.average((y - centre) ** 2, weights=w)))
            y = (y - centre) / (scale or 1)
        sources = np.array([variable for variable, _ in columns])
        chain = ForestChain(
            matrix=_expand_columns(variables, columns),
            column_weights=1 / np.bincount(sources)[sources],
            is_indicator=np.array([level is not None for _, level in columns]),
            y=y,
            w=w,
            tree_count=self.n_trees,
            probit_intercept=centre if family.is_categorical else None,
        )
        draws = ForestDraws.from_containers(
            chain.sample_forests(self.burn_in, self.n_draws, rng)
            for rng in np.random.default_rng(self.random_state).spawn(self.n_chains)
        )
        self.predictor_ = BartPredictor(
            features, columns, draws, centre, scale, family.name, formula.offset_text, effects
        )

    def _validate_parameters(self, training: TrainingData) -> None:
        family = training.family
        if not (family.is_least_squares or family.is_categorical):
            raise InputError(
                f"BART does not support the {family.name} family: it fits gaussian outcomes and "
                "binomial ones of two classes. Use Boosted or Forest."
            )
        if len(training.y) < 3:
            raise InputError(f"BART needs at least 3 rows, and has {len(training.y)} sample(s).")
        check_count("n_trees", self.n_trees, 1, MAX_TREE_COUNT)
        check_count("n_chains", self.n_chains, 1, MAX_CHAIN_COUNT)
        check_count("burn_in", self.burn_in, 0, MAX_SWEEP_COUNT)
        check_count("n_draws", self.n_draws, 1, MAX_SWEEP_COUNT)

    def predict_draws(self, X: Any) -> FloatArray:
        """Return the posterior draws of each row's mean.

        Their spread assumes independent rows, and is too narrow under any dependence.

        Parameters
        ----------
        X : DataFrame or array-like
            Rows with the columns that the formula names.

        Returns
        -------
        ndarray of shape (rows, n_chains * n_draws)
        """
        frame = self._prepare_frame(X)
        return self.predictor_.summarize_draws(frame, lambda draws: draws)

    def summary(self) -> pd.DataFrame:
        """Return each variable's share of the splits that lead to the leaves.

        Returns
        -------
        DataFrame
            The columns `variable` and `share`, largest share first.
        """
        check_is_fitted(self, "predictor_")
        columns, draws = self.predictor_.columns, self.predictor_.draws
        counts = np.bincount([j for j, _ in columns], draws.count_splits(len(columns)))
        return self.predictor_.features.summarize_gains(counts)


@dataclass(frozen=True, eq=False)
class BartPredictor:
    """A fitted BART, whose draws estimate the mean with the offset removed.

    Parameters
    ----------
    features : FeatureEncoder
    columns : list of Column
        The columns that the trees split on.
    draws : ForestDraws
    centre, scale : float
        The mean, or its probit for a binary outcome, is `centre` + `scale` times a sum of trees.
    family : str
    offset : str or None
        The formula's offset terms.
    effects : FittedEffects or None
        The absorbed effects, which are part of the offset.
    """

    features: FeatureEncoder
    columns: list[Column]
    draws: ForestDraws
    centre: float
    scale: float
    family: str
    offset: str | None
    effects: FittedEffects | None

    def predict(self, X: pd.DataFrame) -> FloatArray:
        """Return each row's posterior mean.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (rows,)
        """
        return self.summarize_draws(X, lambda draws: draws.mean(axis=1))

    def summarize_draws(
        self, X: pd.DataFrame, summarize: Callable[[FloatArray], FloatArray]
    ) -> FloatArray:
        """Apply a linear function to each row's draws of its mean, in batches of rows.

        Parameters
        ----------
        X : DataFrame
        summarize : callable
            Takes an array of shape (rows, draws), and returns averages of its columns.

        Returns
        -------
        ndarray
            With one entry or row per row of `X`.
        """
        family, (frame, offset) = get_family(self.family), self._prepare_frame(X)
        _require_complete(frame, self.features.names)

        def compute_means(sums: FloatArray) -> FloatArray:
            means = self.centre + self.scale * sums.T
            if family.is_categorical:
                return np.clip(ndtr(means), MIN_PROBABILITY, 1 - MIN_PROBABILITY)
            return means

        def predict_matrix(variables: FloatArray) -> FloatArray:
            batches = self.draws.iterate_predictions(_expand_columns(variables, self.columns))
            return np.concatenate([summarize(compute_means(sums)) for sums in batches])

        means = self.features.predict(predict_matrix, frame)
        return family.link_function.restore_offset(means.T, offset).T

    def unusual(self, X: pd.DataFrame) -> dict[str, int]:
        """Count the rows with an unseen level, and those outside the training range.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        dict[str, int]
            Row counts under "unseen level" and "outside training range".
        """
        return self.features.unusual(self._prepare_frame(X)[0])

    def _prepare_frame(self, X: pd.DataFrame) -> tuple[pd.DataFrame, FloatArray]:
        """Return `X` with every column that `features` reads, and each row's offset."""
        family = get_family(self.family)
        offset = parse(self.offset).evaluate_offset(X) if self.offset else np.zeros(len(X))
        if self.effects:
            offset += self.effects.compute_offset(X, family)
        has_offset = self.offset or self.effects
        return add_offset_column(X, offset if has_offset else None, family.link_function), offset

    def to_dict(self) -> dict[str, Any]:
        """Return the predictor as JSON data.

        Returns
        -------
        dict
        """
        parts = {"features": self.features.to_dict(), "draws": self.draws.to_dict()}
        effects = self.effects and self.effects.predictor.to_dict()
        return {"kind": "bart", **vars(self), **parts, "effects": effects}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> BartPredictor:
        """Return the predictor that `to_dict` stored as `saved`.

        Parameters
        ----------
        saved : dict
            The result of `to_dict`.

        Returns
        -------
        BartPredictor
        """
        return cls(
            features=FeatureEncoder.from_dict(saved["features"]),
            columns=[(variable, level) for variable, level in saved["columns"]],
            draws=ForestDraws.from_dict(saved["draws"]),
            effects=FittedEffects.from_dict(saved["effects"]),
            **{key: saved[key] for key in ("centre", "scale", "family", "offset")},
        )


def _require_complete(X: pd.DataFrame, names: list[str]) -> None:
    """Raise `InputError` if a column in `names` is absent from `X` or has a missing value."""
    for name in names:
        make_column_factor(name).evaluate_categories(X)


def _list_columns(
    features: FeatureEncoder, variables: FloatArray, training: TrainingData
) -> list[Column]:
    """Return a column per numeric variable, and one per level of a factor."""
    columns: list[Column] = []
    for index, name in enumerate(features.names):
        if name not in features.levels:
            columns.append((index, None))
            continue
        counts = np.bincount(variables[:, index].astype(np.intp))
        frequent = np.sort(np.argsort(-counts, kind="stable")[:MAX_LEVEL_COUNT])
        columns += [(index, level) for level in frequent.tolist()]
        if len(counts) > MAX_LEVEL_COUNT:
            message = f"BART pooled all but the {MAX_LEVEL_COUNT} most frequent levels of {name}."
            training.report(DiagnosticKind.REDUCED_TERM, message)
    return columns or [(0, None)]  # Without variables, the tree matrix has a constant column.


def _expand_columns(variables: FloatArray, columns: list[Column]) -> FloatArray:
    parts = [variables[:, j] if level is None else variables[:, j] == level for j, level in columns]
    return np.column_stack(parts).astype(float)
