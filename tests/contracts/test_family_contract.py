"""Every family runs through every step, and its methods agree with statsmodels."""

import ast
import json
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import workbench as wb
from benchmarks.family_calibration import CASES, simulate_table
from cv_schemes import GroupFolds
from cv_schemes.families import FAMILIES, get_family
from workbench.study.config import StudyConfig

ROOT = Path(__file__).parents[2]
REFERENCES = {
    "gaussian": (sm.families.Gaussian(), [0, 1, -1, 0.5]),
    "binomial": (sm.families.Binomial(), [0, 1, 1, 0]),
    "quasibinomial": (sm.families.Binomial(), [0, 0.3, 1, 0.9]),
    "poisson": (sm.families.Poisson(), [0, 1, 4, 0]),
    "negative_binomial(2.5)": (sm.families.NegativeBinomial(alpha=0.4), [0, 1, 4, 20]),
    "gamma": (sm.families.Gamma(sm.families.links.Log()), [0.1, 1, 4, 20]),
    "tweedie(1.3)": (sm.families.Tweedie(var_power=1.3), [0, 0.2, 4, 20]),
}
# test_no_leak.py runs every model with these families.
NO_LEAK_TESTED = ("gaussian", "binomial", "poisson")
CLASS_MODELS = ["hypothesis", "splines", "boosted", "benchmark", "refit"]
OTHER_MODELS = ["gam", "mars", "interaction_net", "forest", "mixed", "fixed_effects"]


def make_table(case, seed=0):
    table, outcome = simulate_table(case, 16, 8, np.random.default_rng(seed))
    return table.assign(treated=np.arange(len(table)) % 2), f"{outcome} ~ x + treated"


def make_study(case, table, formula, **options):
    options = {"family": CASES[case][0], "folds": 2, "max_terms": 1, "jobs": 1} | options
    return wb.Study(table, formula, [GroupFolds("group")], **options)


@pytest.mark.parametrize("name", REFERENCES)
def test_family_methods_match_statsmodels(name):
    family, (reference, y) = get_family(name), REFERENCES[name]
    y, link, w = np.array(y, float), np.array([-1.5, -0.2, 0.4, 2.0]), np.array([1.0, 2, 0.5, 1])
    mean = family.inverse_link(link)
    assert mean == pytest.approx(reference.link.inverse(link))
    assert family.link(mean) == pytest.approx(link)
    assert family.deviance(y, mean) == pytest.approx(reference.resid_dev(y, mean) ** 2)
    assert family.deviance(y, y) == pytest.approx(0, abs=1e-10)
    assert family.compute_total_deviance(y, w, link) == pytest.approx(
        reference.deviance(y, mean, w)
    )
    response, weights = family.compute_working_response(y, w, link)
    assert weights == pytest.approx(w * reference.weights(mean))
    assert response == pytest.approx(link + (y - mean) * reference.link.deriv(mean))

    def compute_derivatives(link):
        mean = family.inverse_link(link)
        gradient, hessian = family.compute_observed_gradients(y, mean)
        assert gradient == pytest.approx(family.compute_residual_weights(mean) * (mean - y))
        slope = family.compute_hessian_slope(y, mean)
        return np.array([family.deviance(y, mean) / 2, gradient, hessian, slope])

    differences = (compute_derivatives(link + 1e-5) - compute_derivatives(link - 1e-5)) / 2e-5
    assert compute_derivatives(link)[1:] == pytest.approx(differences[:-1], abs=1e-6)


def test_every_family_has_a_case():
    assert {make_study(case, *make_table(case)).family for case in CASES} == set(FAMILIES)


