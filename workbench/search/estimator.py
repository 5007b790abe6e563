"""The whole search as one estimator, so that it can be rerun inside every fold."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from cv_schemes.dependence.registry import build_dependences, get_unit_codes
from cv_schemes.errors import InputError
from cv_schemes.splitters import Splitter, make_inner_splits
from cv_schemes.typing import FloatArray, IndexArray, Split
from model_zoo.base import Model, TrainingData
from model_zoo.boosting.estimator import Boosted
from model_zoo.boosting.shap_values import Shap
from model_zoo.diagnostics import DiagnosticKind
from model_zoo.formula import Design, Formula, is_categorical, quote_name
from model_zoo.linear.effects import correct_constant_units
from model_zoo.linear.formula_effects import encode_absorbed
from model_zoo.preprocessing.bounds import BoundedPredictor
from model_zoo.preprocessing.scales import SCALES
from model_zoo.registry import model_for
from model_zoo.stacking.user_model import UserModel
from model_zoo.stacking.user_shap import explain_user_model
from workbench.search.classes import ClassValidation
from workbench.search.proposals import Proposal
from workbench.search.search import Change, FormulaSearch
from workbench.search.shapes import Revision
from workbench.search.validation import InnerValidation
from workbench.search.variables import find_absorbed_block
from workbench.search.within import WithinValidation

MAX_TERMS, MAX_COEFFICIENTS = 12, 30
INNER_FOLD_COUNT, MIN_TRAINING_FRACTION = 10, 0.35
# Folds that hold out two units per row test one row in the fold count, so fewer folds test more.
MIN_TESTED_FRACTION, COARSE_FOLD_COUNT = 0.2, 3
# Early stopping keeps no tree if one variable, such as a trend, misleads on the held-out units.
# This many trees then propose the shapes of the others.
FALLBACK_ROUND_COUNT = 20
MAX_PROPOSER_PREDICTIONS = 300_000
MAX_SEARCH_ROWS, MAX_SEARCH_CELLS = 50_000, 10_000_000
# With fewer units than this in a sample of whole units, rows are sampled from all units instead.
MIN_SAMPLED_UNITS = 1000
# A group is known if test rows find it in training this often, relative to shuffled folds.
MIN_KNOWN_GROUP_RATIO = 0.9


class Refit(Model):
    """The user's formula, revised to recover the fit of boosted trees.

    SHAP values propose scales, shapes and products, and cross-validation in `cv` decides (after
    Verhagen 2024). A formula that passes its tests is left as it is. With absorbed effects, terms
    are judged by the within loss.

    Parameters
    ----------
    formula, family, cv, classes
        As for every model.
    dependence : list of splitters, optional
        How rows are related; the test of each term follows it. By default, what `cv` says.
    max_terms : int
        The most terms to add. A change of scale is not counted, but 0 forbids any change.
    max_coefficients : int, optional
        The most coefficients to add. By default 30, or 2.5 per term if that is more.
    keep_terms : bool
        Whether every term of `formula` must stay as written.
    proposer : UserModel, optional
        Fitted to the same rows. Its SHAP values propose the terms, in place of boosted trees'.
    random_state : int

    Attributes
    ----------
    rhs_ : str
        The final formula's right side.
    changes_ : list of Change
        The steps from `formula` to `rhs_`.
    added_ : list of str
        The new terms, replacements included, without `clip()`.
    model_ : Model
        The final formula, fitted.
    shap_ : Shap
    proposals_ : list of Proposal
    is_searched_ : bool
        False without variables, a budget, or enough units for inner folds.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = pd.DataFrame({"income": rng.lognormal(size=300)})
    >>> Refit("income").fit(X, np.log(X["income"]) + rng.normal(0, 0.3, 300)).rhs_
    'log(clip(income))'
    """

    allows_absorbed = allows_multiclass = True

    def __init__(
        self,
        formula: str | None = None,
        *,
        family: str = "gaussian",
        cv: Any = None,
        classes: Any = None,
        dependence: Sequence[Splitter] | None = None,
        max_terms: int = MAX_TERMS,
        max_coefficients: int | None = None,
        keep_terms: bool = False,
        proposer: UserModel | None = None,
        random_state: int = 0,
    ) -> None:
        super().__init__(formula, family=family, cv=cv, classes=classes)
        self.dependence = dependence
        self.max_terms = max_terms
        self.max_coefficients = max_coefficients
        self.keep_terms = keep_terms
        self.proposer = proposer
        self.random_state = random_state

    def summary(self) -> pd.DataFrame:
        """Return the final formula's coefficients."""
        return self.model_.summary()

    def build_formula(self, revision: Revision) -> Formula:
        """Return the user's formula under the `revision` of one of `changes_`."""
        return revision.apply_to(self.formula_, self.replaceable_)

    def _fit(self, training: TrainingData) -> None:
        self._search(training)
        self.revision_ = self.changes_[-1].revision if self.changes_ else Revision()
        self.rhs_ = self.build_formula(self.revision_).rhs
        new = [change for change in self.changes_ if change.kind != "bounds"]
        self.added_ = [change.text for change in new]
        self.details_ = {"added": self.added_, "signatures": [c.signature for c in self.changes_]}
        family, classes = self.family_.specification, training.class_codes
        self.model_ = model_for(self.rhs_, family=family, cv=self.cv, classes=classes)
        self.diagnostics_ += self.model_.fit(training.X, training.y, training.w).diagnostics_
        scales = [(name, self.revision_.get_scale(name)) for name in self.replaceable_]
        scales += [(s.column, s.kind) for t in self.revision_.terms for s in t if s.kind in SCALES]
        bounds = {
            name: [*domain, *map(float, training.X[name].agg(["min", "max"]))]
            for name, scale in scales
            if (domain := SCALES[scale].domain)
        }
        if classes:  # Its summary then shows the labels.
            self.model_.classes_ = self.classes_
        predictor = self.model_.predictor_
        self.predictor_ = BoundedPredictor(predictor, bounds) if bounds else predictor

    def _search(self, training: TrainingData) -> None:
        max_coefficients, dependence = self._resolve_max_coefficients(), self._get_dependence()
        rows = _sample_rows(training, dependence, self.random_state)
        if len(rows) < len(training.X):
            message = f"Terms were chosen on a random {len(rows):,} of the rows, then fitted to all"
            training.report(DiagnosticKind.FALLBACK, f"{message} of them.", "search rows")
            X, y, w = training.X.iloc[rows], training.y[rows], training.w[rows]
            training = replace(training, X=X, y=y, w=w / w.mean(), offset=training.offset[rows])
        X, seed = training.X, self.random_state
        shap = self._explain_proposer(training) or self._explain_trees(training, None)
        if not shap.values.any():
            shap = self._explain_trees(training, FALLBACK_ROUND_COUNT)
        self.shap_ = replace(shap, rows=rows[shap.rows])
        self.changes_: list[Change] = []
        self.proposals_: list[Proposal] = []
        self.replaceable_: list[str] = []
        splits = _make_search_splits(self.cv, X)
        if training.family.is_multiclass:
            splits = splits if np.ptp(training.y) else []
        elif not correct_constant_units(training, encode_absorbed(training.formula, X))[1].any():
            splits = []
        if not splits:
            training.report(
                DiagnosticKind.UNTUNED, "Too few units for two inner folds, so no term was tested."
            )
        self.is_searched_ = bool(shap.names and splits and self.max_terms and max_coefficients)
        if self.is_searched_:
            kind = WithinValidation if training.formula.absorbed else InnerValidation
            kind = ClassValidation if training.family.is_multiclass else kind
            offset = training.offset + _predict_other_effects(training)
            validation = kind(replace(training, offset=offset), splits, self.keep_terms)
            partitions = _list_partitions(dependence, X)
            search = FormulaSearch(validation, partitions, shap, seed)
            groupings = _find_known_groupings(training, dependence, splits)
            self.changes_ = search.find_changes(groupings, self.max_terms, max_coefficients)
            self.proposals_, self.replaceable_ = search.proposals, validation.variables.replaceable

    def _explain_proposer(self, training: TrainingData) -> Shap | None:
        if self.proposer is None:
            return None
        shap = explain_user_model(
            clone(self.proposer).fit(training.X, training.y),
            training.X,
            training.w,
            seed=self.random_state,
            max_predictions=MAX_PROPOSER_PREDICTIONS,
            require_link=True,
        )
        return shap.select_features(training.formula.variables)

    def _explain_trees(self, training: TrainingData, round_count: int | None) -> Shap:
        X, w, rhs, seed = training.X, training.w, training.formula.rhs, self.random_state
        trees = Boosted(
            rhs,
            family=self.family_.specification,
            cv=self.cv,
            classes=training.class_codes,
            n_rounds=round_count,
            random_state=seed,
        )
        return Shap.from_trees(trees.fit(X, training.y, w), X, w, seed=seed)

    def _resolve_max_coefficients(self) -> int:
        for name in ("max_terms", "max_coefficients"):
            value = getattr(self, name)
            is_valid = pd.api.types.is_integer(value) and value >= 0
            if not is_valid and (value is not None or name == "max_terms"):
                raise InputError(f"{name} is {value!r}. It must be a whole number, 0 or more.")
        if self.max_coefficients is not None:
            return self.max_coefficients
        return max(MAX_COEFFICIENTS, math.ceil(MAX_COEFFICIENTS / MAX_TERMS * self.max_terms))

    def _get_dependence(self) -> list[Splitter]:
        if self.dependence is not None:
            return list(self.dependence)
        return [self.cv] if isinstance(self.cv, Splitter) else []

    def _list_reserved_columns(self) -> list[str]:
        declared = (name for splitter in self._get_dependence() for name in splitter.columns)
        return [*super()._list_reserved_columns(), *declared]


