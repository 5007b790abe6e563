"""The `forest` step: which features help to predict the outcome, and how."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from cv_schemes.encoding import as_names
from cv_schemes.errors import InputError, require_names
from cv_schemes.families import get_family
from cv_schemes.scoring.variance import MIN_UNIT_COUNT
from cv_schemes.splitters import GroupFolds, Splitter
from cv_schemes.splitters.base import check_count
from model_zoo.boosting.estimator import Boosted
from model_zoo.classes import refuse_multiclass
from model_zoo.forest import Forest
from model_zoo.forest.estimator import MAX_TREE_COUNT, require_level
from model_zoo.forest.jackknife import format_monte_carlo_warning
from model_zoo.formula import parse
from workbench.steps.forest_tests.additive import fit_shared_additive
from workbench.steps.forest_tests.additivity import AdditivityTest
from workbench.steps.forest_tests.covariance import CovarianceTest
from workbench.steps.forest_tests.curves import CURVE_COLUMNS, EffectCurves
from workbench.steps.forest_tests.held_out_forests import choose_tree_count, describe_tree_limits
from workbench.steps.forest_tests.p_values import Significance, adjust_by_holm
from workbench.steps.forest_tests.permutation import run_chi_square_test, run_tree_exchange_test
from workbench.steps.forest_tests.problem import MAX_TREE_ROWS, ForestData
from workbench.steps.forest_tests.result import ForestResult
from workbench.steps.forest_tests.screening import build_shared_screen
from workbench.study import Study

CURVE_TREE_COUNT = 1000
MIN_ROW_COUNT = 20
MAX_VARIABLE_COUNT = 300
# Default trees per forest. Tests that estimate a forest's variance need the most.
FIXED_TREE_COUNTS = {"chi_square": 1000, "tree_exchange": 100, "additivity": 1000}
TEST_NAMES = ["covariance", *FIXED_TREE_COUNTS]


def forest_tests(
    study: Study,
    features: str | Sequence[str | Sequence[str]] | None = None,
    test: str = "covariance",
    *,
    n_trees: int | None = None,
    splits: int = 5,
    curves: bool = True,
    at: str = "average",
    level: float = 0.95,
) -> ForestResult:
    """Test whether features help to predict the outcome, and draw their effects with bands.

    Forests see the formula's variables, untransformed. Subsamples, held-out rows and variances
    all follow the study's declared dependence. The covariance test absorbs fixed effects, and then
    draws no curves. In the other tests, or if `features` names one, the factors are variables.

    Parameters
    ----------
    study : Study
        Only its complete rows are used.
    features : list, optional
        Names to test one by one; an inner list is tested jointly. By default, every variable.
    test : {"covariance", "chi_square", "tree_exchange", "additivity"}
        The default asks whether a feature adds anything given the others. The next two compare
        forests with the feature intact and permuted, and reject too often. "additivity" asks
        whether a feature interacts with any other, or a set's members with each other.
    n_trees : int, optional
        Trees per forest. By default, 16 to 1,000 according to the forest's use and the rows.
    splits : int
        Splits into training and test units that the two permutation tests combine.
    curves : bool
        Whether to estimate an effect curve for each feature named.
    at : {"average", "mean"}
        Average each curve over the rows, or hold the other variables at their means.
    level : float
        Coverage of the curves' intervals and bands.

    Returns
    -------
    ForestResult

    Examples
    --------
    >>> data = pd.DataFrame(np.random.default_rng(0).normal(size=(200, 3)), columns=list("abe"))
    >>> study = Study(data.assign(y=data["a"] ** 2 + data["e"]), "y ~ a + b")
    >>> (forest_tests(study, curves=False).tests["p_value"] < 0.01).tolist()
    [True, False]
    """
    remedy = 'Use `explain`, or model one class with an outcome such as I(y == "a").'
    refuse_multiclass(get_family(study.family), "The forest step", remedy)
    require_names([test], TEST_NAMES, "forest test")
    require_names([at], ["average", "mean"], "choice of `at`")
    check_count("splits", splits, 1, 1000)
    if n_trees is not None:
        check_count("n_trees", n_trees, 4, MAX_TREE_COUNT)
    require_level(level)
    study = study.complete_cases
    absorbed = set(study.formula.absorbed_columns) - set(study.variables)
    if test != "covariance" or absorbed & {n for names in _as_lists(features or []) for n in names}:
        study = study.expand_absorbed()
    variables = list(study.variables)
    feature_sets = _parse_feature_sets(features, variables, test)
    problem = _prepare_data(study)
    test_trees = n_trees or FIXED_TREE_COUNTS.get(test) or choose_tree_count(problem)
    curve_trees = n_trees or CURVE_TREE_COUNT
    compute_p_value = make_test(problem, test, test_trees, splits, study.seed)
    keys: list[Any] = [[test, test_trees, splits, names] for names in feature_sets]
    column_sets = (list(map(variables.index, names)) for names in feature_sets)
    tasks: list[Callable[[], Any]] = [partial(compute_p_value, columns) for columns in column_sets]
    if study.formula.absorbed and not problem.family.is_least_squares:
        tasks = [_make_within_task(study, names, test_trees) for names in feature_sets]
    has_curves = curves and not study.formula.absorbed
    if has_curves:
        # The longest task goes first, so that the tests fill the other cores meanwhile.
        settings = feature_sets, curve_trees, at, level
        keys, tasks = [settings, *keys], [_make_curve_task(study, *settings), *tasks]
    try:
        outputs = study.map_cached(lambda _, task: task(), tasks, "Forest tests", keys=keys)
    finally:
        fit_shared_additive.cache_clear()
        build_shared_screen.cache_clear()
    table = outputs.pop(0) if has_curves else pd.DataFrame(columns=CURVE_COLUMNS)
    p_values, min_p_values = np.transpose(outputs)
    tests = pd.DataFrame({"features": feature_sets, "p_value": p_values})
    tests["p_value_adjusted"] = adjust_by_holm(p_values)
    notes = _collect_warnings(tests, test, bool(problem.absorbed))
    if has_curves:
        notes += filter(None, [format_monte_carlo_warning(table["noise"].to_numpy(), curve_trees)])
    elif curves:
        notes.append(
            "There are no curves, because a forest's bands would omit the error of the fixed "
            "effects. Use `workbench effects`, with a term such as cr(x, df=4) for a curve."
        )
    elif test in ("chi_square", "additivity"):
        notes += filter(None, [format_monte_carlo_warning(np.zeros(0), test_trees)])
    limits = describe_tree_limits(problem) if test == "covariance" else []
    if len(problem.y) * problem.tree_row_fraction > MAX_TREE_ROWS:
        limits.append(f"Each tree saw at most about {MAX_TREE_ROWS:,} rows, drawn at random.")
    if names := " and ".join(study.formula.absorbed_names):
        limits.append(f"The fixed effects of {names} were removed from the outcome and features.")
    options: dict[str, Any] = {"features": feature_sets, "test": test, "at": at}
    options |= {"n_trees": n_trees, "splits": int(splits), "curves": bool(curves)}
    return ForestResult(
        study=study,
        options=options | {"level": float(level)},
        warnings=tuple(notes),
        test=test,
        tests=tests,
        min_p_values=min_p_values,
        curves=table[CURVE_COLUMNS],
        units=" and ".join(dict.fromkeys(problem.units.names)),
        n_trees=test_trees,
        curve_trees=curve_trees,
        limits=tuple(limits),
        splits=splits,
        at=at,
        level=level,
    )


def make_test(
    problem: ForestData, test: str, n_trees: int | None = None, splits: int = 5, seed: int = 0
) -> Callable[[Sequence[int]], Significance]:
    """Build the function that tests a set of features.

    Parameters
    ----------
    problem : ForestData
    test, n_trees, splits : see `forest_tests`
    seed : int

    Returns
    -------
    callable
        Maps column indices to their p-value, independently of which other sets are tested.
    """
    n_trees = n_trees or FIXED_TREE_COUNTS.get(test) or choose_tree_count(problem)
    if test == "additivity":
        additivity = AdditivityTest(problem, n_trees, np.random.default_rng(seed))
        return lambda columns: Significance(additivity.compute_p_value(columns))
    covariance = CovarianceTest(problem, n_trees, seed) if test == "covariance" else None
    run_permutation_test = run_chi_square_test if test == "chi_square" else run_tree_exchange_test

    def compute_p_value(columns: Sequence[int]) -> Significance:
        columns, rng = sorted(columns), np.random.default_rng([seed, *sorted(columns)])
        if covariance:
            return covariance.compute_p_value(columns, rng)
        return Significance(
            run_permutation_test(problem, columns, rng, n_trees=n_trees, splits=splits)
        )

    return compute_p_value


def _as_lists(features: str | Sequence[str | Sequence[str]]) -> list[list[str]]:
    requested = [features] if isinstance(features, str) else features
    return [list(dict.fromkeys(as_names(item))) for item in requested]


def _parse_feature_sets(
    features: str | Sequence[str | Sequence[str]] | None, variables: list[str], test: str
) -> list[list[str]]:
    min_count = 2 if test == "additivity" else 1
    if not min_count <= len(variables) <= MAX_VARIABLE_COUNT:
        raise InputError(
            f"The formula has {len(variables)} variable(s), and the {test} test takes from "
            f"{min_count} to {MAX_VARIABLE_COUNT:,}. Change the formula."
        )
    feature_sets = _as_lists(variables if features is None else features)
    if not feature_sets or not all(feature_sets):
        raise InputError(f"features={features!r} names nothing to test. Leave it out to test all.")
    require_names([name for names in feature_sets for name in names], variables, "formula variable")
    return list({frozenset(names): names for names in feature_sets}.values())


def _list_dependence(study: Study) -> list[Splitter]:
    """A random effect declares its groups dependent, whatever else is declared."""
    return [*study.dependence, *(GroupFolds(list(e.group)) for e in study.formula.random)]


def _bind_data(study: Study) -> Callable[..., ForestData]:
    """Return `ForestData.from_frame` with every argument of `study` but the offset."""
    return partial(
        ForestData.from_frame,
        study.X,
        np.asarray(study.y, dtype=float),
        study.variables,
        _list_dependence(study),
        family=study.scorer.family,
        w=study.w,
        categorical=study.formula.categorical,
        absorbed=study.formula.absorbed,
    )


def _make_within_task(study: Study, names: list[str], n_trees: int) -> Callable[[], Significance]:
    """Return the covariance test of the features `names`, with absorbed effects as an offset.

    Under a link they also scale the other variables' effects, which absorbing them would miss.
    They are estimated without those features, which would otherwise enter the target.
    """
    others = parse(study.formula.untransformed).select_terms(lambda t: t.columns[0] not in names)
    trees = Boosted(others.rhs, family=study.model_family, cv=study.scheme, random_state=study.seed)
    X, y, w, seed, build_data = study.X, study.y, study.w, study.seed, _bind_data(study)
    columns = list(map(study.variables.index, names))

    def run_test() -> Significance:
        effects = trees.fit(X, y, w).predictor_.effects
        offset = others.evaluate_offset(X) + effects.compute_offset(X, get_family(trees.family))
        return make_test(build_data(offset=offset), "covariance", n_trees, seed=seed)(columns)

    return run_test


def _prepare_data(study: Study) -> ForestData:
    offset = study.formula.evaluate_offset(study.X) if study.formula.offset_text else None
    problem = _bind_data(study)(offset=offset)
    if len(problem.y) < MIN_ROW_COUNT:
        raise InputError(
            f"Forest tests need at least {MIN_ROW_COUNT} rows, and there are {len(problem.y)}. "
            "Use a parametric model."
        )
    if np.ptp(problem.y) == 0:
        raise InputError(f"{study.outcome!r} does not vary, so there is nothing to predict.")
    estimate = problem.units.estimate_variance(np.zeros(len(problem.y)), problem.w)
    if estimate.has_too_few_units:
        raise InputError(
            f"Forest tests need at least {MIN_UNIT_COUNT} units of comparable size. There are "
            f"{estimate.count} {estimate.unit}, which weigh as much as {estimate.df + 1:.1f} "
            "equal ones. Put so coarse a grouping in the formula, and declare a finer one."
        )
    return problem


def _make_curve_task(
    study: Study, feature_sets: list[list[str]], n_trees: int, at: str, level: float
) -> Callable[[], pd.DataFrame]:
    """Return a task that references the table but not the study, so that a cluster can run it."""
    forest = Forest(
        study.formula.untransformed,
        family=study.scorer.family,
        dependence=_list_dependence(study),
        n_trees=n_trees,
        max_rows=MAX_TREE_ROWS,
        grower="binned",
        random_state=study.seed,
    )
    names = list(dict.fromkeys(name for names in feature_sets for name in names))
    X, y, w, seed = study.X, study.y, study.w, study.seed

    def estimate_curves() -> pd.DataFrame:
        fitted = forest.fit(X, y, sample_weight=w).predictor_
        return EffectCurves(fitted, X, w, at, seed).estimate_curves(names, level)

    return estimate_curves


def _collect_warnings(tests: pd.DataFrame, test: str, has_effects: bool) -> list[str]:
    reason = "it is constant, or the other variables determine it. Test them jointly"
    if has_effects:
        reason = "the fixed effects and the other variables determine it"
    if test == "additivity":
        reason = "it is constant, or has nothing to interact with"
    notes = [
        f"There is no p-value for {' + '.join(names)}: {reason}."
        for names in tests.loc[tests["p_value"].isna(), "features"]
    ]
    if test in ("chi_square", "tree_exchange"):
        notes.append(
            f"The {test.replace('_', '-')} test can reject a true null far more often than its "
            "level, above all for a feature that is correlated with one that matters. "
            "Report the default covariance test."
        )
    return notes