@pytest.mark.parametrize("case", CASES)
def test_a_family_runs_through_every_step(case, tmp_path):
    table, formula = make_table(case)
    study = make_study(case, table, formula, focus="x", holdout=0.2)
    result, family = wb.run(study), get_family(study.family)
    assert np.isfinite(result.scores.query("metric == @study.metric")["estimate"]).all()
    slopes = result.coefficients.coefficients.query("term == 'x'")
    assert slopes["estimate"].iloc[0] > 0 and (slopes["se"] > 0).all()
    assert wb.marginal_effects(study).answers() and wb.explain(study).answers()
    assert wb.open_holdout(study, ["hypothesis"]).answers()
    other_steps = (
        lambda: wb.forest_tests(study, "x", n_trees=40, splits=2, curves=False),
        lambda: wb.interaction(study, treatment="treated", moderator="x", cross_checks=False),
    )
    for run_step in other_steps:
        if family.is_multiclass:
            with pytest.raises(wb.InputError, match=family.name):
                run_step()
        else:
            assert run_step().answers()

    directory = result.save(tmp_path / "out")
    assert json.loads((directory / "results.json").read_text("utf-8"))["family"] == study.family
    assert "treated" in repr(wb.regression_table([directory]))
    reopened = wb.Study.from_config(StudyConfig.from_file(directory / "study.toml"))
    assert reopened.scorer.family == study.scorer.family and np.array_equal(reopened.w, study.w)
    predicted = wb.predict(directory, table[["group", "x", "treated"]], model="hypothesis")
    expected = study.fit("hypothesis").predict(table)
    if family.is_multiclass:
        assert predicted["predicted"].astype(int).tolist() == expected.astype(int).tolist()
    else:
        assert predicted["predicted"].to_numpy() == pytest.approx(expected)
        low, high = family.mean_bounds
        assert (predicted["low"] >= low).all() and (predicted["high"] <= high).all()


@pytest.mark.parametrize("case", [case for case in CASES if case not in NO_LEAK_TESTED])
def test_test_outcomes_change_no_prediction(case):
    """A shape parameter, the outcome's unit and the scale of the trials are learned per fold."""
    table, formula = make_table(case)
    study = make_study(case, table, formula)
    split, changed = study.get_splits()[0], table.copy()
    outcomes = study.formula.outcome_columns
    changed.loc[split[1], outcomes] = make_table(case, seed=1)[0].loc[split[1], outcomes]
    models = CLASS_MODELS + OTHER_MODELS * (not get_family(study.family).is_multiclass)
    before = study.evaluate(models, splits=[split])
    after = make_study(case, changed, formula).evaluate(models, splits=[split])
    for name in models:
        # Other trials in the test rows rescale all weights, which changes the rounding.
        tolerance = 1e-6 * study.formula.has_trials
        expected = pytest.approx(before[name].held_out.predicted, rel=tolerance, abs=0)
        assert after[name].held_out.predicted == expected, name


@pytest.mark.parametrize("case", ["gamma", "tweedie"])
def test_results_do_not_depend_on_the_unit_of_an_amount(case):
    table, formula = make_table(case)
    models, results = [*CLASS_MODELS, *OTHER_MODELS], []
    for unit in (1, 1e-7):
        study = make_study(case, table.assign(y=table["y"] * unit), formula)
        evaluations = study.evaluate(models, splits=study.get_splits()[:1]).values()
        scores = [study.scorer.score(part.held_out, "d2").low for part in evaluations]
        slopes = wb.coefficients(study).coefficients[["estimate", "se"]][1:]
        results.append(pd.Series([*scores, *slopes.to_numpy().ravel()]))
    assert results[1].tolist() == pytest.approx(results[0].tolist(), abs=1e-5)


def test_few_files_compare_a_family_name():
    pattern = re.compile("|".join(f"'{name}'" for name in FAMILIES))
    files = {
        path.relative_to(ROOT).as_posix()
        for package in ("cv_schemes", "model_zoo", "workbench")
        for path in (ROOT / package).rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        for part in getattr(node, "comparators", getattr(node, "keys", []))
        if part is not None and pattern.search(ast.unparse(part))
    }
    # SPSS has a measurement level named "ordinal".
    assert files == {"workbench/reading/statistical_formats.py"}