def _predict_other_effects(training: TrainingData) -> FloatArray:
    """Return the link of the random effects that the inner validation does not estimate.

    It estimates the first random intercept or, beside absorbed factors, every one. The others come
    from the user's formula, not from the trees, whose noise the search would then confirm.
    """
    X, formula, link = training.X, training.formula, np.zeros(len(training.X))
    intercept_count = len(formula.random) if formula.absorbed else 1
    if len(formula.random) <= intercept_count and not any(e.slope_terms for e in formula.random):
        return link
    mixed = model_for(formula.rhs, family=training.family.specification).fit(
        X, training.y, training.w
    )
    for index, term in enumerate(mixed.predictor_.terms):
        values = term.build_matrix(X)
        is_estimated = (values == 1).all(axis=0) & (index < intercept_count)
        link += (values * term.effects[term.groups.get_codes(X)]) @ ~is_estimated
    return link


def _make_search_splits(cv: Any, X: pd.DataFrame) -> list[Split]:
    """Return the inner splits on which terms are tested."""

    def count_test_rows(splits: list[Split]) -> int:
        return sum(len(test) for _, test in splits)

    splits = make_inner_splits(cv, X, INNER_FOLD_COUNT)
    if count_test_rows(splits) < MIN_TESTED_FRACTION * len(X):
        splits = max(splits, make_inner_splits(cv, X, COARSE_FOLD_COUNT), key=count_test_rows)
    # The first forward folds train on too short a history to say anything about a term.
    largest = max((len(train) for train, _ in splits), default=0)
    return [split for split in splits if len(split[0]) >= MIN_TRAINING_FRACTION * largest]


