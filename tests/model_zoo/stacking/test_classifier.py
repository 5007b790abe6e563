"""`Classifier` under scikit-learn's classifier contract."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.utils.estimator_checks import check_estimator

from cv_schemes.errors import InputError
from model_zoo import Classifier, Linear

EXEMPT = {
    "check_sample_weight_equivalence_on_dense_data": (
        "Weights are sampling weights: a weight of 2 is not two independent rows."
    ),
}


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning", "ignore:invalid value")
@pytest.mark.parametrize("family", ["binomial", "multinomial"])
def test_it_passes_the_estimator_checks(family):
    check_estimator(Classifier(Linear(family=family)), expected_failed_checks=EXEMPT)


def test_labels_and_accuracy_match_logistic_regression():
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(300, 2)), rng.uniform(0.5, 2, 300)
    y = np.where(X[:, 0] + rng.logistic(size=300) > 0, "left", "stayed")
    actual = Classifier(Linear()).fit(X, y, weights)
    expected = LogisticRegression(alpha=0.0, tol=1e-10).fit(X, y, weights)
    assert actual.predict(X).tolist() == expected.predict(X).tolist()
    assert actual.predict_proba(X) == pytest.approx(expected.predict_proba(X), abs=1e-6)
    assert actual.score(X, y) == expected.score(X, y)


def test_a_count_model_is_refused():
    with pytest.raises(InputError, match="family='poisson'"):
        Classifier(Linear(family="poisson")).fit([[0], [1]], [0, 1])
