"""A random forest that subsamples whole units of the declared dependence."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import isfinite
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from cv_schemes.errors import InputError, WorkbenchWarning, require_names
from cv_schemes.families import Family, get_family
from cv_schemes.links import Link
from cv_schemes.splitters import Splitter
from cv_schemes.splitters.base import check_count
from cv_schemes.typing import FloatArray
from model_zoo.base import Model, TrainingData
from model_zoo.forest.ensemble import Ensemble
from model_zoo.forest.jackknife import JackknifeVariance, format_monte_carlo_warning
from model_zoo.forest.subsampling import Subsamples, list_unit_sources
from model_zoo.forest.tree_count import PILOT_TREE_COUNT, estimate_tree_count
from model_zoo.forest.trees import BinnedGrower, ExactGrower
from model_zoo.formula import parse
from model_zoo.linear.formula_effects import FittedEffects
from model_zoo.preprocessing.features import FeatureEncoder
from model_zoo.registry import get_estimator_class

GROWERS: dict[str, Any] = {"exact": ExactGrower, "binned": BinnedGrower}
MAX_TREE_COUNT = 100_000
MIN_TUNING_ROWS = 50_000
# Trees x rows x variables tried, above which compiled trees save more than the compilation time.
MIN_COMPILED_WORKLOAD = 1_000_000
# Predictions (trees x rows) held in memory at once.
MAX_BATCH_CELLS = 4_000_000
OFFSET_COLUMN = "(offset)"
# A prediction stays this fraction of the way from a bound of the mean to the average outcome,
# because a probability or rate of 0 has infinite deviance.
MIN_BOUND_DISTANCE = 0.01


@dataclass(eq=False, repr=False, kw_only=True)
class Forest(Model):
    """A random forest whose trees each see whole units, with intervals for its predictions.

    Each tree is grown on half of the groups, blocks of time, regions, communities or nodes that
    `cv` declares. By default nothing is tuned. Missing values are allowed. With counts, an offset
    is the log of the exposure; with a binary outcome, it is one more variable to split on. Absorbed
    effects are those of `Boosted` on the same variables, and enter as an offset.

    Parameters
    ----------
    formula, family, cv : see `Model`
    n_trees : int
        Rounded up to an even number, and at least 4. Intervals need more than predictions do.
    tune_trees : bool
        With a Gaussian outcome and over 50,000 rows, grow only as many of `n_trees` as bring the
        RMSE within about 0.2% of an infinite forest's. They may be too few for intervals.
    max_features : float
        Fraction of the variables tried at each split.
    min_leaf : int, optional
        Minimum row count of a leaf. By default 5, more for rare events and above 50,000 rows.
    subsample : float
        Fraction of the units that each tree sees, at most 0.5.
    max_rows : int, optional
        If a tree's units hold more rows, it is grown on a random sample of about this size.
    grower : {"auto", "exact", "binned"}
        scikit-learn's trees, or compiled ones with 255 cuts per variable. These are several
        times faster, but take some seconds to compile once. "auto" picks them for large jobs.
    dependence : list of splitters, optional
        What defines the units, in place of `cv`.
    random_state : int
        Seed of the subsampling.

    Examples
    --------
    >>> X = pd.DataFrame({"x": np.arange(200.0)})
    >>> forest = Forest("x", n_trees=20).fit(X, 1 + 4.0 * (X["x"] > 100))
    >>> forest.predict(X.iloc[[10, 190]]).round().tolist()
    [1.0, 5.0]
    """

    allows_missing = allows_absorbed = True

    n_trees: int = 500
    tune_trees: bool = False
    max_features: float = 0.4
    min_leaf: int | None = None
    subsample: float = 0.5
    max_rows: int | None = None
    grower: str = "auto"
    dependence: Sequence[Splitter] | None = None
    random_state: int = 0

    def _fit(self, training: TrainingData) -> None:
        self._validate_parameters()
        X, formula, family = training.X, training.formula, training.family
        if len(X) < 2:
            raise InputError(f"A forest needs at least 2 rows, and has {len(X)} sample(s).")
        offset, link = training.offset if formula.offset_text else None, family.link_function
        effects = None
        if formula.absorbed:
            effects = fit_tree_effects(training, self.random_state)
            offset = training.offset + effects.compute_offset(X, family)
        X, y, w, self.features_ = prepare_tree_inputs(
            X, training.y, training.w, offset, link, formula.variables, formula.categorical
        )
        matrix = self.features_.build_tree_matrix(X)

        declared = [self.cv] if self.dependence is None else self.dependence
        sources = list_unit_sources([s for s in declared if isinstance(s, Splitter)], X)
        rng = np.random.default_rng(self.random_state)

        feature_count = int(np.ceil(self.max_features * matrix.shape[1]))
        is_large = self.n_trees * len(X) * feature_count > MIN_COMPILED_WORKLOAD
        kind = self.grower if self.grower != "auto" else "binned" if is_large else "exact"
        min_leaf = self.min_leaf or choose_min_leaf(family, training.y, self.max_rows)
        grower = GROWERS[kind](matrix, feature_count, min_leaf)

        def grow_forest(n_trees: int) -> tuple[Ensemble, Subsamples]:
            samples = Subsamples.from_sources(sources, n_trees, self.subsample, rng)
            return Ensemble.from_subsamples(grower, y, w, samples, rng, self.max_rows), samples

        n_trees = self.n_trees
        if self.tune_trees and family.is_least_squares and len(X) > MIN_TUNING_ROWS:
            sufficient_count = estimate_tree_count(*grow_forest(PILOT_TREE_COUNT), matrix, y, w)
            n_trees = int(min(sufficient_count, n_trees))
        ensemble, subsamples = grow_forest(n_trees)

        exposure = float(link.compute_exposure(training.offset).sum())
        self.details_ = {"grower": kind, "min_leaf": min_leaf, "blocks": subsamples.sizes}
        self.details_["trees"] = len(ensemble.trees)
        self.predictor_ = ForestPredictor(
            self.features_, ensemble, self.family, formula.offset_text, exposure, effects
        )

    def _validate_parameters(self) -> None:
        require_names([self.grower], ["auto", *GROWERS], "grower")
        check_count("n_trees", self.n_trees, 4, MAX_TREE_COUNT)
        for name in ("min_leaf", "max_rows"):
            if getattr(self, name) is not None:
                check_count(name, getattr(self, name), 1)
        for name, maximum in (("max_features", 1), ("subsample", 0.5)):
            fraction = getattr(self, name)
            if not isinstance(fraction, Real) or not 0 < float(fraction) <= maximum:
                raise InputError(f"{name} is {fraction!r}. Use a fraction in (0, {maximum}].")

    def predict_interval(self, X: pd.DataFrame, level: float = 0.95) -> pd.DataFrame:
        """Predictions with standard errors and pointwise intervals.

        An interval covers the forest's expected prediction over new samples of units. That is
        neither the true mean, which a forest smooths, nor a new row's outcome.

        Parameters
        ----------
        X : DataFrame
        level : float
            The coverage, between 0 and 1.

        Returns
        -------
        DataFrame
            `estimate`, `se`, `low` and `high`, one row per row of `X`.
        """
        X, predictor = self._prepare_frame(X), self.predictor_
        if predictor.effects:
            raise InputError(
                f"A forest has no intervals with absorbed effects ({self.formula_.rhs}): they "
                "would omit the error of those effects. Write those factors as terms, such as C(g)."
            )
        n_trees = len(predictor.ensemble.trees)
        batch_size, tables, noise = max(MAX_BATCH_CELLS // n_trees, 1), [], []
        for start in range(0, max(len(X), 1), batch_size):
            per_tree = predictor.predict_per_tree(X.iloc[start : start + batch_size])
            jackknife = predictor.ensemble.estimate_variance(per_tree)
            tables.append(predictor.compute_interval(jackknife, level))
            noise.append(jackknife.noise)
        if message := format_monte_carlo_warning(np.concatenate(noise), n_trees):
            warnings.warn(message, WorkbenchWarning, stacklevel=2)
        table, offset = pd.concat(tables).set_axis(X.index), predictor.evaluate_offset(X)
        for name in ("estimate", "low", "high"):
            table[name] = predictor.link.restore_offset(table[name], offset)
        return table.assign(se=table["se"] * predictor.link.compute_exposure(offset))

    def _list_reserved_columns(self) -> list[str]:
        declared = [name for splitter in self.dependence or () for name in splitter.columns]
        return [*super()._list_reserved_columns(), *declared]

    def summary(self) -> pd.DataFrame:
        """Return each variable's share of the gain, which favours many-valued variables.

        Returns
        -------
        DataFrame
            The columns `variable` and `share`, largest share first.
        """
        return self.features_.summarize_gains(self.predictor_.ensemble.gains)


def fit_tree_effects(training: TrainingData, seed: int) -> FittedEffects:
    """Estimate the absorbed effects of a formula, allowing for any shape in its variables.

    Parameters
    ----------
    training : TrainingData
    seed : int

    Returns
    -------
    FittedEffects
    """
    params = {"family": training.family.specification, "cv": training.cv, "random_state": seed}
    trees = get_estimator_class("boosted")(training.formula.untransformed, **params)
    return trees.fit(training.X, training.y, training.w).predictor_.effects


def add_offset_column(X: pd.DataFrame, offset: FloatArray | None, link: Link) -> pd.DataFrame:
    """Return `X`, with `offset` as a variable to split on if `link` cannot remove it from y.

    Parameters
    ----------
    X : DataFrame
    offset : ndarray or None
        Each row's offset on the link scale.
    link : Link

    Returns
    -------
    DataFrame
    """
    return X if offset is None or link.can_remove_offset else X.assign(**{OFFSET_COLUMN: offset})


def require_level(level: float) -> None:
    """Raise `InputError` unless the confidence `level` is strictly between 0 and 1.

    Parameters
    ----------
    level : float
    """
    if not 0 < level < 1:
        raise InputError(f"level={level!r} is not a probability. Use, say, level=0.95.")


@dataclass(frozen=True)
class ForestPredictor:
    """A fitted forest, whose trees estimate the mean with the offset removed.

    Parameters
    ----------
    features : FeatureEncoder
    ensemble : Ensemble
    family : str
    offset : str or None
        The formula's offset terms.
    rows : float
        The total exposure of the training rows: without an exposure, their count.
    effects : FittedEffects, optional
        The absorbed effects, which are part of the offset.
    """

    features: FeatureEncoder
    ensemble: Ensemble
    family: str
    offset: str | None
    rows: float
    effects: FittedEffects | None = None

    @property
    def link(self) -> Link:
        """The family's link function."""
        return get_family(self.family).link_function

    def predict(self, X: pd.DataFrame) -> FloatArray:
        """Return each row's predicted mean.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (rows,)
        """
        mean = self._clip_mean(self.features.predict(self.ensemble.predict, self.prepare_frame(X)))
        return self.link.restore_offset(mean, self.evaluate_offset(X))

    def predict_per_tree(self, X: pd.DataFrame) -> FloatArray:
        """Return the estimates for `X` with shape (trees, rows), without the offset.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (trees, rows)
        """
        predict = self.ensemble.predict_per_tree
        return self.features.predict(lambda matrix: predict(matrix).T, self.prepare_frame(X)).T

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
        counts = self.features.unusual(self.prepare_frame(X))
        return counts | (self.effects.count_new_rows(X) if self.effects else {})

    def evaluate_offset(self, X: pd.DataFrame) -> FloatArray:
        """Return the offset of each row of `X`, on the link scale.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        ndarray of shape (rows,)
        """
        offset = parse(self.offset).evaluate_offset(X) if self.offset else np.zeros(len(X))
        if self.effects:
            offset += self.effects.compute_offset(X, get_family(self.family))
        return offset

    def prepare_frame(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return `X` with every column that `features` reads.

        Parameters
        ----------
        X : DataFrame

        Returns
        -------
        DataFrame
        """
        has_offset = self.offset or self.effects
        return add_offset_column(X, self.evaluate_offset(X), self.link) if has_offset else X

    def compute_interval(self, jackknife: JackknifeVariance, level: float) -> pd.DataFrame:
        """Compute confidence intervals for the mean, without the offset.

        Discrete outcomes get score (Wilson) intervals, which stay within the range of the mean and
        keep a positive width where no tree had an event.

        Parameters
        ----------
        jackknife : JackknifeVariance
        level : float
            The coverage, between 0 and 1.

        Returns
        -------
        DataFrame
            `estimate`, `se`, `low` and `high`, one row per quantity in `jackknife`.
        """
        require_level(level)
        family = get_family(self.family)
        estimate, t = self._clip_mean(jackknife.mean), stdtrit(jackknife.df, (1 + level) / 2)
        if family.is_discrete:
            # Solves (estimate - m)^2 = t^2 * inverse_size * m * (1 - m / upper) for the mean m.
            upper = family.mean_bounds[1]
            unit_variance = estimate * (1 - estimate / upper)
            inverse_size = jackknife.variance / np.maximum(unit_variance, 1e-300)
            inverse_size = np.maximum(inverse_size, 1 / self.rows)
            se, shift = np.sqrt(unit_variance * inverse_size), t**2 * inverse_size
            center, margin = estimate + shift / 2, np.sqrt(shift * unit_variance + shift**2 / 4)
            low, high = ((center + sign * margin) / (1 + shift / upper) for sign in (-1, 1))
        else:
            # Where all trees agree, one new row could still move the mean by about this much.
            se = np.maximum(jackknife.variance**0.5, self.ensemble.scale / self.rows)
            low, high = np.clip([estimate - t * se, estimate + t * se], *family.mean_bounds)
        return pd.DataFrame({"estimate": estimate, "se": se, "low": low, "high": high})

    def _clip_mean(self, mean: FloatArray) -> FloatArray:
        bounds, center = get_family(self.family).mean_bounds, self.ensemble.centre
        low, high = (x + MIN_BOUND_DISTANCE * (center - x) if isfinite(x) else x for x in bounds)
        return np.clip(mean, low, high)

    def to_dict(self) -> dict[str, Any]:
        """Return the predictor as JSON data.

        Returns
        -------
        dict
        """
        parts = {"features": self.features.to_dict(), "ensemble": self.ensemble.to_dict()}
        effects = self.effects and self.effects.predictor.to_dict()
        return {"kind": "forest", **vars(self), **parts, "effects": effects}

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> ForestPredictor:
        """Return the predictor that `to_dict` stored as `saved`.

        Parameters
        ----------
        saved : dict
            The result of `to_dict`.

        Returns
        -------
        ForestPredictor
        """
        features = FeatureEncoder.from_dict(saved["features"])
        scalars = (saved[key] for key in ("family", "offset", "rows"))
        predictor = cls(features, Ensemble.from_dict(saved["ensemble"]), *scalars)
        return replace(predictor, effects=FittedEffects.from_dict(saved.get("effects")))


def prepare_tree_inputs(
    X: pd.DataFrame,
    y: FloatArray,
    w: FloatArray,
    offset: FloatArray | None,
    link: Link,
    variables: Sequence[str],
    categorical: Sequence[str],
) -> tuple[pd.DataFrame, FloatArray, FloatArray, FeatureEncoder]:
    """Remove the offset from the outcome, and fit the encoder of the variables.

    Parameters
    ----------
    X : DataFrame
    y, w : ndarray
        Outcomes and weights.
    offset : ndarray or None
        On the link scale.
    link : Link
    variables, categorical : sequence of str
        The columns to split on, and the numeric ones among them that are factors.

    Returns
    -------
    X : DataFrame
        With the offset as a column, if `link` cannot remove it.
    y, w : ndarray
        The trees' targets and weights. A count becomes a rate, weighted by its exposure.
    features : FeatureEncoder
    """
    X = add_offset_column(X, offset, link)
    if offset is not None:
        y, w = link.remove_offset(y, offset), w * link.compute_exposure(offset)
    names = [*variables, *([OFFSET_COLUMN] if OFFSET_COLUMN in X else [])]
    return X, y, w, FeatureEncoder.from_frame(X, names, w, categorical).fit_knots(X)


def choose_min_leaf(family: Family, y: FloatArray, max_rows: int | None = None) -> int:
    """Choose the default minimum row count of a leaf.

    Parameters
    ----------
    family : Family
    y : ndarray
        The outcomes.
    max_rows : int, optional
        Maximum row count of a tree.

    Returns
    -------
    int
        At least 5, enough to expect half an event, and enough for at most 5,000 leaves per tree.
    """
    rate = min((abs(y.mean() - bound) for bound in family.boundary_outcomes), default=1.0)
    tree_rows = min(len(y) / 2, max_rows or len(y))
    return int(max(5, min(0.5 / max(rate, 1e-9), tree_rows / 25), tree_rows / 5000))
