"""SHAP values of a user's estimator by original column, from the shap package.

A tree model gets `shap.TreeExplainer`. For any other estimator, a coalition of features is scored
by the mean prediction with the other features taken from background rows. shap sees that as one
game with an output per explained row, so the estimator predicts a few large frames, which have the
user's dtypes.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import batched, combinations
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.encoding import INPUT_ROW_COLUMN
from cv_schemes.errors import InputError
from cv_schemes.families import Family, get_family
from cv_schemes.typing import FloatArray, IndexArray
from model_zoo.boosting.shap_values import DEFAULT_SAMPLE_SIZE, Shap
from model_zoo.stacking.frames import convert_to_pandas, take_cells
from model_zoo.stacking.user_model import UserModel, predicts_classes

MAX_PREDICTION_COUNT = 1_000_000
MIN_ROW_COUNT, MIN_BACKGROUND_COUNT, MAX_BACKGROUND_COUNT = 50, 10, 100
# Up to this many coalitions are enumerated. Otherwise about as many come from permutations.
MAX_EXACT_COALITIONS, MIN_PERMUTATION_COUNT = 64, 2
MAX_FEATURE_COUNT, MAX_PAIRED_FEATURES = 1000, 8
MAX_BATCH_CELLS = 2_000_000
# The limit on rows x nodes x depth^2, to which the time of tree SHAP is proportional.
MAX_TREE_OPERATIONS = 5e10
BACKGROUND_DRAW_COUNT = 200
# Before a link is taken, a mean of exactly 0 or 1 is moved inside by this much.
BOUND_MARGIN = 1e-3

# `shap.PermutationExplainer` seeds and uses NumPy's global generator.
_GLOBAL_GENERATOR_LOCK = Lock()


@dataclass(frozen=True)
class UserShap(Shap):
    """SHAP values of a user's estimator.

    `pairs` covers the `MAX_PAIRED_FEATURES` most important features. It averages a pair's
    interaction with none and with all of the others present, which is exact up to three-way terms.

    Parameters
    ----------
    explainer : {"tree", "exact", "permutation"}
        The class of the shap package that gave `values`.
    is_link : bool
        Whether they add up to the link of the prediction, rather than to the prediction.
    """

    explainer: str
    is_link: bool

    def select_features(self, names: list[str]) -> UserShap:
        """Return the values of `names` alone, with zeros for any that the estimator lacks."""
        padded = np.concatenate([self.values, np.zeros_like(self.values[:, :1])], axis=1)
        values = padded[:, pd.Index(self.names).get_indexer(names)]
        pairs = {pair: column for pair, column in self.pairs.items() if set(pair) <= set(names)}
        return replace(self, names=names, values=values, pairs=pairs)


def explain_user_model(
    model: UserModel,
    X: pd.DataFrame,
    weights: FloatArray,
    *,
    size: int = DEFAULT_SAMPLE_SIZE,
    seed: int = 0,
    max_predictions: int = MAX_PREDICTION_COUNT,
    require_link: bool = False,
    class_code: int | None = None,
) -> UserShap:
    """Compute the SHAP values of a fitted estimator.

    Parameters
    ----------
    model : UserModel
        Fitted.
    X : DataFrame
        Rows of the study's frame, from which the explained and the background rows are drawn.
    weights : ndarray
    size : int
        The maximum number of rows to explain.
    seed : int
    max_predictions : int
        The approximate number of rows that the estimator may predict. With many features, fewer
        than `size` rows are explained.
    require_link : bool
        Use the link scale even for an estimator that averages means, as a random forest does.
        For a multiclass outcome it is the scale of `Shap`.
    class_code : int, optional
        For a multiclass outcome without `require_link`, the class whose probability is explained.

    Returns
    -------
    UserShap
    """
    rng, names = np.random.default_rng(seed), model.list_feature_names(X)
    order = rng.permutation(len(X))
    rows = np.sort(order[:size])
    inputs = model.select_inputs(X.iloc[rows])
    means, family = model.predict_inputs(inputs), get_family(model.family)
    low, high = (0, 1) if family.is_multiclass else family.mean_bounds
    margin = BOUND_MARGIN * bool(((means <= low) | (means >= high)).any())
    is_link = require_link or not (margin or family.is_multiclass)
    apply_link: Callable[[FloatArray], FloatArray] = family.link
    if family.is_multiclass:
        apply_link = _build_class_link(family, means, model.present_.codes)

    def transform(predicted: FloatArray, is_link: bool) -> FloatArray:
        if is_link:
            return apply_link(np.clip(predicted, low + margin, high - margin))
        return predicted if class_code is None else predicted[:, class_code]

    scales = {} if family.is_multiclass else {True: family.link(means)}
    scales |= {} if require_link else {False: transform(means, is_link=False)}
    tree = _explain_trees(model, inputs, scales, class_code) if scales else None
    coalition_count = min(len(names), MAX_PAIRED_FEATURES) ** 2  # For the pairs.
    if tree is None:
        coalition_count = _count_coalitions(len(names), coalition_count)
        row_limit = max(MIN_ROW_COUNT, max_predictions // (coalition_count * MIN_BACKGROUND_COUNT))
        rows = np.sort(order[: min(size, row_limit)])
    else:
        is_link = tree[2]
    background_count = max_predictions // (coalition_count * len(rows))
    background_count = int(np.clip(background_count, MIN_BACKGROUND_COUNT, MAX_BACKGROUND_COUNT))
    background = _draw_background(X, weights, background_count, rng)
    game = _CoalitionGame(
        lambda frame: transform(model.predict_inputs(frame), is_link),
        model.select_inputs(X.iloc[np.r_[rows, background]]),
        len(rows),
    )
    values, baseline, explainer = (*tree[:2], "tree") if tree else game.compute_values(seed)
    sizes = weights[rows] @ np.abs(values).reshape(len(rows), len(names), -1).sum(axis=2)
    paired = sorted(np.argsort(-sizes, kind="stable")[:MAX_PAIRED_FEATURES])
    pairs = {(names[a], names[b]): v for (a, b), v in game.compute_pairs(paired).items()}
    return UserShap(names, rows, weights[rows], baseline, values, pairs, explainer, is_link)


def _build_class_link(
    family: Family, sample: FloatArray, codes: list[int]
) -> Callable[[FloatArray], FloatArray]:
    """Return the map from class probabilities to the scale of `Shap`.

    Ordered classes are cut where the probabilities in `sample` are most evenly split. Unordered
    ones get the centred log probability of each of `codes`.
    """
    cut = np.abs(np.cumsum(sample.mean(axis=0))[:-1] - 0.5).argmin() + 1

    def apply_link(probabilities: FloatArray) -> FloatArray:
        if family.is_ordered:
            return np.log(probabilities[:, cut:].sum(axis=1) / probabilities[:, :cut].sum(axis=1))
        logs = np.log(probabilities[:, codes])
        return logs - logs.mean(axis=1, keepdims=True)

    return apply_link


def _count_permutation_coalitions(feature_count: int) -> int:
    per_permutation = 2 * feature_count + 1
    return per_permutation * max(MIN_PERMUTATION_COUNT, MAX_EXACT_COALITIONS // per_permutation)


def _count_coalitions(feature_count: int, pair_coalition_count: int) -> int:
    """Return the approximate number of coalitions that the values and the pairs need."""
    if feature_count > MAX_FEATURE_COUNT:
        raise InputError(
            f"The model has {feature_count:,} features and no exact tree explainer. SHAP values "
            f"are limited to {MAX_FEATURE_COUNT:,} features, so list fewer in features."
        )
    if 2**feature_count <= MAX_EXACT_COALITIONS:
        return 2**feature_count
    return _count_permutation_coalitions(feature_count) + pair_coalition_count


def _explain_trees(
    model: UserModel, inputs: Any, scales: dict[bool, FloatArray], class_code: int | None
) -> tuple[FloatArray, float, bool] | None:
    """Return tree SHAP's values, baseline and `is_link`; None unless they sum to one of `scales`.

    shap reads some models wrongly and without error, such as histogram trees with categorical
    splits, so the sum is verified.
    """
    import shap

    estimator = getattr(model.estimator_, "best_estimator_", model.estimator_)
    estimator = getattr(estimator, "_component", estimator)
    converted = model.conversion_.transform(inputs)
    if converted.shape != inputs.shape or np.any(getattr(estimator, "is_categorical_", None)):
        return None
    try:
        explainer = shap.TreeExplainer(estimator)
        trees = explainer.model
        node_count = np.size(getattr(trees, "node_sample_weight", 0))
        if len(inputs) * node_count * getattr(trees, "max_depth", 0) ** 2 > MAX_TREE_OPERATIONS:
            return None
        frame = convert_to_pandas(converted)
        values = np.asarray(explainer.shap_values(frame, check_additivity=False), dtype=float)
    except Exception:  # shap has no one error for a model or a dtype that it does not support.
        return None
    baseline = np.ravel(explainer.expected_value).astype(float)
    if values.ndim == 3:
        code = 1 if class_code is None else class_code
        if code not in model.class_codes_:
            return None
        index = model.class_codes_.index(code)
        values, baseline = values[..., index], baseline[[index]]
    elif predicts_classes(estimator) and getattr(model, "class_codes_", None) == [1, 0]:
        values, baseline = -values, -baseline  # The margin is that of the estimator's second class.
    for is_link, expected in scales.items():
        # Boosting libraries add in float32.
        tolerance = 1e-4 * np.ptp(expected) + 1e-6 * np.abs(expected).max()
        if np.allclose(values.sum(axis=1) + baseline[0], expected, rtol=0, atol=tolerance):
            return values, float(baseline[0]), is_link
    return None


def _draw_background(
    X: pd.DataFrame, weights: FloatArray, count: int, rng: np.random.Generator
) -> IndexArray:
    """Return `count` rows: of several random draws, the one with the most typical means."""
    draws = rng.choice(len(X), (BACKGROUND_DRAW_COUNT, count), p=weights / weights.sum())
    pool = (
        X.iloc[draws.ravel()].drop(columns=INPUT_ROW_COLUMN).select_dtypes("number").astype(float)
    )
    deviations = ((pool - pool.mean()) / pool.std()).fillna(0).to_numpy()
    distances = np.square(deviations.reshape(*draws.shape, pool.shape[1]).mean(axis=1)).sum(axis=1)
    return draws[distances.argmin()]


class _CoalitionGame:
    """The mean prediction for each explained row, when only a coalition of features is its own.

    Parameters
    ----------
    predict : callable
        Takes a frame like `frame`, and returns a value per row, or per row and class.
    frame : pandas or polars DataFrame
        The explained rows, then the background rows.
    row_count : int
        The number of explained rows.
    """

    def __init__(self, predict: Callable[[Any], FloatArray], frame: Any, row_count: int) -> None:
        self._predict, self._frame, self._row_count = predict, frame, row_count
        self._feature_count = frame.shape[1]
        self._payoffs: dict[tuple[bool, ...], FloatArray] = {}

    def compute_payoffs(self, masks: FloatArray) -> FloatArray:
        """Return a flat row of payoffs per coalition. `masks` is nonzero for its features."""
        keys = list(map(tuple, (masks != 0).tolist()))
        own = np.arange(self._row_count)[:, None, None]
        background = np.arange(self._row_count, len(self._frame))[:, None]
        batch_size = max(1, MAX_BATCH_CELLS // (own.size * background.size * self._feature_count))
        pending = [key for key in dict.fromkeys(keys) if key not in self._payoffs]
        for batch in batched(pending, batch_size, strict=False):
            indices = np.where(np.array(batch)[:, None, None, :], own, background)
            predicted = self._predict(take_cells(self._frame, indices.reshape(-1, len(keys[0]))))
            self._output_shape = (self._row_count, *predicted.shape[1:])
            means = predicted.reshape(*indices.shape[:3], -1).mean(axis=2).reshape(len(batch), -1)
            self._payoffs.update(zip(batch, means, strict=True))
        return np.array([self._payoffs[key] for key in keys])

    def compute_values(self, seed: int) -> tuple[FloatArray, Any, str]:
        """Return the SHAP values of shape (rows, features), the baseline and the explainer."""
        import shap

        count = self._feature_count
        absent, present = np.zeros((1, count)), np.ones((1, count))
        if 2**count <= MAX_EXACT_COALITIONS:
            name = "exact"
            result = shap.ExactExplainer(self.compute_payoffs, absent)(present, silent=True)
        else:
            name, limit = "permutation", _count_permutation_coalitions(count)
            with _GLOBAL_GENERATOR_LOCK:
                state = np.random.get_state()
                explainer = shap.PermutationExplainer(self.compute_payoffs, absent, seed=seed)
                result = explainer(present, max_evals=limit, batch_size=limit, silent=True)
                np.random.set_state(state)
        values = result.values.reshape(count, *self._output_shape).swapaxes(0, 1)
        return values, np.reshape(result.base_values, self._output_shape)[0], name

    def compute_pairs(self, features: list[int]) -> dict[tuple[int, int], FloatArray]:
        """Return each row's interaction for each pair of the column indices `features`."""
        pairs = list(combinations(features, 2))
        if not pairs:
            return {}
        masks = np.zeros((len(pairs), 4, self._feature_count), dtype=bool)
        for mask, (first, second) in zip(masks, pairs, strict=True):
            mask[[1, 3], first] = mask[[2, 3], second] = True
        masks = np.concatenate([masks, ~masks], axis=1)
        payoffs = self.compute_payoffs(masks.reshape(-1, self._feature_count))
        values = np.tile([0.5, -0.5, -0.5, 0.5], 2) @ payoffs.reshape(len(pairs), 8, -1)
        # Rounding error of an additive model, in float32 at worst, is no interaction.
        floor = 1e-6 * np.abs(payoffs - payoffs.mean()).max()
        values = values.reshape(len(pairs), *self._output_shape)
        return {p: v for p, v in zip(pairs, values, strict=True) if np.abs(v).max() > floor}
