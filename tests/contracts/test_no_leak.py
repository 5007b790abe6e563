"""With the folds held fixed, a split's test outcomes must not move its predictions."""

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

import workbench as wb
from cv_schemes import GroupFolds, TimeFolds
from workbench.study.models import MODEL_NAMES

OUTCOMES = {"gaussian": "score", "binomial": "passed", "poisson": "visits"}
EFFECT_MODELS = ["hypothesis", "boosted", "refit"]
CASES = [(model, family) for model in MODEL_NAMES for family in OUTCOMES]
CASES.remove(("bart", "poisson"))  # BART refuses counts.


def predict_split(
    table, family, model, dependence, split=None, rhs="income + age + sex", **options
):
    formula = f"{OUTCOMES[family]} ~ {rhs}"
    study = wb.Study(table, formula, dependence, family=family, weights="weight", **options)
    split = split or study.get_splits()[-1]
    evaluation = study.evaluate([model], splits=[split])[model]
    assert evaluation.failure is None
    held = evaluation.held_out
    reference = [] if held.effects is None else [held.within_predicted, held.effects.predicted]
    return split, np.concatenate([held.predicted, *reference])


def perturb_test_outcomes(table, family, test):
    changed, name = table.copy(), OUTCOMES[family]
    values = table.loc[test, name]
    changed.loc[test, name] = 1 - values if family == "binomial" else 50 + 3 * values**2
    return changed


@pytest.mark.parametrize(("model", "family"), CASES)
def test_test_outcomes_change_no_prediction(pupils, model, family):
    dependence = [GroupFolds("school")]
    split, before = predict_split(pupils, family, model, dependence)
    _, after = predict_split(
        perturb_test_outcomes(pupils, family, split[1]), family, model, dependence, split
    )
    assert np.array_equal(before, after)


@pytest.mark.parametrize("model", ["hypothesis", "gam", "benchmark", "refit"])
def test_other_test_rows_predictors_change_no_prediction(pupils, model):
    """Knots, scales and imputed values come from the training rows alone."""
    pupils["week"] = np.arange(len(pupils)) // 10
    pupils.loc[::7, "income"] = np.nan
    dependence = [TimeFolds("week")]
    split, before = predict_split(pupils, "gaussian", model, dependence, impute=True)
    pupils.loc[split[1][20:], ["income", "age"]] = 1e4
    _, after = predict_split(pupils, "gaussian", model, dependence, split, impute=True)
    assert after[:20] == pytest.approx(before[:20], rel=1e-12)


def add_periods(table, period_count=10):
    return table.assign(year=np.arange(len(table)) % period_count)


@pytest.mark.parametrize(
    ("model", "family"),
    [(model, "gaussian") for model in MODEL_NAMES if model != "super_learner"]
    + [(model, family) for model in EFFECT_MODELS for family in ("binomial", "poisson")],
)
def test_test_outcomes_change_no_prediction_with_absorbed_effects(pupils, model, family):
    """The within score reads the test outcomes of new schools. The predictions must not."""
    table, dependence = add_periods(pupils), [GroupFolds("school")]
    rhs = "income + age | school + year"
    split, before = predict_split(table, family, model, dependence, rhs=rhs)
    changed = perturb_test_outcomes(table, family, split[1])
    assert np.array_equal(before, predict_split(changed, family, model, dependence, split, rhs)[1])


@pytest.mark.parametrize("effects", ["| school + year", "+ (1 | school)"])
@pytest.mark.parametrize("model", EFFECT_MODELS)
def test_future_outcomes_change_no_effect_of_a_known_unit(pupils, model, effects):
    table, dependence, rhs = add_periods(pupils), [TimeFolds("year")], f"income + age {effects}"
    split, before = predict_split(table, "gaussian", model, dependence, rhs=rhs)
    changed = perturb_test_outcomes(table, "gaussian", split[1])
    _, after = predict_split(changed, "gaussian", model, dependence, split, rhs)
    assert np.array_equal(before, after)


@pytest.mark.parametrize("model", EFFECT_MODELS)
def test_lags_read_no_outcome_of_the_same_or_a_later_period(pupils, model):
    table = add_periods(pupils).sample(frac=0.9, random_state=0, ignore_index=True)

    def predict_year(table):
        formula = "score ~ lag(score) + diff(age) + income | school"
        study = wb.Study(table, formula, [GroupFolds("school"), TimeFolds("year")], "time")
        years = table["year"].to_numpy()[study.rows]
        split = np.flatnonzero(years < 8), np.flatnonzero(years == 8)
        return study.evaluate([model], splits=[split])[model].held_out.predicted

    before = predict_year(table)
    later = perturb_test_outcomes(table, "gaussian", table["year"] >= 8)
    assert np.array_equal(before, predict_year(later))


@pytest.mark.parametrize("model", ["hypothesis", "refit"])
@pytest.mark.parametrize("family", ["gaussian", "binomial"])
def test_test_rows_change_no_prediction_of_a_users_model_or_its_refit(pupils, model, family):
    """The search, the filled values and the SHAP proposals all come from the training rows."""
    tree = DecisionTreeRegressor if family == "gaussian" else DecisionTreeClassifier
    pipeline = make_pipeline(PCA(), tree(min_samples_leaf=20, random_state=0))
    search = GridSearchCV(pipeline, {f"{tree.__name__.lower()}__max_depth": [2, 4]}, cv=2)
    pupils.loc[::7, "income"] = np.nan

    def predict_test_rows(table, split=None):
        options = {"outcome": OUTCOMES[family], "features": ["income", "age"], "weights": "weight"}
        study = wb.Study(table, dependence=[GroupFolds("school")], model=search, **options)
        split = split or study.get_splits()[-1]
        return split, study.evaluate([model], splits=[split])[model].held_out.predicted

    split, before = predict_test_rows(pupils)
    changed = perturb_test_outcomes(pupils, family, split[1])
    changed.loc[split[1][20:], ["income", "age"]] = 1e4
    assert predict_test_rows(changed, split)[1][:20] == pytest.approx(before[:20], rel=1e-12)


@pytest.mark.parametrize("family", ["ordinal", "multinomial"])
@pytest.mark.parametrize("model", ["hypothesis", "splines", "boosted", "benchmark", "refit"])
def test_test_classes_change_no_probability(pupils, model, family):
    """Class 3 occurs in the test rows alone, first in one of them and then in all."""
    table = pupils.assign(grade=np.digitize(pupils["score"], [1.5, 3]))
    dependence, formula = [GroupFolds("school")], "grade ~ income + age + sex"
    split = wb.Study(table, formula, dependence, family=family).get_splits()[-1]
    predictions = []
    for rows in (split[1][:1], split[1]):
        table.loc[rows, "grade"] = 3
        study = wb.Study(table, formula, dependence, family=family, weights="weight")
        predictions.append(study.evaluate([model], splits=[split])[model].held_out.predicted)
    assert predictions[0].shape == (len(split[1]), 4) and predictions[0].min() > 0
    assert np.array_equal(*predictions)
