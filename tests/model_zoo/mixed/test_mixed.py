from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, sparse, stats
from scipy.special import expit, logsumexp
from sklearn.base import clone

from cv_schemes import GroupFolds
from cv_schemes.errors import InputError
from model_zoo import Linear, Mixed
from model_zoo.mixed.block_cholesky import BlockCholesky
from model_zoo.mixed.random_effects import RandomBlock, RandomDesign

DATA = pd.read_csv(Path(__file__).with_name("reference.csv"))


def get_variances(model):
    return model.summary().query("part == 'variance'").set_index("group").estimate


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_a_new_group_gets_the_mean_averaged_over_its_effects(family):
    model = Mixed("z + (1 + z | class)", family=family).fit(DATA, DATA[family])
    row = np.array([1, 1.5])
    deviation = np.sqrt(row @ model.predictor_.terms[0].covariance @ row)
    inverse = {"gaussian": lambda link: link, "binomial": expit, "poisson": np.exp}[family]
    expected = integrate.quad(
        lambda u: inverse(row @ model.coef_ + deviation * u) * stats.norm.pdf(u), -12, 12
    )[0]
    new = pd.DataFrame({"z": [1.5], "class": [999]})
    assert model.predict(new)[0] == pytest.approx(expected, rel=1e-8)
    assert model.unusual(new)["new group"] == 1


def test_a_new_class_keeps_the_effect_of_its_known_school():
    model = Mixed("gaussian ~ (1 | school/pair)").fit(DATA)
    explicit = Mixed("gaussian ~ (1 | school) + (1 | class)").fit(DATA)
    assert_allclose(model.predict(DATA), explicit.predict(DATA), atol=1e-6)
    school = model.group_effects()["school"].loc["3", "Intercept"]
    new = pd.DataFrame({"school": [3.0], "pair": [77]})
    assert model.predict(new)[0] == pytest.approx(model.coef_[0] + school)


def test_without_a_random_term_the_splitter_names_the_group():
    implied = Mixed("gaussian ~ x", cv=GroupFolds(["school", "pair"])).fit(DATA)
    explicit = Mixed("gaussian ~ x + (1 | class)").fit(DATA)
    assert_allclose(implied.predict(DATA), explicit.predict(DATA), atol=1e-8)


def test_predictions_are_invariant_to_units_and_origins():
    formula = "gaussian ~ x + z + (1 + z | class)"
    transformed = DATA.assign(
        gaussian=5 + 1e-6 * DATA.gaussian, x=1e9 + 1e4 * DATA.x, z=2000 + DATA.z
    )
    expected = Mixed(formula).fit(DATA).predict(DATA)
    assert_allclose(
        1e6 * (Mixed(formula).fit(transformed).predict(transformed) - 5), expected, atol=1e-5
    )


