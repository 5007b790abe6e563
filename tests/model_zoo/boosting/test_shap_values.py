"""SHAP values from the leaves' paths equal those of xgboost."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from model_zoo import Boosted
from model_zoo.boosting.shap_values import Shap


# At depth 9 a path has more patterns of passes than there are rows.
@pytest.mark.parametrize("depth", [1, 2, 5, 8, 9])
def test_values_and_interactions_equal_those_of_xgboost(depth):
    rng, row_count = np.random.default_rng(0), 300
    X = pd.DataFrame(rng.normal(size=(row_count, 3)), columns=list("abc"))
    X["kind"], X["constant"] = rng.choice(list("pqrst"), row_count), 1.0
    y = X["a"] * X["b"] + X["c"] * (X["kind"] < "r") + rng.normal(size=row_count)
    trees = Boosted(n_rounds=4, max_depth=depth, min_leaf=1).fit(X, y)
    shap = Shap.from_trees(trees, X, np.ones(row_count))
    expected = trees.compute_shap_values(X, interactions=True)
    # Both sides sum in single precision.
    assert_allclose(shap.values, trees.compute_shap_values(X)[:, :-1], atol=1e-5)
    assert_allclose(shap.build_interaction_array(), expected[:, :-1, :-1], atol=1e-5)
    assert shap.baseline == pytest.approx(expected[0, -1, -1], abs=1e-5)
