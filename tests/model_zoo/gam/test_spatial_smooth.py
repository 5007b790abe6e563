"""s(lon, lat): its geometry, its behaviour far from the data, and its accuracy beside mgcv."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from scipy.spatial.transform import Rotation
from scipy.special import expit

import workbench as wb
from benchmarks.spatial_smooth import REFERENCE_PATH, SEEDS, build_model, load_table, measure_error
from cv_schemes import GroupFolds, SpatialFolds
from cv_schemes.errors import InputError
from cv_schemes.splitters.geometry import EARTH_RADIUS_KM, Locations
from model_zoo import GAM, model_for, restore


def simulate_sites(row_count=300, seed=0):
    rng = np.random.default_rng(seed)
    lon, lat, x = *rng.uniform(-3, 3, (2, row_count)), rng.normal(size=row_count)
    signal = np.sin(lon) + np.cos(1.5 * lat) + 0.5 * x
    table = pd.DataFrame({"lon": lon, "lat": lat, "x": x, "g": rng.choice(list("abc"), row_count)})
    return table.assign(signal=signal, y=signal + rng.normal(0, 0.3, row_count))


def predict_rows(formula, table, **options):
    return GAM(formula, **options).fit(table[:250]).predict(table[250:])


@pytest.mark.parametrize("scheme", SEEDS)
@pytest.mark.parametrize("name", ["dengue", "ames", "california"])
def test_held_out_error_is_within_half_a_percent_of_mgcv(name, scheme, data_directory):
    """The reference is from `python -m benchmarks.spatial_smooth --save`."""
    table, reference = load_table(name, data_directory), json.loads(REFERENCE_PATH.read_text())
    error = measure_error(build_model(name, scheme, SEEDS[scheme][0]), table)
    for peer_errors in reference[f"{name}, {scheme}"].values():
        assert error**0.5 <= 1.005 * peer_errors[0] ** 0.5


def test_with_a_knot_at_every_site_the_prior_is_the_centred_matern_covariance():
    table = simulate_sites(40).rename(columns={"lon": "east", "lat": "north"})
    smooth = GAM("y ~ s(east, north)").fit(table).design_.codings["s(east, north)"]
    points = table[["east", "north"]].to_numpy()
    for process, columns in zip(smooth.processes, smooth.build_penalties() > 0, strict=True):
        distances = cdist(points, points) / process.length_scale
        covariance = (1 + distances) * np.exp(-distances)
        totals = covariance.sum(axis=0)
        expected = covariance - np.outer(totals, totals) / totals.sum()
        basis = smooth(*points.T)[:, columns]
        assert_allclose(basis @ basis.T, expected, atol=1e-6)


@pytest.mark.parametrize("angles", [(0, 180), (-70, 25), (-90, 0)])
def test_moving_the_sites_to_the_date_line_or_a_pole_changes_no_prediction(angles):
    table = simulate_sites()
    points = Locations(table["lon"].to_numpy(), table["lat"].to_numpy(), True).points
    x, y, z = Rotation.from_euler("yz", angles, degrees=True).apply(points).T
    latitudes = np.degrees(np.arcsin(z / EARTH_RADIUS_KM))
    moved = table.assign(lon=np.degrees(np.arctan2(y, x)), lat=latitudes)
    expected = predict_rows("y ~ s(lon, lat, k=60)", table)
    assert_allclose(predict_rows("y ~ s(lon, lat, k=60)", moved), expected, atol=1e-6)
    moved["lon"] %= 360
    assert_allclose(predict_rows("y ~ s(lat, lon, k=60)", moved), expected, atol=1e-6)


def test_projected_coordinates_may_have_any_unit_origin_and_order():
    table = simulate_sites().eval("east = lon").eval("north = lat")
    moved = table.eval("east = 1000 * lon + 5e5").eval("north = 1000 * lat + 4e6")
    expected = predict_rows("y ~ s(east, north, k=60)", table)
    assert_allclose(predict_rows("y ~ s(north, east, k=60)", moved), expected, atol=1e-6)


def test_the_declared_coordinate_system_overrides_the_names():
    table = simulate_sites().eval("lat = lat + 70").eval("u = lon").eval("v = lat")
    cv = SpatialFolds(("u", "v"), geographic=True)
    expected = predict_rows("y ~ s(lon, lat, k=40)", table, cv=cv)
    assert_allclose(predict_rows("y ~ s(v, u, k=40)", table, cv=cv), expected, atol=1e-9)
    assert wb.Study(table, "y ~ s(v, u)", [cv]).formula.rhs == "s(u, v, geographic=True)"


def test_projected_values_under_geographic_names_are_refused():
    with pytest.raises(InputError, match=r"write s\(lat, lon, geographic=False\)"):
        GAM("y ~ s(lat, lon)").fit(simulate_sites().eval("lat = 1e5 * lat"))


def test_far_from_the_data_the_prediction_is_the_weighted_mean():
    table = simulate_sites().eval("y = y + 2 * lon")
    weights = np.exp(table["lon"] / 3)
    model = GAM("y ~ s(lon, lat)").fit(table, sample_weight=weights)
    far = pd.DataFrame({"lon": [90, -170], "lat": [0, 60]})
    assert_allclose(model.predict(far), np.average(table["y"], weights=weights), atol=1e-6)


def test_binned_locations_predict_as_the_exact_ones(monkeypatch):
    table = simulate_sites(5000)
    binned = GAM("y ~ x + s(lon, lat, k=60)").fit(table).predict(table)
    monkeypatch.setattr("model_zoo.gam.binning.BINNING_MIN_ROWS", 10_000)
    # The noise has a standard deviation of 0.3.
    assert_allclose(binned, GAM("y ~ x + s(lon, lat, k=60)").fit(table).predict(table), atol=0.01)


@pytest.mark.parametrize("site_count", [1, 2, 5])
def test_few_sites_give_their_means(site_count):
    table = simulate_sites()
    sites = np.arange(len(table)) % site_count
    table = table.assign(lon=sites, lat=sites**2, y=10 * sites + 0.1 * table["x"])
    assert_allclose(GAM("y ~ s(lon, lat)").fit(table).predict(table), 10 * sites, atol=0.05)


@pytest.mark.parametrize(
    ("family", "rhs"),
    [
        *((name, "x + s(lon, lat, k=60)") for name in ("binomial", "poisson", "negative_binomial")),
        *((name, "x + s(lon, lat, k=60)") for name in ("gamma", "tweedie")),
        ("gaussian", "s(x) + s(lon, lat, k=60) + (1 | g)"),
        ("gaussian", "x + s(lon, lat, k=60) + (1 | block) | g"),
        ("gaussian", "x + s(lon, lat, k=60) | g"),
        ("gaussian", "x + s(lon, lat, k=40, by=g)"),
    ],
)
def test_every_family_and_term_recovers_the_surface_and_is_saved(family, rhs):
    table, rng = simulate_sites(900), np.random.default_rng(1)
    signal = table["signal"].to_numpy()
    mean = {"gaussian": signal, "binomial": expit(2 * signal)}.get(family, np.exp(signal))
    if family == "binomial":
        table["y"] = rng.binomial(1, mean)
    elif family != "gaussian":
        table["y"] = rng.gamma(4, mean / 4) if family == "gamma" else rng.poisson(mean)
    table["block"] = np.arange(len(table)) % 9
    model, new = model_for(f"y ~ {rhs}", family=family).fit(table[:800]), table[800:]
    assert np.corrcoef(model.predict(new), mean[800:])[0, 1] > 0.93
    restored = restore(json.loads(json.dumps(model.export(), allow_nan=False)))
    assert_allclose(restored.predict(new), model.predict(new), rtol=1e-12)


def test_test_rows_change_no_knot_range_or_penalty():
    table, cv = simulate_sites(), SpatialFolds(("lon", "lat"), block_size=150)
    study = wb.Study(table, "y ~ x + s(lon, lat, k=40)", [cv])
    split = study.get_splits()[0]
    before = study.evaluate(["hypothesis"], splits=[split])["hypothesis"].held_out.predicted
    table.loc[split[1], "y"] = 100.0
    table.loc[split[1][5:], ["lon", "lat"]] *= 9
    study = wb.Study(table, study.formula_text, [cv])
    after = study.evaluate(["hypothesis"], splits=[split])["hypothesis"].held_out.predicted
    assert_allclose(after[:5], before[:5], rtol=1e-12)


def test_the_smooth_removes_spatial_confounding_from_a_coefficient():
    table = simulate_sites(900)
    surface = table["signal"] - 0.5 * table["x"]
    table = table.assign(x=table["x"] + surface, y=table["y"] + 0.5 * surface)
    study = wb.Study(table, "y ~ x + s(lon, lat)", [SpatialFolds(("lon", "lat"))])
    rows = wb.coefficients(study).coefficients.set_index("term")
    assert rows.index.tolist() == ["Intercept", "x"]
    assert rows.loc["x", "low"] < 0.5 < rows.loc["x", "high"] < 0.6


@pytest.mark.parametrize("groups", [[], [GroupFolds("block")]])
def test_the_smooth_implies_conley_errors_without_declared_coordinates(groups):
    table = simulate_sites().assign(block=np.arange(300) % 30)
    implied, declared = (
        wb.coefficients(wb.Study(table, "y ~ x + s(lat, lon)", dependence)).coefficients
        for dependence in (groups, [*groups, SpatialFolds(("lon", "lat"))])
    )
    pd.testing.assert_frame_equal(implied, declared)


def test_the_report_maps_the_surface_near_the_rows_across_the_date_line(tmp_path):
    table = simulate_sites().query("lon < 0 or lat < 0")
    table = table.assign(lon=(table["lon"] + 360) % 360 - 180)
    result = wb.compare_models(wb.Study(table, "y ~ x + s(lat, lon, k=60)"), ["linear"])
    result.save(tmp_path)
    assert (tmp_path / "figures" / "surface.svg").exists()
    surface = pd.read_csv(tmp_path / "surfaces.csv").eval("lon = x - 180")
    assert surface["lon"].abs().max() < 3 and surface.query("lon > 1.5 and y > 1.5").empty
    expected = np.sin(surface["lon"]) + np.cos(1.5 * surface["y"])
    assert np.corrcoef(surface["effect"], expected)[0, 1] > 0.95