@pytest.mark.parametrize("deviation", [0.5, 30, 3000])
def test_a_balanced_design_gives_the_analysis_of_variance_estimates(deviation):
    rng = np.random.default_rng(0)
    y = deviation * rng.normal(size=(40, 1)) + rng.normal(size=(40, 5))
    within = y.var(axis=1, ddof=1).mean()
    between = y.mean(axis=1).var(ddof=1) - within / 5
    model = Mixed("(1 | g)").fit(pd.DataFrame({"g": np.arange(200) // 5}), y.ravel())
    assert_allclose(get_variances(model), [between, within], rtol=1e-4)


def test_a_weighted_logit_maximises_the_weighted_likelihood():
    w, codes, nodes = DATA.w / DATA.w.mean(), DATA["class"] - 1, np.linspace(-7, 7, 81)
    sign = (2 * DATA.binomial - 1).to_numpy()

    def compute_loss(theta):
        links = (theta[0] + theta[1] * DATA.z).to_numpy() + theta[2] * nodes[:, None]
        logs = np.array([np.bincount(codes, w * np.log(expit(sign * link))) for link in links])
        return -logsumexp(logs - nodes[:, None] ** 2 / 2, axis=0).sum()

    expected = optimize.minimize(compute_loss, [0, 0, 1]).x
    model = Mixed("z + (1 | class)", family="binomial", integration="quadrature")
    model.fit(DATA, DATA.binomial, sample_weight=DATA.w)
    assert_allclose([*model.coef_, np.sqrt(get_variances(model)["class"])], expected, atol=1e-4)


@pytest.mark.parametrize("family", ["gaussian", "binomial"])
@pytest.mark.parametrize(
    ("formula", "reason"),
    [
        ("x + (1 | one)", "does not vary"),
        ("x + (1 | row)", "one row"),
        ("x + kind + (1 | kind)", "already give"),
        ("x", "No group was named"),
    ],
)
def test_an_inestimable_term_is_dropped_and_reported(formula, reason, family):
    table = DATA.assign(one=1, row=DATA.index)
    model = Mixed(formula, family=family).fit(table, table[family])
    linear = Linear(formula.split(" + (")[0], family=family).fit(table, table[family])
    assert reason in model.notes_[0]
    assert_allclose(model.predict(table), linear.predict(table), atol=1e-8)


def test_groups_that_do_not_differ_get_variance_zero():
    table = pd.DataFrame({"g": np.arange(60) // 3, "y": [0, 1, 1] * 20})
    for family in ("gaussian", "binomial", "poisson"):
        model = Mixed("y ~ (1 | g)", family=family).fit(table)
        assert get_variances(model)["g"] < 1e-8
        assert "Singular fit" in model.notes_[0]


@pytest.mark.parametrize(("y", "new"), [([0, 0, 10, 10], 5), ([3, 3, 3, 3], 3)])
def test_an_outcome_without_noise_is_still_predicted(y, new):
    model = Mixed("(1 | region)").fit(pd.DataFrame({"region": list("aabb")}), y)
    predicted = model.predict(pd.DataFrame({"region": list("abz")}))
    assert_allclose(predicted, [y[0], y[2], new], atol=1e-3)


def test_collinear_columns_and_separation_are_reported():
    table = DATA.assign(twice=2 * DATA.x, binomial=DATA.binomial * (DATA.kind != "c"))
    model = Mixed("binomial ~ x + twice + kind + (1 | class)", family="binomial").fit(table)
    assert "twice" in model.notes_[0]
    assert "Separation" in model.notes_[1]
    assert len(model.notes_) == 2
    separated = table[table.kind == "c"]
    assert model.predict(separated).sum() == pytest.approx(0.5, abs=0.2)


def test_the_random_matrix_reproduces_generalised_least_squares():
    model = Mixed("gaussian ~ x + z + (1 + z | class) + (1 | year)").fit(DATA)
    random, fixed = model.build_random_matrix(DATA).toarray(), model.design_.matrix(DATA)
    weighted = np.linalg.solve(np.eye(len(DATA)) + random @ random.T, fixed).T
    assert_allclose(np.linalg.solve(weighted @ fixed, weighted @ DATA.gaussian), model.coef_)


@pytest.mark.parametrize("nested", [True, False])
def test_the_sparse_factorisation_agrees_with_a_dense_one(nested):
    rng = np.random.default_rng(1)
    first = np.repeat(np.arange(400), 2)
    second = first // 2 if nested else rng.permutation(first) // 2
    blocks = [
        RandomBlock(first, rng.normal(size=(800, 2))),
        RandomBlock(second, rng.normal(size=(800, 2))),
        RandomBlock(second // 2, np.ones((800, 1))),
    ]
    design = RandomDesign(blocks, np.ones(800))
    weights = rng.uniform(1, 2, 800)
    gram = design.compute_gram(design.values, weights)
    roots = [np.tril(rng.normal(size=(size, size))) for _, size in design.shapes]
    gram.factorise()  # Its cached Schur complement must not be used for other roots.
    factor = gram.factorise(roots)
    assert isinstance(factor.complement, BlockCholesky) == nested
    pairs = zip(roots, design.shapes, strict=True)
    scaling = sparse.block_diag([root for root, (count, _) in pairs for _ in range(count)])
    products = design.matrix.T @ (design.matrix * weights[:, None])
    dense = (scaling.T @ products @ scaling).toarray() + np.eye(scaling.shape[0])
    inverse, cells = scaling @ np.linalg.inv(dense) @ scaling.T, products.tocoo().coords
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])
    assert_allclose(factor.solve(np.ones(len(dense))), inverse.sum(axis=1), atol=1e-10)
    assert_allclose(factor.compute_inverse()[cells], inverse[cells], atol=1e-10)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("(1 + C(year) | class)", {}, "12 correlated effects per group; the limit is 10"),
        ("(1 | class) + (1 | year)", {"integration": "quadrature"}, "the formula has 2"),
        ("(1 | gaps)", {}, "'gaps' is missing"),
    ],
)
def test_errors_name_the_value(formula, options, message):
    table = DATA.assign(gaps=DATA.year.where(DATA.year > 1))
    with pytest.raises(InputError, match=message):
        Mixed(formula, family="binomial", **options).fit(table, table.binomial)


@pytest.mark.parametrize("seed", [4, 22])
def test_large_counts_are_fitted_despite_extreme_optimiser_trials(seed):
    rng = np.random.default_rng(seed)
    g = rng.integers(10, size=300)
    table = pd.DataFrame({"z": rng.normal(size=300), "u": rng.normal(size=10)[g], "g": g})
    y = rng.poisson(np.exp(10 + 2 * table.z + rng.normal(0, 2.5, 10)[g] + rng.normal(size=300)))
    model = Mixed("z + u + (1 | g)", family="poisson").fit(table, y)
    unshrunk = Linear("z + C(g)", family="poisson").fit(table, y)
    assert_allclose(model.predict(table), unshrunk.predict(table), rtol=1e-3)
    assert model.notes_ == []


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
@pytest.mark.parametrize(
    "terms", ["x + (1 | g)", "s(x) + (1 + x | g) + (1 | h)", "x + (1 | f)", "x + level + (1 | g)"]
)
def test_a_large_fixed_factor_gives_the_fit_of_its_dense_dummies(monkeypatch, family, terms):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"f": np.arange(1600) % 205, "x": rng.normal(size=1600)})
    table[["g", "h"]], table["level"] = rng.integers([30, 8], size=(1600, 2)), table.f % 7
    link = np.sin(table.x) + rng.normal(size=30)[table.g] * (1 + table.x / 2) + table.h / 8 - 1
    y = {
        "gaussian": link + rng.normal(size=1600),
        "binomial": rng.binomial(1, expit(link)),
        "poisson": rng.poisson(np.exp(link / 2)),
    }[family]
    w, model = rng.uniform(0.5, 2, 1600), Mixed(f"C(f) + {terms}", family=family)
    absorbed = clone(model).fit(table, y, w)
    monkeypatch.setattr("model_zoo.linalg.matrix.ABSORB_MIN_LEVELS", np.inf)
    dense = model.fit(table, y, w)
    assert absorbed.notes_ == dense.notes_
    assert absorbed.aliased_.tolist() == dense.aliased_.tolist()
    # The two searches for the variances and the smoothness stop at slightly different points.
    assert_allclose(absorbed.coef_, dense.coef_, atol=2e-3)
    assert_allclose(absorbed.coef_covariance_, dense.coef_covariance_, rtol=2e-3, atol=2e-4)
    assert_allclose(absorbed.predict(table), dense.predict(table), rtol=1e-3, atol=1e-4)


def test_poisson_slopes_survive_an_extreme_optimiser_trial():
    random, group = np.random.default_rng(137), np.arange(1000) // 20
    intercepts, slopes = random.normal(size=(2, 50))[:, group]
    x = random.normal(size=1000)
    y = random.poisson(np.exp(0.5 + 0.6 * intercepts + (0.3 + 0.2 * intercepts + 0.2 * slopes) * x))
    table = pd.DataFrame({"g": group, "x": x, "y": y})
    model = Mixed("y ~ x + (1 + x | g)", family="poisson").fit(table)
    # About two standard errors of the intercept, with 50 groups.
    np.testing.assert_allclose(model.coef_, [0.5, 0.3], atol=0.2)
