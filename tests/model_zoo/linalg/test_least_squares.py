import numpy as np
import pandas as pd
import pytest

from cv_schemes.families import get_family
from model_zoo.formula import Design
from model_zoo.linalg.irls import fit_irls
from model_zoo.linalg.least_squares import (
    CrossProducts,
    ReducedProblem,
    compute_split_products,
    solve_least_squares,
)
from model_zoo.linalg.matrix import ModelMatrix


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    return rng.normal(size=(120, 9)), rng.normal(size=120), rng.uniform(0.5, 2, 120)


@pytest.mark.parametrize("unpenalized_count", [0, 4, 9])
def test_a_reduced_problem_has_the_coefficients_of_the_full_one(problem, unpenalized_count):
    X, y, w = problem
    X[:, 8] = X[:, 7]
    products, order = CrossProducts.from_matrix(X, y, w), np.arange(9)[::-1]
    penalty = np.arange(1.0, 10) * (order >= unpenalized_count)
    expected = solve_least_squares(products, penalty, order).coef
    reduced = ReducedProblem(products, penalty > 0, order)
    np.testing.assert_allclose(reduced.compute_coefficients(penalty), expected, atol=1e-12)
    assert reduced.unpenalized_rank == max(unpenalized_count - 1, 0)


def test_a_penalised_solve_equals_least_squares_on_augmented_rows(problem):
    X, y, w = problem
    root = np.random.default_rng(1).normal(size=(4, 9))
    rows = np.vstack([X * np.sqrt(w)[:, None], root])
    solution = solve_least_squares(CrossProducts.from_matrix(X, y, w), root.T @ root)
    expected = np.linalg.lstsq(rows, np.r_[y * np.sqrt(w), np.zeros(4)])[0]
    np.testing.assert_allclose(solution.coef, expected)
    np.testing.assert_allclose(solution.compute_inverse(), np.linalg.inv(rows.T @ rows))
    assert solution.log_determinant == pytest.approx(np.linalg.slogdet(rows.T @ rows)[1])


def test_the_later_of_collinear_columns_is_aliased_at_any_scale(problem):
    X, y, w = problem
    X[:, 2], X[:, 4], X[:, 8] = 1e9 * X[:, 0], 0, 1e-9 * (X[:, 1] - X[:, 6])
    X[:, 3] *= 1e-9
    assert solve_least_squares(CrossProducts.from_matrix(X, y, w)).aliased.tolist() == [2, 4, 8]


@pytest.mark.parametrize("count", [3, 12])
def test_each_side_of_a_split_gets_the_products_of_its_own_rows(problem, count):
    X, y, w = problem
    rng = np.random.default_rng(2)
    splits = [tuple(np.split(rng.permutation(120), [70, 100])[:2]) for _ in range(count)]
    for split, sides in zip(splits, compute_split_products(X, y, w, splits), strict=True):
        for rows, side in zip(split, sides, strict=True):
            np.testing.assert_allclose(side.xx, X[rows].T * w[rows] @ X[rows])
            residuals = y[rows] - X[rows].sum(axis=1)
            assert side.compute_squared_error(np.ones(9)) == pytest.approx(w[rows] @ residuals**2)


def test_absorbing_a_factor_changes_no_coefficient():
    rng = np.random.default_rng(3)
    X = pd.DataFrame({"g": np.arange(2500) % 250, "h": rng.integers(30, size=2500)})
    X["x"] = rng.normal(size=2500) + X["g"] / 100
    y, w = rng.poisson(np.exp(1 + 0.3 * X["x"])).astype(float), rng.uniform(0.5, 2, 2500)
    design = Design.learn("x + C(g) + C(h)", X)
    matrix = ModelMatrix.from_design(design, X)
    assert matrix.width == 31
    fit = fit_irls(matrix, y, w, get_family("poisson"))
    expected = fit_irls(design.matrix(X), y, w, get_family("poisson")).coef
    np.testing.assert_allclose(
        matrix.to_design_coefficients(fit.coef, fit.link), expected, atol=1e-8
    )


def test_a_row_that_a_split_repeats_counts_each_time(problem):
    X, y, w = problem
    sampled = np.random.default_rng(4).integers(80, size=80)
    [(train, _)] = compute_split_products(X, y, w, [(sampled, np.arange(80, 120))])
    np.testing.assert_allclose(train.xx, X[sampled].T * w[sampled] @ X[sampled])


def test_splits_that_divide_absorbed_levels_are_demeaned_on_each_side():
    rng = np.random.default_rng(5)
    X = pd.DataFrame({"g": np.arange(1000) % 250, "h": rng.integers(30, size=1000)})
    X["x"], y, w = rng.normal(size=1000), 50 + rng.normal(size=1000), rng.uniform(0.5, 2, 1000)
    matrix = ModelMatrix.from_design(Design.learn("x + C(g) + C(h)", X), X)
    splits = [tuple(np.split(rng.permutation(1000), [700])) for _ in range(3)]
    for split, sides in zip(splits, compute_split_products(matrix, y, w, splits), strict=True):
        for rows, side in zip(split, sides, strict=True):
            weighted = np.c_[(matrix @ np.eye(matrix.width))[rows], y[rows]] * np.sqrt(
                w[rows, None]
            )
            dummies = np.eye(250)[X["g"][rows]] * np.sqrt(w[rows, None])
            residuals = weighted - dummies @ np.linalg.lstsq(dummies, weighted)[0]
            actual = np.block([[side.xx, side.xy[:, None]], [side.xy, side.yy]])
            np.testing.assert_allclose(actual, residuals.T @ residuals, atol=1e-8)


@pytest.mark.parametrize("separated", [0, 15])
def test_reusing_cross_products_changes_no_coefficient(separated):
    rng = np.random.default_rng(6)
    X = np.c_[np.ones(1500), rng.normal(size=(1500, 110)), np.arange(1500) < separated]
    y = ((X[:, 1] + rng.logistic(size=1500) > 0) | (X[:, -1] == 1)).astype(float)
    exact, reused = (
        fit_irls(X, y, np.ones(1500), get_family("binomial"), coefficients_only=only)
        for only in (False, True)
    )
    assert reused.separated_row_count == exact.separated_row_count == separated
    np.testing.assert_allclose(reused.coef, exact.coef, atol=1e-4)  # The deviance is within 1e-10.
