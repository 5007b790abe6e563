import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

from model_zoo.formula.bases import CubicSplines


@pytest.mark.parametrize("cyclic", [False, True])
@pytest.mark.parametrize("knot_count", [2, 3, 4, 12])
def test_cubic_splines_equal_those_of_scipy(knot_count, cyclic):
    rng = np.random.default_rng(0)
    knots = rng.lognormal(sigma=2, size=knot_count).cumsum()
    heights, x = rng.normal(size=(knot_count, 3)), np.linspace(-knots[-1], 2 * knots[-1], 200)
    if cyclic:
        heights[-1] = heights[0]
    expected = CubicSpline(knots, heights, bc_type="periodic" if cyclic else "natural")
    actual = CubicSplines(knots.tolist(), cyclic).build_interpolator(heights[: knot_count - cyclic])
    assert_allclose(actual(x), expected(x), rtol=1e-9, atol=1e-9)