def _list_partitions(dependence: Sequence[Splitter], X: pd.DataFrame) -> list[IndexArray]:
    """Return each row's unit under each source of dependence, and under each end of a dyad."""
    partitions = []
    for source in build_dependences(dependence, X):
        ends = source.compute_subsample_units().reshape(len(X), -1)
        partitions += list(ends.T) if ends.shape[1] > 1 else [source.unit_codes]
    return [codes for codes in partitions if codes.any()] or [np.arange(len(X))]


def _find_known_groupings(
    training: TrainingData, dependence: Sequence[Splitter], splits: list[Split]
) -> dict[str, IndexArray]:
    """Return the codes, by name, of the declared groups that the scheme does not hold out."""
    if training.formula.absorbed or any(factor.is_smooth for factor in training.formula.factors):
        return {}
    if training.family.is_multiclass:  # These families have no random effects.
        return {}
    groupings = {}
    for source in build_dependences(dependence, training.X):
        if source.is_grouping:
            codes = source.unit_codes
            others = np.bincount(codes)[codes] - 1
            known = np.mean([np.isin(codes[test], codes[train]).mean() for train, test in splits])
            shuffled = np.mean([1 - (1 - len(train) / len(codes)) ** others for train, _ in splits])
            if known > max(0.5, MIN_KNOWN_GROUP_RATIO * shuffled):
                groupings[":".join(map(quote_name, source.columns))] = codes
    return groupings


def _sample_rows(training: TrainingData, dependence: Sequence[Splitter], seed: int) -> IndexArray:
    """Return the indices of all rows, or of as many as choosing a few terms can use."""
    X = training.X
    design = Design.learn(training.formula, X, training.w)
    absorbed = find_absorbed_block(design)
    width = design.width - (absorbed.width if absorbed else 0)
    max_rows = min(MAX_SEARCH_ROWS, MAX_SEARCH_CELLS // width)
    if training.family.is_multiclass and not training.family.is_ordered:
        max_rows = 2 * max_rows // max(training.class_count - 1, 2)
    if len(X) <= max_rows:
        return np.arange(len(X))
    rng, units = np.random.default_rng(seed), get_unit_codes(dependence, X)
    if (units.max() + 1) * max_rows / len(X) < MIN_SAMPLED_UNITS:
        units = np.arange(len(X))
    rows = np.argsort(rng.permutation(units.max() + 1)[units], kind="stable")[:max_rows]
    # With each variable's extremes in the sample, a chosen logarithm is defined on all rows.
    numeric = [X[name] for name in training.formula.variables if not is_categorical(X[name])]
    extremes = [index for values in numeric for index in (values.argmin(), values.argmax())]
    return np.union1d(rows, np.array(extremes, dtype=np.intp))
